"""The activations of a spec: their values, and how PyTorch computes them where it keeps a layer."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .graph import Array


class Activation(NamedTuple):
    """`p` is the parameter, if there is one: a number as in `prelu:0.1`, or a value for each channel."""

    values: Callable[[Array, Any], Any]  # of x and p
    in_pytorch: Callable[[Any, Any, Any], Any]  # of torch.nn.functional, x and p
    minus_number_at: float | None = None  # the x at which one that takes a number gives -p
    vector: str = ""  # the name of its tensor, if it takes one
    guarded: Callable[[Array, Any], Any] | None = None  # its values as models keep them finite


erfc = np.vectorize(math.erfc, otypes=[float])


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "relu": Activation(lambda x, _: np.maximum(x, 0), lambda f, x, _: f.relu(x)),
    "relu6": Activation(lambda x, _: np.clip(x, 0, 6), lambda f, x, _: f.relu6(x)),
    "silu": Activation(lambda x, _: x * sigmoid(x), lambda f, x, _: f.silu(x)),
    "gelu": Activation(lambda x, _: x * erfc(-x / math.sqrt(2)) / 2, lambda f, x, _: f.gelu(x)),
    "tanh": Activation(lambda x, _: np.tanh(x), lambda _, x, __: x.tanh()),
    "sigmoid": Activation(lambda x, _: sigmoid(x), lambda _, x, __: x.sigmoid()),
    "hardswish": Activation(lambda x, _: x * np.clip(x + 3, 0, 6) / 6, lambda f, x, _: f.hardswish(x)),
    "prelu": Activation(
        lambda x, p: np.where(x < 0, x * p, x),
        lambda f, x, p: f.leaky_relu(x, p) if isinstance(p, float) else f.prelu(x, p.flatten()),
        minus_number_at=-1,
        vector="slopes",
    ),
    "mish": Activation(lambda x, _: x * np.tanh(np.logaddexp(x, 0)), lambda f, x, _: f.mish(x)),
    "elu": Activation(
        lambda x, p: np.where(x < 0, p * np.expm1(x), x), lambda f, x, p: f.elu(x, p), minus_number_at=-1e3
    ),
    "gelu_tanh": Activation(
        lambda x, _: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
        lambda f, x, _: f.gelu(x, approximate="tanh"),
    ),
    "snake": Activation(
        lambda x, p: x + np.sin(p * x) ** 2 / p,
        lambda _, x, p: x + p.reciprocal().nan_to_num() * (p * x).sin().square(),  # f16 has no 1e-9
        vector="alpha",
        guarded=lambda x, p: x + np.sin(p * x) ** 2 / (p + 1e-9),
    ),
}
