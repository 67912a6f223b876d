"""The ops that graphs hold. A literal describes each, and weights are arguments, so nothing can go stale."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from convtune import _core
from convtune.pytorch.aten.basics import DTYPES
from convtune.pytorch.aten.state import flags
from convtune.pytorch.running.chain import Chain
from convtune.pytorch.running.form import Form
from convtune.pytorch.running.layer import Layer
from convtune.pytorch.running.owner import OWNERS
from convtune.pytorch.running.unfused import new_result

Route = Callable[..., Any]  # takes an input, a weight and a bias or None

parse = functools.cache(ast.literal_eval)  # a site starts with its owner's key


def pack(first_input: Tensor, constants: Sequence[Tensor], site: str) -> Any:
    """Returns a token: the arena's size is known only now, and a view of one byte keeps it alive."""
    key, forms, left = parse(site)
    owner = OWNERS[key]
    for name, cause in left:  # the graph's layers that PyTorch runs have no op of ours to count them
        owner.leave(name, cause)
    group = owner.site(site, lambda: _core._Group([Form(*each) for each in forms]))
    round = group.begin(owner.frozen_packs, first_input, constants, flags(first_input.device))
    arena = round.passing_arena
    token: Any = first_input.new_empty(1, dtype=torch.uint8) if arena is None else arena[:1]
    token.round = round
    return token


def layer(x: Tensor, sides: Any, constants: Any, token: Tensor, site: str, buffer: Any = None) -> Any:
    """A copy of the token has no round, and then the layer packs by itself."""
    key, name, form, index = parse(site)
    owner = OWNERS[key]
    run = owner.sites.get(site) or owner.site(site, lambda: Layer.of(owner, name, Form(*form)))
    return run(x, sides, constants, buffer, vars(token).get("round"), index)


def chain(x: Tensor, sides: Any, constants: Any, token: Tensor, site: str) -> Any:
    """Its sides are those of its last layer, less a residual that is that layer's input."""
    key, stages, traits, index = parse(site)
    owner = OWNERS[key]
    run = owner.sites.get(site) or owner.site(
        site, lambda: Chain(owner, [(name, Form(*form)) for name, form in stages], *traits)
    )
    return run(x, sides, constants, None, vars(token).get("round"), index)


def put(buffer: Tensor, part: Tensor, axis: int, first: int) -> Tensor:
    buffer.narrow(axis, first, part.shape[axis]).copy_(part)
    return buffer


def means(y: Tensor, token: Tensor, maker: int, dtype: torch.dtype | None = None) -> Tensor:
    """Of each item and channel. The layer with this number in the token's group may have given them."""
    round = vars(token).get("round")  # a copy has only the method of that name
    moments = None if round is None else round.moments_of(maker)
    if moments is None:
        return y.mean([*range(2, y.dim())], dtype=dtype).contiguous()
    return moments.view(torch.float32).view(2, *y.shape[:2])[0].to(dtype or y.dtype)  # type: ignore[no-any-return]


def sole_means(y: Tensor, token: Tensor, maker: int) -> Tensor:
    """In f32, with no copy. A compiler may write over them, so nothing else may read those moments."""
    return means(y, token, maker, torch.float32)


