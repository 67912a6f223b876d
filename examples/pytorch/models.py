"""The networks of the benchmarks, with random weights that keep every activation near 1."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torchvision  # type: ignore[import-untyped]
from torch import Tensor, nn
from torch.nn import functional


def fsrcnn(wide: int = 56, narrow: int = 12, scale: int = 2) -> nn.Module:
    stages = [(1, wide, 5), (wide, narrow, 1), *[(narrow, narrow, 3)] * 4, (narrow, wide, 1)]
    body = [each for c, k, size in stages for each in (nn.Conv2d(c, k, size, padding=size // 2), nn.PReLU(k))]
    return nn.Sequential(*body, nn.ConvTranspose2d(wide, 1, 9, scale, padding=4, output_padding=scale - 1))


class DilatedBlock(nn.Module):
    def __init__(self, channels: int, size: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv1d(channels, channels, size, dilation=step, padding=step * (size // 2))
            for step in dilations
        )

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = conv(functional.leaky_relu(x, 0.1)) + x
        return x


class Vocoder(nn.Module):
    """After HiFi-GAN V3, with two of its three branches: 80 mel bands in, 256 samples a frame out."""

    def __init__(
        self,
        channels: int = 256,
        strides: tuple[int, ...] = (8, 8, 4),
        branches: tuple[tuple[int, tuple[int, ...]], ...] = ((3, (1, 2)), (7, (3, 12))),
    ) -> None:
        super().__init__()
        self.first = nn.Conv1d(80, channels, 7, padding=3)
        self.ups, self.stages = nn.ModuleList(), nn.ModuleList()
        for stride in strides:
            self.ups.append(nn.ConvTranspose1d(channels, channels // 2, 2 * stride, stride, stride // 2))
            channels //= 2
            self.stages.append(nn.ModuleList(DilatedBlock(channels, *branch) for branch in branches))
        self.last = nn.Conv1d(channels, 1, 7, padding=3)

    def forward(self, mel: Tensor) -> Tensor:
        x = self.first(mel)
        for up, blocks in zip(self.ups, self.stages, strict=True):
            assert isinstance(blocks, nn.ModuleList)
            x = up(functional.leaky_relu(x, 0.1))
            first, *others = [block(x) for block in blocks]
            x = sum(others, first) / len(blocks) if others else first
        return torch.tanh(self.last(functional.leaky_relu(x)))


def conv_norm(c: int, k: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    padding = size // 2 if stride == 1 else 0
    return nn.Sequential(nn.Conv2d(c, k, size, stride, padding, groups=groups, bias=False), nn.BatchNorm2d(k))


class LargeKernelBlock(nn.Module):
    def __init__(self, c: int, size: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(
            *(nn.BatchNorm2d(c), conv_norm(c, c), nn.ReLU()),
            *(conv_norm(c, c, size, groups=c), nn.ReLU(), conv_norm(c, c)),
        )
        self.feed = nn.Sequential(nn.BatchNorm2d(c), conv_norm(c, 4 * c), nn.GELU(), conv_norm(4 * c, c))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mix(x)
        return torch.add(x, self.feed(x))


def replknet() -> nn.Module:
    """RepLKNet-31B's blocks as deployed, with 6 in the third stage, not 18, and patches to downsample."""
    parts: list[nn.Module] = []
    before = 3
    for c, size, depth, stride in ((128, 31, 2, 4), (256, 29, 2, 2), (512, 27, 6, 2), (1024, 13, 2, 2)):
        parts += [conv_norm(before, c, stride, stride), *(LargeKernelBlock(c, size) for _ in range(depth))]
        before = c
    return nn.Sequential(*parts, nn.BatchNorm2d(c), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(c, 1000))


@dataclass(frozen=True)
class Network:
    build: Callable[[], nn.Module]
    input_size: tuple[int, ...]


IMAGES = (8, 3, 224, 224)
NETWORKS = {
    "fsrcnn": Network(fsrcnn, (1, 1, 540, 960)),
    "mobilenet_v2": Network(torchvision.models.mobilenet_v2, IMAGES),
    "convnext_tiny": Network(lambda: torchvision.models.convnext_tiny(layer_scale=0.3), IMAGES),
    "resnext50": Network(torchvision.models.resnext50_32x4d, IMAGES),
    "vocoder": Network(Vocoder, (1, 80, 800)),
    "replknet": Network(replknet, IMAGES),
}


@torch.no_grad()
def randomize(model: nn.Module, example: Tensor) -> nn.Module:
    """Scales each convolution to an output of unit variance, and gives each batch norm matching statistics.

    With PyTorch's initial values the signal fades, and a wrong layer would not show in the output.
    """

    def normalize(conv: nn.Module, _: object, output: Tensor) -> Tensor:
        factor = 1 / output.std()
        for parameter in conv.parameters():
            parameter.mul_(factor)
        return output * factor

    def calibrate(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        # Statistics of all channels together: exact ones would make a deep random network chaotic.
        assert norm.running_mean is not None
        assert norm.running_var is not None
        norm.running_mean.normal_(0, 0.2).mul_(inputs[0].std())
        norm.running_var.uniform_(0.7, 1.4).mul_(inputs[0].var())
        norm.weight.uniform_(0.5, 1.0)
        norm.bias.normal_(0, 0.2)

    convs = [each for each in model.modules() if isinstance(each, nn.modules.conv._ConvNd)]
    norms = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
    hooks = [conv.register_forward_hook(normalize) for conv in convs]
    hooks += [norm.register_forward_pre_hook(calibrate) for norm in norms]
    model.eval()(example)
    for hook in hooks:
        hook.remove()
    return model


def make(network: Network, device: str) -> tuple[nn.Module, Tensor]:
    """Returns the same f32 model and input in every process."""
    torch.manual_seed(0)
    with torch.device(device):
        model, example = network.build(), torch.randn(network.input_size)
        if len(example) > 1:  # images of pure noise would all look alike to a classifier
            example = example * (0.5 + torch.rand(len(example), 1, 1, 1)) + torch.randn(len(example), 3, 1, 1)
    return randomize(model, example), example
