"""Ranks of one thread each on this machine, after `make mpi`."""

from measure import Bench, Suite, duration

LAUNCH = "env UCX_TLS=self,sm mpirun.mpich -hosts 127.0.0.1 -launcher fork -iface lo -n"


def scaling(bench: Bench) -> list[str]:
    program, *arguments = bench.command("train", "resnet18", "--steps", "6", threads=1)
    one, two = (
        bench.once([*LAUNCH.split(), ranks, f"{program}-mpi", *arguments]).seconds for ranks in "12"
    )
    return [duration(one), duration(two), f"{one / two:.2f}"]


SUITE = Suite("Ranks", ["one", "two", "throughput"], {"resnet18": scaling})
