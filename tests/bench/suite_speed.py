from functools import partial

from measure import MODELS, Bench, Suite, time_and_size


def against_pytorch(name: str, bench: Bench) -> list[str]:
    ours, theirs = bench.ours(name), bench.pytorch(name)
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
