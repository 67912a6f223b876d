"""A model's layers, and a count of the nodes that are not part of one."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest

import onnx
import onnx.inliner
from conversions import Conversions, Matched, has_no_front
from convolution import OPS, convolution_keys, layer_name, naming_layer, operands, per_axis
from fused import spell_out_fused
from inference import Inference, Loss, Scope, operator
from matcher.chains import Link, Stage, all_chains, head_keys, stages_text
from matcher.match import Match, keys_of_norm, keys_of_steps
from matcher.matching import all_matches
from quantization import Quantization, has_integer_result, quantization_of
from quantized_tensor import FLOATS, Unknown, Unsupported, type_name
from sizes import InputError, Sizes, all_sizes, open_batches, shape_flag
from values import Values

MOST_AXES = 3
MOST_NAMES = 3
TRIAL_BATCH = 1024  # large, so that strides cannot hide it where it is really a length


@dataclass(frozen=True)
class Layer:
    name: str
    op: str
    keys: dict[str, object]
    stages: str = ""  # of a chain
    values: Values | None = field(default=None, compare=False, repr=False)  # its graph
    match: Match | None = field(default=None, compare=False, repr=False)  # unless it is quantised

    @property
    def n(self) -> object:
        return self.keys["n"]

    def at_batch(self, n: int) -> Layer:
        return replace(self, keys=self.keys | {"n": n})

    @property
    def spec(self) -> str:
        return " ".join(
            [self.op, *(f"{key}={value}" for key, value in self.keys.items()), self.stages]
        ).strip()


@dataclass
class Unsized:
    """The layers that lost their shapes at one place. The first speaks for all."""

    advice: str
    others: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        named = ", ".join(f"'{name}'" for name in self.others[:MOST_NAMES])
        rest = f" and {len(self.others) - MOST_NAMES} more" if len(self.others) > MOST_NAMES else ""
        return f"{self.advice} to tune it" + (f", with {named}{rest}" if named else "")


@dataclass
class Found:
    layers: list[Layer] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    unsized: dict[Loss, Unsized] = field(default_factory=dict)


def load(path: str) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    except Exception as error:  # protobuf's errors and the package's share no other base
        raise InputError(f"it is not a whole ONNX model ({error}). Export or copy it again.") from error
    if not model.graph.node or not model.opset_import:
        raise InputError(
            "it is not a whole ONNX model: it has no nodes or no opset. Export or copy it again."
        )
    return model


def lacks_shape(node: onnx.NodeProto, scope: Scope, unsized: dict[Loss, Unsized]) -> bool:
    """Notes why in `unsized`. Raises InputError if it is the model's inputs that lack a size."""
    for role, name in zip(("input", "weights"), operands(node), strict=False):
        tensor = scope[name]
        if tensor.shape is not None:
            continue
        fact = f"layer '{layer_name(node)}': the shape of its {role} is " + (
            f"[{', '.join(map(str, tensor.dims))}]" if tensor.dims else "unknown"
        )
        if tensor.missing_flags:
            raise InputError(
                f"{fact}. Pass {' '.join(sorted(tensor.missing_flags))}, with a size for each N."
            )
        loss = tensor.loss or Loss(f"the model does not declare that of '{name}'")
        if loss in unsized:
            unsized[loss].others.append(layer_name(node))
        else:
            dims = tensor.dims or ["?"] * len(scope[operands(node)[1]].dims or "NCHW")
            unsized[loss] = Unsized(f"{fact}, since {loss.cause}. Pass {loss.flag or shape_flag(name, dims)}")
        return True
    return False


def reason_to_skip(node: onnx.NodeProto, scope: Scope, found: Found) -> str | None:
    w = scope[operands(node)[1]]
    if w.element and w.element not in FLOATS and not has_integer_result(node):
        return f"{type_name(w.element)} convolution"
    if len(w.dims or []) > MOST_AXES + 2:
        return f"convolution with over {MOST_AXES} axes"
    if lacks_shape(node, scope, found.unsized):
        return "convolution of unknown shape"
    return None


