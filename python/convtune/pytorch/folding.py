"""Which nodes around each convolution fit into y = act(conv(in_act(x)) * scale + bias + residual).

The epilogue follows the ONNX importer's rules, so that a model and its export have the same layers.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx

from convtune.pytorch import nodes
from convtune.pytorch.activations import activation_after, activation_before
from convtune.pytorch.geometry import DTYPES, Geometry, parameters_of

_BATCH_NORM = ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps")


@dataclass
class Fold:
    conv: fx.Node
    geometry: Geometry
    input: fx.Node
    weight: fx.Node
    members: list[fx.Node]  # in the graph's order. The last one makes the result
    steps: list[tuple[Any, ...]]  # what is done to each channel: an op's name, then its constants
    in_act: str | None = None
    residual: fx.Node | None = None
    residual_leads: bool = False  # it is the left operand, whose memory format the sum takes
    act: str | None = None
    slopes: fx.Node | None = None
    plainer: list["Fold"] = field(default_factory=list)  # the same with less folded in before it

    @property
    def module(self) -> str:
        return str(self.conv.meta["stack"][-1][0])

    def home(self) -> str:
        """Returns the innermost module whose forward method holds the fold and the proof that it is safe."""
        origins = [nodes.private_origin(node) for node in self.members if nodes.is_in_place(node)]
        involved = [*self.members, *self.constants(), *filter(None, origins)]
        levels = zip(*(node.meta["stack"] for node in involved), strict=False)
        return str([calls[0][0] for calls in levels if len(set(calls)) == 1][-1])

    def constants(self) -> list[fx.Node]:
        """Returns the nodes that the weights and the steps are computed by, in the graph's order."""
        found: set[fx.Node] = set()
        waiting = [self.weight, self.slopes, *(value for step in self.steps for value in step)]
        while waiting:
            if isinstance(node := waiting.pop(), fx.Node) and node not in found:
                found.add(node)
                waiting += node.all_input_nodes
        return sorted(found)


class Folder:
    """Hands each node of one graph to at most one convolution."""

    def __init__(self, graph: fx.Graph) -> None:
        self.folds: list[Fold] = []
        self.obstacles: list[tuple[str, str]] = []  # the other convolutions: each one's module, and why
        self._taken: set[fx.Node] = set()
        for node in graph.nodes:
            if nodes.name_of(node) not in nodes.CONVOLUTIONS:
                continue
            given = nodes.arguments(node, parameters_of(nodes.name_of(node)))
            if obstacle := _obstacle(node, given):
                self.obstacles.append((node.meta["stack"][-1][0], obstacle))
            elif _computed_weights_may_change(fold := _bare(node, given)):
                self.obstacles.append((fold.module, "its weights may be overwritten after they are computed"))
            else:
                self.folds.append(fold)
        for fold in reversed(self.folds):  # so that of two convolutions that feed one sum, the later takes it
            self._fold_epilogue(fold)
        self.folds = [self._with_prologue(fold) for fold in self.folds]

    def _is_free(self, node: fx.Node) -> bool:
        return node.op in ("call_function", "call_method") and node not in self._taken

    def _take(self, fold: Fold, more: list[fx.Node]) -> bool:
        """A layer reads all of its operands where its last node stood, so none may change before that."""
        members = sorted([*fold.members, *more])
        if _may_change(min([members[0], *fold.constants()]), members):
            return False
        types = {run.like.dtype for run in nodes.seen(members[-1])}
        if types != {run.like.dtype for run in nodes.seen(fold.conv)}:
            return False
        fold.members = members
        self._taken.update(more)
        return True

    def _only_reader(self, value: fx.Node) -> fx.Node | None:
        readers = nodes.readers(value)
        return readers[0] if len(readers) == 1 and self._is_free(readers[0]) else None

    def _fold_epilogue(self, fold: Fold) -> None:
        while (node := self._only_reader(fold.members[-1])) and (step := _channel_step(node, fold)):
            longer = replace(fold, steps=[*fold.steps, step])
            if not self._take(longer, [node]):
                return
            fold.steps, fold.members = longer.steps, longer.members
        value = fold.members[-1]
        if node and (residual := _residual(node, value)) and self._take(fold, [node]):
            fold.residual, fold.residual_leads = residual, nodes.operands(node)[0] is residual
            if any(map(nodes.reads_rank, node.users)):  # a residual of another rank would change the answer
                return
        act, run = activation_after(fold.members[-1], self._is_free)
        if act and self._take(fold, run):
            fold.act = act
        elif (node := self._only_reader(fold.members[-1])) and nodes.name_of(node) == "prelu":
            longer = replace(fold, slopes=nodes.arguments(node, ("input", "weight"))["weight"])
            if nodes.is_constant(longer.slopes) and self._take(longer, [node]):
                fold.act, fold.slopes, fold.members = "prelu", longer.slopes, longer.members

    def _with_prologue(self, fold: Fold) -> Fold:
        if nodes.readers(fold.input) == [fold.conv] and self._is_free(fold.input):
            pad = nodes.arguments(fold.input, ("input", "pad", "mode", "value"))
            if nodes.name_of(fold.input) == "pad" and _pads_with_zeros(pad, fold.geometry):
                geometry = fold.geometry.padded(pad["pad"])
                longer = replace(fold, input=pad["input"], geometry=geometry, plainer=[fold])
                fold = longer if self._take(longer, [fold.input]) else fold
        found = activation_before(fold.members[0], fold.input, self._is_free)
        if found and nodes.seen(found[1]):
            longer = replace(fold, in_act=found[0], input=found[1], plainer=[fold, *fold.plainer])
            fold = longer if self._take(longer, found[2]) else fold
        return fold


