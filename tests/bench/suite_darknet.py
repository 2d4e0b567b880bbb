import os
import re
from functools import partial
from pathlib import Path

from measure import Bench, Run, Suite, time_and_size

MODELS = Path(os.environ.get("DARKNET_MODELS", "/usr/share/darknet/cfg"))


def with_batch(bench: Bench, model: str, batch: int) -> Path:
    path = bench.folder / f"{model}-{batch}.cfg"
    text = (MODELS / f"{model}.cfg").read_text()
    path.write_text(re.sub(r"(?m)^batch=.*", f"batch={batch}", text))
    return path


def beside_darknet(bench: Bench, ours: Run, mode: str, path: Path) -> list[str]:
    reference = bench.tensortally.with_name("darknet-reference")
    theirs = bench.once([str(reference), mode, str(path.with_suffix(""))])
    return [*time_and_size(ours), *time_and_size(theirs), f"{theirs.seconds / ours.seconds:.1f}x"]


def forward(model: str, bench: Bench) -> list[str]:
    path = with_batch(bench, model, 1)
    timer = bench.tensortally.with_name("infer")
    ours = bench.once([str(timer), str(path), "1", "20", f"threads={bench.threads}"])
    return beside_darknet(bench, ours, "time-forward", path)


def training(model: str, batch: int, policy: str, bench: Bench) -> list[str]:
    path = with_batch(bench, model, batch)
    options = ["--steps", "4", "--policy", policy, "--threads", str(bench.threads), "--json"]
    ours = bench.once([str(bench.tensortally), "train", str(path), "--data", "synthetic", *options])
    return beside_darknet(bench, ours, "time-train", path)


SUITE = Suite(
    "Beside Debian's Darknet, whose time is that of one pass",
    ["time", "peak RSS", "Darknet time", "Darknet RSS", "speed"],
    {
        "yolov1-tiny-forward": partial(forward, "yolov1-tiny"),
        "yolov1-tiny-step-of-4": partial(training, "yolov1-tiny", 4, "lean"),
        "yolov1-keep-all-step-of-2": partial(training, "yolov1", 2, "keep-all"),
    },
)
