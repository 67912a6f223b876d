"""ONNX's elementwise operators on arrays of doubles. The package's own lose too much to recognise by."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matcher.activations import ACTIVATIONS, erfc, sigmoid
from numpy.typing import NDArray

_TANH_GELU = math.sqrt(8 / math.pi)
_IN_FORMULAS = (1 / 6, math.sqrt(2), math.sqrt(0.5), 0.044715, _TANH_GELU, _TANH_GELU / 2)


def _activation(name: str, x: Any, parameter: Any = None) -> Any:
    return ACTIVATIONS[name].values(x, parameter)


# Inputs come by position and attributes by name.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Celu": lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x / alpha), x),
    "Clip": lambda x, min=None, max=None: np.clip(x, -np.inf if min is None else min, max),
    "Div": np.divide,
    "Elu": lambda x, alpha=1.0: _activation("elu", x, alpha),
    "Erf": lambda x: 1 - erfc(x),
    "Exp": np.exp,
    "Gelu": lambda x, approximate=b"none": _activation("gelu" if approximate == b"none" else "gelu_tanh", x),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: _activation("hardswish", x),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: _activation("prelu", x, alpha),
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mish": lambda x: _activation("mish", x),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "PRelu": lambda x, slope: _activation("prelu", x, slope),
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: _activation("relu", x),
    "Sigmoid": sigmoid,
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Swish": lambda x, alpha=1.0: x * sigmoid(alpha * x),
    "Tanh": np.tanh,
    "Where": lambda condition, x, y: np.where(condition, x, y),
}


@functools.cache
def function_of(operator: str) -> Callable[..., Any] | None:
    def function(*operands: Any, **attributes: Any) -> Any:
        known = _OPERATORS[operator]
        try:  # a ufunc would write to an operand too many
            return (
                known(*operands, **attributes)
                if len(operands) == getattr(known, "nin", len(operands))
                else np.nan
            )
        except TypeError:  # operands or attributes of an opset that we do not know
            return np.nan

    return function if operator in _OPERATORS else None


def intended(constant: NDArray[Any]) -> float:
    """A file holds the constants of an activation's formula rounded, perhaps to 16 bits."""
    rounded = (each for each in _IN_FORMULAS if np.array(each).astype(constant.dtype) == constant)
    return float(constant.item()) if constant.dtype.kind in "iub" else next(rounded, float(constant.item()))
