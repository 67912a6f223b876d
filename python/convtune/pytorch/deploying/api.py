"""The public function."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch._inductor import config
from torch._inductor.package.package import package_aoti
from torch.export import ExportedProgram

from convtune import _commands
from convtune._core import Error, InputError
from convtune._sources import StrPath
from convtune.pytorch import inductor
from convtune.pytorch.deploying.graph_pass import PackageOwner, PackagePass
from convtune.pytorch.deploying.package_files import package_files
from convtune.pytorch.optimizing.examples import Runner, after_a_draw, closeness, difference

_MOST_DRIFT = 1e-2  # of an output between two runs, unless it is random


class _AsExported(nn.Module):
    """An exported module refuses `eval`, and a loaded package is no module."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def train(self, mode: bool = True) -> "_AsExported":
        return self

    def forward(self, args: Any, kwargs: Any) -> Any:
        return self.model(*args, **kwargs)


def compile_and_package(
    program: ExportedProgram,
    package_path: StrPath,
    *,
    inductor_configs: Mapping[str, Any] | None = None,
    overlap: bool = True,
    db: StrPath | None = None,
    device: Literal["cuda", "host"] = "cuda",
    cache: Literal["cold", "hot"] = "cold",
    kernel: StrPath | Iterable[StrPath] | None = None,
    variant: str | None = None,
    max_candidates: int | None = None,
    budget: float | None = None,
    thorough: bool = False,
    verbose: bool = True,
) -> str:
    """As torch._inductor.aoti_compile_and_package, with tuned kernels for the convolutions. Returns the path.

    It tunes the layers that `db` lacks. The package holds their kernels, and runs without convtune. The
    keywords from `overlap` on are those of `optimize`.
    """
    owner = PackageOwner(Path(package_path).stem, _commands.model_options(locals()))
    target, configs = Path(package_path).resolve(), dict(inductor_configs or {})
    _refuse_bad_input(program, target, configs, owner)
    graph_pass = PackagePass(configs.get(inductor.HOOK, config.joint_custom_pre_pass), owner)
    plain = Runner(_AsExported(program.module()), tuple(program.example_inputs), None)
    expected = _without_random(plain.run(), plain.run(change=after_a_draw))
    # Beside the target, so that one rename replaces it.
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        draft = Path(name, "model.pt2")
        try:
            package_aoti(str(draft), package_files(program, configs, graph_pass, Path(name)))
        finally:
            plain.restore()  # Inductor's constant folding writes the program's buffers
        packaged = _AsExported(_loaded(draft, program, configs))
        error = difference(Runner(packaged, tuple(program.example_inputs), None).run(), expected)
        if plain.is_too_far(error, expected):
            raise Error(f"the package's outputs differ from PyTorch's by {error:.2g}, so it was not written.")
        draft.replace(target)
    if verbose:
        ours, left = len(graph_pass.manifest.uses), sum(each.pytorch.total() for each in owner.stats.values())
        summary = f"the package runs {ours} of {ours + left} layers, and leaves {left} to PyTorch"
        print(f"convtune: {summary}. {closeness(error)}", file=sys.stderr)
    return os.fspath(package_path)


def _without_random(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    """Inductor draws other numbers, so a random output is replaced by one that nothing is compared with."""
    return [a if (difference([b], [a]) or 0) <= _MOST_DRIFT else a.bool() for a, b in zip(first, second)]


def _loaded(path: Path, program: ExportedProgram, configs: dict[str, Any]) -> Any:
    package = torch._inductor.aoti_load_package(str(path))
    if not configs.get("aot_inductor.package_constants_in_so", config.aot_inductor.package_constants_in_so):
        known, names = program.state_dict | program.constants, package.get_constant_fqns()
        for name in (each for each in names if each not in known):
            raise InputError(f"the package lacks {name!r}, as does the program. Keep the constants in it.")
        package.load_constants({name: known[name] for name in names}, check_full_update=True)
    return package


def _refuse_bad_input(program: Any, target: Path, configs: dict[str, Any], owner: PackageOwner) -> None:
    if not isinstance(program, ExportedProgram):
        raise InputError(f"the program is a {type(program).__name__}. Pass what torch.export.export returns.")
    if program.example_inputs is None:
        raise InputError("the program has no example_inputs, which give the sizes to tune.")
    if target.suffix != ".pt2" or not target.parent.is_dir() or target.is_dir():
        raise InputError(f"{str(target)!r} is no file name that ends in .pt2, in a folder that exists.")
    if configs.get("aot_inductor.package_cpp_only"):
        raise InputError("package_cpp_only leaves the linking to you, and our kernels need a library linked.")
    results = [node.meta.get("val") for node in program.graph.nodes]
    places = {each.device for each in results if isinstance(each, torch.Tensor)}
    if places and not any(map(owner.name_of, places)):
        remedy = "Export it on a GPU, or pass device='host' to test on the CPU"
        raise InputError(f"the program runs on {places.pop()}, not on {owner.options['device']}. {remedy}.")
