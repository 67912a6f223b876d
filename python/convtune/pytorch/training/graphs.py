"""Brings the ops of autograd.py into the graphs of torch.compile, and finds them again."""

from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor

from convtune.pytorch.aten.nodes import hints, name_of, value
from convtune.pytorch.running import calls, ops
from convtune.pytorch.running.owner import OWNERS, Owner, Use
from convtune.pytorch.training import autograd
from convtune.pytorch.training.autograd import DATA_GRADIENT, FORWARD, WEIGHT_GRADIENTS


def _convolve(function: str, site: str, **given: Any) -> Tensor:
    return calls.as_convolution(getattr(torch, function), given, autograd.convolution, site)


def take_convolutions(module: fx.GraphModule, site: str) -> None:
    """Of Dynamo's graph, those that need gradients. A checkpoint has a graph of its own."""
    for part in (each for each in module.modules() if isinstance(each, fx.GraphModule)):
        for node in [
            each
            for each in part.graph.nodes
            if each.op == "call_function" and each.target in calls.CONVOLUTIONS
        ]:
            given = calls.by_name(node.target, node.args, node.kwargs)
            result, examples = fx.map_arg((node, given), lambda each: each.meta["example_value"])
            is_plain = all(type(each) is FakeTensor for each in examples.values() if isinstance(each, Tensor))
            if result.requires_grad and is_plain and not calls.obstacle(node.target, examples):
                node.target, node.args, node.kwargs = _convolve, (node.target.__name__, site), given
        part.recompile()


def named_uses(graph: fx.Graph) -> dict[Owner, list[Use]]:
    """Gives each op in an ATen graph its layer's name, which Dynamo's lacked. Returns what they run."""
    found: dict[Owner, list[Use]] = {}
    for node in [each for each in graph.nodes if each.target in (FORWARD, DATA_GRADIENT, WEIGHT_GRADIENTS)]:
        key, _, form = ops.parse(node.args[-1])
        node.update_arg(len(node.args) - 1, site := repr((key, name_of(node, ""), form)))
        parts, device = autograd.parts_of(site), value(node.args[0]).device
        if node.target is FORWARD:
            use = Use(parts.layer.name, parts.layer.form, hints(value(node.args[0]).shape), device)
        elif node.target is DATA_GRADIENT:
            use = parts.gradients.uses(hints(value(node).shape), device)[0]
        else:
            use = parts.gradients.uses(hints(value(node.args[1]).shape), device)[1]
        found.setdefault(OWNERS[key], []).append(use)
    return found
