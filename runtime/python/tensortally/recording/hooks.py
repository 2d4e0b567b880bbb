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

from ..library import FAILED, Error, FilePath
from ..trace import Trace
from ..tracker import observing
from .journal import Journal
from .recorder import Recorder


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
        stack.enter_context(observing(recorder))
        recorder.start()
        stack.push(lambda kind, *_: recorder.finish(failed=kind is not None))
        for hook in (
            register_module_forward_pre_hook(recorder.enter_module),
            register_module_forward_hook(recorder.leave_module, always_call=True),
            register_optimizer_step_pre_hook(recorder.enter_optimizer),
            register_optimizer_step_post_hook(recorder.leave_optimizer),
        ):
            stack.enter_context(hook)
        yield Trace(path)
    for finding in recorder.leaks.found.values():
        warnings.warn(finding, stacklevel=3)
