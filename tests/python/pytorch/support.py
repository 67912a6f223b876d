"""Models and checks that the tests share."""

import copy
from collections import Counter

import pytest
import torch
from torch import nn

import convtune

# A layer that is left to PyTorch warns, so a test that expects no warning has run our kernels.
STRICT = pytest.mark.filterwarnings("error:convtune")


def conv(c=4):
    return nn.Conv2d(c, 4, 3, padding=1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = conv()
        self.norm = nn.BatchNorm2d(4)
        self.act = nn.LeakyReLU(0.25, inplace=True)
        for tensor in (self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var):
            nn.init.uniform_(tensor, 0.5, 2)

    def forward(self, x, skip=None, *, activate=True):
        out = self.norm(self.conv(x))
        out += x if skip is None else skip
        return self.act(out) if activate else out


class Snake(nn.Module):
    """With a logarithm for its parameter, as in BigVGAN, and the idle reshaping of DAC."""

    def __init__(self, channels=4, has_beta=False):
        super().__init__()
        self.alpha = nn.Parameter(torch.randn(channels))
        self.beta = nn.Parameter(torch.randn(channels)) if has_beta else None

    def forward(self, x):
        alpha = self.alpha.view(-1, *[1] * (x.dim() - 2)).exp()
        beta = alpha if self.beta is None else self.beta.view_as(alpha).exp()
        x = x.reshape(x.shape)
        return (x + 1.0 / (beta + 1e-9) * torch.sin(x * alpha).pow(2)).reshape(x.shape)


def blocks():
    return nn.Sequential(Block(), nn.SELU(), Block())


class Written(nn.Module):
    """A model with the convolutions `a` and `b`, any other parts, and the function as its forward method."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in {"a": conv(), "b": conv(), **parts}.items():
            setattr(self, name, part)

    def forward(self, *args):
        return self.function(self, *args)


class Rig:
    def __init__(self, device, db):
        self.device = "cpu" if device == "host" else device
        self.options = {"device": device, "db": db, "variant": "naive", "max_candidates": 1}

    def randn(self, *size):
        return torch.randn(size or (2, 4, 5, 6), device=self.device)

    def optimize(self, model, example=None, **options):
        example = self.randn() if example is None and "methods" not in options else example
        return convtune.optimize(model.to(self.device).eval(), example, **self.options | options)

    def pair(self, model=None, example=None, **options):
        """Returns a plain copy of the model on the device, and the model optimized."""
        model = (Block() if model is None else model).to(self.device).eval()
        return copy.deepcopy(model), self.optimize(model, example, **options)


def same(ours, model, *args, tolerance=1e-4, **kwargs):
    got, expected = ours(*args, **kwargs), model(*args, **kwargs)
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, check_stride=True)


def ops_of(call, *args):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call(*args)
    return Counter(event.name for event in profile.events())


def calls(model=None):
    """Returns how many convolutions ran in our kernels, how many of all were uncaptured, and PyTorch's."""
    layers = convtune.stats(model)
    return Counter(
        ours=sum(each.kernels.total() for each in layers),
        uncaptured=sum(each.uncaptured for each in layers),
        pytorch=sum(each.pytorch.total() for each in layers),
    )


def ran(model, call, *args, **kwargs):
    """Returns the counts of `calls` for one call, without those that are zero."""
    before = calls(model)
    call(*args, **kwargs)
    return dict(calls(model) - before)


def graphs():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def left_to_pytorch(why):
    return pytest.warns(RuntimeWarning, match=f"convtune: PyTorch runs .* because .*{why}")
