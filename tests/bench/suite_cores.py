"""Estimates what more cores than this machine has would give. See shares.c for how."""

import subprocess
from functools import partial

from measure import Bench, Failure, Suite, duration

THREADS = (8, 16)
STEPS = 2


def estimate(bench: Bench, name: str, threads: int, steps: int) -> float:
    options = ("--batch", "32", "--steps", str(steps))
    _, *arguments = bench.command("train", name, *options, threads=threads)
    command = [str(bench.tensortally.with_name("shares")), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise Failure(result.stderr)
    return float(result.stderr.split()[-1])


def step_seconds(bench: Bench, name: str, threads: int) -> float:
    """The difference of two runs leaves out planning and the first step's page faults."""
    return (estimate(bench, name, threads, 1 + STEPS) - estimate(bench, name, threads, 1)) / STEPS


def row(name: str, bench: Bench) -> list[str]:
    alone = step_seconds(bench, name, 1)
    gains = [alone / step_seconds(bench, name, threads) for threads in THREADS]
    return [duration(alone), *(f"{gain:.1f}" for gain in gains)]


SUITE = Suite(
    "A training step at batch 32: an estimate of the speed-up, which ignores memory bandwidth",
    ["one thread", *(f"{threads} threads" for threads in THREADS)],
    {name: partial(row, name) for name in ("resnet50", "efficientnet")},
)
