"""A layer in fp8: a pass takes the steps before the op and quantises, and the rest multiplies in e4m3."""

import math
from typing import NamedTuple

from convtune import _core
from convtune.pytorch.running.form import Form, canonical_specs, is_before
from convtune.pytorch.running.owner import Owner, Use

_UNBOUNDED = ("sigmoid", "snake", "prelu")  # by the size of their input, or by a number
_FEWEST_PRODUCTS = 256  # for each input value. With fewer, the passes over it cost more than fp8 can save
_FARTHEST_SIZE = 4
_MOST_STEPS = 7  # after the op, beside the weights' scale


class QuantizerUse(Use):
    def specs(self) -> list[str]:
        op, keys = self.form.spec_keys(self.size, 0)
        return canonical_specs(op, keys | {"out_dtype": "e4m3", "y_scale": 1})

    def needs_tuning(self) -> bool:
        """Otherwise the runtime's own kernel finds the scale and quantises in one launch."""
        is_last = self.form.all_pitches()[0] > 0
        return not (is_last and self.form.dtype in ("f16", "bf16") and self.form.in_act in (None, "silu"))


class ProductUse(Use):
    """It has the Form of the whole layer."""

    def specs(self) -> list[str]:
        return self._specs(0)

    def moments_specs(self) -> list[str]:
        norm = self.form.next_norm
        return self._specs(norm[0]) if norm and self.form.writes_last() else []

    def _specs(self, moments: int) -> list[str]:
        form = self.form.without_front()
        op, keys = form.spec_keys(self.size, moments)
        if factors := self.form.upsample:  # packing sums the weights to those of a deconv
            axes = [*zip(form.weight_shape[2:], factors, form.geometry[1], form.pads())]
            op, keys["stride"] = "deconv", factors
            keys["filter"] = [taps + factor - 1 for taps, factor, *_ in axes]
            keys["pad"] = [
                f"{taps - 1 - own - pad[0]}:{taps - 1 - own - pad[1]}" for taps, _, own, pad in axes
            ]
        types = {"dtype": "e4m3", "out_dtype": self.form.dtype, "x_scale": 1, "scale": 1, "layout": "nhwc"}
        return canonical_specs(op, keys | types)


class Kernels(NamedTuple):
    quantizer: _core.Handle | str  # its spec, if it needs no tuning
    product: _core.Handle


def misfit(form: Form) -> str:
    """Returns why fp8 does not suit the layer; nothing if it does."""
    (k, c, *taps), (strides, _, _, transposed, _, groups) = form.weight_shape, form.geometry
    products = k // groups * math.prod(taps) / math.prod(strides)
    causes = {
        "it is no convolution": not form.weight_dtype,
        "it needs gradients": form.trains,
        "it is transposed": transposed,
        "it shuffles": form.shuffle,
        "it upsamples in groups": form.upsample and groups > 1,
        f"{c} channels in a group are not 32 or more in multiples of 16": c < 32 or c % 16 != 0,
        f"{products:.0f} products for each input value are too few": products < _FEWEST_PRODUCTS,
        "it reads a range of channels": form.all_pitches()[0] not in (0, form.channels()[0]),
        "it does not pad with zeros": form.pad_mode != "zeros",
        f"it has over {_MOST_STEPS} steps after its op": len(form.linear_steps()) > _MOST_STEPS,
        f"it has {form.in_act} before its op": form.in_act in _UNBOUNDED,
    }
    return next((cause for cause, holds in causes.items() if holds), "")


def _quantizer(use: Use) -> QuantizerUse:
    name, form, size, device = use
    c, ones, zeros = size[1], (1,) * len(size[2:]), (0,) * len(size[2:])
    steps = tuple(each for each in form.steps if is_before(each[0]))
    front = Form(
        (c, c, *ones), (ones, zeros, ones, False, zeros, 1), form.dtype, True, None, False, steps, False
    )
    front = front._replace(in_act=form.in_act, norm=form.norm, modulation=form.modulation)
    return QuantizerUse(f"{name}.quantize", front.with_pitches((form.all_pitches()[0], c)), size, device)


def parts(use: Use) -> list[Use]:
    """Returns what must be tuned, the product last; nothing if fp8 does not suit the layer."""
    if type(use) is not Use or misfit(use.form):
        return []
    quantizer, product = _quantizer(use), ProductUse(f"{use.name}.fp8", *use[1:])
    return [quantizer, product] if quantizer.needs_tuning() else [product]


def kernels(owner: Owner, use: Use) -> Kernels | None:
    """Returns those that the database has, whether or not they have won."""
    uses = parts(use)
    handles = [each for each in map(owner.handle, uses) if not isinstance(each, str)]
    if not uses or len(handles) < len(uses):
        return None
    quantizer = handles[0] if len(uses) > 1 else _quantizer(use).specs()[0]
    return Kernels(quantizer, owner.with_moments(uses[-1], handles[-1]))


def contest_us(owner: Owner, use: Use) -> list[float] | None:
    """Returns the times of the nearest size, unless that is far larger: small layers gain least."""
    timed = {key: us for key, us in (owner.fp8_us or {}).items() if key[0].core() == use.form.core()}
    ratios = {key: math.prod(key[1]) / max(math.prod(use.size), 1) for key in timed}
    nearest = min(timed, key=lambda key: (abs(math.log(ratios[key])), key[0] != use.form), default=None)
    return timed[nearest] if nearest and ratios[nearest] <= _FARTHEST_SIZE else None


def winner(owner: Owner, use: Use) -> Kernels | None:
    times = contest_us(owner, use)
    return kernels(owner, use) if times and times[0] < times[1] else None