def tunable(values: Values, found: Found) -> Iterator[tuple[onnx.NodeProto, Quantization | None]]:
    """Yields the convolutions that can be layers, and counts the others."""
    for node in (node for node in values.nodes if operator(node) in OPS):
        try:
            with naming_layer(node):  # first, since a bad mix of types also stops the inference of shapes
                quantization = quantization_of(node, values)
        except Unsupported as cause:
            earlier = reason_to_skip(node, values.scope, found) if isinstance(cause, Unknown) else None
            found.skipped[earlier or f"convolution with {cause}"] += 1
            continue
        if reason := reason_to_skip(node, values.scope, found):
            found.skipped[reason] += 1
        else:
            yield node, quantization


def fullest_matches(values: Values, found: Found) -> list[Matched]:
    layers = [Matched(node, each, values.bare_match(node)) for node, each in tunable(values, found)]
    real = [layer for layer in layers if not has_integer_result(layer.node)]  # steps work on real values
    for layer, matches in zip(real, all_matches(values, [layer.match for layer in real]), strict=True):
        layer.match = next(filter(has_no_front, matches)) if layer.quantization else matches[0]
    return layers


def layers_of(layer: Matched, scope: Scope, conversions: Conversions) -> list[Layer]:
    """Returns the layer, after the norm_stats that it needs, if any."""
    node, match = layer.node, layer.match
    x, w = (scope[name] for name in operands(node)[:2])
    with naming_layer(node, "Check the model, --shape and --dim"):
        keys = convolution_keys(node, x.shape or [], w.shape or [], match.pad)
    if not has_integer_result(node):
        keys["dtype"] = FLOATS[w.element]
    if layer.quantization:
        keys |= layer.quantization.keys | conversions.keys[match.members[0]]
    if match.upsample:
        keys |= {
            "in": per_axis((scope[match.input.name].shape or [])[2:]),
            "upsample": per_axis(match.upsample),
        }
    layers = []
    if match.norm:
        shared = {key: keys[key] for key in ("n", "c", "in", "dtype", "layout")}
        layers.append(
            Layer(f"{layer_name(node)}.norm", "norm_stats", shared | keys_of_norm(match.norm, True))
        )
    after, before, modulation = (
        [step.op for step in steps] for steps in (match.steps, match.steps_before, match.modulation)
    )
    keys |= keys_of_steps(after, before, modulation, bool(match.norm))
    keys |= {"residual": int(match.residual is not None), "residual_factor": match.residual_factor}
    keys |= {"gate": int(match.gate is not None), "late_residual": int(match.late_residual is not None)}
    keys |= {key: found.name for key, found in (("in_act", match.in_act), ("act", match.act)) if found}
    return [
        *layers,
        Layer(layer_name(node), OPS[operator(node)], keys, match=None if layer.quantization else match),
    ]


def read_graph(graph: onnx.GraphProto, scope: Scope, found: Found) -> list[Layer]:
    values = Values(graph, scope)
    layers = fullest_matches(values, found)
    conversions = Conversions(values, layers)
    found.warnings += conversions.warnings
    members = [member for each in layers for member in (*each.match.members_before, *each.match.members)]
    folded = {member.position for member in (*members, *conversions.folded)}
    for position, node in enumerate(graph.node):
        computes = not all(scope[name].constant for name in node.output if name)
        if computes and operator(node) not in OPS and position not in folded:
            found.skipped[operator(node)] += 1
    return [replace(each, values=values) for layer in layers for each in layers_of(layer, scope, conversions)]


def read_model(model: onnx.ModelProto, folder: str, sizes: Sizes) -> Found:
    found = Found()
    for graph, scope, runs_once in Inference(model, folder, sizes).graphs:
        layers = read_graph(graph, scope, found)
        found.layers += [replace(layer, name=layer.name + sizes.suffix) for layer in layers]
        if layers and not runs_once:
            found.warnings.append(f"the layers of the branch or loop '{graph.name}' are counted once")
    found.warnings += map(str, found.unsized.values())
    return found


def check_open_batches(found: Found, trial: Found, flags: Iterable[str]) -> None:
    """`found` and `trial` were read with 1 and TRIAL_BATCH for the inputs' open first dimensions."""
    for layer, other in zip_longest(found.layers, trial.layers):
        if layer and (other == layer or (layer.n == 1 and other == layer.at_batch(TRIAL_BATCH))):
            continue
        raise InputError(
            f"--batch cannot set the first dimension of the inputs, which is not the batch size of layer "
            f"'{(layer or other).name}'. Pass {' '.join(flags)} in place of --batch, with a size for each N."
        )


