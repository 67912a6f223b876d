"""What the user says about a model's sizes: --shape and --dim."""

from __future__ import annotations

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx

MOST_COMBINATIONS = 1000
MOST_DIGITS = 12


class InputError(Exception):
    """The model or a flag is at fault. The message names the cause and the remedy."""


@dataclass
class Sizes:
    shapes: dict[str, list[int]]  # by the name of a tensor
    dims: dict[str, int]  # by the name of a symbolic dimension
    extents: dict[str, int]  # by the name of a tensor that has one unknown extent, such as a length from data
    from_dim: frozenset[str]  # the names that --dim gave
    suffix: str  # tells these layers from those of the other combinations


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def runtime_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def shell_word(text: str) -> str:
    """A word that can be printed, and then pasted into a shell."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + text.encode().decode("latin-1").encode("unicode_escape").decode().replace("'", r"\'") + "'"


def shape_flag(name: str, dims: Iterable[int | str]) -> str:
    return "--shape " + shell_word(f"{name}=" + "x".join(str(d) if isinstance(d, int) else "N" for d in dims))


def parse_flags(flag: str, texts: list[str], separator: str, example: str) -> dict[str, list[int]]:
    parsed: dict[str, list[int]] = {}
    for text in texts:
        name, _, values = text.rpartition("=")
        parts = [part.strip() for part in re.split(separator, values)]
        if not name or not all(re.fullmatch("0*[1-9][0-9]*", part) for part in parts):
            raise InputError(f"{flag} {text} does not give a name and sizes. Write it as {flag} {example}.")
        if any(len(part.lstrip("0")) > MOST_DIGITS for part in parts):
            raise InputError(f"{flag} {text} has a size of over {MOST_DIGITS} digits, which is the limit.")
        if name in parsed:
            raise InputError(f"{flag} gives '{name}' twice. Keep one.")
        parsed[name] = [int(part) for part in parts]
    return parsed


def declared_values(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    return [value for each in all_graphs(graph) for value in (*each.input, *each.value_info, *each.output)]


def declared_symbols(graph: onnx.GraphProto) -> set[str]:
    return {d.dim_param for value in declared_values(graph) for d in value.type.tensor_type.shape.dim}


def check_names(graph: onnx.GraphProto, shapes: dict[str, list[int]], dims: dict[str, list[int]]) -> None:
    computed = {name for each in all_graphs(graph) for node in each.node for name in node.output}
    for name in shapes.keys() - computed - {value.name for value in declared_values(graph)}:
        inputs = ", ".join(value.name for value in runtime_inputs(graph))
        raise InputError(f"--shape: the model has no tensor '{name}'. Its inputs are: {inputs}.")
    for name in dims.keys() - declared_symbols(graph) - computed:
        symbols = {d.dim_param for value in graph.input for d in value.type.tensor_type.shape.dim} - {""}
        remedy = (
            f"Its inputs have: {', '.join(sorted(symbols))}" if symbols else "Use --shape NAME=1x3x224x224"
        )
        raise InputError(f"--dim: the model has no dimension '{name}'. {remedy}.")


def dims_within(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> dict[str, int]:
    """An input's shape also fixes its symbolic dimensions in the other inputs."""
    dims: dict[str, int] = {}
    for value in graph.input:
        declared = value.type.tensor_type.shape.dim
        if value.name not in shapes or not declared:
            continue
        if len(shapes[value.name]) != len(declared):
            pattern = "x".join(str(d.dim_param or d.dim_value or "?") for d in declared)
            raise InputError(
                f"--shape gives '{value.name}' {len(shapes[value.name])} extents, "
                f"but it has {len(declared)}: {pattern}. Give one for each."
            )
        dims.update(
            {d.dim_param: size for d, size in zip(declared, shapes[value.name], strict=True) if d.dim_param}
        )
    return dims


def open_batches(graph: onnx.GraphProto, sizes: Sizes) -> dict[str, str]:
    """The inputs' first dimensions that have no size, each with the flag that would give it one."""
    flags = {}
    for value in runtime_inputs(graph):
        dims = value.type.tensor_type.shape.dim
        if len(dims) < 2 or dims[0].dim_value > 0 or value.name in sizes.shapes:
            continue
        flag = "--dim " + shell_word(f"{dims[0].dim_param}=N")
        if not dims[0].dim_param:
            flag = shape_flag(value.name, (d.dim_value if d.dim_value > 0 else "?" for d in dims))
            dims[0].dim_param = "batch"
        if dims[0].dim_param not in sizes.dims:
            flags[dims[0].dim_param] = flag
    return flags


def all_sizes(graph: onnx.GraphProto, shape_flags: list[str], dim_flags: list[str]) -> Iterator[Sizes]:
    shapes = parse_flags("--shape", shape_flags, "[xX\u00d7,]", "input=1x3x224x224")
    dims = parse_flags("--dim", dim_flags, ",", "length=50,400")
    check_names(graph, shapes, dims)
    implied = dims_within(graph, shapes)
    for name in dims.keys() & implied.keys():
        if dims[name] != [implied[name]]:
            raise InputError(f"--shape makes '{name}' {implied[name]}, but --dim says otherwise. Keep one.")
    if math.prod(map(len, dims.values())) > MOST_COMBINATIONS:
        raise InputError(f"--dim passes the limit of {MOST_COMBINATIONS} combinations. Give fewer values.")
    of_tensors = dims.keys() - declared_symbols(graph)
    for name in of_tensors & shapes.keys():
        raise InputError(f"--shape and --dim both size '{name}'. Keep one.")
    for values in itertools.product(*map(dict.fromkeys, dims.values())):
        chosen = dict(zip(dims, values, strict=True))
        suffix = "".join(f".{name}={value}" for name, value in chosen.items() if len(dims[name]) > 1)
        extents = {name: chosen.pop(name) for name in of_tensors}
        yield Sizes(shapes, implied | chosen, extents, frozenset(dims), suffix)
