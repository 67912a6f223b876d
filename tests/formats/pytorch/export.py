"""Makes the files in this folder: `python export.py MODEL FOLDER`, with torch, timm and onnxscript installed.

MODEL is `vocoder` or the name of a timm model. It writes MODEL.onnx without its weights, a profiler trace,
and MODEL.csv: the convolutions that PyTorch itself ran, which the importers must find in the other two.
"""

import sys
from pathlib import Path

import onnx
import torch
from torch import nn

FRAMES = 50


class Vocoder(nn.Module):
    """In the manner of HiFi-GAN, with a gate whose halves come from arithmetic on shapes."""

    def __init__(self):
        super().__init__()
        self.pre = nn.Conv1d(80, 128, 7, padding=3)
        self.up1 = nn.ConvTranspose1d(64, 32, 16, stride=8, padding=4)
        self.dilated = nn.Conv1d(32, 32, 3, dilation=3, padding=3)
        self.causal = nn.Conv1d(32, 32, 4, groups=32)
        self.up2 = nn.ConvTranspose1d(32, 16, 3, stride=2, padding=1, output_padding=1)
        self.post = nn.Conv1d(16, 1, 7, padding=3, bias=False)

    def forward(self, mel):
        value, gate = self.pre(mel).chunk(2, dim=1)
        x = nn.functional.leaky_relu(self.up1(value * gate.sigmoid()), 0.1)
        x = x + self.dilated(x)
        x = nn.functional.silu(self.causal(nn.functional.pad(x, (3, 0))))
        x = nn.functional.gelu(self.up2(nn.functional.avg_pool1d(x, 3)))
        return self.post(x).tanh()


def observed_layers(model, example):
    rows = ["op,n,c,in,k,filter,stride,pad,dilation,groups,out_pad"]

    def record(conv, inputs, _output):
        n, c, *extents = inputs[0].shape
        cells = ["deconv" if conv.transposed else "conv", n, c, extents, conv.out_channels, conv.kernel_size]
        cells += [conv.stride, conv.padding, conv.dilation, conv.groups, conv.output_padding]
        rows.append(",".join("x".join(map(str, v)) if isinstance(v, list | tuple) else str(v) for v in cells))

    convolutions = [each for each in model.modules() if isinstance(each, nn.modules.conv._ConvNd)]
    hooks = [each.register_forward_hook(record) for each in convolutions]
    model(example)
    for hook in hooks:
        hook.remove()
    return "\n".join(rows) + "\n"


def strip(model):
    """Leaves out the weights, the stack traces, and the shapes that the importer should work out itself."""
    del model.graph.value_info[:]
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        del part.metadata_props[:]
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 64:
            onnx.external_data_helper.set_external_data(tensor, "absent")
            tensor.ClearField("raw_data")
    return model


def main(name, folder):
    if name == "vocoder":
        model, example, symbolic = Vocoder().eval(), torch.randn(1, 80, FRAMES), {2: "frames"}
    else:
        import timm

        model, example, symbolic = timm.create_model(name).eval(), torch.randn(2, 3, 224, 224), {0: "batch"}
    (folder / f"{name}.csv").write_text(observed_layers(model, example))
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
    ) as profile:
        model(example)
    profile.export_chrome_trace(str(folder / f"{name}.json.gz"))
    program = torch.onnx.export(
        model, (example,), input_names=["x"], dynamic_shapes=(symbolic,), verbose=False
    )
    (folder / f"{name}.onnx").write_bytes(strip(program.model_proto).SerializeToString())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
