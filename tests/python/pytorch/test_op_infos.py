"""PyTorch's own samples of its convolutions, under convtune.enable()."""

import pytest
import torch
from support import STRICT

import convtune
from convtune.pytorch.aten.state import PASSING_ON

OPS = [f"nn.functional.conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)]


def op_info(name):
    from torch.testing._internal.common_methods_invocations import op_db

    return next(each for each in op_db if each.name == name)


def with_gradients(op, sample):
    tensors = [each for each in (sample.input, *sample.args) if each is not None]
    with torch.enable_grad():
        y = op(sample.input, *sample.args, **sample.kwargs)
        dy = torch.arange(y.numel(), device=y.device).view(y.shape).sin().to(y.dtype)
        return y, *torch.autograd.grad(y, tensors, dy)


def pads_beyond_its_stride(sample):
    """The gradients of such a layer are PyTorch's."""
    pads, strides = (
        torch.tensor(sample.kwargs.get(*each)) for each in (("output_padding", 0), ("stride", 1))
    )
    return bool((pads >= strides).any())


@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:convtune.*output padding is too large")
@STRICT
@pytest.mark.parametrize("name", OPS)
def test_samples_and_their_gradients(enabled, name):
    op = op_info(name)
    samples = [*op.sample_inputs(enabled.device, torch.float32, requires_grad=True)]
    for sample in samples:
        got = with_gradients(op, sample)
        with PASSING_ON, torch.autograd.set_multithreading_enabled(False):
            expected = with_gradients(op, sample)
        for ours, theirs in zip(got, expected, strict=True):
            bound = 1e-5 * max(theirs.abs().max().item(), 1)
            torch.testing.assert_close(ours, theirs, rtol=0, atol=bound, check_stride=True)
    layers = [each for each in convtune.stats() if each.model == "enable"]
    left = 2 * sum(map(pads_beyond_its_stride, samples))
    assert sum(each.pytorch.total() for each in layers) == left
    assert sum(each.kernels.total() for each in layers) == 3 * len(samples) - left


@STRICT
@pytest.mark.parametrize("name", OPS[:3])
def test_errors(enabled, name):
    op = op_info(name)
    for case in op.error_inputs(enabled.device):
        sample = case.sample_input
        with pytest.raises(case.error_type, match=case.error_regex):
            op(sample.input, *sample.args, **sample.kwargs)
