"""The networks of the benchmarks, with random weights that keep every activation near 1."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import architectures
import timm
import torch
import torchvision  # type: ignore[import-untyped]
from torch import Tensor, nn


def stable_diffusion_decoder() -> nn.Module:
    from diffusers.models.autoencoders.vae import Decoder

    return Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), layers_per_block=2)


class WanDecoder(nn.Module):
    """Wan 2.1's, which decodes one latent frame after another and caches each layer's last two."""

    def __init__(self) -> None:
        from diffusers.models.autoencoders.autoencoder_kl_wan import AutoencoderKLWan

        super().__init__()
        self.vae = AutoencoderKLWan()
        del self.vae.encoder, self.vae.quant_conv

    def forward(self, latents: Tensor) -> Tensor:
        video: Tensor = self.vae.decode(latents, return_dict=False)[0]
        return video


def dac_decoder() -> nn.Module:
    from transformers.models.dac.configuration_dac import DacConfig
    from transformers.models.dac.modeling_dac import DacDecoder

    return DacDecoder(DacConfig())


class DiffusionUNet(nn.Module):
    """One step of DDPM's network for 256x256 images."""

    def __init__(self) -> None:
        from diffusers.models.unets.unet_2d import UNet2DModel

        super().__init__()
        self.unet = UNet2DModel(
            block_out_channels=(128, 128, 256, 256, 512, 512),
            down_block_types=(*["DownBlock2D"] * 4, "AttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "AttnUpBlock2D", *["UpBlock2D"] * 4),
            downsample_padding=0,
            attention_head_dim=None,
            norm_eps=1e-6,
        )
        self.register_buffer("step", torch.tensor([500]))

    def forward(self, x: Tensor) -> Tensor:
        noise: Tensor = self.unet(x, self.step, return_dict=False)[0]
        return noise


def oobleck_decoder() -> nn.Module:
    """Stable Audio's, with its normed weights multiplied out, as for deployment."""
    from diffusers.models.autoencoders.autoencoder_oobleck import OobleckDecoder

    decoder: nn.Module = OobleckDecoder(128, 64, 2, [8, 8, 4, 4, 2], [1, 2, 4, 8, 16])  # type: ignore[no-untyped-call]
    for conv in [each for each in decoder.modules() if hasattr(each, "weight_g")]:
        nn.utils.remove_weight_norm(conv)
    return decoder


def segresnet() -> nn.Module:
    """As MONAI trains it for brain tumours."""
    from monai.networks.nets.segresnet import SegResNet

    return SegResNet(init_filters=16, in_channels=4, out_channels=3)


@dataclass(frozen=True)
class Network:
    title: str
    build: Callable[[], nn.Module]
    input_size: tuple[int, ...]
    dtype: torch.dtype = torch.float16
    # PyTorch's eager group and instance norms leave channels last, so ours runs in both memory formats too.
    # Many layers of these networks stay PyTorch's, so it also has cudnn.benchmark.
    norms_copy: bool = False


IMAGES = (8, 3, 224, 224)
NETWORKS = {
    "fsrcnn": Network("FSRCNN", architectures.fsrcnn, (1, 1, 540, 960)),
    "mobilenet_v2": Network("MobileNetV2", torchvision.models.mobilenet_v2, IMAGES),
    "convnext_tiny": Network("ConvNeXt-T", lambda: torchvision.models.convnext_tiny(layer_scale=0.3), IMAGES),
    "resnext50": Network("ResNeXt-50", torchvision.models.resnext50_32x4d, IMAGES),
    "vocoder": Network("HiFi-GAN style vocoder", architectures.Vocoder, (1, 80, 800)),
    "replknet": Network("RepLKNet style network", architectures.replknet, IMAGES),
    "resnet50": Network("ResNet-50", lambda: timm.create_model("resnet50"), (32, 3, 224, 224)),
    "efficientnet_b0": Network(
        "EfficientNet-B0", lambda: timm.create_model("efficientnet_b0"), (16, 3, 224, 224)
    ),
    "sd_vae": Network(
        "Stable Diffusion VAE decoder",
        stable_diffusion_decoder,
        (1, 4, 64, 64),
        torch.bfloat16,
        norms_copy=True,
    ),
    "wan_vae": Network("Wan VAE decoder", WanDecoder, (1, 16, 2, 32, 32), torch.bfloat16),
    "dac": Network("DAC decoder", dac_decoder, (1, 1024, 400)),
    "real_esrgan": Network("Real-ESRGAN", architectures.real_esrgan, (1, 3, 256, 256)),
    "unet3d": Network("3D U-Net", architectures.UNet3d, (1, 1, 128, 128, 128), norms_copy=True),
    "yolo": Network("YOLO style detector", architectures.Detector, (8, 3, 640, 640)),
}
BENCHMARK = list(NETWORKS)
# No mean counts these. The last three were chosen after the fusions were written.
NETWORKS |= {
    "sd_vae_1024": replace(NETWORKS["sd_vae"], input_size=(1, 4, 128, 128), norms_copy=False),
    "ddpm_unet": Network("DDPM U-Net", DiffusionUNet, (1, 3, 256, 256)),
    "oobleck": Network("Stable Audio decoder", oobleck_decoder, (1, 64, 64)),
    "segresnet": Network("SegResNet", segresnet, (1, 4, 96, 96, 96)),
}
# Nor these, which were chosen after the kernels of chains were written.
NETWORKS |= {
    "mobilenet_v1": Network("MobileNetV1", lambda: timm.create_model("mobilenetv1_100"), IMAGES),
    "regnet_y": Network("RegNetY-400MF", torchvision.models.regnet_y_400mf, IMAGES),
    "espcn": Network("ESPCN", architectures.espcn, (1, 1, 360, 640)),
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


def converted(
    model: nn.Module, x: Tensor, dtype: torch.dtype, channels_last: bool
) -> tuple[nn.Module, Tensor]:
    """Changes the model in place. `to` cannot set the format of one that has both 2D and 3D layers."""
    formats = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
    for conv in model.to(dtype).modules():
        if isinstance(conv, nn.modules.conv._ConvNd) and conv.weight.dim() in formats:
            conv.to(memory_format=formats[conv.weight.dim()])  # type: ignore[call-overload]
    return model, x.to(dtype, memory_format=formats.get(x.dim(), torch.contiguous_format))


@torch.no_grad()
def fold_batch_norms(model: nn.Module, example: Tensor) -> None:
    """Multiplies each batch norm that directly follows a convolution into its weights, as exporters do."""
    latest: list[Any] = [None, None]  # a convolution and its output
    pairs: dict[nn.Module, nn.Module] = {}

    def watch(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            latest[:] = module, output
        elif isinstance(module, nn.BatchNorm2d) and inputs[0] is latest[1]:
            pairs[module] = latest[0]

    with nn.modules.module.register_module_forward_hook(watch):
        model(example)
    for name, norm in list(model.named_modules()):
        if conv := pairs.get(norm):
            fused = nn.utils.fuse_conv_bn_eval(conv, norm)  # type: ignore[type-var]
            conv.weight, conv.bias = fused.weight, fused.bias
            model.set_submodule(name, getattr(norm, "act", nn.Identity()))  # timm's norms hold the activation
