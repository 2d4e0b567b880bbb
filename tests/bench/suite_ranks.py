"""Ranks of one thread each on this machine, after `make mpi`."""

from concurrent.futures import ThreadPoolExecutor

from measure import Bench, Suite, duration, run_steps

LAUNCH = "env UCX_TLS=self,sm mpirun.mpich -hosts 127.0.0.1 -launcher fork -iface lo -n"


def scaling(bench: Bench) -> list[str]:
    """Two processes that exchange nothing, on half the batch each, show what the cores can give."""
    alone = bench.command("train", "resnet18", "--steps", "4", threads=1)
    shared = [f"{alone[0]}-mpi", *alone[1:]]
    trials = []
    for _ in range(3):
        one, two = (run_steps([*LAUNCH.split(), ranks, *shared]).seconds for ranks in "12")
        with ThreadPoolExecutor() as pool:
            apart = max(run.seconds for run in pool.map(run_steps, [[*alone, "--batch", "16"]] * 2))
        trials.append((one / two, one, two, apart))
    gain, one, two, apart = sorted(trials)[1]
    return [duration(one), duration(two), f"{gain:.2f}", f"{one / apart:.2f}"]


SUITE = Suite("Ranks", ["one", "two", "throughput", "with no exchange"], {"resnet18": scaling})
