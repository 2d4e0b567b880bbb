import statistics

from measure import Bench, Suite, duration, run_steps, size


def threads(bench: Bench) -> list[str]:
    one, two = (bench.ours("patches", threads=count).seconds for count in (1, 2))
    return ["patches, 1 thread then 2", duration(one), duration(two), f"{one / two:.2f}x as fast"]


def tracing(bench: Bench) -> list[str]:
    """The difference is small, so runs alternate. Means count the steps that flush the file."""
    trace = bench.folder / "trace.jsonl"
    plain = bench.command("train", "fashion", "--steps", "150")
    commands = (plain, [*plain, "--trace", str(trace)])
    rounds = [[statistics.mean(run_steps(each).steps) for each in commands] for _ in range(5)]
    trace.unlink()
    without, traced = (min(times) for times in zip(*rounds, strict=True))
    change = f"{traced / without - 1:+.1%} time"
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
