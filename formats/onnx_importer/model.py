"""A model's layers, and a count of the nodes that are not part of one."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import onnx
import onnx.inliner
from convolution import convolution_keys, per_axis
from epilogue import Epilogues
from inference import Inference, Scope, operator
from sizes import InputError, Sizes, all_sizes, open_batches

OPS = {"Conv": "conv", "ConvTranspose": "deconv"}
DTYPES = {
    int(onnx.TensorProto.FLOAT): "f32",
    onnx.TensorProto.FLOAT16: "f16",
    onnx.TensorProto.BFLOAT16: "bf16",
}
MOST_AXES = 3
TRIAL_BATCH = 1024  # large, so that strides cannot hide it where it is really a length


@dataclass
class Found:
    layers: list[tuple[str, str]] = field(default_factory=list)  # names and specs
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)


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


def layer_name(node: onnx.NodeProto) -> str:
    return node.name or node.output[0]


def unknown_shape_warning(node: onnx.NodeProto, scope: Scope) -> str | None:
    """Raises InputError instead if it is the model's inputs that lack a size."""
    for role, name in zip(("input", "weights"), node.input, strict=False):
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
        dims = tensor.dims or ["?"] * len(scope[node.input[1]].dims or "NCHW")
        pattern = per_axis(d if isinstance(d, int) else "N" for d in dims)
        flag = shlex.quote(f"{name}={pattern}")
        cause = tensor.lost_at or "the model does not declare it"
        return f"{fact}, since {cause}. Pass --shape {flag} to tune it"
    return None


def reason_to_skip(node: onnx.NodeProto, scope: Scope, found: Found) -> str | None:
    x, w = (scope[name] for name in node.input[:2])
    if x.producer == w.producer == "DequantizeLinear":
        return "quantised convolution"
    element = w.type.tensor_type.elem_type
    if element and element not in DTYPES:
        return f"{onnx.TensorProto.DataType.Name(element).lower()} convolution"
    if len(w.dims or []) > MOST_AXES + 2:
        return f"convolution with over {MOST_AXES} axes"
    if warning := unknown_shape_warning(node, scope):
        found.warnings.append(warning)
        return "convolution of unknown shape"
    return None


def layer_keys(node: onnx.NodeProto, scope: Scope) -> dict[str, object]:
    x, w = (scope[name] for name in node.input[:2])
    try:
        keys = convolution_keys(node, x.shape or [], w.shape or [])
    except InputError as error:
        raise InputError(
            f"layer '{layer_name(node)}': {error}. Check the model, --shape and --dim."
        ) from error
    return {**keys, "dtype": DTYPES[w.type.tensor_type.elem_type]}


def read_graph(graph: onnx.GraphProto, scope: Scope, found: Found) -> list[tuple[str, str]]:
    layers = {}
    for index, node in enumerate(graph.node):
        if operator(node) in OPS:
            if reason := reason_to_skip(node, scope, found):
                found.skipped[reason] += 1
            else:
                layers[index] = layer_keys(node, scope)

    epilogues = Epilogues(graph, scope)
    for index in reversed(layers):  # so that of two convolutions that feed one Add, the later takes it
        layers[index].update(epilogues.fold(graph.node[index].output[0]))
    for index, node in enumerate(graph.node):
        computes = not all(scope[name].constant for name in node.output if name)
        if computes and operator(node) not in OPS and index not in epilogues.folded:
            found.skipped[operator(node)] += 1

    def spec(index: int) -> str:
        return " ".join([OPS[graph.node[index].op_type], *(f"{k}={v}" for k, v in layers[index].items())])

    return [(layer_name(graph.node[index]), spec(index)) for index in layers]


def read_model(model: onnx.ModelProto, folder: str, sizes: Sizes) -> Found:
    found = Found()
    for graph, scope, runs_once in Inference(model, folder, sizes).graphs:
        layers = read_graph(graph, scope, found)
        found.layers += [(name + sizes.suffix, spec) for name, spec in layers]
        if layers and not runs_once:
            found.warnings.append(f"the layers of the branch or loop '{graph.name}' are counted once")
    return found


def read_at_any_batch(model: onnx.ModelProto, folder: str, sizes: Sizes) -> Found:
    """The caller replaces each n, which is right only if the open first dimensions set n and nothing else."""
    flags = open_batches(model.graph, sizes)

    def read_at(batch: int) -> Found:
        return read_model(model, folder, replace(sizes, dims=sizes.dims | dict.fromkeys(flags, batch)))

    found = read_at(1)
    if not flags:
        return found
    trial = read_at(TRIAL_BATCH).layers
    for (name, spec), (_, other) in zip_longest(found.layers, trial, fillvalue=("", "")):
        if other not in (spec, spec.replace(" n=1 ", f" n={TRIAL_BATCH} ")):
            raise InputError(
                f"--batch cannot set the first dimension of the inputs, which is not the batch size of layer "
                f"'{name}'. Pass {' '.join(flags.values())} in place of --batch, with a size for each N."
            )
    return found


def import_model(path: str, shape_flags: list[str], dim_flags: list[str], any_batch: bool) -> Found:
    model = load(path)
    found = Found()
    try:
        for sizes in all_sizes(model.graph, shape_flags, dim_flags):
            at_size = (read_at_any_batch if any_batch else read_model)(model, os.path.dirname(path), sizes)
            found.layers += at_size.layers
            found.warnings += at_size.warnings
            found.skipped = at_size.skipped  # the same nodes at every size
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"the model is malformed ({error!r}). Run onnx.checker on it to see where."
        ) from error
    return found
