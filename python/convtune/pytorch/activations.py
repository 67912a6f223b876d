"""Recognises an activation by its values, since models spell each one in many ways."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from convtune.pytorch import nodes

MOST_NODES = 8

_KNOWN: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": functional.relu,
    "relu6": functional.relu6,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "hardswish": functional.hardswish,
}


def _probes() -> torch.Tensor:
    """Starts with -1, then covers the bends closely and the whole range of f32 sparsely."""
    near = torch.linspace(-8, 8, 257, dtype=torch.float64, device="cpu")
    far = torch.logspace(-38, 38, 77, dtype=torch.float64, device="cpu")
    return torch.cat([-near.new_ones(1), near, far, -far])


def _values(source: fx.Node, run: Sequence[fx.Node]) -> torch.Tensor | None:
    values: dict[fx.Node, Any] = {source: _probes()}
    for node in run:
        if nodes.name_of(node) not in nodes.ELEMENTWISE or not set(node.all_input_nodes) <= set(values):
            return None
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        function = getattr(torch.Tensor, node.target) if isinstance(node.target, str) else node.target
        values[node] = function(*args, **kwargs)
    result: torch.Tensor = values[run[-1]]
    return result


def activation_name(source: fx.Node, run: Sequence[fx.Node]) -> str | None:
    """Returns the spec's name for what the nodes make of `source`, if they are an activation."""
    values = _values(source, run)
    if values is None:
        return None
    probes, slope = _probes(), -values[0].item()
    known = {name: function(probes) for name, function in _KNOWN.items()}
    if slope != 1 and 1e-30 < abs(slope) < 1e30:
        known[f"prelu:{slope!r}"] = functional.leaky_relu(probes, slope)
    return next((name for name, each in known.items() if _agree(values, each)), None)


def _agree(values: torch.Tensor, known: torch.Tensor) -> bool:
    """Within a rounding of f32, which is far too tight for the tanh form of gelu.

    Zeros must be exact: an epsilon, however small, is there to keep a logarithm or a quotient finite.
    """
    return torch.allclose(values, known, 1e-7, 1e-7) and not values[known == 0].any()


def activation_after(source: fx.Node, is_free: Callable[[fx.Node], bool]) -> tuple[str | None, list[fx.Node]]:
    """Returns the longest run of nodes that is an activation of `source`, with steps read by nothing else."""
    best: tuple[str | None, list[fx.Node]] = None, []
    run: list[fx.Node] = []
    waiting = set(nodes.readers(source))
    while waiting and len(run) < MOST_NODES and is_free(node := min(waiting)):
        if nodes.name_of(node) not in nodes.ELEMENTWISE:
            break
        run.append(node)
        waiting.remove(node)
        if not waiting and (name := activation_name(source, run)):
            best = name, run.copy()
        waiting.update(nodes.readers(node))
    return best


def activation_before(
    reader: fx.Node, result: fx.Node, is_free: Callable[[fx.Node], bool]
) -> tuple[str, fx.Node, list[fx.Node]] | None:
    """Returns the activation that makes `result` for `reader` alone: its name, its source and its nodes."""
    run: list[fx.Node] = []
    waiting = {result}
    while waiting and len(run) < MOST_NODES:
        node = max(waiting)
        if not is_free(node) or nodes.name_of(node) not in nodes.ELEMENTWISE:
            return None
        if not set(nodes.readers(node)) <= {reader, *run}:
            return None
        run.insert(0, node)
        waiting = (waiting - {node}) | set(node.all_input_nodes)
        if len(waiting) == 1 and (name := activation_name(source := min(waiting), run)):
            overwrites = [
                each for each in run if nodes.is_in_place(each) and nodes.operands(each)[0] is source
            ]
            return (name, source, run) if all(map(nodes.private_origin, overwrites)) else None
    return None
