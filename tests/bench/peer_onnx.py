"""peer_onnx.py MODEL RUNS THREADS: prints the seconds of each run in ONNX Runtime, as JSON."""

import json
import sys
import time

import numpy
import onnxruntime


def main(model: str, runs: str, threads: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    (entry,) = session.get_inputs()
    feed = {entry.name: numpy.random.default_rng(1).random(entry.shape, numpy.float32)}
    for step in range(1, int(runs) + 1):
        start = time.perf_counter()
        session.run(None, feed)
        print(json.dumps({"step": step, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
