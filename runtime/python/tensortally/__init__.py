"""Trains convolutional networks on a CPU, and accounts for every byte: its own and PyTorch's.

`Model` plans, trains and predicts, and `from_torch` makes one of a PyTorch module. `record`
writes a trace of any PyTorch loop, and `Trace` answers questions from it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from .job import Answer
from .library import Error, FilePath, library
from .model import Model
from .trace import Trace

if TYPE_CHECKING:
    from torch.nn import Module
    from torch.optim import Optimizer

    from .budgeting.budget import Usage

__all__ = ["Answer", "Error", "Model", "Trace", "budget", "estimate", "from_torch", "record"]
__version__: str = library.tly_version().decode()


def from_torch(module: Module, example_images: Any, **options: Any) -> Model:
    """A model that computes and trains as `module` does, which is left as it was.

    It keeps batch norm, dropout, frozen parameters and the `state_dict`'s names, and is checked
    against the module on the example, `[N, C, H, W]`. The options are those of `Model`.
    """
    from .torch_model import TorchModel

    return TorchModel(module, example_images, options)


def record(
    path: FilePath,
    module: Module | None = None,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    *,
    overwrite: bool = False,
) -> AbstractContextManager[Trace]:
    """Writes a trace of the PyTorch code in a `with` block, and warns of the leaks in it.

    Modules and optimizers are found as they run. Given ones count from the start of the block, and
    of several optimizers the last ends each step. A file that is not a trace is replaced only with
    `overwrite`. The `Trace` can be asked once the block has ended.
    """
    from .recording.hooks import recording

    return recording(path, module, optimizer, overwrite)


def budget(
    size: int | str,
    module: Module | None = None,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
) -> AbstractContextManager[Usage]:
    """Holds the tensors of the PyTorch code in a `with` block to a size, with the same results.

    Saved tensors are dropped and recomputed as needed. If that is not enough, it raises `Error`.
    """
    from .budgeting.budget import Budget, bytes_of
    from .tracking.models import Models

    return Budget(bytes_of(size), Models(module, optimizer)).holding()


def _adamw(parameters: Any) -> Optimizer:
    from torch.optim import AdamW

    return AdamW(parameters)


def estimate(
    module: Module,
    *inputs: Any,
    loss: Callable[[Any], Any] | None = None,
    optimizer: Callable[[Any], Any] | None = _adamw,
    budget: int | str | None = None,
    **keywords: Any,
) -> Answer:
    """The summary of a training step of `module(*inputs, **keywords)`, which is not run.

    `loss` takes the module's output, and `optimizer` its parameters. With a budget, the answer
    also has `fits`, `recomputed_flops`, `smallest_budget_bytes` and `max_batch`.
    """
    from .budgeting.estimate import estimate

    return estimate(module, (inputs, keywords), loss, optimizer, budget)
