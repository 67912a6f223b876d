"""Keeps traced strides those of eager PyTorch. A trace drops the copies that its own strides make needless.

Fake ops give an axis of size 1 another stride than real ones do, and memory formats go by that stride.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._prims_common import infer_size, suggest_memory_format
from torch._subclasses import fake_impls
from torch.fx.experimental.symbolic_shapes import has_hint

from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.nodes import hints, value


class UnfitGraph(Exception):
    """The graph must not be used. It has changed nothing yet, since it writes to its inputs last."""


def _view(mode: Any, op: Any, x: Any, size: Any) -> Any:
    if all(map(has_hint, (*x.shape, *size))):
        size = infer_size(size, x.numel())
        if (strides := fake_impls._compute_stride(x.shape, x.stride(), size)) is not None:
            return x.as_strided(size, strides)
    return fake_impls._view_meta(mode, op, x, size)


def _arithmetic(usual: Any, mode: Any, x: Any, other: Any, **keywords: Any) -> Any:
    """With a number as the other operand, a tensor in channels last keeps its strides."""
    y = usual(mode, x, other, **keywords)
    format = {4: torch.channels_last, 5: torch.channels_last_3d}.get(y.dim())
    keeps = format and not isinstance(other, Tensor) and x.is_contiguous(memory_format=format)
    return y.new_empty_strided(x.shape, x.stride()) if keeps else y


def _padding(mode: Any, op: Any, x: Any, pad: Any) -> Any:
    """On the CPU it keeps the memory format."""
    size = list(x.shape)
    for place, amount in enumerate(pad):
        size[-1 - place // 2] += amount
    is_kept = x.is_cpu and x.dim() == 2 + len(pad) // 2
    return torch.empty_like(
        x.new_empty(size), memory_format=suggest_memory_format(x) if is_kept else torch.contiguous_format
    )


@contextlib.contextmanager
def like_eager() -> Iterator[None]:
    """Mends the fake ops of padding, and those that an image meets after attention at batch size 1."""
    fast, binary = fake_impls.get_fast_op_impls(), (aten.add, aten.sub, aten.mul, aten.div)
    arithmetic = {op.Tensor: functools.partial(_arithmetic, fast[op.Tensor]) for op in binary}
    pads = aten.reflection_pad2d, aten.reflection_pad3d, aten.replication_pad2d, aten.replication_pad3d
    others = {aten.view.default: _view} | {op.default: _padding for op in pads}
    with mock.patch.dict(fake_impls.op_implementations_dict, others), mock.patch.dict(fast, arithmetic):
        yield


class FirstRun(fx.Interpreter):
    """Runs a graph at the size that it was traced with, and compares every result's strides."""

    def run_node(self, node: fx.Node) -> Any:
        real, fake = super().run_node(node), value(node)
        if node.op == "call_function" and isinstance(real, Tensor) and real.layout == torch.strided:
            strides = hints(fake.stride())
            if real.stride() != strides and min(strides) >= 0 and hints(fake.shape) == real.shape:
                pair = real, torch.empty_strided(real.shape, strides, device="meta")
                if len({each.is_contiguous() or suggest_memory_format(each) for each in pair}) > 1:
                    raise UnfitGraph(f"PyTorch traces {node} with strides {strides}, not {real.stride()}")
        return real
