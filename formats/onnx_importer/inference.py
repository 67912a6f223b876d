"""Shapes in one pass over the graph.

ONNX's inference for whole models loses shapes that the model computes, as in Shape -> Div -> Slice. So we
infer node by node, and work out the values of small constant tensors on the way.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from sizes import InputError, Sizes, runtime_inputs, shape_flag, shell_word, subgraphs
from stand_ins import StandIn, is_channels_last, retyped, stand_in_for, standard_node

MOST_FOLDED_ELEMENTS = 64
MOST_CHANNELS = 8192  # of a vector whose values may tell which activation it is part of
# The package has no inference for the norms, nor for a FusedConv's Clip, whose bounds are attributes.
SHAPE_PRESERVING = {"Clip", "GroupNormalization", "MeanVarianceNormalization"}


@dataclass(frozen=True)
class Loss:
    """The place where inference stopped."""

    cause: str
    flag: str = ""  # that would let it go on from there


@dataclass
class Tensor:
    type: onnx.TypeProto = field(default_factory=onnx.TypeProto)
    value: NDArray[Any] | None = None
    constant: bool = False
    maker: onnx.NodeProto | None = None
    # Why the shape may be unknown: flags that the model's inputs lack, or the place where inference stopped.
    missing_flags: frozenset[str] = frozenset()
    loss: Loss | None = None

    @property
    def element(self) -> int:
        return int(self.type.tensor_type.elem_type)

    @property
    def dims(self) -> list[int | str] | None:
        tensor_type = self.type.tensor_type
        if not tensor_type.HasField("shape"):
            return None
        known = [(d, d.HasField("dim_value") and d.dim_value >= 0) for d in tensor_type.shape.dim]
        return [d.dim_value if is_known else d.dim_param or "?" for d, is_known in known]

    @property
    def shape(self) -> list[int] | None:
        dims = self.dims
        shape = [d for d in dims or [] if isinstance(d, int)]
        return shape if shape == dims else None

    @property
    def is_small(self) -> bool:
        return self.shape is not None and math.prod(self.shape) <= MOST_FOLDED_ELEMENTS


Scope = ChainMap[str, Tensor]


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def constant_tensor(value: NDArray[Any]) -> Tensor:
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return Tensor(helper.make_tensor_type_proto(element, value.shape), value, constant=True)


def flag_for(name: str, dims: Sequence[int | str]) -> str:
    """The flag that sizes a tensor inside the model."""
    if sum(isinstance(d, str) for d in dims) == 1:
        return "--dim " + shell_word(f"{name}=N")
    return shape_flag(name, dims)


def with_extent(name: str, tensor: Tensor, extent: int) -> Tensor:
    dims = tensor.dims or []
    unknown = sum(isinstance(d, str) for d in dims)
    if unknown != 1:
        count = f"{unknown} unknown extents" if dims else "no known extents"
        raise InputError(f"--dim fixes one extent, but '{name}' has {count}. Use --shape to give them all.")
    shape = [d if isinstance(d, int) else extent for d in dims]
    return Tensor(helper.make_tensor_type_proto(tensor.element, shape))


def correct_extents(node: onnx.NodeProto, inputs: list[Tensor], output: onnx.TypeProto) -> None:
    """The package's inference departs from the operators' definitions in two cases."""
    kind = operator(node)
    if kind not in ("ConvTranspose", "MaxPool", "AveragePool", "LpPool"):
        return
    given = attributes(node)
    is_same = given.get("auto_pad", b"").startswith(b"SAME") and not given.get("output_shape")
    extents = (inputs[0].dims or [])[2:]
    strides = given.get("strides") or [1] * len(extents)
    pads = given.get("pads") or [0] * len(extents)
    for extent, stride, pad, out in zip(
        extents, strides, pads, output.tensor_type.shape.dim[2:], strict=False
    ):
        if isinstance(extent, str):
            continue
        if kind == "ConvTranspose" and is_same:
            out.dim_value = extent * stride
        elif given.get("ceil_mode") and (out.dim_value - 1) * stride >= extent + pad:
            out.dim_value -= 1  # no window starts beyond the input


class Inference:
    def __init__(self, model: onnx.ModelProto, folder: str, sizes: Sizes) -> None:
        self.model = model
        self.folder = folder
        self.sizes = sizes
        self.opsets = {"" if o.domain == "ai.onnx" else o.domain: o.version for o in model.opset_import}
        # Every graph that may run, with its tensors; and whether it is known to run exactly once.
        self.graphs: list[tuple[onnx.GraphProto, Scope, bool]] = []
        # Shapes that the file declares no longer hold once --shape has changed a fixed extent.
        self.trust_declared = True
        inputs = runtime_inputs(model.graph)
        self.infer_graph(
            model.graph, ChainMap({value.name: self.input_tensor(value) for value in inputs}), True
        )

    def declared_tensor(self, value: onnx.ValueInfoProto) -> Tensor:
        tensor = Tensor()
        tensor.type.CopyFrom(value.type)
        for d in tensor.type.tensor_type.shape.dim:
            if d.dim_param in self.sizes.dims:
                d.dim_value = self.sizes.dims[d.dim_param]
        return tensor

    def input_tensor(self, value: onnx.ValueInfoProto) -> Tensor:
        tensor = self.declared_tensor(value)
        dims = tensor.dims
        if value.name in self.sizes.shapes:
            given = self.sizes.shapes[value.name]
            self.trust_declared &= all(
                isinstance(d, str) or d == size for d, size in zip(dims or [], given, strict=False)
            )
            return Tensor(helper.make_tensor_type_proto(tensor.element, given))
        if dims is None or "?" in dims:
            tensor.missing_flags = frozenset({shape_flag(value.name, dims or "????")})
        else:
            tensor.missing_flags = frozenset(
                "--dim " + shell_word(f"{d}=N") for d in dims if isinstance(d, str)
            )
        return tensor

    def stored_tensor(self, stored: onnx.TensorProto) -> Tensor:
        tensor = Tensor(helper.make_tensor_type_proto(stored.data_type, stored.dims), constant=True)
        if tensor.is_small or math.prod(stored.dims) == max(stored.dims) <= MOST_CHANNELS:
            try:
                tensor.value = numpy_helper.to_array(stored, self.folder)
            except Exception:  # an absent file of weights matters only if a shape depends on it
                tensor.loss = Loss(f"the data of '{stored.name}' cannot be read") if tensor.is_small else None
        return tensor

    def infer_graph(self, graph: onnx.GraphProto, scope: Scope, runs_once: bool) -> None:
        self.graphs.append((graph, scope, runs_once))
        scope.update({stored.name: self.stored_tensor(stored) for stored in graph.initializer})
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        for node in graph.node:
            inputs = [scope.get(name, Tensor()) for name in node.input if name]
            try:
                outputs, failure = self.infer_node(node, inputs, scope, runs_once), ""
            except InputError:
                raise
            except Exception as error:  # the package raises many kinds, and no layer may need this node
                outputs, failure = {}, f": {str(error)[:200].rstrip('.')}"
            for name in filter(None, node.output):
                tensor = self.complete(name, outputs.get(name, Tensor()), declared.get(name), inputs)
                tensor.maker = node
                if tensor.value is None:
                    self.explain(name, tensor, operator(node), inputs, failure)
                scope[name] = tensor

    def complete(
        self, name: str, tensor: Tensor, declared: onnx.ValueInfoProto | None, inputs: list[Tensor]
    ) -> Tensor:
        """Fills in from the user's flags and the file what inference could not tell."""
        if name in self.sizes.shapes:
            typed = [tensor, *([self.declared_tensor(declared)] if declared else []), *inputs]
            element = next(filter(None, (t.element for t in typed)), onnx.TensorProto.FLOAT)
            return Tensor(helper.make_tensor_type_proto(element, self.sizes.shapes[name]))
        if tensor.shape is None and declared and self.trust_declared:
            from_file = self.declared_tensor(declared)
            if from_file.shape is not None or (tensor.dims is None and from_file.dims is not None):
                tensor = from_file
        return with_extent(name, tensor, self.sizes.extents[name]) if name in self.sizes.extents else tensor

    @staticmethod
    def explain(name: str, tensor: Tensor, kind: str, inputs: list[Tensor], failure: str) -> None:
        # The values of a known shape may themselves be a shape that is unknown.
        if tensor.shape is None or tensor.is_small:
            tensor.missing_flags = frozenset().union(*(each.missing_flags for each in inputs))
            tensor.loss = next(filter(None, (each.loss for each in inputs)), None)
        if tensor.shape is None and tensor.loss is None:
            cause = f"inference stops at the {kind} that makes '{name}'{failure}"
            tensor.loss = Loss(cause, flag_for(name, tensor.dims) if tensor.dims else "")

    def infer_node(
        self, node: onnx.NodeProto, inputs: list[Tensor], scope: Scope, runs_once: bool
    ) -> dict[str, Tensor]:
        kind = operator(node)
        if subgraphs(node):
            return self.infer_branches(node, inputs, scope, runs_once)
        if stand_in := stand_in_for(node):
            return {node.output[0]: self.infer_by_stand_in(node, stand_in, scope)}
        if kind == "Constant" and node.attribute[0].name == "value":
            return {node.output[0]: self.stored_tensor(node.attribute[0].t)}
        if kind in ("Shape", "Size") and (shape := inputs[0].shape) is not None:
            part = shape[attributes(node).get("start") : attributes(node).get("end")]
            return {
                node.output[0]: constant_tensor(
                    np.array(part if kind == "Shape" else math.prod(shape), np.int64)
                )
            }

        named = {name: scope.get(name, Tensor()) for name in node.input if name}
        if kind == "STFT" and len(signal := inputs[0].dims or []) == 2:  # as PyTorch exports a real signal
            named[node.input[0]] = Tensor(helper.make_tensor_type_proto(inputs[0].element, [*signal, 1]))
        values = {name: tensor.value for name, tensor in named.items() if tensor.value is not None}
        types = (
            {node.output[0]: inputs[0].type}
            if kind in SHAPE_PRESERVING
            else self.infer_types(node, named, values)
        )
        for type_proto in types.values():
            correct_extents(node, inputs, type_proto)
        constant = all(tensor.constant for tensor in inputs) and "Random" not in kind
        outputs = {name: Tensor(type_proto, constant=constant) for name, type_proto in types.items()}
        if constant and len(values) == len(named) and all(tensor.is_small for tensor in outputs.values()):
            outputs.update(self.evaluate(node, values))
        return outputs

    def infer_by_stand_in(self, node: onnx.NodeProto, stand_in: StandIn, scope: Scope) -> Tensor:
        """The standard operator is given floats, with the channels first."""
        standard, is_last = standard_node(node, stand_in, self.opsets[""]), is_channels_last(node)
        named = {}
        for name in standard.input:
            move = (-1, 1) if is_last and name == node.input[0] else None
            named[name] = Tensor(retyped(scope[name].type, onnx.TensorProto.FLOAT, move))
        result = self.infer_types(standard, named, {})[node.output[0]]
        correct_extents(standard, list(named.values()), result)
        typed = "".join(node.input[stand_in.typed_like :][:1])
        element = scope[typed].element if typed else stand_in.untyped
        constant = all(scope[name].constant for name in node.input if name)
        return Tensor(retyped(result, element, (1, -1) if is_last else None), constant=constant)

    def infer_types(
        self, node: onnx.NodeProto, named: dict[str, Tensor], values: dict[str, NDArray[Any]]
    ) -> dict[str, onnx.TypeProto]:
        domain = "" if operator(node) == node.op_type else node.domain
        return onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self.opsets[domain], domain),
            node,
            {"": onnx.TypeProto(), **{name: tensor.type for name, tensor in named.items()}},
            {name: numpy_helper.from_array(value) for name, value in values.items()},
            opset_imports=list(self.model.opset_import),
            ir_version=self.model.ir_version,
        )

    def evaluate(self, node: onnx.NodeProto, values: dict[str, NDArray[Any]]) -> dict[str, Tensor]:
        from onnx.reference import ReferenceEvaluator  # slow to load, and many models do without it

        names = list(filter(None, node.output))
        graph = helper.make_graph([node], "node", [], [onnx.ValueInfoProto(name=name) for name in names])
        try:
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(graph, opsets=self.opsets).run(None, values)
            return {
                name: constant_tensor(np.asarray(result))
                for name, result in zip(names, results, strict=False)
            }
        except Exception:  # the inferred shapes still hold; a layer that needs the value will be reported
            return {}

    def infer_branches(
        self, node: onnx.NodeProto, inputs: list[Tensor], scope: Scope, runs_once: bool
    ) -> dict[str, Tensor]:
        graphs = subgraphs(node)
        is_if = operator(node) == "If"
        if is_if and inputs[0].value is not None:
            graphs = [attributes(node)["then_branch" if inputs[0].value.item() else "else_branch"]]
        results = []
        for graph in graphs:
            inner = scope.new_child({value.name: self.declared_tensor(value) for value in graph.input})
            if operator(node) == "Loop":  # the carried values, as they enter the first pass
                inner.update(
                    {
                        value.name: Tensor(scope[name].type)
                        for value, name in zip(graph.input[2:], node.input[2:], strict=False)
                    }
                )
            self.infer_graph(graph, inner, runs_once and is_if and len(graphs) == 1)
            results.append([inner[value.name] for value in graph.output])
        if not is_if:
            return {}
        agreed = zip(node.output, results[0], results[-1], strict=False)
        return {
            name: Tensor(a.type, a.value if a is b else None) for name, a, b in agreed if a.type == b.type
        }
