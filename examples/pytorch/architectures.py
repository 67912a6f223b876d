"""Networks of the benchmark that no library here provides, written after their papers."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def fsrcnn(wide: int = 56, narrow: int = 12, scale: int = 2) -> nn.Module:
    stages = [(1, wide, 5), (wide, narrow, 1), *[(narrow, narrow, 3)] * 4, (narrow, wide, 1)]
    body = [each for c, k, size in stages for each in (nn.Conv2d(c, k, size, padding=size // 2), nn.PReLU(k))]
    return nn.Sequential(*body, nn.ConvTranspose2d(wide, 1, 9, scale, padding=4, output_padding=scale - 1))


def espcn(scale: int = 3) -> nn.Module:
    stages = [nn.Conv2d(1, 64, 5, padding=2), nn.Tanh(), nn.Conv2d(64, 32, 3, padding=1), nn.Tanh()]
    return nn.Sequential(*stages, nn.Conv2d(32, scale**2, 3, padding=1), nn.PixelShuffle(scale))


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


class DenseBlock(nn.Module):
    def __init__(self, c: int, growth: int = 32) -> None:
        super().__init__()
        self.inner = nn.ModuleList(nn.Conv2d(c + i * growth, growth, 3, padding=1) for i in range(4))
        self.last = nn.Conv2d(c + 4 * growth, c, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for conv in self.inner:
            joined = torch.cat(features, 1) if len(features) > 1 else x
            features.append(functional.leaky_relu(conv(joined), 0.2))
        return torch.add(self.last(torch.cat(features, 1)) * 0.2, x)


class Residual(nn.Sequential):
    def __init__(self, *parts: nn.Module, gain: float | None = None) -> None:
        super().__init__(*parts)
        self.gain = gain

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return (y if self.gain is None else y * self.gain) + x


def real_esrgan(blocks: int = 23, c: int = 64) -> nn.Module:
    """The generator of Real-ESRGAN x4: residual-in-residual dense blocks, then two upsamplings."""

    def conv() -> nn.Module:
        return nn.Conv2d(c, c, 3, padding=1)

    trunk = [Residual(*(DenseBlock(c) for _ in range(3)), gain=0.2) for _ in range(blocks)]
    ups = [each for _ in range(2) for each in (nn.Upsample(scale_factor=2), conv(), nn.LeakyReLU(0.2))]
    head = conv(), nn.LeakyReLU(0.2), nn.Conv2d(c, 3, 3, padding=1)
    return nn.Sequential(nn.Conv2d(3, c, 3, padding=1), Residual(*trunk, conv()), *ups, *head)


class UNet3d(nn.Module):
    """nnU-Net's plain 3D configuration: two convolutions a stage, each with instance norm and leaky ReLU."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 320, 320), classes: int = 3) -> None:
        super().__init__()

        def stage(c: int, k: int, stride: int = 1) -> nn.Module:
            convs = nn.Conv3d(c, k, 3, stride, 1), nn.Conv3d(k, k, 3, 1, 1)
            triples = (
                (conv, nn.InstanceNorm3d(k, affine=True), nn.LeakyReLU(inplace=True)) for conv in convs
            )
            return nn.Sequential(*(each for triple in triples for each in triple))

        pairs = list(itertools.pairwise(widths))
        self.encoder = nn.ModuleList([stage(1, widths[0]), *(stage(c, k, 2) for c, k in pairs)])
        self.ups = nn.ModuleList(nn.ConvTranspose3d(c, k, 2, 2) for k, c in reversed(pairs))
        self.decoder = nn.ModuleList(stage(2 * k, k) for k, _ in reversed(pairs))
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.encoder:
            skips.append(x := stage(x))
        for up, stage, skip in zip(self.ups, self.decoder, skips[-2::-1], strict=True):
            x = stage(torch.cat([up(x), skip], 1))
        logits: Tensor = self.head(x)
        return logits


