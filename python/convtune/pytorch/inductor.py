"""The pass under Inductor: for an optimized model that the user compiles, and as the backend "convtune"."""

import hashlib
import operator
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor import config
from torch._inductor.codegen.custom_extern_kernel_codegen import CUSTOM_EXTERN_KERNEL_CODEGEN, CustomCodegen
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

from convtune._commands import MODEL_OPTIONS, model_options
from convtune._core import Error
from convtune.pytorch.aten.basics import aten
from convtune.pytorch.aten.nodes import INPUTS, readers, value
from convtune.pytorch.aten.state import apart
from convtune.pytorch.chains import join_chains
from convtune.pytorch.folding import Fold
from convtune.pytorch.rewrite import rewrite
from convtune.pytorch.running.ops import CHAIN, LAYER, LAYER_INTO, PUT, write_layer_call
from convtune.pytorch.running.owner import NO_KERNEL, SLOWER, Owner, Use
from convtune.pytorch.training import graphs
from convtune.pytorch.tuning import tune_and_time, tune_chains, wants_chains

HOOK = "joint_custom_pre_pass"
_backends: dict[str, Owner] = {}  # by their options


def _write_call(node: Any, write_line: Callable[[Any], None]) -> None:
    from torch._inductor.codegen.wrapper import ExternKernelAllocLine  # slow, for eager programs
    from torch._inductor.virtualized import V

    if V.graph.cpp_wrapper:  # as for any op that has a function in C
        write_line(ExternKernelAllocLine(V.graph.wrapper_code, node))
    else:
        write_layer_call(node, write_line)


CUSTOM_EXTERN_KERNEL_CODEGEN.update(
    {f"torch.ops.{op}": CustomCodegen(_write_call) for op in (LAYER, LAYER_INTO, CHAIN)}
)


def _tune_missing(owner: Owner, options: list[list[Use]]) -> None:
    """Inductor may give an optimized model's tensors other layouts than eager PyTorch did in `optimize`."""

    def is_wanted(uses: list[Use]) -> bool:
        if owner.cores is None:
            return True
        return uses[0].form.core() in owner.cores and all(owner.handle(each) == NO_KERNEL for each in uses)

    wanted = [uses[0] for uses in options if is_wanted(uses)]
    uses = {use: 1 for use in wanted if owner.name_of(use.device)}
    if uses:
        _tune_apart(owner, lambda: tune_and_time(owner, uses, for_examples=owner.tunes_each_size))


def _tune_apart(owner: Owner, tune: Callable[[], object]) -> None:
    try:
        apart(tune)
    except (Error, torch.OutOfMemoryError) as error:
        if owner.needs_tuner:
            raise
        warnings.warn(
            f"convtune: the compiled model's layers were not tuned: {error}", RuntimeWarning, stacklevel=2
        )


def fastest(
    owner: Owner, options: list[list[Fold]], obstacle: Callable[[Fold], str | None] = lambda _: None
) -> Sequence[Fold | str]:
    """Returns each layer's fullest fold that beats what Inductor would make of the same nodes.

    Inductor merges what comes before and after a convolution into its own neighbouring kernels, at almost no
    cost. Where there are such neighbours, a fold must beat the bare convolution. A batch norm it runs apart.
    """
    _tune_missing(owner, [[fold.use() for fold in folds] for folds in options])
    inputs, results = {folds[0].input for folds in options}, {folds[0].members[-1] for folds in options}

    def judge(fold: Fold) -> Fold | str:
        if isinstance(handle := owner.handle(fold.use()), str):
            return handle
        if cause := obstacle(fold):
            return cause
        form, x, y = fold.form, fold.input, fold.members[-1]
        has_no_neighbour = y in inputs or any(reader.op == "output" for reader in readers(y))
        has_norm = form.norm or any(op.endswith("divide_by_root") for op, *_ in form.steps)
        has_epilogue = form.linear_steps() or fold.residuals or form.act or form.shuffle
        after = has_norm or (has_epilogue and has_no_neighbour)
        before = (form.without_front() != form or form.pad) and (x in results or x.op in INPUTS)
        if not (times := owner.times_us.get(handle.choice.tuned_spec)):
            return fold
        return SLOWER if min([times[1 if after or before else 2], *times[3:]]) < times[0] else fold

    def first_to_win(folds: list[Fold]) -> Fold | str:
        causes = []
        for verdict in map(judge, folds):
            if not isinstance(verdict, str):
                return verdict
            causes.append(verdict)
        return SLOWER if SLOWER in causes else causes[0]

    return list(map(first_to_win, options))


