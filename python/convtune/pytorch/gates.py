"""Runs the small layers of a squeeze-excite gate in f32.

A layer gives its means in f32, and takes a vector for each item in f32. Between them, 16 bits would cost a
launch at each end, and each launch takes as long as one of these layers.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx import Node

from convtune.pytorch.aten.basics import DTYPES, aten
from convtune.pytorch.aten.graph import is_beside
from convtune.pytorch.aten.nodes import CASTS, add_call, passes_through, poolings, readers, same, value

_CAST = torch.ops.prims.convert_element_type.default
# Activations, and what Inductor spells them with. Other ops, such as nan_to_num, may depend on the type.
_ACTIVATIONS = "relu leaky_relu silu gelu mish sigmoid tanh hardsigmoid hardswish hardtanh"
_ARITHMETIC = "add sub mul div neg exp log1p erf clamp clamp_min clamp_max gt where"
_ANY_TYPE = {*_ACTIVATIONS.split(), *_ARITHMETIC.split()}


def widen_gates(graph: fx.Graph, convs: Collection[Node]) -> None:
    """Takes each pooling that, through some of `convs`, only scales its own input for another of them."""
    for conv in convs:
        scaled: Any = conv.args[0]
        if (
            scaled.target is not aten.mul.Tensor
            or readers(scaled) != [conv]
            or value(conv).element_size() != 2
        ):
            continue
        for y, gate in (scaled.args, scaled.args[::-1]):
            if is_beside(y, conv) and is_beside(gate, conv) and (nodes := _gate_of(y, gate, scaled, convs)):
                _widen(graph, nodes)
                with graph.inserting_before(scaled):
                    rounded = _cast(graph, gate, value(y).dtype)
                rounded.meta["rounds_gate"] = True
                scaled.replace_input_with(gate, rounded)
                break


def unrounded(vector: Any) -> Any:
    """Returns a gate as its layers make it, and any other vector as it is."""
    return vector.args[0] if "rounds_gate" in vector.meta else vector


def _gate_of(y: Node, gate: Node, scaled: Node, convs: Collection[Node]) -> list[Node]:
    """Returns the nodes from the pooling to the gate, in order. Nothing else may read any of them."""
    pooled = poolings(y)
    if len(pooled) != 1 or {*readers(y)} != {*pooled, scaled}:
        return []
    nodes, waiting = {*pooled}, [gate]
    while waiting:
        if (node := waiting.pop()) not in nodes:
            sources = _sources(node, gate, convs)
            if not sources or node < pooled[0]:
                return []
            nodes.add(node)
            waiting += sources
    outside = {reader for node in nodes for reader in readers(node)} - nodes
    return sorted(nodes) if outside == {scaled} and not nodes.isdisjoint(convs) else []


def _sources(node: Any, gate: Node, convs: Collection[Node]) -> list[Any]:
    """Returns the tensors that it is made of, other than weights, if it can be made in f32."""
    given = value(node)
    if not isinstance(given, Tensor) or given.dim() < 3 or not same(given.shape[2:], value(gate).shape[2:]):
        return []
    if node in convs or node.target is aten.as_strided.default:
        return [node.args[0]]
    is_known = getattr(node.target, "_opname", "") in _ANY_TYPE or passes_through(node, value(gate).dtype)
    return node.all_input_nodes if is_known else []


def _widen(graph: fx.Graph, nodes: list[Any]) -> None:
    nodes[0].kwargs, nodes[0].meta["starts_gate"] = {"dtype": torch.float32}, True
    for node in nodes:
        if node.target in CASTS:
            node.target, node.args, node.kwargs = _CAST, (node.args[0], torch.float32), {}
        elif "layer_name" in node.meta:
            with graph.inserting_before(node):
                constants = [
                    each and _cast(graph, _before_autocast(each), torch.float32) for each in node.args[1:3]
                ]
            node.args, node.meta["widened_from"] = (
                (node.args[0], *constants, *node.args[3:]),
                DTYPES[value(node).dtype],
            )
        arguments, keywords = fx.map_arg((node.args, node.kwargs), value)
        with value(node).fake_mode:
            node.meta = {"val": node.target(*arguments, **keywords)} | {
                key: each
                for key, each in node.meta.items()
                if key not in ("val", "tensor_meta", "eager_input_vals")
            }


def _before_autocast(constant: Any) -> Any:
    return constant.args[0] if constant.target in CASTS and set(constant.kwargs) <= {"dtype"} else constant


def _cast(graph: fx.Graph, node: Any, dtype: torch.dtype) -> Any:
    return node if value(node).dtype == dtype else add_call(graph, _CAST, node, dtype)
