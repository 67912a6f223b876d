"""ONNX Runtime's FusedConv, spelt out as the standard nodes that it stands for. The matcher folds them."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from convolution import layer_name, naming_layer
from inference import attributes, operator
from onnx import helper
from sizes import InputError, all_graphs

# What activation_params holds for each.
PARAMETERS: dict[str, tuple[str, ...]] = {
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
}
OWN_ATTRIBUTES = ("activation", "activation_params")


def activation(fused: onnx.NodeProto) -> tuple[str, dict[str, float]]:
    given = attributes(fused)
    named, numbers = given.get("activation", b""), given.get("activation_params", [])
    kind = named.decode(errors="replace") if isinstance(named, bytes) else str(named)
    if kind and kind not in PARAMETERS:
        raise InputError(f"its activation is '{kind}', not one of {', '.join(PARAMETERS)}")
    names = PARAMETERS.get(kind, ())
    if names and (not isinstance(numbers, list) or len(numbers) != len(names)):
        raise InputError(f"its activation_params are {numbers}, but {kind} takes {' and '.join(names)}")
    return kind, {name: float(numbers[place]) for place, name in enumerate(names)}


def spelt_out(fused: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """It computes activation(Conv(X, W, B) + Z)."""
    with naming_layer(fused):
        kind, parameters = activation(fused)
    result, addend = fused.output[0], "".join(fused.input[3:4])
    product = f"{result} (convolved)" if addend or kind else result
    total = product if not addend else f"{result} (summed)" if kind else result

    conv = helper.make_node("Conv", fused.input[:3], [product], layer_name(fused))
    conv.attribute.extend(each for each in fused.attribute if each.name not in OWN_ATTRIBUTES)
    yield conv
    if addend:
        yield helper.make_node("Add", [product, addend], [total])
    if kind:  # a Clip gets the attributes of early opsets, since inputs would need the data's type
        node = helper.make_node(kind, [total], [result])
        node.attribute.extend(helper.make_attribute(*each) for each in parameters.items())
        yield node


def spell_out_fused(model: onnx.ModelProto) -> None:
    for graph in reversed(list(all_graphs(model.graph))):  # inner ones first, since nodes are copied
        is_fused = [operator(node) == "com.microsoft.FusedConv" for node in graph.node]
        if any(is_fused):
            nodes = [
                each
                for node, spells in zip(graph.node, is_fused, strict=True)
                for each in (spelt_out(node) if spells else [node])
            ]
            graph.ClearField("node")
            graph.node.extend(nodes)
