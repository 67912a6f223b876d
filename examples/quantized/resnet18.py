"""Quantises a pretrained ResNet-18 with ONNX Runtime's tools, imports it, and checks each layer against them.

Each layer runs on ONNX Runtime's own input for it, so that differences do not add up. The exit status is 1
if an output is off by more than one step. It needs onnxruntime, timm and scikit-learn, for two photographs.
"""

import argparse
import csv
import importlib
import io
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.utils
import timm
import torch
from numpy.typing import NDArray

# They have no types, and the project's own environment lacks the first two.
runtime, tools, datasets = map(
    importlib.import_module, ("onnxruntime", "onnxruntime.quantization", "sklearn.datasets")
)

Array = NDArray[Any]
# Of activations and weights alike: without VNNI, ONNX Runtime's sums of u8 x i8 saturate.
TYPES = {"QDQ": "QInt8", "QOperator": "QUInt8"}
MEAN, SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None]


class Layer(NamedTuple):
    name: str
    input: str
    output: str
    constants: dict[str, Array]  # by the flag of `convtune run`


def photographs(size: int) -> list[Array]:
    pixels = torch.from_numpy(np.stack(datasets.load_sample_images().images)).permute(0, 3, 1, 2) / 255
    resized = torch.nn.functional.interpolate(pixels, (size, size), mode="area").numpy()
    return [np.ascontiguousarray((each - MEAN) / SPREAD)[None] for each in resized]


def quantize(source: Path, target: Path, form: str, images: list[Array]) -> onnx.ModelProto:
    feeds = ({"image": each} for each in images)
    tools.quantize_static(
        source,
        target,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quant_format=tools.QuantFormat[form],
        activation_type=tools.QuantType[TYPES[form]],
        weight_type=tools.QuantType[TYPES[form]],
        per_channel=True,
        extra_options={
            "WeightSymmetric": True,  # its QLinearConv takes one zero point for all channels
            "MinimumRealRange": 1e-4,  # or a dead channel's bias fills int32, and its sums wrap around
        },
    )
    return onnx.load(target)


def layers_of(model: onnx.ModelProto) -> list[Layer]:
    nodes, layers = model.graph.node, []
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    maker = {node.output[0]: node for node in nodes}
    reader = {node.input[0]: node for node in nodes if node.input}
    for node in (each for each in nodes if each.op_type in ("Conv", "QLinearConv")):
        names, output = list(node.input), node.output[0]
        if node.op_type == "Conv":  # gather the operands that a QLinearConv has
            x, w, bias = (maker[name].input for name in names)
            names, output = [*x, *w, *reader[output].input[1:], bias[0]], reader[output].output[0]
        flags = ("x-scale", "x-zero", "weight", "w-scale", "w-zero", "y-scale", "y-zero", "bias")
        constants = {flag: stored[name] for flag, name in zip(flags, names[1:], strict=True)}
        constants["bias"] = (constants["bias"] * constants["x-scale"] * constants["w-scale"]).astype("f")
        is_first = maker[names[0]].input[0] == "image"  # it quantises the image as it loads it
        layers.append(Layer(node.name, "image" if is_first else names[0], output, constants))
    return layers


def tensors_in_onnx_runtime(model: onnx.ModelProto, layers: list[Layer], image: Array) -> dict[str, Array]:
    names = sorted({name for layer in layers for name in (layer.input, layer.output)} - {"image"})
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or it makes u8 x i8 of i8 x i8
    session = runtime.InferenceSession(exposed.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip(names, session.run(names, {"image": image}), strict=True)) | {"image": image}


class Convtune(NamedTuple):
    program: str
    device: str
    variant: str
    folder: Path

    def __call__(self, *arguments: str | Path) -> str:
        result = subprocess.run([self.program, *arguments], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(result.stderr)
        return result.stdout

    def specs(self, model: onnx.ModelProto) -> Counter[str]:
        onnx.save(model, self.folder / "imported.onnx")
        specs: Counter[str] = Counter()
        for row in csv.DictReader(io.StringIO(self("import", self.folder / "imported.onnx"))):
            _, count, op = (row.pop(key) for key in ("name", "count", "op"))
            given = (f"{key}={value}" for key, value in row.items() if value not in ("", "0", "none"))
            specs[" ".join([op, *given])] += int(count)
        return specs

    def run(self, spec: str, arrays: dict[str, Array]) -> Array:
        flags: list[str | Path] = ["--device", self.device, "--variant", self.variant]
        for flag, array in arrays.items():
            if not flag.endswith("zero") or array.any():  # the spec leaves out a zero point of 0
                np.save(self.folder / f"{flag}.npy", array)
                flags += [f"--{flag}", self.folder / f"{flag}.npy"]
        self("run", spec, *flags, "--output", self.folder / "output.npy")
        return np.asarray(np.load(self.folder / "output.npy"))


def largest_difference(convtune: Convtune, model: onnx.ModelProto, image: Array) -> int:
    layers = layers_of(model)
    tensors = tensors_in_onnx_runtime(model, layers, image)
    # Inference does not pass ONNX Runtime's own operators, so the cuts get their types from the values.
    typed = onnx.ModelProto.FromString(model.SerializeToString())
    for name, array in tensors.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        typed.graph.value_info.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    extractor = onnx.utils.Extractor(typed)
    # An import merges equal layers, so each is also imported alone to learn which spec is its own.
    specs = [next(iter(convtune.specs(extractor.extract_model([e.input], [e.output])))) for e in layers]
    if Counter(specs) != convtune.specs(model):
        sys.exit("the whole model does not import as its layers do alone")

    differences = []
    for layer, spec in zip(layers, specs, strict=True):
        ours = convtune.run(spec, layer.constants | {"input": tensors[layer.input]})
        steps = np.abs(ours.astype(int) - tensors[layer.output]).ravel()
        print(f"  {layer.name:52} {np.count_nonzero(steps):4} of {steps.size:7} differ, by {steps.max()}")
        differences.append(steps)
    steps = np.concatenate(differences)
    print(f"  {f'all {len(layers)} layers':52} {np.count_nonzero(steps):4} of {steps.size:7} differ")
    return int(steps.max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--convtune", default="build/convtune")
    parser.add_argument("--device", default="host")
    parser.add_argument("--variant", default="naive")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="its name in timm")
    parser.add_argument("--size", type=int, default=224, help="of the image")
    arguments = parser.parse_args()

    images, largest = photographs(arguments.size), 0
    network = timm.create_model(arguments.model, pretrained=True).eval()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        example = (torch.from_numpy(images[0]),)
        torch.onnx.export(network, example, folder / "float.onnx", input_names=["image"], dynamo=False)
        convtune = Convtune(arguments.convtune, arguments.device, arguments.variant, folder)
        for form in TYPES:
            model = quantize(folder / "float.onnx", folder / f"{form}.onnx", form, images)
            print(form)
            largest = max(largest, largest_difference(convtune, model, images[0]))
    print(f"The largest difference is {largest} step{'s' * (largest != 1)}.")
    return int(largest > 1)


if __name__ == "__main__":
    sys.exit(main())
