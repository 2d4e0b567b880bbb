from dataclasses import replace
from functools import partial

from measure import MODELS, Bench, Suite, time_and_size


def against_pytorch(name: str, bench: Bench) -> list[str]:
    """Of several pairs of neighbouring runs, shows the one with the median ratio."""
    benches = [bench, *(replace(bench, runs={}) for _ in range(MODELS[name].pairs - 1))]
    pairs = [(each.ours(name), each.pytorch(name)) for each in benches]
    pairs.sort(key=lambda pair: pair[1].seconds / pair[0].seconds)
    ours, theirs = pairs[len(pairs) // 2]
    return [
        *time_and_size(ours),
        *time_and_size(theirs),
        f"{theirs.seconds / ours.seconds:.2f}x",
        f"{ours.peak_bytes / theirs.peak_bytes:.2f}",
    ]


SUITE = Suite(
    "A training step, beside PyTorch",
    ["step", "peak RSS", "PyTorch step", "PyTorch RSS", "speed", "RSS ratio"],
    {name: partial(against_pytorch, name) for name in MODELS},
)
