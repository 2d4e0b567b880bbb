"""What PyTorch's tensors are made of. This runs for every operand, so it is brief."""

from typing import Any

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


def size_text(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {['bytes', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"
