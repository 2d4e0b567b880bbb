from functools import partial

from measure import Bench, Suite, size


def smallest(name: str, bench: Bench) -> list[str]:
    budget = bench.smallest_budget(name)
    least = bench.ours(name, "--budget", str(budget), steps=1).peak_bytes
    last_use = bench.ours(name, "--policy", "last-use", steps=1).peak_bytes
    return [size(budget), size(least), size(last_use), f"{least / last_use:.2f}"]


SUITE = Suite(
    "The smallest budget, beside the last-use policy",
    ["smallest budget", "peak RSS", "last-use RSS", "RSS ratio"],
    {name: partial(smallest, name) for name in ("vgg", "resnet18", "resnet50", "patches")},
)
