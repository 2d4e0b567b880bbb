"""Trains a .net file in PyTorch and prints a JSON line a step, as `tensortally train` does.

With --export it writes the network as ONNX instead, for peer_onnx.py.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from network import Network


def export(network: Network, prefix: Path, batches: list[int]) -> None:
    """A fixed batch lets ONNX Runtime plan its memory and fold its shapes."""
    for batch in batches:
        example = torch.zeros(batch, *network.image_shape)
        torch.onnx.export(network.eval(), (example,), f"{prefix}-{batch}.onnx", dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--export", type=Path, metavar="PREFIX")
    parser.add_argument("--batches", type=int, nargs="+", help="to export, each as PREFIX-N.onnx")
    parser.add_argument("--checkpointing", action="store_true")
    arguments = parser.parse_args()

    torch.manual_seed(1)
    torch.set_flush_denormal(True)
    torch.set_num_threads(arguments.threads)
    if arguments.export:
        export(Network(arguments.model), arguments.export, arguments.batches)
        return
    network = Network(arguments.model).to(memory_format=torch.channels_last)
    optimizer = network.optimizer()
    # PyTorch is not charged for making or converting a batch.
    pixels = network.random_pixels(network.batch).contiguous(memory_format=torch.channels_last)
    images = network.normalise(pixels)
    del pixels

    for step in range(1, arguments.steps + 1):
        labels = network.random_labels(network.batch)
        start = time.perf_counter()
        loss = network.train_step(
            optimizer, images, labels, arguments.checkpointing, arguments.precision == "bf16"
        )
        print(json.dumps({"step": step, "loss": loss, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
