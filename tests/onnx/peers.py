"""Checks import and export against ONNX Runtime and PyTorch: peers.py [WORD|MODEL ...]

Each network is exported by both of PyTorch's exporters, and must predict what ONNX Runtime does, as
it is and after each conversion. Exported for training, it must take the step that PyTorch takes in
double precision. Errors are relative to the largest output, or to the length of the whole update.
The command is $TENSORTALLY. tests/python/torch/onnx_test.py runs a part of this in CI.
"""

import copy
import json
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from architectures import CLASSES, NETWORKS
from random_graphs import Graph
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

TOLERANCE = 1e-3
BATCH = 4
COMMAND = Path(os.environ["TENSORTALLY"]).resolve()


def tensortally(arguments: str) -> str:
    run = subprocess.run([COMMAND, *arguments.split()], capture_output=True, text=True, check=False)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return run.stdout


def by_runtime(model: str, images: Tensor) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    # Its optimiser takes a Pad of zeros into a MaxPool, where padding never wins.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    port = session.get_inputs()[0]
    values = images.numpy().astype("float16" if "16" in port.type else "float32")
    if len(port.shape) == 3:  # a line of values, which is a picture of one row
        values = values[:, :, 0]
    elif port.shape[1] != images.shape[1]:
        values = values.transpose(0, 2, 3, 1)
    step = port.shape[0] if isinstance(port.shape[0], int) else len(values)
    runs = [
        session.run(None, {port.name: values[at : at + step]}) for at in range(0, len(values), step)
    ]
    return [np.concatenate(output) for output in zip(*runs, strict=True)]


def by_us(model: str) -> list[np.ndarray]:
    lines = tensortally(f"predict {model} data.safetensors --json --threads 1").splitlines()
    rows = [
        [row["output"], *row.get("other_outputs", {}).values()] for row in map(json.loads, lines)
    ]
    return [np.array(output) for output in zip(*rows, strict=True)]


def output_error(model: str, images: Tensor) -> float:
    """The worst of the file itself, its lines, and our export of it in either runtime."""
    save_file({"images": images}, "data.safetensors")
    Path("ours.safetensors").unlink(missing_ok=True)
    tensortally(f"convert {model} -o ours.net")
    weights = "--weights ours.safetensors" if Path("ours.safetensors").exists() else ""
    tensortally(f"convert {model} -o ours.onnx")
    onnx.checker.check_model("ours.onnx", full_check=True)
    wanted = by_runtime(model, images)
    ways = [by_us(model), by_us(f"ours.net {weights}"), by_us("ours.onnx")]
    return max(
        np.abs(found.ravel() - output.ravel()).max() / np.abs(output).max()
        for way in [*ways, by_runtime("ours.onnx", images)]
        for found, output in zip(way, wanted, strict=True)
    )


def vary_weights(network: nn.Module, images: Tensor) -> None:
    """Equal weights would hide a mix-up, and unfitted running statistics would drown the input."""
    for values in network.parameters():
        if values.squeeze().dim() <= 1:
            values.data += 0.1 + 0.1 * torch.rand_like(values)
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    momenta = [layer.momentum for layer in norms]
    for layer in norms:
        layer.momentum = 1
    with torch.no_grad():
        network.train()(images)
    for layer, momentum in zip(norms, momenta, strict=True):
        layer.momentum = momentum
        layer.get_buffer("running_var").add_(0.05)


def export(network: nn.Module, images: Tensor, **keys: object) -> str:
    with redirect_stdout(StringIO()):
        torch.onnx.export(network, (images,), "model.onnx", input_names=["images"], **keys)
    return "model.onnx"


