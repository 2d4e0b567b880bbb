"""Prints the speed figures of docs/python.md and docs/traces.md: `make bench-python`.

Each is the ratio of two medians, of rounds that take turns. Run it on an idle machine.
"""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import tensortally as tly
import torch
import torchvision

COMMAND = os.environ["TENSORTALLY"]
SUM_OF_BYTES = "reduce inputs as $e (0; . + ($e.bytes // 0))"
SUM_OF_PROFILE = '[.traceEvents[] | select(.name == "[memory]") | .args.Bytes] | add'


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(title, rounds, **sides):
    """Each side returns a list of times."""
    times = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            times[name] += side()
    (first, one), (second, other) = ((name, statistics.median(times[name])) for name in sides)
    print(f"{title}: {first} {one * 1e3:.1f} ms, {second} {other * 1e3:.1f} ms: {one / other:.3f}")


def run(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, check=True).stdout


def steps(name, shape, count):
    model = tly.Model(name)
    images = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    labels = np.arange(shape[0]) % 10
    train = [COMMAND, "train", name, "--data", "synthetic", "--batch", shape[0], "--json"]

    def through_python():
        return [seconds(lambda: model.step(images, labels)) for _ in range(count)][1:]

    def by_the_command():
        lines = run(*train, "--steps", count).splitlines()[1:-1]
        return [json.loads(line)["seconds"] for line in lines]

    compare(f"a step of {name}", 4, Python=through_python, command=by_the_command)


def resnet_step(shape):
    module = torchvision.models.resnet18()
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9)
    images, labels = torch.randn(shape), torch.arange(shape[0])

    def step():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(images), labels).backward()
        optimizer.step()

    step()
    return module, optimizer, step


def recording(shape):
    module, optimizer, step = resnet_step(shape)

    def within(context):
        with context:
            return [seconds(step) for _ in range(2)]

    compare(
        f"a step of PyTorch's ResNet-18 on {list(shape)}",
        2 if shape[0] * shape[2] > 4096 else 4,  # the largest takes seconds
        recorded=lambda: within(tly.record("run.jsonl", module, optimizer)),
        plain=lambda: within(contextlib.nullcontext()),
    )


def summary(path, *program):
    compare(
        f"{path}, {Path(path).stat().st_size / 1e6:.0f} MB",
        3,
        jq=lambda: [seconds(lambda: run("jq", *program, path))],
        summary=lambda: [seconds(lambda: run(COMMAND, "trace", "summary", path))],
    )


def summaries():
    options = ["--data", "synthetic", "--batch", 1, "--steps", 600, "--trace", "trace.jsonl"]
    run(COMMAND, "train", "photos.net", *options)
    summary("trace.jsonl", "--null-input", SUM_OF_BYTES)
    _, _, step = resnet_step((2, 3, 32, 32))
    with torch.profiler.profile(
        profile_memory=True, record_shapes=True, with_stack=True
    ) as profiler:
        for _ in range(12):
            step()
    profiler.export_chrome_trace("profile.json")
    summary("profile.json", SUM_OF_PROFILE)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        steps("fashion.net", (128, 1, 28, 28), 40)
        steps("photos.net", (16, 3, 64, 64), 20)
        steps("resnet18.net", (8, 3, 224, 224), 5)
        for batch, side in ((32, 224), (8, 224), (64, 32)):
            recording((batch, 3, side, side))
        summaries()