def check_dims_leave_batch(model: onnx.ModelProto, folder: str, sizes: Sizes, found: Found) -> None:
    def doubled(values: dict[str, int]) -> dict[str, int]:
        return {name: 2 * value if name in sizes.from_dim else value for name, value in values.items()}

    try:
        trial = read_model(
            model, folder, replace(sizes, dims=doubled(sizes.dims), extents=doubled(sizes.extents))
        )
    except InputError:  # the model takes no other size there, as with channels
        return
    batches = {layer.name: layer.n for layer in trial.layers}
    for layer in found.layers:
        if batches.get(layer.name, layer.n) != layer.n:
            raise InputError(
                f"--dim makes the batch size of layer '{layer.name}' {layer.n}, which --batch would replace. "
                "Leave out --batch, and give --dim several values to get several sizes."
            )


def read_at_any_batch(model: onnx.ModelProto, folder: str, sizes: Sizes) -> Found:
    """The caller replaces each n, which is right only if the open first dimensions set n and nothing else."""
    flags = open_batches(model.graph, sizes)

    def at_batch(batch: int) -> Sizes:
        return replace(sizes, dims=sizes.dims | dict.fromkeys(flags, batch))

    found = read_model(model, folder, at_batch(1))
    if flags:
        check_open_batches(found, read_model(model, folder, at_batch(TRIAL_BATCH)), flags.values())
    if sizes.from_dim:
        check_dims_leave_batch(model, folder, at_batch(1), found)
    if odd := next((layer for layer in found.layers if layer.n != found.layers[0].n), None):
        found.warnings.append(
            f"--batch gives all layers one batch size, although it is {found.layers[0].n} in "
            f"'{found.layers[0].name}' and {odd.n} in '{odd.name}'. Use --shape to keep them apart"
        )
    return found


def link_of(layer: Layer, match: Match, layout: str) -> Link:
    keys = {key: str(value) for key, value in layer.keys.items()} | {"layout": layout}
    adds_input = match.residual == match.input
    steps = *match.steps, *match.steps_before, *match.modulation
    others = [match.weights, match.gate, match.late_residual, *(each.vector for each in steps)]
    others += [found.vector for found in (match.act, match.in_act) if found]
    others += [] if adds_input else [match.residual]
    stage = Stage(layer.op, keys, adds_input)
    return Link(stage, match.input, match.members[-1], others, match.members_before, match.members)


def with_chains(layers: list[Layer], values: Values, layout: str) -> list[Layer]:
    """Each takes the place of its first layer."""
    links = {place: link_of(each, each.match, layout) for place, each in enumerate(layers) if each.match}
    places, joined = {link.result: place for place, link in links.items()}, dict(enumerate(layers))
    for run in all_chains(links.values(), values.readers):
        first, *_, last = [joined.pop(places[link.result]) for link in run]
        stages = [link.stage for link in run]
        name = f"{first.name}..{last.name}"
        joined[places[run[0].result]] = Layer(name, "chain", {**head_keys(stages)}, stages_text(stages))
    return [joined[place] for place in sorted(joined)]


def import_model(
    path: str, shape_flags: list[str], dim_flags: list[str], any_batch: bool, chain_layout: str | None = None
) -> Found:
    """Without `chain_layout`, all layers stay apart."""
    model = load(path)
    found = Found()
    try:
        spell_out_fused(model)
        for sizes in all_sizes(model.graph, shape_flags, dim_flags):
            at_size = (read_at_any_batch if any_batch else read_model)(model, os.path.dirname(path), sizes)
            for values, group in groupby(at_size.layers, lambda layer: layer.values):
                own = list(group)
                found.layers += with_chains(own, values, chain_layout) if values and chain_layout else own
            found.warnings += at_size.warnings
            found.skipped = at_size.skipped  # the same nodes at every size
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"the model is malformed ({error!r}). Run onnx.checker on it to see where."
        ) from error
    return found
