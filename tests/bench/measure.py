"""Runs tensortally and its peers, each configuration once, and describes a table of results."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
MIB = 1 << 20


@dataclass(frozen=True)
class Model:
    path: Path
    steps: int  # of one run; the first fifth, and at least one of several, is a warm-up
    pairs: int = 1  # of runs beside a peer; a short run can fall into one slow spell
    peer_steps: int = 0  # if PyTorch takes too long for as many


DEMOS = HERE.parent.parent / "demos" / "models"
MODELS = {
    "fashion": Model(DEMOS / "fashion.net", 60, pairs=3),
    "vgg": Model(DEMOS / "vgg.net", 12),
    "odd-grey": Model(HERE / "odd-grey.net", 40),
    "odd-colour": Model(HERE / "odd-colour.net", 20),
    "resnet18": Model(DEMOS / "resnet18.net", 4),
    "resnet50": Model(DEMOS / "resnet50.net", 3),
    "mobilenetv2": Model(HERE / "mobilenetv2.net", 4),
    "unet": Model(HERE / "unet.net", 3),
    "resnext26": Model(HERE / "resnext26.net", 3),
    "efficientnet": Model(HERE / "efficientnet.net", 4),
    "patches": Model(DEMOS / "patches.net", 2, peer_steps=1),
}


class Failure(Exception):
    """A row could not be measured."""


@dataclass(frozen=True)
class Run:
    steps: list[float]  # seconds, after the warm-up
    peak_bytes: int
    tensor_peak_bytes: int = 0  # if the steps report it

    @property
    def seconds(self) -> float:
        return statistics.median(self.steps)


def run_steps(command: list[str]) -> Run:
    """Runs a command that prints {"step", "seconds"} lines, and asks the kernel for its peak RSS.

    A child's peak starts from its parent's size, so this process never imports PyTorch.
    """
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode != 0:
            raise Failure(f"{' '.join(command)} exited {child.returncode}\n{errors.read()}")
        lines = [line for line in map(json.loads, output) if "step" in line]
    warm_up = max(len(lines) // 5, 1) if len(lines) > 1 else 0
    seconds = [line["seconds"] for line in lines[warm_up:]]
    tensor_peak = max((line.get("tensor_peak_bytes", 0) for line in lines), default=0)
    return Run(seconds, usage.ru_maxrss * 1024, tensor_peak)


def median_pair(pairs: list[tuple[Run, Run]]) -> tuple[Run, Run]:
    """Of several pairs of neighbouring runs, the one with the median ratio."""
    return sorted(pairs, key=lambda pair: pair[1].seconds / pair[0].seconds)[(len(pairs) - 1) // 2]


@dataclass
class Bench:
    tensortally: Path
    threads: int
    folder: Path  # for what a row writes
    baseline: Path | None = None  # another build of the command
    pairs: int = 3  # of alternating runs, in the rows that take several
    runs: dict[tuple[str, ...], Run] = field(default_factory=dict)

    def once(self, command: list[str]) -> Run:
        if tuple(command) not in self.runs:
            self.runs[tuple(command)] = run_steps(command)
        return self.runs[tuple(command)]

    def command(self, verb: str, name: str, *options: str, threads: int = 0) -> list[str]:
        common = ["--data", "synthetic", "--json", "--threads", str(threads or self.threads)]
        return [str(self.tensortally), verb, str(MODELS[name].path), *common, *options]

    def ours(self, name: str, *options: str, steps: int = 0, threads: int = 0) -> Run:
        count = str(steps or MODELS[name].steps)
        return self.once(self.command("train", name, "--steps", count, *options, threads=threads))

    def pytorch(self, name: str, *options: str) -> Run:
        model = MODELS[name]
        common = ["--steps", str(model.peer_steps or model.steps), "--threads", str(self.threads)]
        return self.once(
            [sys.executable, str(HERE / "peer.py"), str(model.path), *common, *options]
        )

    def plan(self, name: str, *options: str) -> dict[str, Any]:
        """What `tensortally plan` says, whether the model fits or not."""
        command = self.command("plan", name, *options)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode not in (0, 3):
            raise Failure(result.stderr)
        return json.loads(result.stdout)

    def smallest_budget(self, name: str) -> int:
        return self.plan(name, "--budget", "1MiB")["smallest_budget_bytes"]


def fastest_inference(
    bench: Bench, model: Path, exported: Path, batch: int, runs: int
) -> tuple[Run, str, Run]:
    """Our run, and the name and run of the faster peer. The three sides take turns."""
    peers = {"ONNX Runtime": "peer_onnx.py", "OpenVINO": "peer_openvino.py"}
    timer = [str(bench.tensortally.with_name("infer")), str(model), str(batch), str(runs)]
    pairs: dict[str, list[tuple[Run, Run]]] = {peer: [] for peer in peers}
    for _ in range(bench.pairs):
        ours = run_steps([*timer, f"threads={bench.threads}"])
        for peer, script in peers.items():
            arguments = [str(HERE / script), str(exported), str(runs), str(bench.threads)]
            pairs[peer].append((ours, run_steps([sys.executable, *arguments])))
    medians = {peer: median_pair(each) for peer, each in pairs.items()}
    fastest = min(medians, key=lambda peer: medians[peer][1].seconds / medians[peer][0].seconds)
    return medians[fastest][0], fastest, medians[fastest][1]


@dataclass(frozen=True)
class Suite:
    """One table. A file suite_NAME.py with a SUITE adds the rows NAME/ROW to the benchmark."""

    title: str
    columns: list[str]
    rows: dict[str, Callable[[Bench], list[str]]]


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def size(count: float) -> str:
    return f"{count / MIB:,.0f} MiB"


def time_and_size(run: Run) -> list[str]:
    return [duration(run.seconds), size(run.peak_bytes)]
