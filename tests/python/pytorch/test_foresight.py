"""The layers that `enable` has compiled ahead."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import convtune
from convtune import _tuner

torchvision = pytest.importorskip("torchvision")
pytestmark = pytest.mark.filterwarnings("ignore:.*could not be tuned")


@pytest.fixture
def requests(enabled, monkeypatch, tmp_path):
    """Each layer that the tuner is asked for, and the guesses that come with it."""
    asked = []
    monkeypatch.setattr(
        _tuner.Tuner, "tune", lambda _, specs, guesses, __: asked.append((specs, guesses)) or []
    )
    convtune.enable(**enabled.options | {"db": tmp_path / "empty.db"})
    return asked


@pytest.mark.parametrize(("name", "most_surprises"), [("resnet50", 2), ("efficientnet_b0", 3)])
def test_nearly_every_layer_of_a_network_is_guessed_before_it_is_called(
    enabled, requests, name, most_surprises
):
    def check(most_surprises):
        guessed, surprises, called = set(), set(), set()
        for specs, guesses in requests:
            surprises |= set(specs) - guessed
            guessed |= set(guesses)
            called |= set(specs)
        assert len(called) > 20
        assert 1 <= len(surprises) <= most_surprises
        assert len(guessed - called) <= 4
        requests.clear()

    model = getattr(torchvision.models, name)().eval().to(enabled.device, memory_format=torch.channels_last)
    with torch.enable_grad():
        loss = model(enabled.randn(2, 3, 64, 64)).sum()
    check(most_surprises)
    loss.backward()
    check(2)


def test_guessing_runs_nothing_and_passes_over_what_it_cannot_read(enabled, requests):
    class Unread(nn.Module):
        calls = 0

        def forward(self, weight):
            Unread.calls += 1
            return weight

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Identity(), nn.Conv2d(4, 5, 1))
    model[1].unused = nn.ModuleList(
        [nn.Conv2d(4, 4, 3, padding="same"), nn.Conv1d(4, 4, 3), nn.Conv2d(4, 4, 99), nn.LazyConv2d(4, 1)]
    )
    model[1].unused.append(
        nn.utils.parametrize.register_parametrization(nn.Conv2d(4, 4, 1), "weight", Unread())
    )
    calls = Unread.calls
    model.to(enabled.device)(x := enabled.randn(1, 3, 8, 8))
    (_, guesses), ([last], _) = requests
    assert (guesses[-1], Unread.calls) == (last, calls)
    functional.conv2d(x, enabled.randn(7, 3, 1, 1))
    assert requests[-1][1] == []
