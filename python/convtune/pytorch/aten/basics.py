"""PyTorch's words for types, ops and padding. Unlike the modules about graphs, this imports in no time."""

from collections.abc import Sequence
from typing import Any

import torch

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
aten: Any = torch.ops.aten


def pad_pairs(pad: Sequence[int], axes: int) -> list[tuple[int, int]]:
    """Returns (before, after) for each of the last axes. PyTorch lists them from the last one backwards."""
    whole = [*pad, *[0] * (2 * axes - len(pad))]
    return list(zip(whole[-2::-2], whole[::-2], strict=True))
