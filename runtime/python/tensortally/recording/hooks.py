"""Puts a recorder into PyTorch's hooks. They are the global ones, so no module is touched."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._python_dispatch import TorchDispatchMode

from ..library import FAILED, Error, FilePath
from ..trace import Trace
from .journal import Journal
from .recorder import Recorder


class Dispatch(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.recorder.run(func, args, kwargs or {})


@contextmanager
def recording(path: FilePath, module: torch.nn.Module, optimizer: Any) -> Iterator[Trace]:
    if not isinstance(module, torch.nn.Module):
        raise Error(f"record takes a path and a torch.nn.Module, not a {type(module).__name__}")
    optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "w", encoding="utf-8"))
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}", FAILED) from error
        recorder = Recorder(Journal(file), module, [each for each in optimizers if each])
        stack.push(lambda kind, *_: recorder.finish(failed=kind is not None))
        for hook in (
            register_module_forward_pre_hook(recorder.enter_module),
            register_module_forward_hook(recorder.leave_module, always_call=True),
            register_optimizer_step_pre_hook(recorder.enter_optimizer),
            register_optimizer_step_post_hook(recorder.leave_optimizer),
            torch.autograd.graph.saved_tensors_hooks(recorder.save, recorder.restore),
            # Else torch.compile gives up for good on whatever it first meets under a dispatch mode.
            torch.compiler.set_stance("force_eager"),
            Dispatch(recorder),
        ):
            stack.enter_context(hook)
        yield Trace(path)
    for finding in recorder.leaks.found.values():
        warnings.warn(finding, stacklevel=3)
