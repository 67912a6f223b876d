"""The public function."""

import os
import re
import secrets
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn
from torch._inductor import config
from torch._inductor.package.package import package_aoti
from torch.export import ExportedProgram

from convtune import _commands
from convtune._core import Error, InputError
from convtune._installation import AOTI_LIBRARY
from convtune._sources import StrPath
from convtune.pytorch import inductor
from convtune.pytorch.aten.state import flags
from convtune.pytorch.deploying.graph_pass import PackageOwner, PackagePass
from convtune.pytorch.optimizing.examples import Runner, difference
from convtune.pytorch.running import ops
from convtune.pytorch.running.owner import Use

_T, _LIST, _SITE = "AtenTensorHandle", "const AtenTensorHandle*, int64_t", "const char*"
_LAYER = f"{_T}, {_LIST}, {_LIST}, {_T}, {_SITE}"
_PARAMETERS = {  # of the functions in aoti/shims.cpp
    ops.PACK: f"{_T}, {_LIST}, {_SITE}, {_T}*",
    ops.LAYER: f"{_LAYER}, {_T}*",
    ops.LAYER_INTO: f"{_LAYER}, {_T}, void*",
    ops.PUT: f"{_T}, {_T}, int64_t, int64_t, void*",
    ops.MEANS: f"{_T}, {_T}, int64_t, {_T}*",
}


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
    expected = plain.run()
    # Beside the target, so that one rename replaces it.
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        draft = Path(name, "model.pt2")
        package_aoti(str(draft), _compile(program, configs, graph_pass, Path(name)))
        packaged = _AsExported(torch._inductor.aoti_load_package(str(draft)))
        error = difference(Runner(packaged, tuple(program.example_inputs), None).run(), expected)
        if plain.is_too_far(error, expected):
            raise Error(f"the package's outputs differ from PyTorch's by {error:.2g}, so it was not written.")
        draft.replace(target)
    if verbose:
        ours, left = len(graph_pass.manifest.uses), sum(each.pytorch.total() for each in owner.stats.values())
        verdict = "cannot be compared with" if error is None else f"are within {error:.1e} of"
        summary = f"the package runs {ours} of {ours + left} layers, and leaves {left} to PyTorch"
        print(f"convtune: {summary}. Outputs {verdict} PyTorch's.", file=sys.stderr)
    return os.fspath(package_path)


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


def _compile(program: ExportedProgram, configs: dict[str, Any], graph_pass: PackagePass, folder: Path) -> Any:
    """Returns the package's files."""
    # A name of its own gives each package its own state in a process. PyTorch's loader takes one .so only.
    library = Path(shutil.copy(AOTI_LIBRARY, folder / f"convtune-{secrets.token_hex(8)}.library"))
    # Inductor has no option for the linker's flags, and splits a library's name as a shell would.
    link = shlex.join([f":{library.name}", f"-L{folder}", "-Wl,-rpath,$ORIGIN"])
    shims = {
        op: [f"AOTITorchError aoti_torch_{kind}_{op._opname}({parameters})" for kind in ("cpu", "cuda")]
        for op, parameters in _PARAMETERS.items()
    }
    libraries, c_shims = "aot_inductor.custom_op_libs", "aot_inductor.custom_ops_to_c_shims"
    configs[libraries] = [*(configs.get(libraries) or config.aot_inductor.custom_op_libs or ()), link]
    configs[c_shims] = configs.get(c_shims, config.aot_inductor.custom_ops_to_c_shims) | shims
    configs |= {"aot_inductor.package": True, inductor.HOOK: graph_pass}
    files: Any = torch._inductor.aot_compile(
        program.module(check_guards=False), *program.example_inputs, options=configs
    )

    manifest, owner = graph_pass.manifest, graph_pass.owner
    if not manifest.uses:
        return [*files, str(library)]
    deterministic = flags(manifest.uses[0].device)[1]
    manifest.write(folder / "convtune.manifest", deterministic)
    _export_kernels(owner, [*manifest.uses, *graph_pass.other_sizes], folder, deterministic)
    return [*files, str(library), str(folder / "convtune.manifest"), str(folder / "convtune.db")]


def _export_kernels(owner: PackageOwner, uses: list[Use], folder: Path, deterministic: bool) -> None:
    """Writes convtune.db. With dynamic sizes it has every tuned size of a layer, since the nearest runs."""
    convolutions, norms = set[str](), set[str]()
    for use in uses:
        handle, norm = owner.handle(use), owner.norm_handle(use)
        assert not isinstance(handle, str)
        assert not isinstance(norm, str)
        handle = owner.with_moments(use, handle) if use.form.next_norm else handle
        (convolutions if use.form.weight_dtype else norms).add(handle.choice.tuned_spec)
        norms |= {norm.choice.tuned_spec} if norm else set()
    filters = {"db": owner.options["db"], "cache": owner.options["cache"], "deterministic": deterministic}
    # `variant` restricts no norm.
    for specs, variant in ((convolutions, owner.options["variant"]), (norms, None)):
        if specs and owner.has_dynamic_sizes:
            families = set(map(_family, specs))
            tuned = _commands.query(**filters, variant=variant, verbose=False)
            specs |= {each.spec for each in tuned if _family(each.spec) in families}
        if specs:
            _commands.add_export(folder / "convtune.db", sorted(specs), filters | {"variant": variant})


def _family(spec: str) -> str:
    return re.sub(r" (n|in)=\S+", "", spec)
