"""Writes a PyTorch module as an ONNX file that trains as the module does."""

import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional

from .library import Error
from .tensors import tensors_in

BatchNorm = torch.nn.modules.batchnorm._BatchNorm


class Exported(os.PathLike[str]):
    """An ONNX file, which lasts for as long as a model or a plan refers to it."""

    def __init__(self, model: onnx.ModelProto, name: str) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._name = re.sub(r"\W", "_", name)[:60] + ".onnx"
        onnx.save(model, os.fspath(self))

    def __fspath__(self) -> str:
        return os.path.join(self._folder.name, self._name)


class SpelledOut(torch.overrides.TorchFunctionMode):
    """Gives the exporter a mask for dropout of channels, and weights for a plain instance norm."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), keys: Any = None) -> Any:
        if function is functional.instance_norm and keys["weight"] is None:
            ones = torch.ones(int(args[0].shape[1]))
            keys = keys | {"weight": ones, "bias": torch.zeros(len(ones))}
        if function not in (functional.dropout1d, functional.dropout2d):
            return function(*args, **keys or {})
        values, kept = args[0], 1 - keys["p"]
        if kept == 1 or not keys["training"]:
            return values
        mask = values.new_empty(*values.shape[:2], *[1] * (values.dim() - 2))
        return values * mask.bernoulli_(kept).div_(kept)


@contextmanager
def silenced() -> Iterator[None]:
    """The exporter's C++ prints whole graphs, which only moving the descriptors can stop."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    originals = {number: os.dup(number) for number in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for number in originals:
                os.dup2(nowhere.fileno(), number)
            yield
    finally:
        for number, original in originals.items():
            os.dup2(original, number)
            os.close(original)


def export(twin: torch.nn.Module, images: Tensor) -> onnx.ModelProto:
    """The first output of a module in its present modes, which it is left in."""
    modes = {part: part.training for part in twin.modules()}
    for part in modes:  # whatever its mode, a batch norm must be exported apart from its conv
        part.training |= isinstance(part, BatchNorm)
    statistics = [(buffer.numpy(), buffer.numpy().copy()) for buffer in twin.buffers()]

    def finish(_: Any, __: Any, output: Any) -> Tensor:
        for moved, before in statistics:  # through NumPy, which the tracer does not see
            moved[...] = before
        return tensors_in([output])[0]

    # The newer exporter folds batch norm away, and merges weights that happen to be equal.
    with tempfile.TemporaryDirectory() as folder, twin.register_forward_hook(finish):
        path = os.path.join(folder, "model.onnx")
        with silenced(), SpelledOut():
            torch.onnx.export(
                twin,
                (images,),
                path,
                dynamo=False,
                training=torch.onnx.TrainingMode.PRESERVE,
                do_constant_folding=False,
                keep_initializers_as_inputs=True,  # or this one merges equal weights too
                opset_version=17,
                input_names=["images"],
                dynamic_axes={"images": [0]},
            )
        model = onnx.load(path)
    for part, training in modes.items():
        part.training = training
    return model


def mark_trained(model: onnx.ModelProto, names: set[str]) -> None:
    """ONNX does not say which tensors a step changes. The importer freezes all but the marked."""
    onnx.helper.set_model_props(model, {"from_torch": "model"})
    for tensor in model.graph.initializer:
        tensor.doc_string = "trained" if tensor.name in names else ""


def transposed_in(model: onnx.ModelProto) -> set[str]:
    """The matrices that are [inputs, outputs], as in `x @ weight`. Ours are the other way round."""
    return {
        node.input[1]
        for node in model.graph.node
        if node.op_type in ("MatMul", "Gemm")
        and not any(each.name == "transB" and each.i for each in node.attribute)
    }


@contextmanager
def blaming_pytorch(module: torch.nn.Module) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 (chained, its message would list the graph)
        cause = re.split(r"\n|\s*\[Caused by", str(error).strip() or repr(error))[0][:400]
        raise Error(f"PyTorch cannot export {type(module).__name__}: {cause}") from None
