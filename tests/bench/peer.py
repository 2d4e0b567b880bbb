"""Trains a .net file in PyTorch and prints a JSON line a step, as `tensortally train` does."""

import argparse
import json
import time
from pathlib import Path

import torch
from network import Network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--checkpointing", action="store_true")
    arguments = parser.parse_args()

    torch.manual_seed(1)
    torch.set_flush_denormal(True)
    torch.set_num_threads(arguments.threads)
    network = Network(arguments.model).to(memory_format=torch.channels_last)
    optimizer = network.optimizer()
    # PyTorch is not charged for making or converting a batch.
    pixels = network.random_pixels(network.batch).contiguous(memory_format=torch.channels_last)
    images = network.normalise(pixels)
    del pixels

    for step in range(1, arguments.steps + 1):
        labels = network.random_labels(network.batch)
        start = time.perf_counter()
        loss = network.train_step(optimizer, images, labels, arguments.checkpointing)
        print(json.dumps({"step": step, "loss": loss, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
