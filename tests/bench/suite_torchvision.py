"""The networks that people bring, at 224 pixels: trained through from_torch, and run as ONNX."""

import sys
from functools import partial

from measure import (
    HERE,
    Bench,
    Run,
    Suite,
    duration,
    fastest_inference,
    median_pair,
    run_steps,
    size,
)

TRAINED = (
    "resnet50",
    "densenet121",
    "efficientnet_b0",
    "convnext_tiny",
    "regnet_y_800mf",
    "mobilenet_v3_large",
)
# Compiling takes minutes, so there is one of each kind: plain, depthwise, and with layer norms.
COMPILED = ("resnet50", "efficientnet_b0", "convnext_tiny")
INFERRED = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "regnet_x_800mf")
INFERENCE_RUNS = {1: 40, 16: 5}  # by batch
STEPS = 4


def run_side(side: str, network: str, *options: str) -> Run:
    return run_steps([sys.executable, str(HERE / "train_torchvision.py"), side, network, *options])


def cells(ours: Run, peer: str, theirs: Run) -> list[str]:
    peak = size(ours.tensor_peak_bytes) if ours.tensor_peak_bytes else ""
    speed = f"{theirs.seconds / ours.seconds:.2f}"
    return [duration(ours.seconds), peak, peer, duration(theirs.seconds), speed]


def training(network: str, peer: str, bench: Bench) -> list[str]:
    options = ("--steps", str(STEPS), "--threads", str(bench.threads))
    ours, theirs = median_pair(
        [
            (run_side("ours", network, *options), run_side(peer, network, *options))
            for _ in range(bench.pairs)
        ]
    )
    return cells(ours, "torch.compile" if peer == "compile" else "PyTorch", theirs)


def inference(network: str, batch: int, bench: Bench) -> list[str]:
    model = bench.folder / f"{network}-{batch}.onnx"
    if not model.exists():
        run_side("export", network, "--batch", str(batch), "--output", str(model))
    return cells(*fastest_inference(bench, model, model, batch, INFERENCE_RUNS[batch]))


SUITE = Suite(
    "torchvision's networks: a training step at batch 16, or a run of inference",
    ["time", "tensor peak", "peer", "its time", "speed"],
    {f"train-{name}": partial(training, name, "eager") for name in TRAINED}
    | {f"compile-{name}": partial(training, name, "compile") for name in COMPILED}
    | {
        f"infer-{name}-{batch}": partial(inference, name, batch)
        for name in INFERRED
        for batch in INFERENCE_RUNS
    },
)
