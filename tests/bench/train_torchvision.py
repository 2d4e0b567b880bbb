"""Trains a torchvision network through from_torch or in PyTorch, and prints a JSON line a step.

With `export` it writes the network as ONNX instead, for inference.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision

RATE = 0.001
TRAINED_CLASSES = 10


def ours(module: torch.nn.Module, pixels: torch.Tensor, labels: torch.Tensor) -> Callable[[], int]:
    """The function takes a step, and returns the tensor peak."""
    import tensortally

    model = tensortally.from_torch(
        module,
        pixels[:2] / 255,
        normalize="unit",
        optimizer=f"momentum lr={RATE}",
        threads=torch.get_num_threads(),
    )

    def step() -> int:
        model.step(pixels, labels)
        return model.statistic("tensor_peak_bytes")

    return step


def pytorch(
    module: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor, compiles: bool
) -> Callable[[], int]:
    module = module.to(memory_format=torch.channels_last)
    images = images.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(module.parameters(), RATE, momentum=0.9, fused=True)
    forward = torch.compile(module) if compiles else module

    def step() -> int:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(images), labels).backward()
        optimizer.step()
        return 0

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["ours", "eager", "compile", "export"])
    parser.add_argument("network", help="its name in torchvision.models")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--output", type=Path, help="for export")
    arguments = parser.parse_args()

    torch.manual_seed(1)
    torch.set_flush_denormal(True)
    torch.set_num_threads(arguments.threads)
    size = (arguments.batch, 3, 224, 224)
    if arguments.side == "export":
        module = torchvision.models.get_model(arguments.network).eval()
        torch.onnx.export(module, (torch.randn(size),), arguments.output, dynamo=False)
        return
    module = torchvision.models.get_model(arguments.network, num_classes=TRAINED_CLASSES)
    pixels = torch.randint(256, size, dtype=torch.uint8)
    labels = torch.randint(TRAINED_CLASSES, (arguments.batch,))
    step = (
        ours(module, pixels, labels)
        if arguments.side == "ours"
        else pytorch(module, pixels / 255, labels, arguments.side == "compile")
    )
    for number in range(1, arguments.steps + 1):
        start = time.perf_counter()
        peak = step()
        seconds = time.perf_counter() - start
        print(json.dumps({"step": number, "seconds": seconds, "tensor_peak_bytes": peak}))


if __name__ == "__main__":
    main()
