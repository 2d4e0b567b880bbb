"""Runs tensortally and its peers on the same models and cores, and prints Markdown tables."""

import argparse
import importlib
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from measure import HERE, Bench, Failure, Suite

METHOD = (
    "A step's time is the median after a warm-up; peak RSS is the kernel's, for the whole process."
    " PyTorch runs channels last, with in-place activations and a fused optimizer."
    " Speed is the peer's time over ours."
)


def load_suites() -> dict[str, Suite]:
    modules = sorted(path.stem for path in HERE.glob("suite_*.py"))
    return {name.removeprefix("suite_"): importlib.import_module(name).SUITE for name in modules}


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def describe_machine(bench: Bench) -> None:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"CPU: {named[1] if named else platform.machine()}, {bench.threads} threads")
    print(output_of(str(bench.tensortally), "--version"))
    for peer in ("torch", "onnxruntime"):
        print(peer, output_of(sys.executable, "-c", f"import {peer}; print({peer}.__version__)"))
    print(METHOD)


def print_table(title: str, table: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print(f"\n{title}\n")
    for cells in [table[0], ["-" * width for width in widths], *table[1:]]:
        print("|", " | ".join(map(str.ljust, cells, widths)), "|", flush=True)


def run_suite(suite: Suite, rows: list[str], bench: Bench) -> int:
    """Returns how many rows failed."""
    table = [["", *suite.columns]]
    failures = 0
    for row in rows:
        print(f"measuring {row}", file=sys.stderr)
        try:
            table.append([row, *suite.rows[row](bench)])
        except Failure as failure:
            print(failure, file=sys.stderr)
            table.append([row, *["failed"] * len(suite.columns)])
            failures += 1
    print_table(suite.title, table)
    return failures


def main() -> int:
    suites = load_suites()
    every_row = [f"{name}/{row}" for name, suite in suites.items() for row in suite.rows]
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, epilog="rows: " + " ".join(every_row))
    parser.add_argument(
        "rows", nargs="*", help="run the rows whose names contain one of these; / is all"
    )
    parser.add_argument("--tensortally", type=Path, default=Path("build/tensortally"))
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for pictures")
    parser.add_argument("--baseline", type=Path, help="another build, to time beside this one")
    parser.add_argument("--threads", type=int, default=len(cores))
    parser.add_argument("--pairs", type=int, default=3, help="of alternating runs; 1 is quickest")
    arguments = parser.parse_args()
    for word in arguments.rows:
        if not any(word in row for row in every_row):
            parser.error(f"no row's name contains '{word}'; the rows are {' '.join(every_row)}")
    words = arguments.rows or ["speed/", "torchvision/", "cores/"]
    chosen = [row for row in every_row if any(word in row for word in words)]

    os.sched_setaffinity(0, cores[: arguments.threads])
    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(
        arguments.tensortally.resolve(),
        arguments.threads,
        arguments.folder,
        arguments.baseline,
        arguments.pairs,
    )
    describe_machine(bench)
    failures = 0
    for name, suite in suites.items():
        if rows := [row for row in suite.rows if f"{name}/{row}" in chosen]:
            failures += run_suite(suite, rows, bench)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
