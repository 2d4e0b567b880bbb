"""Builds a PyTorch model from a .net file, for the benchmark and the fixtures.

It reads the format anew and shares nothing with the C code that it is compared with.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Pair = tuple[int, int]
SETTINGS = ("batch", "optimizer", "classes", "loss")
# Their backward passes do not read their outputs, which may therefore be overwritten.
OVERWRITABLE = ("conv", "dense", "batchnorm", "maxpool", "avgpool", "add", "conv_transpose")


@dataclass
class Line:
    kind: str
    value: str
    keys: dict[str, str]

    def number(self, key: str, default: float) -> float:
        return float(self.keys.get(key, default))

    def pair(self, key: str, default: str) -> Pair:
        sides = self.keys.get(key, default).split("x")
        return int(sides[0]), int(sides[-1])


def read_lines(path: Path) -> list[Line]:
    lines = []
    for text in path.read_text().splitlines():
        if words := text.partition("#")[0].split():
            value = next((word for word in words[1:] if "=" not in word), "")
            keys = dict(word.split("=") for word in words[1:] if "=" in word)
            lines.append(Line(words[0], value, keys))
    return lines


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


class Dense(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(rows.flatten(1))


class PaddedConv(nn.Conv2d):
    sides: tuple[int, ...]

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(functional.pad(images, self.sides))


class Attention(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = Dense(inputs, hidden)
        self.score = nn.Linear(hidden, 1, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        weights = self.score(self.hidden(rows).tanh()).softmax(0)
        return (weights.T @ rows.flatten(1)).view(1, *rows.shape[1:])


def padding(line: Line, example: Tensor, size: Pair, stride: Pair) -> tuple[int, ...]:
    """Left, right, top and bottom."""
    if line.keys.get("pad") != "same":
        down, across = (0, 0) if line.keys.get("pad") == "valid" else line.pair("pad", "0")
        return across, across, down, down
    sides: list[int] = []
    for axis in (1, 0):
        extent = example.shape[2 + axis]
        total = max(size[axis] - (extent % stride[axis] or stride[axis]), 0)
        sides += [total // 2, total - total // 2]
    return tuple(sides)


def convolution(line: Line, example: Tensor) -> nn.Module:
    size, stride = line.pair("size", "3"), line.pair("stride", "1")
    left, right, top, bottom = sides = padding(line, example, size, stride)
    arguments = (example.shape[1], int(line.value), size, stride)
    options = {"groups": int(line.number("groups", 1)), "bias": line.keys.get("bias") != "no"}
    if (left, top) == (right, bottom):
        return nn.Conv2d(*arguments, padding=(top, left), **options)
    layer = PaddedConv(*arguments, **options)
    layer.sides = sides
    return layer


def pooling(line: Line, example: Tensor) -> nn.Module:
    takes_max = line.kind == "maxpool"
    if line.value == "global":
        return nn.AdaptiveMaxPool2d(1) if takes_max else nn.AdaptiveAvgPool2d(1)
    size = line.pair("size", "2")
    stride = line.pair("stride", line.keys.get("size", "2"))
    left, right, top, bottom = sides = padding(line, example, size, stride)
    if (left, top) == (right, bottom):
        if takes_max:
            return nn.MaxPool2d(size, stride, (top, left))
        return nn.AvgPool2d(size, stride, (top, left), count_include_pad=False)
    if takes_max:
        return nn.Sequential(nn.ConstantPad2d(sides, -torch.inf), nn.MaxPool2d(size, stride))
    average = nn.Sequential(nn.ZeroPad2d(sides), nn.AvgPool2d(size, stride))
    return Function(lambda images: average(images) / average(torch.ones_like(images)))


def bag(line: Line, example: Tensor) -> nn.Module:
    if line.value == "attention":
        return Attention(example[0].numel(), int(line.number("hidden", 128)))
    join = {"mean": torch.mean, "max": torch.amax, "logsumexp": torch.logsumexp}[line.value]
    return Function(partial(join, dim=0, keepdim=True))


def build_layer(line: Line, example: Tensor, in_place: bool, classes: int) -> nn.Module:
    match line.kind:
        case "conv":
            return convolution(line, example)
        case "maxpool" | "avgpool":
            return pooling(line, example)
        case "relu":
            return nn.ReLU(in_place)
        case "leaky_relu":
            slope = line.number("slope", 0.2)
            return nn.LeakyReLU(slope, in_place and slope > 0)
        case "conv_transpose":
            sizes = line.pair("size", "2"), line.pair("stride", "2")
            return nn.ConvTranspose2d(example.shape[1], int(line.value), *sizes)
        case "relu6":
            return nn.ReLU6(in_place)
        case "silu":
            return nn.SiLU(in_place)
        case "multiply":
            return Function(torch.mul)
        case "sigmoid":
            return nn.Sigmoid()
        case "dense":
            units = classes if line.value == "classes" else int(line.value)
            return Dense(example[0].numel(), units, bias=line.keys.get("bias") != "no")
        case "batchnorm":
            kind = nn.BatchNorm2d if example.dim() == 4 else nn.BatchNorm1d
            return kind(example.shape[1], line.number("eps", 1e-5), line.number("momentum", 0.1))
        case "dropout":
            return nn.Dropout(line.number("rate", 0.5))
        case "add":
            return Function(lambda *terms: reduce(Tensor.add_ if in_place else torch.add, terms))
        case "concat":
            return Function(lambda *parts: torch.cat(parts, 1))
        case "bag":
            return bag(line, example)
    raise ValueError(f"there is no PyTorch form of '{line.kind}' here")


class Network(nn.Module):
    """`layers.state_dict()` has the names of tensortally's weight files."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        lines = read_lines(path)
        self.settings = {line.kind: line for line in lines if line.kind in SETTINGS}
        self.input, *body = (line for line in lines if line.kind not in SETTINGS)
        height, width, channels = map(int, self.input.value.split("x"))
        self.image_shape = (channels, height, width)
        self.batch = self.setting("batch", 32)
        self.joins_rows = any(line.kind == "bag" for line in body)
        self.lines = {"input": self.input}
        self.sources: dict[str, list[str]] = {}
        self.connect(body)
        self.last_reader = {
            source: name for name, sources in self.sources.items() for source in sources
        }
        self.layers = nn.ModuleDict()
        scores = self.build()
        self.per_pixel = "loss" in self.settings and self.settings["loss"].value == "pixel_softmax"
        self.classes = scores.shape[1] if self.per_pixel else scores.numel()
        self.label_shape = scores.shape[2:] if self.per_pixel else ()
        self.train()

    def setting(self, kind: str, default: int) -> int:
        return int(self.settings[kind].value) if kind in self.settings else default

    def connect(self, body: list[Line]) -> None:
        counts: Counter[str] = Counter()
        above = "input"
        for line in body:
            counts[line.kind] += 1
            name = line.keys.get("name", f"{line.kind}{counts[line.kind]}")
            self.lines[name] = line
            self.sources[name] = line.keys.get("from", above).split(",")
            above = name

    def build(self) -> Tensor:
        """Makes the layers, finding shapes by running one image. Returns the last one's output."""
        readers = Counter(source for sources in self.sources.values() for source in sources)
        values = {"input": torch.zeros(1, *self.image_shape)}
        for name, (first, *_) in self.sources.items():
            line = self.lines[name]
            in_place = readers[first] == 1 and self.lines[first].kind in OVERWRITABLE
            layer = build_layer(line, values[first], in_place, self.setting("classes", 10))
            layer.requires_grad_(line.keys.get("frozen") != "yes")
            if owner := line.keys.get("share"):
                layer.weight, layer.bias = self.layers[owner].weight, self.layers[owner].bias
            self.layers[name] = layer.eval()
            with torch.no_grad():
                self.run_layer(name, values)
        return values[name]

    def train(self, mode: bool = True) -> "Network":
        for name, layer in self.layers.items():
            layer.train(mode and self.lines[name].keys.get("frozen") != "yes")
        return self

    def run_layer(self, name: str, values: dict[str, Tensor]) -> None:
        values[name] = self.layers[name](*(values[source] for source in self.sources[name]))
        for source in set(self.sources[name]):
            if self.last_reader[source] == name:
                del values[source]

    def run_block(self, names: list[str], rows: Tensor) -> Tensor:
        values = {self.sources[names[0]][0]: rows}
        for name in names:
            self.run_layer(name, values)
        return values[names[-1]]

    def blocks(self) -> list[list[str]]:
        """Cuts before each convolution or dense layer at which only one tensor is alive."""
        blocks: list[list[str]] = []
        alive = {"input"}
        for name in self.sources:
            if not blocks or (len(alive) == 1 and self.lines[name].kind in ("conv", "dense")):
                blocks.append([])
            blocks[-1].append(name)
            alive = {other for other in alive if self.last_reader.get(other) != name} | {name}
        return blocks

    def forward(self, rows: Tensor, checkpointing: bool = False) -> Tensor:
        *early, last = self.blocks() if checkpointing else [list(self.sources)]
        for names in early:
            rows = checkpoint(self.run_block, names, rows, use_reentrant=False)
        scores = self.run_block(last, rows)
        return scores if self.per_pixel else scores.flatten(1)

    def random_pixels(self, rows: int) -> Tensor:
        return torch.randint(256, (rows, *self.image_shape), dtype=torch.uint8)

    def random_labels(self, rows: int) -> Tensor:
        return torch.randint(self.classes, (1 if self.joins_rows else rows, *self.label_shape))

    def normalise(self, pixels: Tensor) -> Tensor:
        def per_channel(key: str, default: str) -> Tensor:
            numbers = self.input.keys.get(key, default).split(",")
            return torch.tensor([float(number) for number in numbers]).view(-1, 1, 1)

        return pixels.float().div_(255).sub_(per_channel("mean", "0")).div_(per_channel("std", "1"))

    def optimizer(self) -> torch.optim.Optimizer:
        line = self.settings.get("optimizer", Line("optimizer", "adam", {}))
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        common = {
            "lr": line.number("lr", 0.001),
            "weight_decay": line.number("weight_decay", 0),
            "fused": True,
        }
        if line.value == "adam":
            betas = line.number("beta1", 0.9), line.number("beta2", 0.999)
            return torch.optim.Adam(learning, betas=betas, eps=line.number("eps", 1e-8), **common)
        momentum = line.number("momentum", 0.9) if line.value == "momentum" else 0
        return torch.optim.SGD(learning, momentum=momentum, **common)

    def train_step(
        self,
        optimizer: torch.optim.Optimizer,
        images: Tensor,
        labels: Tensor,
        checkpointing: bool = False,
        bfloat16: bool = False,
    ) -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = functional.cross_entropy(self(images, checkpointing), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()
