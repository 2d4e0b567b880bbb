from functools import partial

from measure import Bench, Suite, time_and_size

BUDGETS = {"patches": ["1.25GiB", "640MiB", "512MiB"], "resnet50": ["1GiB"]}


def under_budget(name: str, budget: str, bench: Bench) -> list[str]:
    plan = bench.plan(name, "--budget", budget)
    ours = bench.ours(name, "--budget", budget)
    cells = [*time_and_size(ours), f"{plan['recomputed_flops'] / plan['flops']:.1%}"]
    for peer in (bench.pytorch(name), bench.pytorch(name, "--checkpointing")):
        cells += [", ".join(time_and_size(peer)), f"{peer.seconds / ours.seconds:.2f}x"]
    return cells


SUITE = Suite(
    "Under a budget, beside PyTorch with no limit and with activation checkpointing",
    ["step", "peak RSS", "extra FLOPs", "PyTorch", "speed", "checkpointing", "speed"],
    {
        f"{name}-{budget}": partial(under_budget, name, budget)
        for name, budgets in BUDGETS.items()
        for budget in budgets
    },
)
