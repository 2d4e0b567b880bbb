"""Estimates what more cores than this machine has would give. See shares.c for how."""

from functools import partial

from measure import Bench, Suite, duration, run_steps

THREADS = (8, 16)
STEPS = 4


def step_seconds(bench: Bench, name: str, threads: int) -> float:
    options = ("--batch", "32", "--steps", str(STEPS))
    _, *arguments = bench.command("train", name, *options, threads=threads)
    return run_steps([str(bench.tensortally.with_name("shares")), *arguments]).seconds


def row(name: str, bench: Bench) -> list[str]:
    # The speed of virtual cores drifts, so the counts take turns, and each keeps its best time.
    turns = [
        [step_seconds(bench, name, threads) for threads in (1, *THREADS)]
        for _ in range(bench.pairs)
    ]
    alone, *shared = map(min, zip(*turns))
    gains = [alone / seconds for seconds in shared]
    return [duration(alone), *(f"{gain:.1f}" for gain in gains)]


SUITE = Suite(
    "A training step at batch 32: an estimate of the speed-up, which ignores memory bandwidth",
    ["one thread", *(f"{threads} threads" for threads in THREADS)],
    {name: partial(row, name) for name in ("resnet50", "efficientnet")},
)
