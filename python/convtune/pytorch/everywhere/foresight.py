"""Guesses the layers that a model will call next, so that idle compilers can start on them.

It runs nothing, and only reads the model's convolutions in the order of their definition. Gradients come in
reverse. A wrong guess costs some compiles.
"""

import itertools
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules.conv import _ConvNd

from convtune.pytorch.running.form import Form, Ints
from convtune.pytorch.running.owner import DataGradientUse, Use, WeightGradientUse

_MOST_GUESSES = 4
Role = tuple[type, str]  # the type of a convolution's parent, and its name there


class Foresight:
    def __init__(self, each_size: bool) -> None:
        self._each_size = each_size
        self._met: set[object] = set()
        self._trained: dict[Use, int] = {}  # how many convolutions follow the last one that is like it
        self._extents: dict[int, Ints] = {}  # of the latest image with so many channels
        self._latest: Use | None = None  # that read an image
        self._pooled: dict[Role, Use] = {}  # those that read one pixel, as in squeeze-excite

    def specs_after(self, uses: list[Use]) -> list[str]:
        """Takes the layer that this thread is calling, or its gradients. Leaves out those that it has met."""
        self._met.update(map(self._kind, uses))
        guesses: dict[object, list[str]] = {}
        for guess in self._layers_after(uses[0]) if type(uses[0]) is Use else self._gradients():
            if (kind := self._kind(guess)) not in self._met:
                guesses.setdefault(kind, guess.specs()[:1])
            if len(guesses) == _MOST_GUESSES:
                break
        return [spec for specs in guesses.values() for spec in specs]

    def _kind(self, use: Use) -> object:
        form = use.form
        return type(use), form.weight_shape, form.geometry, form.has_bias, self._each_size and use.size

    def _gradients(self) -> Iterator[Use]:
        for name, form, size, device in sorted(self._trained, key=self._trained.__getitem__):
            yield DataGradientUse(name, form.opposite(size), form.output_size(size), device)
            yield WeightGradientUse(
                name, form._replace(weights_channels_last=form.channels_last), size, device
            )

    def _layers_after(self, use: Use) -> Iterator[Use]:
        callers = _calling_modules()
        convs = [*itertools.dropwhile(lambda each: each[1] is not callers[0], _convs_of(callers[-1:]))]
        if not convs:
            return iter(())
        if torch.is_grad_enabled():
            forms = [_form_of(conv, use.form) for _, conv in reversed(convs)]
            self._trained[use] = forms.index(forms[-1])
        if max(use.size[2:]) == 1:
            self._pooled[convs[0][0]] = use
        else:
            self._latest = use
            _note_extents(use, self._extents)
        return self._guesses(convs[1:], self._latest or use)

    def _guesses(self, convs: list[tuple[Role, _ConvNd]], latest: Use) -> Iterator[Use]:
        extents = dict(self._extents)
        for role, conv in convs:
            like = self._pooled.get(role, latest)
            if not (form := _form_of(conv, like.form)):
                continue
            if role in self._pooled:
                yield like._replace(form=form, size=(like.size[0], conv.in_channels, *like.size[2:]))
                continue
            image = extents.get(conv.in_channels, latest.form.output_size(latest.size)[2:])
            guess = like._replace(form=form, size=(like.size[0], conv.in_channels, *image))
            if len(image) == len(like.size) - 2 and min(form.output_size(guess.size)) > 0:
                _note_extents(latest := guess, extents)
                yield guess


def _calling_modules() -> list[nn.Module]:
    """The innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return [frame.f_locals["self"] for frame in frames if frame.f_code is nn.Module._call_impl.__code__]


def _convs_of(roots: list[nn.Module]) -> Iterator[tuple[Role, _ConvNd]]:
    for root in roots:
        modules = dict(nn.Module.named_modules(root))
        for path, module in modules.items():
            if isinstance(module, _ConvNd):
                parent, _, name = path.rpartition(".")
                yield (type(modules.get(parent)), name), module


def _form_of(conv: _ConvNd, like: Form) -> Form | None:
    """It leaves the weights alone, since a parametrization would compute them."""
    axes: Any = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.output_padding
    if not all(type(each) is tuple and len(each) == len(like.weight_shape) - 2 for each in axes):
        return None
    taps, stride, pad, gap, out_pad = axes
    c, k = conv.in_channels, conv.out_channels
    shape = (c, k // conv.groups) if conv.transposed else (k, c // conv.groups)
    steps = (("add", like.dtype, True, 0.0),) * (conv._parameters.get("bias") is not None)
    geometry = stride, pad, gap, conv.transposed, out_pad, conv.groups
    return like._replace(weight_shape=(*shape, *taps), geometry=geometry, steps=steps, has_bias=bool(steps))


def _note_extents(use: Use, extents: dict[int, Ints]) -> None:
    for _, channels, *image in (use.size, use.form.output_size(use.size)):
        extents[channels] = tuple(image)
