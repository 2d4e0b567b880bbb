"""A U-Net as a .net file's text and as PyTorch's layers, under the same names."""

import torch
from torch import nn
from torch.nn import functional


class UNet(nn.Module):
    """A smooth one has no corner on whose other side a rounding could fall."""

    def __init__(self, widths, classes, smooth=False):
        super().__init__()
        self.activation, self.pool = ("tanh", "avg") if smooth else ("relu", "max")
        self.depth, self.lines, channels = len(widths) - 1, [], 1
        for level, width in enumerate(widths):
            self.add_block(2 * level, channels, width)
            self.lines += [f"{self.pool}pool"] * (level < self.depth)
            channels = width
        for step, width in enumerate(reversed(widths[:-1]), 1):
            self.add_module(f"conv_transpose{step}", nn.ConvTranspose2d(channels, width, 2, 2))
            skip = f"{self.activation}{2 * (self.depth - step + 1)}"
            self.lines += [f"conv_transpose {width}", f"concat from={skip},conv_transpose{step}"]
            self.add_block(2 * (self.depth + step), 2 * width, width)
            channels = width
        self.last = f"conv{4 * self.depth + 3}"
        self.add_module(self.last, nn.Conv2d(channels, classes, 1))
        self.lines += [f"conv {classes} size=1"]

    def add_block(self, before, channels, width):
        for number, inputs in ((before + 1, channels), (before + 2, width)):
            self.add_module(f"conv{number}", nn.Conv2d(inputs, width, 3, padding=1, bias=False))
            self.add_module(f"batchnorm{number}", nn.BatchNorm2d(width))
            self.lines += [f"conv {width} pad=1 bias=no", "batchnorm", self.activation]

    def block(self, index, rows):
        for number in (2 * index + 1, 2 * index + 2):
            rows = self.get_submodule(f"conv{number}")(rows)
            rows = getattr(self.get_submodule(f"batchnorm{number}")(rows), self.activation)()
        return rows

    def forward(self, rows):
        skips = []
        for level in range(self.depth):
            skips.append(self.block(level, rows))
            rows = getattr(functional, f"{self.pool}_pool2d")(skips[-1], 2)
        rows = self.block(self.depth, rows)
        for step in range(1, self.depth + 1):
            raised = self.get_submodule(f"conv_transpose{step}")(rows)
            rows = self.block(self.depth + step, torch.cat([skips.pop(), raised], 1))
        return self.get_submodule(self.last)(rows)


def mask_loss(scores, masks, dice):
    chances = scores.softmax(1)
    truth = functional.one_hot(masks, scores.shape[1]).movedim(-1, 1)
    overlap = (2 * (chances * truth).sum((2, 3)) + 1) / ((chances + truth).sum((2, 3)) + 1)
    return functional.cross_entropy(scores, masks) + dice * (1 - overlap).mean()
