"""peer_openvino.py MODEL RUNS THREADS: prints the seconds of each run in OpenVINO, as JSON."""

import ctypes
import json
import sys
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy

# conda-forge has OpenVINO's C library without its Python package, which takes much longer to install.
LIBRARY = ctypes.CDLL(str(min(Path(sys.prefix, "lib").glob("libopenvino_c.so*"))))


def call(name: str, *arguments: object) -> None:
    if status := getattr(LIBRARY, f"ov_{name}")(*arguments):
        sys.exit(f"ov_{name} failed with status {status}")


def main(model: str, runs: str, threads: str) -> None:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # or it takes bfloat16 where the processor has it
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": "YES",
    }
    words = [word.encode() for pair in settings.items() for word in pair]
    core, compiled, request, tensor, data = (c_void_p() for _ in range(5))
    count = c_size_t()
    call("core_create", byref(core))
    source = (core, model.encode(), b"CPU")
    call("core_compile_model_from_file", *source, c_size_t(len(words)), byref(compiled), *words)
    call("compiled_model_create_infer_request", compiled, byref(request))
    call("infer_request_get_input_tensor", request, byref(tensor))
    call("tensor_get_size", tensor, byref(count))
    call("tensor_data", tensor, byref(data))
    pixels = numpy.random.default_rng(1).random(count.value, numpy.float32)
    ctypes.memmove(data, pixels.ctypes.data, pixels.nbytes)
    for step in range(1, int(runs) + 1):
        start = time.perf_counter()
        call("infer_request_infer", request)
        print(json.dumps({"step": step, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
