"""Models from `torchvision` and `timm`, shallow where their builders allow, on small images."""

from collections.abc import Callable
from typing import Any

import timm
from cases import add, positional, signal
from torch import nn
from torchvision import models

USUAL = "core dynamic"


def image(name: str, build: Callable[[], nn.Module], forms: str, side: int = 64, growth: int = 0) -> None:
    add(name, lambda: positional(build()), signal(3, side, side, growth=growth), forms)


def builtin(name: str, forms: str, side: int = 64, growth: int = 0, **options: Any) -> None:
    image(name, lambda: models.get_model(name, num_classes=10, **options), forms, side, growth)


def from_timm(name: str, forms: str, side: int = 64, **options: Any) -> None:
    image(f"timm-{name}", lambda: timm.create_model(name, num_classes=10, **options), forms, side)


def video() -> nn.Module:
    parts = models.video.resnet
    return positional(parts.VideoResNet(parts.BasicBlock, [parts.Conv3DSimple] * 4, [1] * 4, parts.BasicStem))


def backbone() -> nn.Module:
    return models.ResNet(models.resnet.Bottleneck, [1] * 4, replace_stride_with_dilation=[False, True, True])


def convnext() -> nn.Module:
    return models.ConvNeXt([models.convnext.CNBlockConfig(*ends, 1) for ends in ((16, 32), (32, None))])


builtin("resnet18", f"{USUAL} dynamic-core float16 bfloat16 autocast strict train", growth=9)
builtin("mobilenet_v3_small", f"{USUAL} autocast", growth=16)
builtin("efficientnet_b0", "core")
builtin("shufflenet_v2_x0_5", "dynamic")
builtin("regnet_y_400mf", "")
builtin("googlenet", "", init_weights=False, aux_logits=False, transform_input=True)
builtin("inception_v3", "", side=107, init_weights=False, aux_logits=False)
builtin("lraspp_mobilenet_v3_large", "", weights_backbone=None)
image("convnext", convnext, f"{USUAL} bfloat16", growth=8)
image("densenet", lambda: models.DenseNet(8, (2, 2), 16), f"{USUAL} train", growth=5)
image("swin", lambda: models.SwinTransformer([4, 4], 16, [2, 1], [2, 4], [3, 3]), f"{USUAL} autocast", 32)
V2 = {"block": models.swin_transformer.SwinTransformerBlockV2}
image("swin_v2", lambda: models.SwinTransformer([4, 4], 16, [2], [2], [4, 4], **V2), "core", 32)
image("maxvit", lambda: models.MaxVit((64, 64), 16, 4, [16, 32], [1, 1], 8, 0.0), "core")
image("vit", lambda: models.VisionTransformer(32, 8, 1, 4, 32, 48), f"{USUAL} float16 autocast", 32)
image(
    "deeplab", lambda: models.segmentation.deeplabv3._deeplabv3_resnet(backbone(), 5, True), "dynamic", 32, 9
)
add("r3d", video, signal(3, 4, 32, 32), "core")

for name in "test_byobnet test_efficientnet_gn test_efficientnet_evos test_nfnet test_convnext2".split():
    from_timm(name, "core")
for name in "tf_mobilenetv3_small_minimal_100 repghostnet_050 resnest14d skresnet18 resnetblur18".split():
    from_timm(name, "")
for name in "eva02_tiny_patch14_224 cait_xxs24_224 xcit_nano_12_p16_224 beit_base_patch16_224".split():
    from_timm(name, "core", 112, img_size=112, depth=1)
for name in "poolformer_s12 efficientvit_b0 edgenext_xx_small mobilevit_xxs pvt_v2_b0 mambaout_femto".split():
    from_timm(name, "")
for name in "eca_halonext26ts lambda_resnet26t".split():
    from_timm(name, "", 256)
from_timm("levit_128s", "", 224)
from_timm("volo_d1_224", "", img_size=64)
