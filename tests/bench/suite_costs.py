import statistics

from measure import Bench, Suite, duration, run_steps, size


def in_turns(first: list[str], second: list[str], pairs: int) -> tuple[float, float, float]:
    """Each command's mean step, and their ratio, as medians over pairs of neighbouring runs.

    A shared machine's speed drifts by more than these differences, but little within a pair.
    """
    times = [
        (statistics.mean(run_steps(first).steps), statistics.mean(run_steps(second).steps))
        for _ in range(pairs)
    ]
    one, other = (statistics.median(column) for column in zip(*times, strict=True))
    return one, other, statistics.median(after / before for before, after in times)


def threads(bench: Bench) -> list[str]:
    first, second = (bench.command("train", "patches", "--steps", "1", threads=n) for n in (1, 2))
    one, two, ratio = in_turns(first, second, 3)
    return ["patches, 1 thread then 2", duration(one), duration(two), f"{1 / ratio:.2f}x as fast"]


def tracing(bench: Bench) -> list[str]:
    trace = bench.folder / "trace.jsonl"
    plain = bench.command("train", "fashion", "--steps", "15")
    without, traced, ratio = in_turns(plain, [*plain, "--trace", str(trace)], 60)
    trace.unlink()
    change = f"{ratio - 1:+.1%} time"
    return ["fashion, untraced then traced", duration(without), duration(traced), change]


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
    "Threads, tracing and a larger bag",
    ["comparison", "first", "second", "result"],
    {"threads": threads, "tracing": tracing, "bag560": large_bag},
)