def functionalize(graph: fx.Graph) -> None:
    """Inductor takes a write as a call that returns a new buffer, and then finds that none is needed."""
    for node in [each for each in graph.nodes if each.target in (LAYER_INTO, PUT)]:
        op: Any = node.target
        keywords = dict(zip((each.name for each in op._schema.arguments), node.args)) | node.kwargs
        keywords |= {"_buffer_base_index": 0, "_all_bases": [keywords.pop("buffer")]}
        with graph.inserting_before(node):
            call = graph.call_function(torch.ops.higher_order.auto_functionalized_v2, (op,), keywords)
        call.meta["val"] = None, value(node)
        node.target, node.args, node.kwargs = operator.getitem, (call, 1), {}


class _Pass(CustomGraphPass):
    def __init__(self, users_pass: Any, backend: Owner | None) -> None:
        self.users_pass: Any = users_pass.users_pass if isinstance(users_pass, _Pass) else users_pass
        self.backend = backend

    def __call__(self, graph: fx.Graph) -> None:
        if self.users_pass:
            self.users_pass(graph)
        for owner, uses in graphs.named_uses(graph).items():
            _tune_missing(owner, [[use] for use in uses])
        if self.backend and graph.find_nodes(op="call_function", target=aten.convolution_backward.default):
            self.backend.leave("compiled graph", "its gradients are not those of a plain conv2d or its like")
        rewrite(graph, self.backend, fastest)
        join_chains(graph, lambda owner, chains: _tune_apart(owner, lambda: tune_chains(owner, chains)))
        functionalize(graph)

    def uuid(self) -> Any:
        """None keeps the graph out of the disk cache, as any pass without an identity does."""
        other = getattr(self.users_pass, "uuid", lambda: None)() if self.users_pass else ""
        sources = tuple(sorted(map(str, Path(__file__).parents[1].glob("*/**/*.py"))))
        own = self.backend and _site(self.backend)
        return None if other is None else get_hash_for_files(sources, f"{other} {own}")


def _site(owner: Owner) -> str:
    """The disk caches know a graph by this, so it changes with the verdicts that the graph has built in."""
    wins = sorted(
        (spec, *(ours < each for each in others)) for spec, (ours, *others) in owner.times_us.items()
    )
    version = (db := owner.options.get("db")) and db.exists() and db.stat().st_mtime_ns
    return repr(
        (
            owner.key,
            "",
            hashlib.sha256(
                repr((owner.options, owner.strategy, owner.finds_chains, version, wins)).encode()
            ).hexdigest(),
        )
    )


def mark(owner: Owner) -> str:
    """Returns the site of a marked convolution, and sees that the pass runs. It changes no other graph."""
    config.joint_custom_pre_pass = _Pass(config.joint_custom_pre_pass, None)
    return _site(owner)


def with_pass(patches: dict[str, Any], owner: Owner) -> dict[str, Any]:
    """Returns Inductor's options, such that the owner takes every convolution that is no other's."""
    return patches | {HOOK: _Pass(patches.get(HOOK, config.joint_custom_pre_pass), owner)}


def backend(module: fx.GraphModule, inputs: list[Any], mode: str = "default", options: Any = None) -> Any:
    """torch.compile(model, backend="convtune"). The options that are not the tuner's go to Inductor."""
    from torch._inductor.compile_fx import compile_fx  # takes seconds, and eager programs never need it

    patches = torch._inductor.list_mode_options(mode) | (options or {})
    ours = model_options({name: patches.pop(name) for name in MODEL_OPTIONS if name in patches})
    chains = wants_chains(patches.pop("chains", True), ours)
    owner = _backends.setdefault(repr((ours, chains)), Owner("torch.compile", ours))
    owner.needs_tuner, owner.finds_chains = True, chains
    graphs.take_convolutions(module, repr((owner.key, "")))
    return compile_fx(module, inputs, config_patches=with_pass(patches, owner))
