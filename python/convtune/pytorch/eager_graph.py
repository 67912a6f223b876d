"""Compiles a graph of Dynamo's to run without Inductor: our ops, and the rest as eager PyTorch runs it."""

import copy
import re
from collections import Counter
from collections.abc import Callable
from itertools import compress
from operator import eq
from typing import Any

import torch
from torch import Tensor, fx
from torch._C._dynamo.guards import TensorGuards
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.nn import functional

from convtune.pytorch.aten.basics import aten
from convtune.pytorch.chains import join_chains
from convtune.pytorch.interception import Interception
from convtune.pytorch.rewrite import rewrite, strategies_for
from convtune.pytorch.running import ops
from convtune.pytorch.running.form import per_axis
from convtune.pytorch.running.owner import OWNERS, Owner, Strategy
from convtune.pytorch.strides import FirstRun, UnfitGraph


def _fake_interpolate(x: Tensor, *options: Any) -> Tensor:
    return torch.empty_like(functional.interpolate(x, *options), memory_format=suggest_memory_format(x))


# AOTAutograd would spell each of these as 4 to 40 ops, which only a compiler makes fast again.
_LINEAR = ops.define("linear(Tensor x, Tensor weight, Tensor? bias)", functional.linear, functional.linear)
_SCHEMA = """interpolate(Tensor input, SymInt[]? size, float[]? scale_factor, str mode='nearest',
    bool? align_corners=None, bool? recompute_scale_factor=None, bool antialias=False)"""
_INTERPOLATE = ops.define(_SCHEMA, functional.interpolate, _fake_interpolate)


def _linear(dtype: torch.dtype, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return _LINEAR(input.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype))


def _interpolate(
    dtype: Any, input: Any, size: Any = None, scale_factor: Any = None, *rest: Any, **named: Any
) -> Any:
    sizes = (each if each is None else per_axis(each, input.dim() - 2) for each in (size, scale_factor))
    return _INTERPOLATE(input.to(dtype), *sizes, *rest, **named)


