import random
import statistics
import tempfile
from functools import partial
from pathlib import Path

from measure import DEMOS, Bench, Suite, duration, run_steps, size


def in_turns(first: list[str], second: list[str], pairs: int) -> tuple[float, float, float]:
    """Each command's mean step, and their ratio, as medians over pairs of neighbouring runs.

    A shared machine's speed drifts by more than these differences, but little within a pair.
    The two take turns to go first.
    """
    times = []
    for pair in range(pairs):
        order = -1 if pair % 2 else 1
        means = [statistics.mean(run_steps(command).steps) for command in [first, second][::order]]
        times.append(means[::order])
    one, other = (statistics.median(column) for column in zip(*times, strict=True))
    return one, other, statistics.median(after / before for before, after in times)


def threads(bench: Bench) -> list[str]:
    first, second = (bench.command("train", "patches", "--steps", "2", threads=n) for n in (1, 2))
    one, two, ratio = in_turns(first, second, 4)
    return ["patches, 1 thread then 2", duration(one), duration(two), f"{1 / ratio:.2f}x as fast"]


def tracing(bench: Bench) -> list[str]:
    trace = bench.folder / "trace.jsonl"
    plain = bench.command("train", "fashion", "--steps", "15")
    without, traced, ratio = in_turns(plain, [*plain, "--trace", str(trace)], 200)
    trace.unlink()
    change = f"{ratio - 1:+.1%} time"
    return ["fashion, untraced then traced", duration(without), duration(traced), change]


def write_pictures(folder: Path, count: int) -> None:
    """Ten classes, as `synthetic` has, of pictures that must be scaled to fit."""
    noise = random.Random(0)
    for index in range(count):
        path = folder / str(index % 10) / f"{index}.ppm"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"P6 160 120 255\n" + noise.randbytes(160 * 120 * 3))


def cached(name: str, batch: int, bench: Bench) -> list[str]:
    """Five epochs of ten steps, so that the first epoch is the warm-up."""
    train = [str(bench.tensortally), "train", str(DEMOS / f"{name}.net"), "--json", "--no-save"]
    train += ["--threads", str(bench.threads), "--batch", str(batch), "--epochs", "5", "--data"]
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        write_pictures(Path(folder), 10 * batch)
        synthetic, pictures, ratio = in_turns([*train, "synthetic"], [*train, folder], 20)
    change = f"{ratio - 1:+.1%} time"
    return [f"{name}, synthetic then a folder", duration(synthetic), duration(pictures), change]


def large_bag(bench: Bench) -> list[str]:
    small = bench.ours("patches", "--budget", "640MiB").seconds / 56
    large = bench.ours("patches", "--budget", "1.5GiB", "--batch", "560", steps=1)
    return [
        "an image: 56 in 640 MiB, 560 in 1.5 GiB",
        duration(small),
        duration(large.seconds / 560),
        f"{large.seconds / 560 / small - 1:+.1%} time, RSS {size(large.peak_bytes)}",
    ]


SUITE = Suite(
    "Threads, tracing, cached pictures and a larger bag",
    ["comparison", "first", "second", "result"],
    {
        "threads": threads,
        "tracing": tracing,
        "cache-photos": partial(cached, "photos", 16),
        "cache-fashion": partial(cached, "fashion", 128),
        "bag560": large_bag,
    },
)
