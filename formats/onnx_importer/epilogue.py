"""Which of the nodes after a convolution fit into y = act(sum * scale + bias + residual)."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from inference import Scope, attributes, operator
from numpy.typing import NDArray
from sizes import all_graphs, subgraphs

Samples = NDArray[np.float64]

# Exporters spell one activation in many ways, so we recognise it by its values at these points.
PROBES = np.array([-1.0, -1e5, -50, -7, -3.5, -2.5, -0.4, 0, 0.3, 1, 2.5, 3.5, 5.5, 7, 50, 1e5])
MOST_ACTIVATION_NODES = 8


def sigmoid(x: Samples) -> Samples:
    return 0.5 + 0.5 * np.tanh(x / 2)


def erf(x: Samples) -> Samples:
    return np.array([math.erf(each) for each in x])


def gelu(x: Samples) -> Samples:
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def hardswish(x: Samples) -> Samples:
    return x * np.clip(x + 3, 0, 6) / 6


ACTIVATIONS = {
    "relu": np.maximum(PROBES, 0),
    "relu6": np.clip(PROBES, 0, 6),
    "silu": PROBES * sigmoid(PROBES),
    "gelu": gelu(PROBES),
    "tanh": np.tanh(PROBES),
    "sigmoid": sigmoid(PROBES),
    "hardswish": hardswish(PROBES),
}

# Inputs come by position and attributes by name.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Max": lambda a, b: np.maximum(a, b),
    "Min": lambda a, b: np.minimum(a, b),
    "Relu": lambda x: np.maximum(x, 0),
    "Clip": lambda x, min=None, max=None: np.clip(x, -np.inf if min is None else min, max),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, x * alpha, x),
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "Swish": lambda x, alpha=1.0: x * sigmoid(alpha * x),
    "Gelu": lambda x, approximate=b"none": gelu(x) if approximate == b"none" else x * np.nan,
    "HardSwish": hardswish,
    "Sigmoid": sigmoid,
    "Tanh": lambda x: np.tanh(x),
    "Erf": erf,
}


def activation_with(samples: Samples) -> str | None:
    slope = np.float32(-samples[0])
    candidates = {**ACTIVATIONS, f"prelu:{slope!s}": np.where(PROBES < 0, PROBES * slope, PROBES)}
    # Loose enough for constants in f16, and tight enough to refuse the tanh form of gelu.
    return next((name for name, known in candidates.items() if np.allclose(samples, known, 1e-3, 1e-5)), None)


class Epilogues:
    """Hands each node of one graph to at most one convolution: the first that asks."""

    def __init__(self, graph: onnx.GraphProto, scope: Scope) -> None:
        self.nodes = list(graph.node)
        self.scope = scope
        self.folded: set[int] = set()
        self.outside = len(self.nodes)  # stands for whoever reads the graph's outputs
        self.readers: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(self.nodes):
            inner = [each for subgraph in subgraphs(node) for each in all_graphs(subgraph)]
            captured = [name for each in inner for reader in each.node for name in reader.input]
            if operator(node) not in ("Shape", "Size"):
                for name in (*node.input, *captured):
                    self.readers[name].append(index)
        for value in graph.output:
            self.readers[value.name].append(self.outside)

    def fold(self, value: str) -> dict[str, object]:
        """The spec keys for what follows the convolution that makes `value`."""
        keys: dict[str, object] = {}
        while (index := self.only_reader(value)) is not None and "residual" not in keys:
            step = self.linear_step(self.nodes[index], value)
            if step is None:
                break
            keys.update(dict.fromkeys(step, 1))
            self.folded.add(index)
            value = self.nodes[index].output[0]
        if act := self.fold_activation(value) or self.fold_slopes(value):
            keys["act"] = act
        return keys

    def is_free(self, index: int) -> bool:
        return index != self.outside and index not in self.folded and len(self.nodes[index].output) == 1

    def only_reader(self, value: str) -> int | None:
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 and self.is_free(readers[0]) else None

    def is_per_channel(self, name: str, value: str) -> bool:
        """Whether `name` is a constant that varies along nothing but the channels of `value`."""
        shape, full = self.scope[name].shape, self.scope[value].shape
        if not self.scope[name].constant or shape is None or full is None or len(shape) > len(full):
            return False
        aligned = [1] * (len(full) - len(shape)) + shape
        return aligned[1] in (1, full[1]) and math.prod(aligned) == aligned[1]

    def linear_step(self, node: onnx.NodeProto, value: str) -> list[str] | None:
        kind = operator(node)
        if kind == "Identity":
            return []
        if kind == "BatchNormalization" and node.input[0] == value:
            return None if attributes(node).get("training_mode") else ["scale", "bias"]
        others = [name for name in node.input if name != value]
        if kind not in ("Add", "Sum", "Sub", "Mul", "Div") or len(others) != 1:
            return None
        if self.is_per_channel(others[0], value) and (kind not in ("Sub", "Div") or node.input[0] == value):
            return ["scale"] if kind in ("Mul", "Div") else ["bias"]
        shape = self.scope[value].shape
        is_residual = kind in ("Add", "Sum") and shape is not None and self.scope[others[0]].shape == shape
        return ["residual"] if is_residual else None

    def fold_slopes(self, value: str) -> str | None:
        index = self.only_reader(value)
        if index is None or operator(self.nodes[index]) != "PRelu":
            return None
        if not self.is_per_channel(self.nodes[index].input[-1], value):
            return None
        self.folded.add(index)
        return "prelu"

    def fold_activation(self, value: str) -> str | None:
        """Takes the longest run of nodes that computes an activation whose steps nothing else reads."""
        samples = {value: PROBES}
        run: list[int] = []
        best: tuple[str | None, list[int]] = None, []
        waiting = set(self.readers[value])
        while waiting and len(run) < MOST_ACTIVATION_NODES and self.is_free(index := min(waiting)):
            result = self.sample(self.nodes[index], samples)
            if result is None:
                break
            run.append(index)
            waiting.remove(index)
            if not waiting and (act := activation_with(result)):
                best = act, run.copy()
            samples[self.nodes[index].output[0]] = result
            waiting.update(self.readers[self.nodes[index].output[0]])
        self.folded.update(best[1])
        return best[0]

    def sample(self, node: onnx.NodeProto, samples: dict[str, Samples]) -> Samples | None:
        if operator(node) not in ELEMENTWISE:
            return None
        operands: list[Samples | float | None] = []
        for name in node.input:
            if not name or name in samples:
                operands.append(samples.get(name))
            elif (constant := self.scope[name].value) is not None and constant.size == 1:
                operands.append(float(constant.item()))
            else:
                return None
        try:
            with np.errstate(all="ignore"):
                return np.asarray(ELEMENTWISE[operator(node)](*operands, **attributes(node)), np.float64)
        except TypeError:  # operands or attributes of an opset that we do not know
            return None
