"""Packages of AOTInductor that hold our kernels. Each takes some ten seconds to compile."""

import json
import os
import re
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import test_lone_norms
import test_moments
import test_neighbours
import torch
from support import STRICT, Block, Written, blocks, left_to_pytorch, ops_of, same
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import convtune
from convtune.pytorch import moments
from convtune.pytorch.running import owner

PAGE = Path(__file__).resolve().parents[3] / "docs" / "deploy.md"
ANY_SIZE = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}


class OfOneInput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)


def package(rig, model, x, axes=None, **options):
    model = OfOneInput(model).to(rig.device).eval()
    program = torch.export.export(model, (x,), dynamic_shapes=axes and (axes,))
    return torch._inductor.aoti_load_package(
        convtune.compile_and_package(program, "model.pt2", **rig.options | options)
    )


def packaged_layers():
    with zipfile.ZipFile("model.pt2") as archive:
        (name,) = (each for each in archive.namelist() if each.endswith("convtune.manifest"))
        return [layer for group in json.loads(archive.read(name))["groups"] for layer in group]


def last(rig, *size):
    return rig.randn(*size).to(memory_format=torch.channels_last)


def build_documented_program(device):
    source = re.search(r"```cpp\n(.*?)```", PAGE.read_text(), re.S)[1]
    Path("main.cpp").write_text(source.replace("kCUDA", f"k{device.upper()}"))
    root = Path(torch.__file__).parent
    libraries = ["-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10", f"-Wl,-rpath,{root / 'lib'}"]
    command = ["c++", "-std=c++17", f"-I{root / 'include'}", "main.cpp", f"-L{root / 'lib'}", *libraries]
    subprocess.run([*command, "-o", "main"], check=True)


@STRICT
def test_the_documented_program_runs_our_kernels_without_python_or_the_database(rig):
    model, x = blocks(), rig.randn()
    with ThreadPoolExecutor(1) as builder:
        built = builder.submit(build_documented_program, rig.device)
        loaded = package(rig, model, x, db="own.db")
        built.result()
    for path in Path().glob("own.db*"):
        path.unlink()
    assert [layer["name"] for layer in packaged_layers()] == ["model.0.conv", "model.2.conv"]
    assert not any("conv" in op for op in ops_of(loaded, x))
    assert (
        "libpython" not in subprocess.run(["ldd", "main"], capture_output=True, text=True, check=True).stdout
    )
    printed = subprocess.run(["./main"], stdout=subprocess.PIPE, check=True).stdout
    assert float(printed) == pytest.approx(model(torch.ones_like(x)).sum().item(), rel=1e-4)

    loaded.load_constants({"model.2.conv.weight": model[2].conv.weight.neg_()}, check_full_update=False)
    same(loaded, model, x)

    again = torch._inductor.aoti_load_package("model.pt2")
    del loaded
    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(again, [x] * 6)
    assert all(torch.equal(first, each) for each in others)


@STRICT
def test_every_kind_of_fold_serves_any_size(rig):
    def forward(m, x):
        y = test_neighbours.film(m.first, test_neighbours.everything(m.first, x))
        return test_lone_norms.both(m.second, y)

    model = Written(forward, first=test_neighbours.model_of(None), second=test_lone_norms.model_of(None))
    loaded = package(rig, model, last(rig, 2, 8, 5, 6), ANY_SIZE)
    layers = packaged_layers()
    for field in ("norm_spec", "modulation", "first_channel", "earlier_frames"):
        assert any(layer[field] for layer in layers), field
    for size in ((2, 8, 5, 6), (3, 8, 7, 4), (2, 8, 5, 6)):
        same(loaded, model, x := last(rig, *size), tolerance=2e-3)
        assert not any("conv" in op for op in ops_of(loaded, x))


