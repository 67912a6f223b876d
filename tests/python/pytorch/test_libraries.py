"""Models and tools of the libraries that people use, in tiny configs."""

import copy

import pytest
import torch
from support import STRICT, ran, same
from torch import nn

pytestmark = [STRICT, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")]


def all_ours(ours, call, plain, *args, **kwargs):
    counts = ran(ours, same, call, plain, *args, **kwargs)
    assert counts["ours"] > 0
    assert "pytorch" not in counts


def lora(peft, targets):
    return peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)


def test_pefts_merge(rig):
    peft = pytest.importorskip("peft")
    base = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())
    x = rig.randn()
    model, ours = rig.pair(peft.get_peft_model(base, lora(peft, ["0"])))
    all_ours(ours, ours, model, x)
    ours.merge_adapter()
    all_ours(ours, ours, model, x)
    with model.disable_adapter(), ours.disable_adapter():
        all_ours(ours, ours, model, x)
    merged = ours.merge_and_unload()
    all_ours(merged, merged, model, x)


def test_diffusers_fuse_lora_and_ema(rig):
    peft, diffusers = pytest.importorskip("peft"), pytest.importorskip("diffusers")
    kinds = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "mid_block_type": None}
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=[4], layers_per_block=1, norm_num_groups=2, attention_head_dim=2, **kinds
    )
    unet.add_adapter(lora(peft, ["conv1"]))
    example = rig.randn(), torch.ones(2, device=rig.device), None
    model, ours = rig.pair(unet, example)

    def check():
        all_ours(ours, lambda: ours(*example).sample, lambda: model(*example).sample)

    check()
    ours.fuse_lora()
    check()
    ours.unload_lora()
    model.fuse_lora()
    model.unload_lora()
    check()

    ema = pytest.importorskip("diffusers.training_utils").EMAModel(
        [torch.randn_like(each) / 4 for each in model.parameters()]
    )
    for each in (model, ours):
        ema.copy_to(each.parameters())
    check()


def tiny_timm(**options):
    return pytest.importorskip("timm").create_model(
        "resnet10t", channels=(8, 8, 8, 8), stem_width=8, stem_type="", **options
    )


@pytest.mark.parametrize("feature_cls", ["list", "hook", "fx"])
def test_timms_feature_extraction(rig, feature_cls):
    x = rig.randn(2, 3, 32, 32)
    model, ours = rig.pair(tiny_timm(features_only=True, feature_cls=feature_cls, out_indices=(0, 1)), x)
    model.eval()  # a copy of torchvision's extractor is in training mode
    all_ours(ours, ours, model, x)


def test_torchvisions_feature_extractor_of_an_optimized_model(rig):
    extraction = pytest.importorskip("torchvision.models.feature_extraction")
    x = rig.randn(2, 3, 32, 32)
    model, ours = rig.pair(tiny_timm(), x)
    all_ours(ours, ours.forward_features, model.forward_features, x)
    extractors = [
        extraction.create_feature_extractor(each, ["layer1.0.conv1", "layer2"]) for each in (ours, model)
    ]
    all_ours(ours, *extractors, x)
    assert set(ran(rig.optimize(extractors[0], x), same, *extractors, x)) == {"ours"}


def test_monais_meta_tensor(rig):
    monai = pytest.importorskip("monai")
    network = monai.networks.nets.UNet(3, 1, 2, channels=(2, 4), strides=(2,))
    x = monai.data.MetaTensor(rig.randn(1, 1, 4, 4, 4), meta={"patient": "a"})
    for example in (x.as_tensor(), x):
        model, ours = rig.pair(copy.deepcopy(network), example)
        assert (type(ours(x)), ours(x).meta["patient"]) == (monai.data.MetaTensor, "a")
        all_ours(ours, lambda m=ours: m(x).as_tensor(), lambda m=model: m(x).as_tensor())


class Unit(nn.Module):
    def __init__(self, c, source=-1):
        super().__init__()
        self.conv, self.bn, self.act = nn.Conv2d(c, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.SiLU()
        self.source = source

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))

    def forward_fuse(self, x):
        return self.act(self.conv(x))


class RoutedDetector(nn.Module):
    """As Ultralytics': layers name their inputs, a grid is cached, and `fuse` swaps methods and layers."""

    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(Unit(4), Unit(4), Unit(8, [0, -1]))
        self.shape, self.grid = None, torch.empty(0)

    def forward(self, x):
        kept = []
        for unit in self.model:
            x = unit(x if unit.source == -1 else torch.cat([kept[each] for each in unit.source], 1))
            kept.append(x)
        if self.shape != x.shape:
            self.shape, self.grid = x.shape, torch.arange(x.shape[-1], device=x.device)
        x[:, :2] += self.grid
        return x.flatten(2), kept

    def fuse(self):
        for unit in self.model:
            unit.conv = nn.utils.fuse_conv_bn_eval(unit.conv, unit.bn)
            del unit.bn
            unit.forward = unit.forward_fuse
        return self


def test_an_ultralytics_style_model(rig):
    model, ours = rig.pair(RoutedDetector())
    for size in ((2, 4, 5, 6), (2, 4, 5, 6), (3, 4, 7, 9), (2, 4, 5, 6)):
        all_ours(ours, ours, model, rig.randn(*size))
    model, ours = rig.pair(RoutedDetector().eval().fuse())
    assert ran(ours, same, ours, model, rig.randn()) == {"ours": 3}


def test_weights_sent_by_torch_distributed(rig, tmp_path):
    model, ours = rig.pair()
    x = rig.randn()
    ours(x)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for each in (model, ours):
            torch.distributed.scatter(each.conv.weight.data, [torch.ones_like(each.conv.weight)])
    finally:
        torch.distributed.destroy_process_group()
    all_ours(ours, ours, model, x)
