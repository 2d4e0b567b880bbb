from functools import partial

from chart import Point, draw
from measure import MIB, MODELS, Bench, Run, Suite
from suite_budget import BUDGETS

# The budget suite's runs are reused.
CURVES = {"patches": BUDGETS["patches"], "resnet50": [*BUDGETS["resnet50"], "1.5GiB", "768MiB"]}


def point(label: str, run: Run) -> Point:
    return Point(label, run.peak_bytes / MIB, run.seconds)


def curve(name: str, bench: Bench) -> list[str]:
    ours = [point("no budget", bench.ours(name))]
    for budget in CURVES[name]:
        if bench.plan(name, "--budget", budget)["fits"]:
            ours.append(point("", bench.ours(name, "--budget", budget)))
    peers = [
        point("PyTorch", bench.pytorch(name)),
        point("PyTorch, checkpointing", bench.pytorch(name, "--checkpointing")),
    ]
    path = bench.folder / f"{name}-curve.svg"
    path.write_text(draw(f"{MODELS[name].path.name}: memory against step time", ours, peers))
    return [str(path)]


SUITE = Suite(
    "Memory against step time", ["picture"], {name: partial(curve, name) for name in CURVES}
)