@STRICT
def test_moments_serve_a_norm_and_a_pooling(rig, monkeypatch):
    monkeypatch.setattr(moments, "FEWEST_BYTES", 0)
    monkeypatch.setattr(owner, "_SMALL_LAUNCH_US", -1e9)
    model = test_moments.model_of(lambda m, x: (m.b(m.instance(y := m.a(x))), y.mean((2, 3))))
    x = test_moments.image((2, 16, 9, 8), rig.device)
    same(package(rig, model, x, variant=None, db="own.db"), model, x, tolerance=2e-2)
    first, second = packaged_layers()
    assert ("moments=32" in first["spec"], second["maker"]) == (True, 0)


def test_what_cannot_serve_every_size_stays_pytorchs(rig, monkeypatch):
    def has_one_size(self, use):
        is_other = use.name == "model.b" and use.size != (2, 4, 9, 7)
        return owner.NO_KERNEL if is_other else owner.Owner.handle(self, use)

    monkeypatch.setattr("convtune.pytorch.deploying.graph_pass.PackageOwner.handle", has_one_size)
    parts = {"a": nn.Conv2d(4, 4, 3, stride=2), "wide": nn.Conv2d(4, 4, 1).double()}
    model = Written(lambda m, x: m.wide(m.a(F.pad(m.b(x), (0, 1, 0, 1))).double()), **parts)
    with left_to_pytorch("no kernel takes its types"), left_to_pytorch("only some of the sizes"):
        loaded = package(rig, model, rig.randn(2, 4, 9, 7), {2: Dim.DYNAMIC, 3: Dim.DYNAMIC})
    assert [layer["name"] for layer in packaged_layers()] == ["model.a"]
    for size in ((2, 4, 9, 7), (2, 4, 8, 8), (2, 4, 7, 10)):
        same(loaded, model, rig.randn(*size))


@STRICT
def test_a_loaded_program_with_state_random_numbers_and_a_constant_input_keeps_its_weights_outside(rig):
    def forward(m, x):
        m.count.add_(1)
        return (y := m.a(x) + m.b(m.seed)), y + torch.randn_like(y)

    model = Written(forward, seed=nn.Parameter(torch.randn(1, 4, 5, 6)))
    model.register_buffer("count", torch.zeros(16))
    model, x = OfOneInput(model).to(rig.device).eval(), rig.randn()
    torch.export.save(torch.export.export(model, (x,)), "program.pt2")
    program = torch.export.load("program.pt2")
    configs = {
        "aot_inductor.package_constants_in_so": False,
        "aot_inductor.use_runtime_constant_folding": True,
    }
    convtune.compile_and_package(program, "model.pt2", inductor_configs=configs, **rig.options)
    assert not program.state_dict["model.count"].any()
    loaded = torch._inductor.aoti_load_package("model.pt2")
    loaded.load_constants(
        {name: program.state_dict[name] for name in loaded.get_constant_fqns()}, check_full_update=True
    )
    same(lambda x: loaded(x)[0], lambda x: model(x)[0], x)


def test_a_wrong_package_replaces_nothing(rig):
    def negate(graph):
        graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default)[
            0
        ].target = torch.ops.aten.neg.default

    Path("model.pt2").write_text("earlier")
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU())
    with pytest.raises(convtune.Error, match="outputs differ from PyTorch's"):
        package(rig, model, rig.randn(), inductor_configs={"joint_custom_pre_pass": negate})
    assert (os.listdir(), Path("model.pt2").read_text()) == (["model.pt2"], "earlier")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"program": Block()}, "is a Block. Pass what torch.export"),
        ({"package_path": "model.zip"}, "ends in .pt2"),
        ({"package_path": "missing/model.pt2"}, "folder that exists"),
        ({"inductor_configs": {"aot_inductor.package_cpp_only": True}}, "package_cpp_only"),
        ({"device": "cuda:1"}, "neither 'cuda' nor 'host'"),
        ({"device": "cuda"}, "runs on cpu, not on cuda"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    program = torch.export.export(Block().eval(), (torch.randn(2, 4, 5, 6),))
    with pytest.raises(convtune.InputError, match=message):
        convtune.compile_and_package(**{"program": program, "package_path": "model.pt2"} | change)
    assert not os.listdir()
