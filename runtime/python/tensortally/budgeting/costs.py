"""What an operator will cost in bytes and FLOPs, found by running it on the meta device."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..tensors import tensors_in
from ..tracking.operators import Call, Operator

LARGE_SCALARS = {"mse_loss", "smooth_l1_loss", "soft_margin_loss", "binary_cross_entropy"}


def map_arguments(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return tuple([map_arguments(change, each) for each in value])
    return change(value)


class Shape(NamedTuple):
    sides: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype


@dataclass
class Cost:
    bytes: int | None = 0  # None where it cannot be known beforehand, as for nonzero
    flops: int = 0


def cost_of(call: Call) -> Cost:
    def describe(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return Shape(value.shape, value.stride(), value.dtype)
        if type(value) is float and call.operands:  # a learning rate would fill the cache
            return 0.5
        return None if isinstance(value, torch.Generator) else value

    operator = call.operator
    if operator.mutated and operator.name.endswith("_") and "resize" not in operator.name:
        return Cost()
    try:
        described = map_arguments(describe, (call.arguments, tuple(call.keywords.items())))
        return cost_on_meta_device(operator, described, hidden_bytes(operator, call.arguments))
    except (RuntimeError, TypeError):  # a sparse tensor has no strides, a dictionary no hash
        return Cost(None)


@functools.lru_cache(1 << 14)
def cost_on_meta_device(operator: Operator, described: Any, hidden: int) -> Cost:
    def make(value: Any) -> Any:
        if isinstance(value, Shape):
            return torch.empty_strided(value.sides, value.strides, dtype=value.dtype, device="meta")
        return value

    if not operator.is_builtin:  # it might act on something other than its operands
        return Cost(None)
    with torch._C._DisableTorchDispatch():
        arguments, pairs = map_arguments(make, described)
        keywords, operands = dict(pairs), tensors_in([arguments, pairs])
        if "device" in operator.positions:
            keywords.update(device="meta", pin_memory=None)
        before = bytes_behind(operands)
        try:
            results = tensors_in([operator.function(*arguments, **keywords)])
            size = bytes_behind(operands + results) - before + hidden
            return Cost(size, 2 * products_of(operator.name, arguments, results))
        except Exception:  # noqa: BLE001 - if the call itself is wrong, the real kernel says so
            return Cost(None)


def hidden_bytes(operator: Operator, arguments: Any) -> int:
    """What a CPU's kernel puts behind its last result, beyond what the meta device's does."""
    if operator.name in LARGE_SCALARS and arguments[0].is_cpu:
        # The scalar keeps the memory of the losses that it sums. Reduction 0 does not sum.
        index = operator.positions["reduction"]
        return 0 if arguments[index:][:1] == (0,) else int(arguments[0].nbytes)
    if operator.name == "mkldnn_rnn_layer" and torch.is_grad_enabled():
        # oneDNN's workspace has the gates, the states and their gradients, in nine padded arrays.
        (steps, rows, inputs), width = arguments[0].shape, arguments[10]
        gates = steps * rows * (padded(4 * width) + padded(width))
        states = 2 * (steps + 1) * rows * (5 * padded(max(inputs, width)) + 2 * width)
        return int((gates + states) * arguments[0].element_size()) + 9 * 4096
    return 0


def padded(width: int) -> int:
    width += -width % 16
    return width if width % 256 else width + 16


def bytes_behind(tensors: list[torch.Tensor]) -> int:
    return sum(memory.nbytes() for memory in {tensor.untyped_storage() for tensor in tensors})


def products_of(name: str, arguments: Any, results: list[torch.Tensor]) -> Any:
    """PyTorch's own counter overstates grouped convolutions, and omits attention on a CPU."""
    if name in ("mm", "addmm", "bmm", "baddbmm"):
        return results[0].numel() * arguments[-1].shape[-2]
    if name == "convolution":
        image, weight, is_transposed = arguments[0], arguments[1], arguments[6]
        return (image if is_transposed else results[0]).numel() * math.prod(weight.shape[1:])
    if name == "convolution_backward":
        gradient, image, weight = arguments[:3]
        is_transposed, wanted = arguments[7], sum(arguments[10][:2])
        return wanted * (image if is_transposed else gradient).numel() * math.prod(weight.shape[1:])
    if name.startswith("mkldnn_rnn_layer"):
        steps, rows, _ = arguments[0].shape
        products = 2 if name.endswith("backward") else 1
        return products * steps * rows * (arguments[1].numel() + arguments[2].numel())
    if name.startswith("_scaled_dot_product"):
        first, products = (1, 5) if name.endswith("backward") else (0, 2)
        return products * arguments[first].numel() * arguments[first + 1].shape[-2]
    return 0
