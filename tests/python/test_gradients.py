"""The gradients that `training` tunes, run by the dispatcher and held against PyTorch's in f64."""

import sqlite3

import pytest

import convtune

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("op", ["conv", "deconv"])
def test_they_are_pytorchs(device, op):
    spec = f"{op} n=2 c=6 in=7x8 k=4 filter=3x2 stride=2x1 pad=1x0 groups=2 dtype=f16 bias=1"
    place = "cpu" if device == "host" else device
    torch.manual_seed(0)
    layer = (torch.nn.Conv2d if op == "conv" else torch.nn.ConvTranspose2d)(
        6, 4, (3, 2), (2, 1), (1, 0), groups=2
    )
    layer.double().weight.data.random_(-2, 3)  # so that every sum is exact
    x = torch.randint(-2, 3, (2, 6, 7, 8)).double().requires_grad_()
    y = layer(x)
    y.backward(dy := torch.randint_like(y, -2, 3))

    def ours(tensor):
        return tensor.detach().to(place, torch.half, memory_format=torch.channels_last)

    tuned = convtune.tune(spec, training=True, device=device, variant="naive", max_candidates=1)
    dispatcher = convtune.Dispatcher("convtune.db", device=device)
    data, weights = (dispatcher.resolve(each.spec) for each in tuned[1:])
    dx, dw, db = ours(0 * x), ours(0 * layer.weight), torch.zeros(4, dtype=torch.half, device=place)
    data.run(ours(dy), dx, weights=data.pack(ours(layer.weight)))
    first, second = (x, dy) if op == "conv" else (dy, x)
    workspace = torch.empty(weights.workspace_bytes + 256, dtype=torch.uint8, device=place)
    aligned = workspace[-workspace.data_ptr() % 256 :]
    weights.run(ours(first), dw, gradient=ours(second), bias_gradient=db, workspace=aligned)
    for got, expected in ((dx, x.grad), (dw, layer.weight.grad), (db, layer.bias.grad)):
        assert torch.equal(got.cpu().double(), expected)


def test_in_training_a_slow_packing_loses(device):
    spec = "conv c=4 in=5x5 k=4 filter=3"
    for variant in ("naive", "direct.fma"):
        (result,) = convtune.tune(spec, device=device, variant=variant, max_candidates=1)
        assert result.packing_us > 0
    with sqlite3.connect("convtune.db") as db:
        db.execute("UPDATE trials SET time_us = iif(variant = 'naive', 2, 1)")
        db.execute("UPDATE trials SET packing_us = iif(variant = 'naive', 1, 3)")
    db.close()
    for training, winner in ((False, "direct.fma"), (True, "naive")):
        dispatcher = convtune.Dispatcher("convtune.db", device=device, training=training)
        assert dispatcher.resolve(spec).choice.variant == winner
        assert convtune.query(training=training)[0].variant == winner
