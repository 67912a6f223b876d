"""Has AOTInductor compile a program against our library, and adds the files that the library reads."""

import re
import secrets
import shlex
import shutil
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.constant_folding import add_dont_constant_fold
from torch.export import ExportedProgram

from convtune import _commands
from convtune._installation import AOTI_LIBRARY
from convtune.pytorch import inductor
from convtune.pytorch.aten.state import flags
from convtune.pytorch.deploying.graph_pass import PackageOwner, PackagePass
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
# It would run in Python, which cannot read a package's sites. All our other ops depend on it.
add_dont_constant_fold(ops.PACK)


def package_files(
    program: ExportedProgram, configs: dict[str, Any], graph_pass: PackagePass, folder: Path
) -> Any:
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