def route_of(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Route:
    """Returns what runs this call of `convolution`, and any other with tensors like these."""
    key, name, *_ = parse(rest[-1])
    owner, constants = OWNERS[key], (weight,) if bias is None else (weight, bias)

    def make() -> Layer | str:
        return (
            form
            if isinstance(form := bare_form(x, constants, rest[:-1]), str)
            else Layer.of(owner, name, form)
        )

    run = owner.site((name, kind_of_call(x, constants, rest[:-1])), make)
    stats, prepared = owner.stats_of(name), preparation(x, constants)

    def route(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        stats.uncaptured += 1
        if isinstance(run, Layer):
            x, *constants = prepared(x, weight, bias)
            return run(x, (), constants)
        output = torch.convolution(x, weight, bias, *rest[:-1])
        owner.leave(name, run)
        return output

    return route


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    """torch.convolution of one model, unfused. In a graph it also marks the layer for the pass."""
    return route_of(x, weight, bias, *rest)(x, weight, bias)


def preparation(x: Tensor, constants: Sequence[Tensor]) -> Callable[..., Sequence[Tensor]]:
    """Returns what makes such an input, weight and bias ready for a Layer. It leaves out an absent bias."""
    dtype, count = compute_type(x), 1 + len(constants)
    if x.dtype == dtype and not any(each.is_neg() for each in (x, *constants)):
        return lambda *operands: operands[:count]
    return lambda x, *rest: [each.resolve_neg() for each in (x.to(dtype), *rest)[:count]]


def compute_type(tensor: Tensor) -> torch.dtype:
    kind = tensor.device.type
    casts = tensor.dtype in DTYPES and kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if casts else tensor.dtype


def in_compute_type(*operands: Tensor | None) -> list[Any]:
    return [each if each is None else each.to(compute_type(each)) for each in operands]


def kind_of_call(x: Tensor, constants: Any, geometry: Any) -> tuple[Any, ...]:
    """All that `bare_form` goes by."""
    tensors = [(t.shape, t.stride(), t.dtype, compute_type(t), t.device) for t in (x, *constants)]
    return *(tuple(each) if isinstance(each, list) else each for each in geometry), *tensors


def bare_form(x: Tensor, constants: Any, geometry: Any) -> Form | str:
    """Returns why PyTorch must run the call, if so. That includes whatever PyTorch refuses."""
    dtype = compute_type(x)
    if dtype not in DTYPES or any((compute_type(t), t.device) != (dtype, x.device) for t in constants):
        return f"there are no kernels for {x.dtype} and {constants[0].dtype} on {constants[0].device}"
    if any(more >= max(stride, gap) for stride, gap, more in zip(geometry[0], geometry[2], geometry[4])):
        return "its output padding is too large"
    operands: list[Any] = [*(each.to(dtype) for each in (x, *constants)), None]
    backend = torch._C._select_conv_backend(*operands[:3], *geometry)  # this also checks the shapes
    format = x.dim() > 3 and torch._C._conv_determine_backend_memory_format(x, operands[1], backend)
    is_last = format not in (False, torch.contiguous_format)
    return Form.of(dtype, is_last, constants, geometry)


def _fake_layer(x: Tensor, sides: Any, constants: Sequence[Tensor], token: Tensor, site: str) -> Tensor:
    return _fake_result(x, Form(*parse(site)[2]))


def _fake_chain(x: Tensor, sides: Any, constants: Sequence[Tensor], token: Tensor, site: str) -> Tensor:
    return functools.reduce(_fake_result, (Form(*form) for _, form in parse(site)[1]), x)


def _fake_result(x: Tensor, form: Form) -> Tensor:
    y = x.new_empty(form.output_size(x.shape))
    is_placed = form.pitches or form.earlier_frames
    return new_result(form, y, y.shape) if is_placed else torch.empty_like(y, memory_format=form.format())


_library: Any = torch.library.Library("convtune", "DEF")  # type: ignore[no-untyped-call]


def define(
    schema: str,
    real: Callable[..., Any],
    fake: Callable[..., Any],
    exact: bool = True,
    result: str = "Tensor",
) -> Any:
    strides = torch.Tag.needs_exact_strides if exact else torch.Tag.needs_fixed_stride_order
    name = _library.define(f"{schema} -> {result}", tags=(strides, torch.Tag.pt2_compliant_tag))
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"convtune::{name}", fake, lib=_library)
    return getattr(torch.ops.convtune, name).default


def define_composite(schema: str, function: Callable[..., Tensor]) -> Any:
    """Dynamo keeps it whole, and AOTAutograd traces through it."""
    name = _library.define(f"{schema} -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, function, "CompositeImplicitAutograd")
    return getattr(torch.ops.convtune, name).default


def _define_writer(schema: str, real: Callable[..., Tensor]) -> Any:
    """No op may return the tensor that it has written to."""

    def write(*arguments: Any) -> None:
        real(*arguments)

    return define(schema, write, lambda *_: None, exact=False, result="()")


_PACK = "pack(Tensor first_input, Tensor[] constants, str site)"
_LAYER = "Tensor input, Tensor[] sides, Tensor[] constants, Tensor token, str site"
CONVOLUTION_ARGUMENTS = """(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding,
    SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups, str site)"""
PACK = define(_PACK, pack, lambda x, *_: x.new_empty(1, dtype=torch.uint8), exact=False)
LAYER = define(f"layer({_LAYER})", layer, _fake_layer, exact=False)
CHAIN = define(f"chain({_LAYER})", chain, _fake_chain, exact=False)
LAYER_INTO = _define_writer(f"layer_into({_LAYER}, Tensor(a!) buffer)", layer)
PUT = _define_writer("put(Tensor(a!) buffer, Tensor part, int axis, int first)", put)
_MEANS = "(Tensor y, Tensor token, int maker)"
MEANS = define(f"means{_MEANS}", means, lambda y, *_: y.new_empty(y.shape[:2]), False)
SOLE_MEANS = define(f"sole_means{_MEANS}", sole_means, lambda y, *_: y.new_empty(y.shape[:2]).float(), False)
CONVOLUTION = define(
    f"convolution{CONVOLUTION_ARGUMENTS}", convolution, lambda *arguments: torch.convolution(*arguments[:-1])
)


def skip_dispatcher(op: Any, direct: Callable[..., Any]) -> None:
    """PyTorch's dispatcher takes as long as a layer's own host work, so unwatched calls skip it."""
    dispatch = op._op

    def call(x: Tensor, *rest: Any) -> Any:
        is_watched = torch._C._len_torch_dispatch_stack() or torch.autograd.profiler._is_profiler_enabled
        return (dispatch if is_watched or type(x) is not Tensor else direct)(x, *rest)

    op._op = call


def _pack_directly(x: Tensor, constants: Any, site: str) -> Any:
    (token := pack(x, constants, site)).sites = OWNERS[parse(site)[0]].sites
    return token


def write_layer_call(node: Any, write_line: Callable[[str], None]) -> None:
    """Has Inductor's code call a layer's C++ directly, where its pack has skipped the dispatcher."""
    arguments = node.codegen_args()
    (*operands, token, site), buffer = arguments[:5], [*arguments[5:], "None"][0]
    write_line(f"convtune_layer = getattr({token}, 'sites', {{}}).get({site})")
    direct = f"convtune_layer({', '.join(operands)}, {buffer}, {token}.round, {parse(parse(site))[3]})"
    call = f"{direct} if convtune_layer else torch.ops.{node.op_overload}({', '.join(arguments)})"
    write_line(call if node.op_overload is LAYER_INTO else f"{node.name} = {call}")


skip_dispatcher(PACK, _pack_directly)