def stepped(network: nn.Module, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
    network = copy.deepcopy(network).to(images.dtype)
    nn.functional.cross_entropy(network(images), labels).backward()
    torch.optim.SGD(network.parameters(), lr=1).step()
    return network.state_dict()


def update_errors(network: nn.Module, images: Tensor) -> tuple[float, float]:
    """Ours, and that of PyTorch itself in single precision."""
    keys = {
        "dynamo": False,
        "training": torch.onnx.TrainingMode.TRAINING,
        "do_constant_folding": False,
    }
    scores = network.eval()(images)
    labels = torch.randint(CLASSES, scores[:, 0].shape)
    save_file({"images": images, "labels": labels}, "data.safetensors")
    train = f"train model.onnx --data data.safetensors --batch {BATCH} --threads 1 --optimizer sgd"
    export(copy.deepcopy(network).train(), images, **keys)
    tensortally(train)  # with its dropout, whose draws cannot be compared
    for layer in network.modules():
        if "Dropout" in type(layer).__name__ or "Stochastic" in type(layer).__name__:
            vars(layer)["p"] = 0.0
    export(copy.deepcopy(network).train(), images, **keys)
    save_file(network.state_dict(), "start.safetensors")  # exporting moves the running statistics
    tensortally(f"{train} --lr 1 --init start.safetensors --save step.safetensors")
    tensortally("convert model.onnx --weights step.safetensors -o bare.safetensors")
    ours = copy.deepcopy(network.train())
    ours.load_state_dict(load_file("bare.safetensors"))
    start, exact = network.state_dict(), stepped(network, images.double(), labels)

    def error(found: dict[str, Tensor]) -> float:
        groups = [
            [name for name in start if ("running" in name) == kind and "num_b" not in name]
            for kind in (False, True)
        ]
        return max(
            float(
                sum((found[name] - exact[name]).square().sum() for name in names)
                / sum((start[name] - exact[name]).square().sum() for name in names)
            )
            ** 0.5
            for names in groups
            if names
        )

    return error(ours.state_dict()), error(stepped(network, images, labels))


def newer_exporter_error(network: nn.Module, images: Tensor) -> float:
    """Where its folding of batch norm loses a bias, the file must be refused."""
    try:
        return output_error(export(network, images[:2], dynamo=True), images)
    except RuntimeError as refusal:
        if "is another layer's" not in str(refusal):
            raise
    return output_error(export(network, images[:2], dynamo=True, optimize=False), images)


def check_network(name: str, newer_exporter: bool = True) -> bool:
    torch.manual_seed(1)
    make, side = NETWORKS[name]
    network, images = make(), torch.randn(BATCH, 3, side, side)
    vary_weights(network, images)
    network.eval()
    errors = [
        output_error(export(network, images[:1], dynamo=False, opset_version=11), images),
        output_error(
            export(network, images, dynamo=False, dynamic_axes={"images": {0: "batch"}}), images
        ),
    ]
    if newer_exporter:
        errors.append(newer_exporter_error(network, images))
    ours, single = update_errors(network, images)
    print(f"{name}: outputs {max(errors):.0e}, update {ours:.0e} (PyTorch's float32: {single:.0e})")
    # A rounding error that flips one ReLU changes a deep network's gradient in any runtime.
    return max(errors) < TOLERANCE and ours < min(max(TOLERANCE, 10 * single), 0.05)


def check_file(path: Path) -> bool:
    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    port = next(port for port in graph.input if port.name not in weights)
    sides = [side.dim_value for side in port.type.tensor_type.shape.dim[1:]]
    sides = [sides[2], *sides[:2]] if sides[2] <= 4 else sides
    error = output_error(str(path), torch.rand(2, *sides))
    print(f"{path.name}: outputs {error:.0e}")
    return error < TOLERANCE


def check_lines(path: Path) -> bool:
    """Our export of a .net or a .cfg, with new weights, under ONNX Runtime."""
    tensortally(f"train {path} --data synthetic --steps 0 --batch 3 --save start.safetensors")
    tensortally(f"convert {path} --weights start.safetensors -o ours.onnx")
    onnx.checker.check_model("ours.onnx", full_check=True)
    sides = onnx.load("ours.onnx").graph.input[0].type.tensor_type.shape.dim[1:]
    images = torch.randn(3, *(side.dim_value for side in sides))
    save_file({"images": images}, "data.safetensors")
    ours, theirs = by_us(f"{path} --weights start.safetensors"), by_runtime("ours.onnx", images)
    error = max(
        np.abs(one.ravel() - other.ravel()).max() / np.abs(one).max()
        for one, other in zip(ours, theirs, strict=True)
    )
    print(f"{path.name}: outputs {error:.0e}")
    return error < TOLERANCE


def check_random_graphs(count: int = 1000) -> bool:
    errors = {}
    for seed in range(count):
        graph = Graph(seed)
        onnx.save(graph.model(), "model.onnx")
        try:
            tensortally("convert model.onnx -o ours.net")
        except RuntimeError as refusal:
            if "operators that are not supported" not in str(refusal):
                raise
            continue
        images = torch.from_numpy(graph.images)
        errors[seed] = output_error("model.onnx", images)
    wrong = [seed for seed, error in errors.items() if not error < TOLERANCE]
    print(f"{count} random graphs: {count - len(errors)} refused; wrong: {wrong}")
    return not wrong and len(errors) > count * 0.8


def check(case: Path | str) -> bool:
    if case == "random":
        return check_random_graphs()
    if isinstance(case, str):
        return check_network(case)
    return check_file(case) if case.suffix == ".onnx" else check_lines(case)


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    words = sys.argv[1:]
    cases: list[Path | str] = [Path(word).resolve() for word in words if "." in word]
    cases += [] if words else sorted(Path(__file__).resolve().parents[1].glob("*/fixtures/*.net"))
    cases += [
        name for name in ["random", *NETWORKS] if not words or any(word in name for word in words)
    ]
    failed = []
    for case in cases:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            try:
                passed = check(case)
            except RuntimeError as error:
                print(f"{case}: {str(error)[:1000]}")
                passed = False
        failed += [] if passed else [str(case)]
        sys.stdout.flush()
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