class MedNextBlock(nn.Module):
    """A large depthwise filter, a norm of each channel and an inverted bottleneck. It may halve or double."""

    def __init__(self, c: int, k: int, taps: int = 5, expansion: int = 2) -> None:
        super().__init__()
        stride, more = 1 if c == k else 2, {"output_padding": 1} if k < c else {}
        kind: Any = nn.ConvTranspose3d if k < c else nn.Conv3d
        self.body = nn.Sequential(
            kind(c, c, taps, stride, taps // 2, groups=c, **more),
            nn.GroupNorm(c, c),
            nn.Conv3d(c, expansion * c, 1),
            nn.GELU(),
            nn.Conv3d(expansion * c, k, 1),
        )
        self.shortcut = nn.Identity() if c == k else kind(c, k, 1, stride, **more)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.body(x) + self.shortcut(x)
        return y


class MedNext(nn.Module):
    """The small MedNeXt with 5x5x5 filters: a U-Net of two such blocks a stage, whose skips are sums."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 3) -> None:
        super().__init__()

        def stage(c: int) -> nn.Module:
            return nn.Sequential(MedNextBlock(c, c), MedNextBlock(c, c))

        pairs = list(itertools.pairwise(widths))
        self.encoder = nn.ModuleList([nn.Sequential(nn.Conv3d(1, widths[0], 1), stage(widths[0]))])
        self.encoder.extend(nn.Sequential(MedNextBlock(c, k), stage(k)) for c, k in pairs)
        self.ups = nn.ModuleList(MedNextBlock(c, k) for k, c in reversed(pairs))
        self.decoder = nn.ModuleList(stage(k) for k, _ in reversed(pairs))
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.encoder:
            skips.append(x := stage(x))
        for up, stage, skip in zip(self.ups, self.decoder, skips[-2::-1], strict=True):
            x = stage(up(x) + skip)
        logits: Tensor = self.head(x)
        return logits


def conv_silu(c: int, k: int, size: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(c, k, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(k, eps=1e-3), nn.SiLU(inplace=True))


class CrossStage(nn.Module):
    """Splits the channels, runs bottlenecks on one half, and joins every intermediate result."""

    def __init__(self, c: int, k: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        half, kind = k // 2, Residual if shortcut else nn.Sequential
        self.split, self.join = conv_silu(c, k), conv_silu((2 + depth) * half, k)
        self.blocks = nn.ModuleList(
            kind(conv_silu(half, half, 3), conv_silu(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        joined: Tensor = self.join(torch.cat(parts, 1))
        return joined


class Detector(nn.Module):
    """After YOLOv8s: a cross-stage backbone, pooled pyramid, two-way neck, and box and class heads."""

    def __init__(self, c: int = 32, classes: int = 80) -> None:
        super().__init__()
        self.stem = conv_silu(3, c, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv_silu(k // 2, k, 3, 2), CrossStage(k, k, depth, True))
            for k, depth in ((2 * c, 1), (4 * c, 2), (8 * c, 2), (16 * c, 1))
        )
        self.before_pools, self.after_pools = conv_silu(16 * c, 8 * c), conv_silu(32 * c, 16 * c)
        self.ups = nn.ModuleList(CrossStage(3 * k, k, 1, False) for k in (8 * c, 4 * c))
        self.strides = nn.ModuleList(conv_silu(k, k, 3, 2) for k in (4 * c, 8 * c))
        self.downs = nn.ModuleList(CrossStage(3 * k, 2 * k, 1, False) for k in (4 * c, 8 * c))
        self.heads = nn.ModuleList(
            nn.Sequential(conv_silu(k, inner, 3), conv_silu(inner, inner, 3), nn.Conv2d(inner, outputs, 1))
            for k in (4 * c, 8 * c, 16 * c)
            for inner, outputs in ((2 * c, 64), (4 * c, classes))
        )

    def forward(self, x: Tensor) -> Tensor:
        x, levels = self.stem(x), []
        for stage in self.stages:
            levels.append(x := stage(x))
        pools = [self.before_pools(x)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        levels = [*levels[1:3], self.after_pools(torch.cat(pools, 1))]
        for level, up in zip((1, 0), self.ups, strict=True):
            coarse = functional.interpolate(levels[level + 1], scale_factor=2)
            levels[level] = up(torch.cat([coarse, levels[level]], 1))
        for level, stride, down in zip((1, 2), self.strides, self.downs, strict=True):
            levels[level] = down(torch.cat([stride(levels[level - 1]), levels[level]], 1))
        outputs = [head(levels[number // 2]).flatten(2) for number, head in enumerate(self.heads)]
        return torch.cat([torch.cat(outputs[i : i + 2], 1) for i in (0, 2, 4)], 2)
