"""What an operator writes, whether it can be replayed, and what it costs in bytes and FLOPs."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..tensors import tensors_in
from ..tracker import Call

# Their results hold arbitrary bytes, or depend on the order of atomic writes or on hidden state.
UNREPEATABLE = re.compile(
    r".*empty.*|_?(unsafe_)?index_(put|add|copy|reduce).*|scatter.*|put_?|max_unpool.*|bincount"
    r"|histc|.*ctc_loss|_cudnn_rnn|miopen_rnn|_foreach.*"
)
FILLS = {"bernoulli_", "copy_", "exponential_", "fill_", "normal_", "random_", "uniform_", "zero_"}
# On a CPU, the scalar that they return keeps the memory of the losses that it sums.
LARGE_SCALARS = {"mse_loss", "smooth_l1_loss", "soft_margin_loss", "binary_cross_entropy"}


class Operator:
    def __init__(self, function: Any) -> None:
        namespace, _, self.name = function.name().partition(".")[0].rpartition("::")
        self.is_builtin = namespace == "aten"
        schema = function._schema.arguments if hasattr(function, "_schema") else []
        tags = function.tags if schema else []
        changes_view = torch.Tag.inplace_view in tags
        written = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        self.positions = {argument.name: index for index, argument in enumerate(schema)}
        self.written = [] if changes_view else written
        self.allocates = not (written and self.name.endswith("_")) or "resize" in self.name
        self.has_statistics = "running_mean" in self.positions and "backward" not in self.name
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        is_simple = self.is_builtin and written in ([], ["self"]) and not changes_view
        self.is_repeatable = is_simple and not UNREPEATABLE.fullmatch(self.name)


operator_of = functools.cache(Operator)


def argument_of(call: Call, name: str) -> Any:
    position = operator_of(call.function).positions.get(name, len(call.arguments))
    return call.arguments[position] if position < len(call.arguments) else call.keywords.get(name)


def statistics_of(call: Call) -> list[torch.Tensor]:
    """Batch norm updates these without declaring it. Its results then do not depend on them."""
    if operator_of(call.function).has_statistics and argument_of(call, "training"):
        return tensors_in([argument_of(call, "running_mean"), argument_of(call, "running_var")])
    return []


def written_by(call: Call) -> list[torch.Tensor]:
    names = operator_of(call.function).written
    return tensors_in([argument_of(call, name) for name in names]) + statistics_of(call)


def unread_by(call: Call) -> list[torch.Tensor]:
    """The operands whose contents do not matter, so that a replay can use any memory for them."""
    if operator_of(call.function).name not in FILLS:
        return statistics_of(call)
    target = call.arguments[0]
    is_whole = target.nbytes == target.untyped_storage().nbytes() and all(target.stride())
    return [target] if is_whole and len(set(call.reads)) == len(call.reads) else []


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
    """What the call will allocate and compute."""

    def describe(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return Shape(value.shape, value.stride(), value.dtype)
        if type(value) is float and call.operands:  # a learning rate would fill the cache
            return 0.5
        return None if isinstance(value, torch.Generator) else value

    if not operator_of(call.function).allocates:
        return Cost()
    try:
        described = map_arguments(describe, (call.arguments, tuple(call.keywords.items())))
        return cost_on_meta_device(call.function, described)
    except (RuntimeError, TypeError):  # a sparse tensor has no strides, a dictionary no hash
        return Cost(None)


@functools.lru_cache(1 << 14)
def cost_on_meta_device(function: Any, described: Any) -> Cost:
    def make(value: Any) -> Any:
        if isinstance(value, Shape):
            return torch.empty_strided(value.sides, value.strides, dtype=value.dtype, device="meta")
        return value

    operator = operator_of(function)
    if not operator.is_builtin:  # it might act on something other than its operands
        return Cost(None)
    with torch._C._DisableTorchDispatch():
        arguments, pairs = map_arguments(make, described)
        keywords, operands = dict(pairs), tensors_in([arguments, pairs])
        if "device" in operator.positions:
            keywords.update(device="meta", pin_memory=None)
        before = bytes_behind(operands)
        try:
            results = tensors_in([function(*arguments, **keywords)])
            size = bytes_behind(operands + results) - before
            size = max(size, operands[0].nbytes) if operator.name in LARGE_SCALARS else size
            return Cost(size, 2 * products_of(operator.name, arguments, results))
        except Exception:  # noqa: BLE001 - if the call itself is wrong, the real kernel says so
            return Cost(None)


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
        is_transposed, gradients = arguments[7], sum(arguments[10][:2])
        return (
            (image if is_transposed else gradient).numel() * math.prod(weight.shape[1:]) * gradients
        )
    if name.startswith("_scaled_dot_product"):
        first, products = (1, 5) if name.endswith("backward") else (0, 2)
        return products * arguments[first].numel() * arguments[first + 1].shape[-2]
    return 0