def _dropout(dtype: Any, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return functional.dropout(input, p, training, inplace) if training else input  # a graph would copy it


# Each takes its result's type first, because autocast knows nothing of our ops.
_KEPT_WHOLE = {functional.linear: _linear, functional.interpolate: _interpolate, functional.dropout: _dropout}
_STATIC = {"dynamic_dims_sizes": None, "dynamic_dims_strides": None}
_NO_WORK = (aten.sym_size.int, aten.sym_numel.default, aten._unsafe_view.default)
_MAY_RAISE = re.compile(r"linalg_(?!.*norm)|inverse$|cholesky")  # as for a singular matrix
# Our ops skip PyTorch's dispatcher. Views become reshapes, since strides are checked at one size alone.
_AT_RUN_TIME = {ops.PACK: ops.pack, ops.LAYER: ops.layer, ops.CONVOLUTION: ops.convolution}
_AT_RUN_TIME |= {ops.LAYER_INTO: ops.layer, ops.PUT: ops.put, ops.CHAIN: ops.chain}
_AT_RUN_TIME |= {ops.MEANS: ops.means, ops.SOLE_MEANS: ops.sole_means}
_AT_RUN_TIME |= {_LINEAR: functional.linear, _INTERPOLATE: functional.interpolate}
_AT_RUN_TIME |= dict.fromkeys((aten.view.default, aten._unsafe_view.default), torch.reshape)
# The Python bindings of these take the same arguments, in half the time.
_AT_RUN_TIME |= {op: getattr(torch, op._opname) for op in (aten.add.Tensor, aten.mul.Tensor, aten.mean.dim)}
_BOUND = "cat clone native_group_norm native_layer_norm permute relu sigmoid sin split_with_sizes unsqueeze"
_AT_RUN_TIME |= {getattr(aten, name).default: getattr(torch, name) for name in _BOUND.split()}
_AT_RUN_TIME |= {aten.gelu.default: functional.gelu, aten.silu.default: functional.silu}


def _work_of(node: Any) -> str | None:
    """Returns the name of an op that PyTorch runs a kernel for."""
    op = node.target
    is_ours = op in (ops.PACK, ops.LAYER, ops.LAYER_INTO, ops.CHAIN, ops.CONVOLUTION, ops.SOLE_MEANS)
    is_work = isinstance(op, torch._ops.OpOverload) and not (is_ours or op.is_view or op in _NO_WORK)
    return ("copy" if op is ops.PUT else op._opname.strip("_")) if is_work else None


def _has_nested_convolution(module: fx.GraphModule) -> bool:
    """As under torch.cond, where the pass would not see it."""
    nested = [each for each in module.modules() if isinstance(each, fx.GraphModule) and each is not module]
    return any(node.target is aten.convolution.default for each in nested for node in each.graph.nodes)


class _Way:
    """The graph as one Strategy makes it."""

    def __init__(self, traced: fx.GraphModule, owner: Owner, name: str, strategy: Strategy) -> None:
        graph = copy.deepcopy(traced.graph)
        self.module = fx.GraphModule(traced, graph)
        rewrite(graph, owner, lambda _, options: [folds[0] for folds in options], name, strategy)
        join_chains(graph)
        self.other_ops = Counter(filter(None, map(_work_of, graph.nodes)))
        for node in graph.nodes:
            node.target = _AT_RUN_TIME.get(node.target, node.target)
        self.module.recompile()
        self.first = [FirstRun(self.module).run]


def compiled(module: fx.GraphModule, inputs: list[Any], key: int, name: str) -> Callable[..., Any]:
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    for node in module.graph.nodes:
        if getattr(example := node.meta.get("example_value"), "grad_fn", None):
            raise NotImplementedError("it computes gradients")
        if node.op != "placeholder" and _MAY_RAISE.match(getattr(node.target, "__name__", str(node.target))):
            raise NotImplementedError(f"a graph would not raise the errors of {node}")
        if node.target in _KEPT_WHOLE:
            node.target, node.args = _KEPT_WHOLE[node.target], (example.dtype, *node.args)
    module.recompile()

    def compile_aten(graph_module: fx.GraphModule, _: object) -> Callable[..., Any]:
        if _has_nested_convolution(graph_module):
            raise NotImplementedError("a convolution lies in a branch or a loop of its graph")
        owner = OWNERS[key]
        strategies = [owner.strategy] if owner.rivals is None else strategies_for(graph_module.graph)
        # All are made now, since each may add guards.
        ways = {each: _Way(graph_module, owner, name, each) for each in strategies}
        if owner.rivals is not None:
            codes = {way.module.code: strategy for strategy, way in reversed(ways.items())}
            owner.rivals |= {*codes.values()}

        def run(*given: Any) -> Any:
            wanted = OWNERS[key].strategy
            way = ways.get(wanted) or max(ways.items(), key=lambda each: sum(map(eq, each[0], wanted)))[1]
            OWNERS[key].other_ops[name] = way.other_ops
            return (way.first.pop() if way.first else way.module.forward)(*given)

        return make_boxed_func(run)

    whole: Any = aot_autograd(fw_compiler=compile_aten, keep_inference_input_mutations=True)(module, inputs)
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    mutates = any(each.mutates_data for each in metadata.input_info)
    # Dynamo's guards on parameters are slow, or else miss a change through `.data`. Ours are neither.
    fixed = [isinstance(e, Tensor) and not has_free_symbols(e) for e in examples]
    guards: list[Any] = []

    def run(*given: Any) -> Any:
        if not guards:
            guards.append(TensorGuards(*compress(given, fixed), **_STATIC))
        elif not guards[0].check(*compress(given, fixed)):
            raise UnfitGraph("a parameter or a buffer has changed its form")
        # A functional graph writes to its inputs last, which is wrong if two of them share memory.
        memories = [t.untyped_storage().data_ptr() for t in given if isinstance(t, Tensor)] if mutates else ()
        if len(set(memories)) < len(memories):
            with Interception(key, name):
                return module(*given)
        if not torch.is_grad_enabled():
            return whole(*given)
        # Autograd would refuse a write to a view that was made with gradients off.
        return [each.detach() if isinstance(each, Tensor) else each for each in whole(*given)]

    return run
