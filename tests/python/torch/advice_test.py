"""Each change that `trace advise` offers is made and recorded, and must give the predicted peak.

`ADVICE_SIZES=real` does the same at realistic sizes, on fake tensors, and prints the errors.
"""

import contextlib
import functools
import os
import tempfile
import unittest
from pathlib import Path

import tensortally
import torch
import torch.utils.checkpoint
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional
from torchvision.models import DenseNet, resnet

REAL = os.environ.get("ADVICE_SIZES") == "real"


class Block(nn.Module):
    def __init__(self, width, causal, dropout=0.0):
        super().__init__()
        self.causal, self.dropout = causal, dropout
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        heads = self.qkv(self.norm1(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            *heads, is_causal=self.causal, dropout_p=self.dropout
        )
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class ViT(nn.Module):
    def __init__(self, width, depth, side, patch):
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.position = nn.Parameter(torch.zeros((side // patch) ** 2, width))
        self.blocks = nn.Sequential(*[Block(width, False) for _ in range(depth)])
        self.head = nn.Linear(width, 10)

    def forward(self, x):
        tokens = self.patches(x).flatten(2).transpose(1, 2) + self.position
        return self.head(self.blocks(tokens).mean(1))


class GPT(nn.Module):
    def __init__(self, width, depth, words, dropout):
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.blocks = nn.ModuleList(Block(width, True, dropout) for _ in range(depth))
        self.head = nn.Linear(width, words, bias=False)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x).flatten(0, 1)


class UNet(nn.Module):
    def __init__(self, width):
        super().__init__()

        def stage(inputs, outputs):
            return nn.Sequential(
                *(nn.Conv3d(inputs, outputs, 3, padding=1), nn.BatchNorm3d(outputs), nn.ReLU(True)),
                *(
                    nn.Conv3d(outputs, outputs, 3, padding=1),
                    nn.BatchNorm3d(outputs),
                    nn.ReLU(True),
                ),
            )

        self.down = nn.ModuleList([stage(1, width), stage(width, 2 * width)])
        self.bottom = stage(2 * width, 4 * width)
        self.grow = nn.ModuleList(
            nn.ConvTranspose3d(2 * n * width, n * width, 2, 2) for n in (2, 1)
        )
        self.up = nn.ModuleList(stage(2 * n * width, n * width) for n in (2, 1))
        self.head = nn.Conv3d(width, 2, 1)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = functional.max_pool3d(skips[-1], 2)
        x = self.bottom(x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


def pictures(side):
    return lambda batch: (torch.randn(batch, 3, side, side), torch.randint(10, (batch,)))


# Each returns a model, its batch size, and a function that makes a batch.
def make_resnet():
    if REAL:
        return resnet.resnet50(num_classes=10), 32, pictures(224)
    blocks = [resnet.BasicBlock(8, 8) for _ in range(4)]
    stem = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(True)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)
    return nn.Sequential(*stem, nn.Sequential(*blocks), *head), 8, pictures(33)


def make_vit():
    if REAL:
        return ViT(384, 12, 224, 16), 32, pictures(224)
    return ViT(32, 4, 32, 4), 8, pictures(32)


def make_gpt(dropout=0.0):
    width, depth, words, length = (768, 12, 50257, 1024) if REAL else (32, 3, 1000, 48)

    def text(batch):
        return torch.randint(words, (batch, length)), torch.randint(words, (batch * length,))

    return GPT(width, depth, words, dropout), 4, text


def make_unet():
    width, side = (32, 96) if REAL else (4, 12)

    def volumes(batch):
        return torch.randn(batch, 1, *[side] * 3), torch.randint(2, (batch, *[side] * 3))

    return UNet(width), 2, volumes


def make_mlp():
    layers = [nn.Sequential(nn.Linear(128, 128), nn.GELU()) for _ in range(4)]
    model = nn.Sequential(*layers, nn.Linear(128, 10))
    return model, 4, lambda batch: (torch.randn(batch, 128), torch.randint(10, (batch,)))


class Advice(unittest.TestCase):
    def setUp(self):
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory()), "run.jsonl")

    def record(self, make, change=None, foreach=False):
        """Trains for two steps. The change is made by running the very code that the advice gave."""
        kind, code = (change["kind"], change["code"]) if change else (None, "")
        torch.manual_seed(0)
        with FakeTensorMode() if REAL else contextlib.nullcontext():
            model, batch, make_batch = make()
            names = {"model": model, "batch_size": batch, "lr": 0.01, "functools": functools}
            names |= {"torch": torch, "tensortally": tensortally}

            def block(wanted):
                opening = code.removeprefix("with ").removesuffix(":")
                return eval(opening, names) if kind == wanted else contextlib.nullcontext()

            if kind in ("checkpoint", "batch"):
                exec(code, names)  # noqa: S102
            if kind == "optimizer":
                optimizer = eval(code, names)
            else:
                optimizer = torch.optim.AdamW(model.parameters(), foreach=foreach)
            with tensortally.record(self.path, model, optimizer) as trace, block("budget"):
                for _ in range(2):
                    inputs, labels = make_batch(names["batch_size"])
                    with block("autocast"):
                        scores = model(inputs)
                        loss = functional.cross_entropy(scores, labels)
                    if code == "del scores":
                        del scores
                    optimizer.zero_grad()
                    loss.backward()
                    optimizer.step()
                    if code == "optimizer.zero_grad()":
                        optimizer.zero_grad()
        return trace

    def check(self, make, expected_kinds, **options):
        advice = self.record(make, **options).advise()
        peaks = [change["tensor_peak_bytes"] for change in advice["changes"]]
        self.assertEqual(peaks, sorted(peaks))
        for change in advice["changes"]:
            with self.subTest(change["code"]):
                peak = self.record(make, change, **options).summary()["tensor_peak_bytes"]
                error = change["tensor_peak_bytes"] / peak - 1
                if REAL:
                    share = peak / advice["peak_bytes"]
                    print(
                        f"{self.id()}: {share:.0%} of the peak, error {error:+.1%}: {change['code'][:90]}"
                    )
                self.assertLess(abs(error), 0.1)
        self.assertLessEqual(expected_kinds, {change["kind"] for change in advice["changes"]})
        return advice

    def test_resnet(self):
        self.check(make_resnet, {"checkpoint", "batch", "autocast", "budget"})

    def test_vit(self):
        self.check(make_vit, {"checkpoint", "batch", "autocast", "budget"})

    def test_gpt_with_a_large_vocabulary(self):
        advice = self.check(make_gpt, {"checkpoint", "batch", "release"})
        release = next(change for change in advice["changes"] if change["code"] == "del scores")
        file, _, line = release["line"].rpartition(":")
        self.assertIn("self.head(x)", Path(file).read_text().splitlines()[int(line) - 1])

    def test_attention_with_dropout(self):
        self.check(functools.partial(make_gpt, dropout=0.1), {"checkpoint", "batch"})

    def test_3d_unet(self):
        self.check(make_unet, {"checkpoint", "batch", "autocast", "budget"})

    def test_a_module_that_is_handed_a_growing_list_is_not_checkpointed(self):
        def make():
            return DenseNet(2, (2, 2), 4, num_classes=10), 8, pictures(32)

        advice = self.record(make).advise()
        change = next(change for change in advice["changes"] if change["kind"] == "checkpoint")
        self.assertFalse([path for path in change["modules"] if "denselayer" in path])
        peak = self.record(make, change).summary()["tensor_peak_bytes"]
        self.assertAlmostEqual(change["tensor_peak_bytes"] / peak, 1, delta=0.1)

    def test_a_data_set_in_one_tensor_does_not_shrink_with_the_batch(self):
        def train(batch):
            model, data = nn.Sequential(nn.Linear(16, 64), nn.GELU()), torch.randn(4096, 16)
            optimizer = torch.optim.SGD(model.parameters())
            for rows in data.split(batch)[:2]:
                model(rows).square().mean().backward()
                optimizer.step()

        with tensortally.record(self.path) as trace:
            train(256)
        change = next(each for each in trace.advise()["changes"] if each["kind"] == "batch")
        with tensortally.record(self.path) as trace:
            train(128)
        peak = trace.summary()["tensor_peak_bytes"]
        self.assertAlmostEqual(change["tensor_peak_bytes"] / peak, 1, delta=0.02)

    def test_the_largest_batch_within_a_budget_is_exact(self):
        budget = self.record(make_resnet).summary()["tensor_peak_bytes"] * 7 // 10
        advice = self.record(make_resnet).advise(budget=budget)
        for change in advice["changes"]:
            self.assertEqual(change["fits"], change["tensor_peak_bytes"] <= budget)
        largest = int(advice["notes"][0].split()[-1].rstrip("."))
        for batch in (largest, largest + 1):
            trace = self.record(make_resnet, {"kind": "batch", "code": f"batch_size = {batch}"})
            self.assertEqual(trace.summary()["tensor_peak_bytes"] <= budget, batch == largest)

    def test_it_says_when_the_usual_remedies_will_not_help(self):
        advice = self.check(make_mlp, {"optimizer"}, foreach=True)
        self.assertEqual({change["kind"] for change in advice["changes"]}, {"optimizer"})
        self.assertTrue(any("foreach=False" in change["code"] for change in advice["changes"]))
        self.assertRegex(advice["notes"][0], "not help.*checkpointing, a smaller batch.*Weights")