def _may_change(node: fx.Node, members: list[fx.Node]) -> bool:
    """True if an op between the node and the last of the members may overwrite what they read."""
    while (node := node.next) < members[-1]:
        if node not in members and nodes.may_overwrite_others(node):
            return True
    return False


def _computed_weights_may_change(fold: Fold) -> bool:
    """A layer computes them anew from the parameters, so it would miss a write to the result."""
    computed = [node for node in fold.constants() if "source" not in node.meta]
    return bool(computed) and _may_change(computed[0], fold.members)


def _obstacle(node: fx.Node, given: dict[str, Any]) -> str | None:
    weight, inputs = given["weight"], nodes.seen(given["input"])
    if not (nodes.is_constant(weight) and nodes.is_constant(given.get("bias")) and nodes.seen(weight)):
        return "its weights are computed or changed in each call"
    if set(node.all_input_nodes) - {given["input"], weight, given.get("bias")}:
        return "its stride or padding is computed in each call"
    if not inputs or any(run.like.dim() != nodes.seen(weight)[0].like.dim() for run in inputs):
        return "its input has no batch dimension"
    if any(run.like.numel() == 0 for run in inputs):
        return "its input is empty"
    types = {run.like.dtype for run in nodes.seen(node)} - set(DTYPES)
    return f"there are no kernels for {types.pop()}" if types else None


def _bare(node: fx.Node, given: dict[str, Any]) -> Fold:
    geometry = Geometry.of(nodes.name_of(node), given, nodes.seen(given["weight"])[0].like.shape)
    steps = [] if given.get("bias") is None else [("bias", given["bias"])]
    return Fold(node, geometry, given["input"], given["weight"], [node], steps)


def _is_per_channel(value: object, fold: Fold) -> bool:
    if not nodes.is_constant(value) or not (isinstance(value, int | float) or nodes.seen(value)):
        return False
    shape = list(nodes.seen(value)[0].like.shape) if isinstance(value, fx.Node) else []
    aligned = [1] * (len(fold.geometry.filter) + 2 - len(shape)) + shape
    in_rank = len(aligned) == len(fold.geometry.filter) + 2
    return in_rank and aligned[1] in (1, fold.geometry.k) and math.prod(aligned) == aligned[1]


def _channel_step(node: fx.Node, fold: Fold) -> tuple[Any, ...] | None:
    name, value = nodes.name_of(node), fold.members[-1]
    if node.target is torch.nn.functional.batch_norm:  # torch.batch_norm has another order of arguments
        given = nodes.arguments(node, _BATCH_NORM)
        constants = [given.get(key) for key in ("running_mean", "running_var", "weight", "bias", "eps")]
        frozen = given.get("training") is False and constants[0] is not None and constants[4] is not None
        return (name, *constants) if frozen and all(map(nodes.is_constant, constants)) else None
    if name not in ("add", "sub", "mul", "div") or node.kwargs or len(nodes.operands(node)) != 2:
        return None
    left, right = nodes.operands(node)
    if left is not value and (name in ("sub", "div") or nodes.is_in_place(node)):
        return None
    other = right if left is value else left
    return (name, other) if _is_per_channel(other, fold) else None


def _residual(node: fx.Node, value: fx.Node) -> fx.Node | None:
    if nodes.name_of(node) != "add" or node.kwargs or len(node.all_input_nodes) != 2:
        return None
    if len(nodes.operands(node)) != 2 or (nodes.is_in_place(node) and not nodes.private_origin(node)):
        return None
    other = next(each for each in node.all_input_nodes if each is not value)

    def kinds(of: fx.Node) -> list[tuple[torch.Size, torch.dtype]]:
        return [(run.like.shape, run.like.dtype) for run in nodes.seen(of)]

    return other if kinds(other) == kinds(value) else None


def _pads_with_zeros(given: dict[str, Any], geometry: Geometry) -> bool:
    pads = given["pad"]
    return (
        not geometry.transposed
        and given.get("mode", "constant") == "constant"
        and given.get("value") in (None, 0)
        and isinstance(pads, list | tuple)
        and len(pads) <= 2 * len(geometry.filter)
        and all(isinstance(each, int) and each >= 0 for each in pads)
    )
