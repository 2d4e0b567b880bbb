"""The models of demos/ and of this folder, beside PyTorch and the peers for inference."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from measure import (
    HERE,
    MODELS,
    Bench,
    Failure,
    Run,
    Suite,
    fastest_inference,
    median_pair,
    run_steps,
    time_and_size,
)

ONLY_FLOAT32 = ("vgg", "odd-grey", "odd-colour")
BUDGETS = {"resnet50": "1GiB", "patches": "640MiB"}
INFERENCE_RUNS = {  # by batch
    "resnet18": {1: 60, 32: 4},
    "resnet50": {1: 30, 32: 3},
    "mobilenetv2": {1: 200, 32: 7},
}


def cells(ours: Run, peer: str, theirs: Run, baseline: str = "") -> list[str]:
    speed = f"{theirs.seconds / ours.seconds:.2f}"
    return [*time_and_size(ours), peer, *time_and_size(theirs), speed, baseline]


def repeated(bench: Bench, count: int, pair: Callable[[Bench], tuple[Run, Run]]) -> tuple[Run, Run]:
    afresh = [replace(bench, runs={}) for _ in range(count - 1)]
    return median_pair([pair(each) for each in [bench, *afresh]])


def beside_baseline(bench: Bench, name: str, *options: str) -> str:
    def pair(each: Bench) -> tuple[Run, Run]:
        other = replace(each, tensortally=bench.baseline)
        return each.ours(name, *options), other.ours(name, *options)

    if not bench.baseline:
        return ""
    try:
        replace(bench, tensortally=bench.baseline).plan(name)
    except Failure:
        return "it lacks a layer"
    ours, other = repeated(bench, MODELS[name].pairs, pair)
    return f"{ours.seconds / other.seconds:.2f}, {ours.peak_bytes / other.peak_bytes:.2f}"


def training(name: str, options: tuple[str, ...], bench: Bench) -> list[str]:
    """The peer has the same precision, but never a budget."""
    shared = options if "bf16" in options else ()
    baseline = "" if shared else beside_baseline(bench, name, *options)
    ours, theirs = repeated(
        bench,
        MODELS[name].pairs,
        lambda each: (each.ours(name, *options), each.pytorch(name, *shared)),
    )
    return cells(ours, "PyTorch, autocast" if shared else "PyTorch", theirs, baseline)


@cache
def exported(name: str, folder: Path) -> Path:
    command = [sys.executable, str(HERE / "peer.py"), str(MODELS[name].path)]
    command += ["--export", str(folder / name), "--batches", *map(str, INFERENCE_RUNS[name])]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise Failure(result.stderr)
    return folder / name


def inference(name: str, batch: int, bench: Bench) -> list[str]:
    model = Path(f"{exported(name, bench.folder)}-{batch}.onnx")
    runs = INFERENCE_RUNS[name][batch]
    return cells(*fastest_inference(bench, MODELS[name].path, model, batch, runs))


def busy_core(bench: Bench) -> list[str]:
    """Two threads against one, beside a process that never rests."""
    train = [str(bench.tensortally), "train", str(MODELS["fashion"].path), "--data", "synthetic"]
    train += ["--json", "--batch", "16", "--steps", "300", "--threads"]
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy:
        try:
            pairs = [(run_steps([*train, "2"]), run_steps([*train, "1"])) for _ in range(3)]
        finally:
            busy.kill()
    # A stall is rare and long, so a median step would hide it.
    means = [
        [replace(run, steps=[sum(run.steps) / len(run.steps)]) for run in each] for each in pairs
    ]
    two, one = median_pair([(two, one) for two, one in means])
    return cells(two, "one thread", one)


def rows() -> dict[str, Callable[[Bench], list[str]]]:
    found: dict[str, Callable[[Bench], list[str]]] = {}
    for name in MODELS:
        found[f"{name}-f32"] = partial(training, name, ())
        if name in BUDGETS:
            found[f"{name}-{BUDGETS[name]}"] = partial(training, name, ("--budget", BUDGETS[name]))
        if name not in ONLY_FLOAT32:
            found[f"{name}-bf16"] = partial(training, name, ("--precision", "bf16"))
    for name, batches in INFERENCE_RUNS.items():
        for batch in batches:
            found[f"{name}-infer-{batch}"] = partial(inference, name, batch)
    return found | {"busy-core": busy_core}


SUITE = Suite(
    "A training step or a run of inference, beside a peer",
    ["time", "peak RSS", "peer", "its time", "its RSS", "speed", "time and RSS over baseline's"],
    rows(),
)
