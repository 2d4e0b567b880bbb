"""The networks that peers.py exports, each with the side of its pictures."""

from collections.abc import Callable

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models

CLASSES = 7


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([self.block(3, 8), self.block(8, 16), self.block(16, 32)])
        self.widen = nn.ConvTranspose2d(32, 16, 2, stride=2)
        self.up = nn.ModuleList([self.block(32, 16), self.block(24, 8)])
        self.head = nn.Conv2d(8, CLASSES, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        top = self.down[0](x)
        middle = self.down[1](functional.max_pool2d(top, 2))
        x = self.down[2](functional.max_pool2d(middle, 2))
        x = self.up[0](torch.cat([middle, self.widen(x)], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        return self.head(self.up[1](torch.cat([top, x], 1)))


class Segmenter(nn.Module):
    """Takes the one output of a torchvision model that returns a dictionary."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = models.get_model(name, weights_backbone=None, num_classes=CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)["out"]


class Oddments(nn.Module):
    """What people write by hand: layers used twice, gates, slices, and loose parameters."""

    centre: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1))
        self.stem = nn.Conv2d(12, 8, 3, padding=2, dilation=2)
        self.twice = nn.Conv2d(8, 8, (1, 3), padding=(0, 1))
        self.gate = nn.Conv2d(2, 1, 3, padding=1)
        self.gain = nn.Parameter(torch.rand(1, 8, 1, 1))
        self.gamma = nn.Parameter(torch.rand(1))
        self.mix = nn.Linear(8, 8)
        self.fc = nn.Linear(8 * 14, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.centre) / 0.25
        x = torch.cat(
            [x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1
        )
        x = self.twice(self.twice(self.stem(x)).tanh())
        x = (
            x
            * self.gate(torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)).sigmoid()
        )
        x = x * functional.relu6(x + 3) / 6 * self.gain + x.mean((2, 3), keepdim=True)
        x = x + self.gamma * self.mix(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.fc(x[:, :, 1:-1, 2:].mean(3).flatten(1))


def layers() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.Mish(), nn.ReflectionPad2d((1, 2, 0, 1))),
        *(
            nn.Conv2d(8, 16, 3, groups=2),
            nn.PReLU(16),
            nn.PixelShuffle(2),
            nn.ZeroPad2d((0, 1, 0, 1)),
        ),
        *(nn.Conv2d(4, 6, 3, stride=2), nn.InstanceNorm2d(6, affine=True), nn.GELU("tanh")),
        *(nn.AvgPool2d(3, 2, 1), nn.ELU(), nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), nn.Softplus()),
        *(
            nn.MaxPool2d(3, 2, ceil_mode=True),
            nn.PReLU(),
            nn.Upsample(size=(12, 20), mode="bilinear"),
        ),
        *(nn.PixelUnshuffle(2), nn.Hardtanh(), nn.ReplicationPad2d(1), nn.Upsample(scale_factor=2)),
        *(nn.AvgPool2d((4, 6)), nn.Flatten(), nn.Linear(256, 9)),
        *(nn.LayerNorm(9), nn.SELU(), nn.Linear(9, CLASSES), nn.LogSoftmax(1)),
    )


def torchvision(name: str, **keys: bool) -> Callable[[], nn.Module]:
    return lambda: models.get_model(name, num_classes=CLASSES, **keys)


def from_timm(name: str) -> Callable[[], nn.Module]:
    return lambda: timm.create_model(name, num_classes=CLASSES, drop_rate=0.0)


TORCHVISION = """resnet18 resnext50_32x4d densenet121 squeezenet1_1 mobilenet_v2 mobilenet_v3_small
    efficientnet_b0 regnet_y_400mf shufflenet_v2_x0_5 convnext_tiny"""
TIMM = """ghostnet_050 tf_efficientnet_lite0 resnest14d res2net50_48w_2s ecaresnet26t mixnet_s
    repvgg_a0 hrnet_w18_small convnextv2_atto rexnet_100 dla34 skresnet18 poolformer_s12 dpn68"""

NETWORKS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "layers": (layers, 32),
    "oddments": (Oddments, 32),
    "unet": (UNet, 32),
    "lraspp": (lambda: Segmenter("lraspp_mobilenet_v3_large"), 96),
    "deeplab": (lambda: Segmenter("deeplabv3_mobilenet_v3_large"), 96),
    "alexnet": (torchvision("alexnet"), 224),
    "vgg11_bn": (torchvision("vgg11_bn"), 224),
    "googlenet": (torchvision("googlenet", aux_logits=False, init_weights=True), 96),
    "inception_resnet_v2": (from_timm("inception_resnet_v2"), 139),
    **{name: (torchvision(name), 96) for name in TORCHVISION.split()},
    **{name: (from_timm(name), 96) for name in TIMM.split()},
}
