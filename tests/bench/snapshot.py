"""Times `trace summary` on a large CUDA memory snapshot, beside Python's pickle.load.

    python3 tests/bench/snapshot.py build/tensortally [MEGABYTES]

Python needs about eight times the file's size in memory, both to write it and to load it.
"""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "trace"))
import snapshots


def write(path, megabytes):
    # Real stacks are mostly C++, and about 30 frames deep.
    padding = [snapshots.native(f"c10::dispatch{i}()") for i in range(30)]
    for name in ("load", "linear", "softmax", "backward", "step", "zero", "none"):
        snapshots.STACKS[name] = padding + snapshots.STACKS[name]

    def run(steps):
        return snapshots.snapshot(snapshots.train(snapshots.Device(), steps))

    steps = int(megabytes * 1e6 / len(pickle.dumps(run(100), 4)) * 100)
    with open(path, "wb") as file:
        pickle.dump(run(steps), file, 4)


def measure(name, *command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{name} failed")
    busy = usage.ru_utime + usage.ru_stime
    print(f"{name:14}{seconds:7.2f} s{busy:7.2f} s of CPU{usage.ru_maxrss / 1024:8.0f} MiB")
    return seconds


def main(tensortally, megabytes="1000"):
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "snapshot.pickle")
        # A child's peak counts its parent's memory, so this process must stay small.
        writer = multiprocessing.Process(target=write, args=(path, float(megabytes)))
        writer.start()
        writer.join()
        print(f"{os.path.getsize(path) / 1e6:,.0f} MB")
        ours = measure("tensortally", tensortally, "trace", "summary", path)
        # Leaving at once keeps the time to free the objects out of it.
        load = "import os, pickle, sys; kept = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"
        theirs = measure("pickle.load", sys.executable, "-c", load, path)
        print(f"{theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
