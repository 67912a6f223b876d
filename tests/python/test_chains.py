"""A chain that is tuned, stored and run, and held against PyTorch's separate layers."""

import subprocess
import sys

import numpy as np
import pytest

import convtune

torch = pytest.importorskip("torch")

SPEC = (
    "chain c=2 in=7x9 dtype=f16 layout=nchw | conv k=6 filter=3 pad=1 bias=1 act=relu | conv k=4 bias=1"
    " | deconv k=1 filter=3 stride=2 pad=1 residual=1"
)
SHAPES = {
    "input": (1, 2, 7, 9),
    "weights_1": (6, 2, 3, 3),
    "bias_1": (6,),
    "weights_2": (4, 6, 1, 1),
    "bias_2": (4,),
    "weights_3": (4, 1, 3, 3),
    "residual": (1, 1, 13, 17),
}


def separate_layers(of):
    """Each rounds its output to f16."""
    f = torch.nn.functional
    x = f.conv2d(of["input"], of["weights_1"], of["bias_1"], padding=1).relu().half().double()
    x = f.conv2d(x, of["weights_2"], of["bias_2"]).half().double()
    return (f.conv_transpose2d(x, of["weights_3"], stride=2, padding=1) + of["residual"]).half()


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "convtune", *arguments], capture_output=True, text=True)


def test_it_gives_what_its_separate_layers_give(device):
    torch.manual_seed(0)
    # Sums of these are exact in f32, but not in f16.
    values = {name: torch.randint(-8, 9, shape).double() / 8 for name, shape in SHAPES.items()}
    values["input"] += torch.randint(0, 8, SHAPES["input"]) / 64
    expected = separate_layers(values)

    (tuned,) = convtune.tune(SPEC, device=device, variant="chain.tiled", max_candidates=1)
    assert (tuned.spec, convtune.query()[0].spec) == (SPEC, SPEC)
    handle = convtune.Dispatcher("convtune.db", device=device).resolve(SPEC)
    assert (handle.choice.variant, handle.output_shape) == ("chain.tiled", SHAPES["residual"])

    place = "cpu" if device == "host" else device
    own = {name: v.to(place, torch.float if "bias" in name else torch.half) for name, v in values.items()}
    weights = [own.pop(f"weights_{stage}") for stage in (1, 2, 3)]
    x, y = own.pop("input"), torch.empty_like(own["residual"])
    packed = handle.pack_stages([0 * each for each in weights])
    packed.refill_stages(weights)
    handle.run(x, y, packed, **own)
    assert torch.equal(y.cpu(), expected)

    for misuse, cause in (
        (lambda: handle.pack(weights[0]), "it is a chain"),
        (lambda: handle.pack_stages(weights[:2]), "2 arrays, not 3"),
        (lambda: handle.pack_stages(weights[::-1]), "`weights_1`.* its shape"),
        (lambda: handle.run(x, y, packed, bias=own["bias_1"]), "the chain takes input, bias_1"),
        (lambda: handle.run(x, y, packed, bias_1=own["bias_1"]), "bias_2 is None"),
    ):
        with pytest.raises(convtune.InputError, match=cause):
            misuse()

    arguments = ["run", SPEC, "--device", device, "--output", "y.npy"]
    for name, value in values.items():
        np.save(name, value.numpy())
        arguments += ["--tensor", f"{name}={name}.npy"]
    assert command(*arguments).returncode == 0
    assert np.array_equal(np.load("y.npy"), expected.float().numpy())
    assert "the chain has no tensor 'bias'" in command(*arguments, "--bias", "bias_1.npy").stderr


def test_an_untuned_one_is_a_miss_that_reads_back_as_a_workload(tmp_path):
    (tmp_path / "empty.db").touch()
    dispatcher = convtune.Dispatcher("empty.db", device="host")
    with pytest.raises(convtune.Error, match="it runs no chain"):
        dispatcher.resolve(SPEC)
    dispatcher.write_misses("misses.csv")
    assert command("import", "misses.csv", "--dtype", "bf16", "--output", "layers.csv").returncode == 0
    row = (tmp_path / "layers.csv").read_text().splitlines()[1]
    assert ",bf16," in row
    assert row.endswith("," + SPEC.split(" | ", 1)[1])
    assert "a chain has no gradients" in command("import", "layers.csv", "--training").stderr
