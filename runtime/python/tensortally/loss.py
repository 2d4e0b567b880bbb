"""A PyTorch function as the runtime's loss."""

import ctypes
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .library import FAILED, OK, Error, LossCallback

LossFunction = Callable[[Any, Any], Any]
IGNORE_INDEX = -100  # what PyTorch's losses leave out by default


def view(address: int, kind: Any, shape: list[int]) -> Any:
    """The library's channels-last array, channels first, and as `[N, C]` if it has no pixels."""
    array = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(kind)), shape)
    return array[:, 0, 0] if shape[1:3] == [1, 1] else array.transpose(0, 3, 1, 2)


class Loss:
    """Calls `function(scores, labels)` on tensors, and has autograd find its gradient."""

    def __init__(self, function: LossFunction) -> None:
        self.function = function
        self.callback = LossCallback(self._call)
        self.takes_classes = True  # or else targets, shaped like the scores
        self.takes_masks = False
        self._given = threading.local()
        self._failure: BaseException | None = None

    @contextmanager
    def running(self, labels: Any = None) -> Iterator[None]:
        """Around a run. The function gets `labels` as they are, if they are given."""
        self._given.labels, self._failure = labels, None
        try:
            yield
        except Error:
            if self._failure:  # the library only knows that there was no loss
                raise self._failure from None
            raise
        finally:
            self._given.labels = self._failure = None

    def _labels(self, address: int, shape: list[int]) -> Any:
        import torch

        given = getattr(self._given, "labels", None)
        if given is not None:
            return torch.tensor(given) if isinstance(given, np.ndarray) else given
        if not self.takes_classes:
            return torch.tensor(view(address, ctypes.c_float, shape))
        sides = shape[1:3] if self.takes_masks else [1, 1]
        classes = torch.tensor(view(address, ctypes.c_int32, [shape[0], *sides, 1])[:, 0]).long()
        return classes.masked_fill(classes < 0, IGNORE_INDEX)

    def _call(self, _: int, sides: Any, scores: int, labels: int, loss: Any, gradient: int) -> int:
        import torch

        try:
            shape = sides[:4]
            with torch.inference_mode(False), torch.enable_grad():
                tensor = torch.tensor(view(scores, ctypes.c_float, shape), requires_grad=True)
                value = self.function(tensor, self._labels(labels, shape))
                if not isinstance(value, torch.Tensor) or value.numel() != 1:
                    raise TypeError("the loss function must return a tensor with one value")
                loss[0] = value.item()
                if gradient and math.isfinite(loss[0]):
                    (found,) = torch.autograd.grad(value, tensor)
                    view(gradient, ctypes.c_float, shape)[...] = found.numpy()
        except BaseException as failure:  # noqa: BLE001 (it is raised again when the run has ended)
            self._failure = failure
            return FAILED
        return OK
