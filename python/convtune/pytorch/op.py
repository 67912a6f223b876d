"""The custom op that stands for a tuned layer under torch.compile. Importing this registers it."""

import torch
from torch import Tensor

from convtune.pytorch.geometry import empty
from convtune.pytorch.layer import LAYERS, autocast_to


def _run_op(x: Tensor, residual: Tensor | None, size: list[int], channels_last: bool, key: str) -> Tensor:
    layer = LAYERS[key]
    if (output := layer.run(x, residual, channels_last)) is not None:
        return output
    with torch.no_grad(), autocast_to(x.dtype, layer):  # on copies, because the reference may work in place
        output = layer.reference(x.clone(), None if residual is None else residual.clone())
    return empty(x, size, channels_last).copy_(output)


def _fake_op(x: Tensor, residual: Tensor | None, size: list[int], channels_last: bool, key: str) -> Tensor:
    return empty(x, size, channels_last)


# The size is an argument so that a compiled graph, cached on disk, depends on nothing behind the key.
_library = torch.library.Library("convtune", "DEF")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    "layer(Tensor input, Tensor? residual, SymInt[] size, bool channels_last, str key) -> Tensor",
    tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag),
)
_library.impl("layer", _run_op, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
torch.library.register_fake("convtune::layer", _fake_op, lib=_library)
