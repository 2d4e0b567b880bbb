"""What PyTorch's tensors and operators are made of. This runs for every operand, so it is brief."""

import functools
from typing import Any, NamedTuple

import torch

PLAIN = (torch.Tensor, torch.nn.Parameter)
SCALARS = {int, float, bool, type(None)}


def tensors_in(values: Any) -> list[torch.Tensor]:
    found = []
    for value in values:
        if type(value) in SCALARS:
            continue
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
        elif isinstance(value, dict):
            found += tensors_in(value.values())
    return found


def parts_of(tensor: Any) -> list[torch.Tensor]:
    """The tensors whose storages hold this one's bytes."""
    if type(tensor) not in PLAIN:
        if hasattr(tensor, "__tensor_flatten__"):
            inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
            return [part for each in tensors_in(inner) for part in parts_of(each)]
        if torch.nn.parameter.is_lazy(tensor):
            return []
    if torch._C._has_storage(tensor):
        return [tensor]
    return [tensor._indices(), tensor._values()] if tensor.is_sparse else []


def shape_of(tensor: torch.Tensor, size: int) -> list[int] | None:
    """None for a view of only part of a storage."""
    is_whole = not tensor.is_nested and tensor.numel() * tensor.element_size() == size
    return list(map(int, tensor.shape)) if is_whole else None


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    return name.replace("float", "f").replace("uint", "u").replace("int", "i")


@functools.cache
def device_name(device: torch.device) -> str:
    return f"{device.type}:{device.index or 0}"


class Traits(NamedTuple):
    name: str
    is_view: bool
    mutates: bool


@functools.cache
def traits_of(function: Any) -> Traits:
    name = function.name().partition(".")[0]
    if not hasattr(function, "_schema"):  # it takes a function, as flex_attention does
        return Traits(name, False, False)
    # Composite operators, which inference_mode leaves whole, may copy what they say they view.
    is_view = function.is_view and not function.has_kernel_for_dispatch_key(
        torch.DispatchKey.CompositeImplicitAutograd
    )
    return Traits(name, is_view or name == "prim::device", function._schema.is_mutable)
