"""A functional ATen graph as the matcher sees it."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from convtune._matcher.graph import BATCH_NORM, COPY, Call, Graph, Operation
from convtune.pytorch.aten import channel_norms, group_norms, resampling
from convtune.pytorch.aten.basics import DTYPES, aten
from convtune.pytorch.aten.nodes import (
    copied,
    hints,
    is_one_value,
    origin,
    passes_through,
    readers,
    same,
    value,
)
from convtune.pytorch.aten.state import apart, flags

_ARITHMETIC = {aten.add: "add", aten.sub: "subtract", aten.mul: "multiply", aten.div: "divide"}
# The sixth argument of the last two says whether they train.
_NORMS = (aten._native_batch_norm_legit_no_training, aten.native_batch_norm, aten.cudnn_batch_norm)
_UNTAGGED = (aten.hardswish.default, aten.leaky_relu.default, aten._prelu_kernel.default)
_TAGGED_COPIES = (aten.clone.default, torch.ops.prims.convert_element_type.default)


@functools.cache
def _on_arrays(op: Any) -> Callable[..., Any]:
    def run(arguments: Any, keywords: Any) -> Any:
        tensors = (torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in arguments)
        return op(*tensors, **keywords).numpy()

    return lambda *arguments, **keywords: apart(lambda: run(arguments, keywords))


class AtenGraph(Graph):
    node_type = Node

    def readers(self, node: Node) -> list[Node]:
        return readers(node)

    def operation(self, node: Any, like: Node) -> Operation | None:
        op, args = getattr(node.target, "overloadpacket", None), node.args
        if passes_through(node, value(like).dtype):
            return Operation(COPY, args[:1])
        if node.kwargs:
            return None
        if shuffle := resampling.shuffle(node):
            return shuffle
        if op in _NORMS and args[5] is not True and type(args[-1]) is float:
            x, gain, shift, mean, variance, *_, eps = args
            results = [user for user in node.users if user.users]
            is_plain = [user.args[1] for user in results] == [0] and value(mean).dtype in DTYPES
            return (
                Operation(BATCH_NORM, (x, mean, variance, gain, shift, eps), *results) if is_plain else None
            )
        is_binary = (
            op in _ARITHMETIC and len(args) == 2 and all(isinstance(a, Node | int | float) for a in args)
        )
        return Operation(_ARITHMETIC[op], args) if is_binary else None

    def making(self, node: Any, like: Node) -> Operation | None:
        if (
            operation := resampling.padding(node)
            or resampling.upsampling(node)
            or group_norms.group_norm(node, value(like).dtype)
            or channel_norms.channel_norm(node, value(like).dtype)
        ):
            return operation
        if node.target is not operator.getitem:
            return self.operation(node, like)
        operation = self.operation(node.args[0], like)
        return operation._replace(result=node.args[0]) if operation and operation.result is node else None

    def copied(self, node: Node, like: Node) -> Any:
        return copied(node, value(like).dtype)

    def elementwise(self, node: Any, like: Node) -> Call | None:
        if passes_through(node, value(like).dtype):
            return Call(np.asarray, node.args[:1])
        is_tagged = torch.Tag.pointwise in getattr(node.target, "tags", ()) and not node.is_impure()
        is_plain = node.target not in _TAGGED_COPIES and not any(
            isinstance(k, Node) for k in node.kwargs.values()
        )
        is_known = is_plain and (is_tagged or node.target in _UNTAGGED)
        return Call(_on_arrays(node.target), node.args, (*node.kwargs.items(),)) if is_known else None

    def is_like(self, node: Node, like: Node) -> bool:
        return is_beside(node, like) and same(value(node).shape, value(like).shape)

    def has_shape(self, node: Node, shaped: Node, like: Node) -> bool:
        given = value(node)
        is_typed = isinstance(given, Tensor) and given.dtype in (value(like).dtype, torch.float32)
        return is_typed and given.device == value(like).device and same(given.shape, value(shaped).shape)

    def has_type(self, node: Node, like: Node) -> bool:
        return is_beside(node, like)

    def is_item_vector(self, node: Node, like: Node) -> bool:
        full = value(like).shape
        return is_beside(node, like) and same(value(node).shape, [*full[:2], *[1] * (len(full) - 2)])

    def unexpanded(self, node: Node) -> Any:
        return node.args[0] if node.target is aten.expand.default else node

    def takes_pad_modes(self, conv: Any) -> bool:
        _, weight, _, stride, padding, *_ = map(value, conv.args)
        fits = weight.shape[1] * value(conv).element_size() % 32 == 0 and max(weight.shape[2:]) > 1
        return suits_wgmma(conv) and fits and max(stride) <= 8 and not any(padding)

    def takes_shuffle(self, conv: Any, phases: int) -> bool:
        return suits_wgmma(conv) and value(conv).shape[1] // conv.args[8] % phases == 0

    def is_one_value(self, vector: Node) -> bool:
        return is_one_value(vector)

    def is_constant(self, vector: Node) -> bool:
        """Nothing tells a parameter from an input here, but what comes of the data comes of more values."""
        most, seen, waiting = hints([value(vector).numel()]), {vector}, [vector]
        while waiting:
            for source in set(waiting.pop().all_input_nodes) - seen:
                if isinstance(given := value(source), torch.SymInt | torch.SymFloat):
                    continue
                if not isinstance(given, Tensor) or hints([given.numel()]) > most:
                    return False
                seen.add(source)
                waiting.append(source)
        return True

    def is_vector(self, node: Node, like: Node) -> bool:
        given, full = value(node), value(like)
        if not isinstance(given, Tensor) or given.dtype not in DTYPES or given.device != full.device:
            return False
        shape = [1] * (full.dim() - given.dim()) + list(given.shape)
        return any(same(shape, [1, k, *[1] * (full.dim() - 2)]) for k in (1, full.shape[1]))

    def origin(self, vector: Node, like: Node) -> Any:
        return origin(vector, value(like).dtype)


def suits_wgmma(conv: Any) -> bool:
    """Where no other family takes a step, the layer would wait minutes for the plain kernel."""
    x = value(conv.args[0])
    is_hopper = not x.is_cuda or torch.cuda.get_device_capability(x.device) == (9, 0)
    has_tensor_cores = x.element_size() == 2 or flags(x.device)[0]
    return is_hopper and has_tensor_cores and x.shape[1] // conv.args[8] * x.element_size() >= 32


def is_beside(node: Any, like: Node) -> bool:
    """True for a tensor of the same type on the same device."""
    given, other = value(node), value(like)
    return isinstance(given, Tensor) and (given.dtype, given.device) == (other.dtype, other.device)
