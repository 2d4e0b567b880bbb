"""Prints the figures of docs/pytorch.md: a forward and a backward pass, within budgets.

Each row runs in a process of its own. Run it on an idle machine.
"""

import argparse
import contextlib
import ctypes
import math
import multiprocessing
import time
from pathlib import Path

import networks
import numpy as np
import tensortally as tly
import torch
from tensortally.budgeting.estimate import Loop
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

LOWEST_SHARES = {"resnet50": 0.35, "vit": 0.25, "gpt": 0.25, "mobilenetv2": None, "unet": None}
ROWS = ("plain", "plenty", "half", "lowest", "checkpoint", "as-checkpoint")
MIB = 1 << 20


def build(name, batch, has_checkpoints=False):
    module, blocks, inputs, labels = networks.build(name, batch)
    for block in blocks if has_checkpoints else ():
        plain = type(block)

        def forward(self, x, plain=plain):
            return checkpoint(plain.forward, self, x, use_reentrant=False)

        block.__class__ = type(plain.__name__, (plain,), {"forward": forward})
    return module, inputs, labels


def budgets(name, batch):
    """Each row's budget, and the extra work of checkpoints, from fake tensors."""

    def loop(has_checkpoints):
        with torch.device("meta"):
            module, inputs, labels = build(name, batch, has_checkpoints)
        return Loop(module, ([inputs], {}), lambda scores: F.cross_entropy(scores, labels), None)

    plain, checkpointed = (loop(each).run(batch, math.inf).usage for each in (False, True))
    share = LOWEST_SHARES[name]
    limits = {
        "plenty": 2 * plain.peak_bytes,
        "half": plain.peak_bytes // 2,
        "lowest": int(share * plain.peak_bytes) if share else loop(False).smallest_budget(batch),
        "as-checkpoint": checkpointed.peak_bytes,
    }
    return limits, checkpointed.flops / plain.flops - 1


def status_bytes(key):
    return int(Path("/proc/self/status").read_text().split(key)[1].split()[0]) * 1024


def profiled_peak(work):
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(np.cumsum([each.nbytes() for each in sorted(events, key=lambda e: e.start_ns())]))


def measure(name, batch, has_checkpoints, limit, steps):
    module, inputs, labels = build(name, batch, has_checkpoints)
    optimizer = torch.optim.SGD(module.parameters())
    held = sum(each.nbytes for each in (*module.state_dict().values(), inputs, labels))

    def step(rows=batch):
        began = time.perf_counter()
        F.cross_entropy(module(inputs[:rows]), labels[: len(labels) // batch * rows]).backward()
        optimizer.zero_grad()
        return time.perf_counter() - began

    def context():
        return tly.budget(limit, module, optimizer) if limit else contextlib.nullcontext()

    with context():
        step(1)  # loads the code, which counts as the interpreter's
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak of resident memory
    interpreter = status_bytes("VmRSS:") - held
    with context() as usage:
        seconds = min(step() for _ in range(steps))
        resident = status_bytes("VmHWM:") - interpreter
        return seconds, resident, profiled_peak(step) + held, usage


def report(name, options, pool):
    limits, checkpoints_extra = pool.apply(budgets, (name, options.batch))
    plain_seconds = math.nan
    for row in (each for each in ROWS if each in options.rows):
        limit = limits.get(row)
        request = name, options.batch, row == "checkpoint", limit, options.steps
        try:
            seconds, resident, profiled, usage = pool.apply(measure, request)
        except tly.Error as error:
            print(f"{name:12} {row:14} {str(error).splitlines()[0]}", flush=True)
            continue
        plain_seconds = seconds if row == "plain" else plain_seconds
        extra = checkpoints_extra if row == "checkpoint" else 0
        extra = usage.recomputed_flops / usage.flops if usage else extra
        sizes = (limit, usage and usage.peak_bytes, profiled, resident)
        print(
            f"{name:12} {row:14}",
            *(f"{size // MIB if size else '':>8}" for size in sizes),
            f"{extra:11.1%} {seconds:7.2f} {seconds / plain_seconds:8.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=LOWEST_SHARES, default=LOWEST_SHARES)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=2, help="the fastest of them counts")
    arguments = parser.parse_args()
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["timm", "tensortally.budgeting.estimate"])
    print(f"{'sizes in MiB':27}   budget  tensors profiler resident extra FLOPs seconds to plain")
    with processes.Pool(1, maxtasksperchild=1) as workers:
        for model in arguments.models:
            report(model, arguments, workers)
