"""The networks on which a budget is measured."""

import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional as F


class GptBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        parts = self.attend(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, width=256, tokens=256, words=512, depth=12):
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.places = nn.Parameter(torch.randn(tokens, width) / 50)
        self.blocks = nn.Sequential(*(GptBlock(width, 4) for _ in range(depth)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, words))

    def forward(self, text):
        return self.head(self.blocks(self.words(text) + self.places)).flatten(0, 1)


def convolve_twice(inputs, outputs):
    layers = []
    for width in (inputs, outputs):
        convolution = nn.Conv3d(width, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet3d(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()
        rising = widths[-2::-1]
        self.down = nn.ModuleList(map(convolve_twice, (1, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose3d(2 * each, each, 2, 2) for each in rising)
        self.up = nn.ModuleList(convolve_twice(2 * each, each) for each in rising)
        self.head = nn.Conv3d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = F.max_pool3d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, block in zip(self.grow, self.up):
            x = block(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


def build(name, batch=16):
    """The module, its blocks, a batch and its labels."""
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    if name == "resnet50":
        module = torchvision.models.resnet50()
        stages = (module.layer1, module.layer2, module.layer3, module.layer4)
        return module, [block for stage in stages for block in stage], images, labels
    if name == "mobilenetv2":
        module = torchvision.models.mobilenet_v2()
        return module, list(module.features), images, labels
    if name == "vit":
        module = timm.create_model("vit_small_patch16_224")
        return module, list(module.blocks), images, labels
    if name == "gpt":
        module, text = Gpt(), torch.randint(512, (batch, 256))
        return module, list(module.blocks), text, torch.randint(512, (text.numel(),))
    module, volumes = UNet3d(), torch.randn(batch, 1, 32, 32, 32)
    return module, [*module.down, *module.up], volumes, torch.randint(2, (batch, 32, 32, 32))
