"""Seeded random modules, made of the things that could make a replay differ from the first run."""

import ctypes
import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

WIDTH = 8


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        gate = torch.sigmoid(x)
        context.save_for_backward(x, gate)
        return x * gate

    @staticmethod
    def backward(context, gradient):
        x, gate = context.saved_tensors
        return gradient * gate * (1 + x * (1 - gate))


def floats_at(tensor):
    """As a kernel from another library sees a contiguous tensor."""
    span = (ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr())
    return np.frombuffer(span, np.float32)


class Doubled(torch.autograd.Function):
    """Writes its result in one of the ways that the dispatcher cannot see."""

    @staticmethod
    def forward(context, x, way):
        if way == "dirty":
            context.mark_dirty(x)
            floats_at(x)[:] *= 2
            return x
        if way == "numpy":
            result = x + 0
            result.numpy()[:] *= 2
            return result
        result = torch.zeros_like(x) if way == "zeros" else torch.empty_like(x)
        floats_at(result)[:] = 2 * floats_at(x)
        return result

    @staticmethod
    def backward(_, gradient):
        return 2 * gradient, None


def attention(layer, x):
    heads = x.flatten(2).transpose(1, 2).unflatten(2, (2, -1)).transpose(1, 2).contiguous()
    dropout = 0.2 if layer.flag else 0.0
    attended = F.scaled_dot_product_attention(heads, heads.sin(), heads, dropout_p=dropout)
    return attended.transpose(2, 3).reshape(x.shape)


def write_through_views(_, x):
    y = x * 1.5
    other = y[:, 2:4] + 1  # reads what is then overwritten
    y[:, :4].mul_(0.5)
    y.transpose(2, 3)[:, 4:6] += other.transpose(2, 3)
    return y.tanh()


def change_saved_tensor(_, x):
    y = x + 1
    z = y.sin()
    y.data.mul_(0.5)  # autograd does not notice, and uses the new contents
    return z


def change_buffer(layer, x):
    y = (x + layer.shift).tanh()
    layer.shift.add_(0.1)
    return y


def fill_piecewise(layer, x):
    y = torch.zeros_like(x) if layer.flag else torch.empty_like(x)
    y[:, :3], y[:, 3:] = x[:, 5:].cos(), x[:, :5]
    return y


def mask(_, x):
    y = x.clone()
    y[x > 1] = 0.5
    return y * x[x < 1].mean()


def without_gradient(_, x):
    with torch.no_grad():
        scale = x.abs().sqrt()
    return (x + scale).sin()


def other_kernels(layer, x):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return layer.inner(x).tanh()


def in_bfloat16(layer, x):
    with torch.autocast("cpu", torch.bfloat16):
        return F.gelu(layer.inner(x.transpose(1, 3))).transpose(1, 3).float()


def recur(layer, x):
    return layer.inner(x.flatten(2).transpose(1, 2))[0].transpose(1, 2).reshape(x.shape)


def cell(layer, x):
    rows = x.transpose(1, 3).reshape(-1, WIDTH)
    return layer.inner(rows, rows.sin()).view(x.transpose(1, 3).shape).transpose(1, 3)


def unseen(way):
    return lambda _, x: (Doubled.apply(x.contiguous() * 0.5, way) + 1).sin()


def convolution():
    return nn.Conv2d(WIDTH, WIDTH, 3, padding=1)


def apply(layer, x):
    return layer.inner(x)


# Each kind is a function of the layer and its input, and what builds the layer's `inner` module.
KINDS = {
    "convolution": (apply, convolution),
    "depthwise": (apply, lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)),
    "frozen": (apply, lambda: convolution().requires_grad_(False)),
    "spectral": (apply, lambda: nn.utils.parametrizations.spectral_norm(convolution())),
    "batch_norm": (apply, lambda: nn.Sequential(nn.BatchNorm2d(WIDTH), nn.ReLU(inplace=True))),
    "fixed_norm": (apply, lambda: nn.BatchNorm2d(WIDTH).eval()),
    "instance_norm": (apply, lambda: nn.InstanceNorm2d(WIDTH, track_running_stats=True)),
    "group_norm": (apply, lambda: nn.Sequential(nn.GroupNorm(2, WIDTH), nn.SiLU(inplace=True))),
    "pool": (apply, lambda: nn.MaxPool2d(3, 1, 1)),
    "rrelu": (apply, nn.RReLU),
    "dropout": (lambda layer, x: F.dropout(x + 1, 0.3, inplace=layer.flag), None),
    "noise": (lambda layer, x: x * torch.rand(x.shape, generator=layer.generator), None),
    "channels_last": (lambda _, x: x.contiguous(memory_format=torch.channels_last).sin(), None),
    "gate": (lambda _, x: torch.cat([x.chunk(2, 1)[0].sigmoid() * x[:, 4:]] * 2, 1), None),
    "branch": (lambda _, x: x.sin() if x.mean() > 0.1 else x.cos(), None),
    "product": (lambda _, x: x * (1 + x / 9).prod(1, True) + (1 + x / 9).cumprod(2), None),
    "complex": (lambda _, x: torch.fft.ifft(torch.fft.fft(x).conj() * 0.5j).real.sin(), None),
    "sort": (lambda _, x: x.sort(2)[0] * x.softmax(1), None),
    "swish": (lambda _, x: Swish.apply(x), None),
    "lstm": (recur, lambda: nn.LSTM(WIDTH, WIDTH, batch_first=True)),
    "gru": (cell, lambda: nn.GRUCell(WIDTH, WIDTH)),
    "autocast": (in_bfloat16, lambda: nn.Linear(WIDTH, WIDTH)),
    "other_kernels": (other_kernels, convolution),
    **{way: (unseen(way), None) for way in ("dirty", "numpy", "zeros", "empty")},
    **{
        function.__name__: (function, None)
        for function in (attention, write_through_views, change_saved_tensor, change_buffer)
        + (fill_piecewise, mask, without_gradient)
    },
}


class Layer(nn.Module):
    def __init__(self, kind, flag):
        super().__init__()
        self.kind, self.flag = kind, flag
        self.function, build = KINDS[kind]
        self.inner = build and build()
        self.generator = torch.Generator().manual_seed(1)
        self.register_buffer("shift", torch.zeros(WIDTH, 1, 1))

    def forward(self, x):
        return self.function(self, x)


class Group(nn.Sequential):
    """Layers with a skip around them, perhaps under stochastic depth or a checkpoint."""

    style = "plain"

    def forward(self, x):
        if self.style in ("checkpoint", "reentrant"):
            return checkpoint(super().forward, x, use_reentrant=self.style == "reentrant")
        y = super().forward(x)
        if self.style == "stochastic":
            y = y * y.new_empty(len(y), 1, 1, 1).bernoulli_(0.7).div_(0.7)
        return y if self.style == "plain" else (x + y) / 2


def random_module(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    groups = [convolution()]
    for _ in range(chance.randint(4, 8)):
        kinds = chance.choices(list(KINDS), k=chance.randint(1, 4))
        group = Group(*(Layer(kind, chance.random() < 0.5) for kind in kinds))
        group.style = chance.choice(
            ["plain", "skip", "stochastic"] * 2 + ["checkpoint", "reentrant"]
        )
        groups += [group, nn.GroupNorm(1, WIDTH)]
    return nn.Sequential(*groups)
