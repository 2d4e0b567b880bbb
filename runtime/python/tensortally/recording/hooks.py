"""Puts a recorder into PyTorch's hooks. They are the global ones, so no module is touched."""

import gc
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..library import Error, FilePath
from ..trace import Trace
from ..tracker import observing
from .journal import Journal
from .recorder import Recorder


@contextmanager
def attached(recorder: Recorder) -> Iterator[None]:
    with ExitStack() as stack:
        gc.callbacks.append(recorder.leaks.on_collection)
        stack.callback(gc.callbacks.remove, recorder.leaks.on_collection)
        for hook in (
            register_module_forward_pre_hook(recorder.enter_module),
            register_module_forward_hook(recorder.leave_module, with_kwargs=True, always_call=True),
            register_optimizer_step_pre_hook(recorder.enter_optimizer),
            register_optimizer_step_post_hook(recorder.leave_optimizer),
            observing(recorder),
        ):
            stack.enter_context(hook)
        recorder.start()
        stack.push(lambda kind, *_: recorder.finish(failed=kind is not None))
        yield


@contextmanager
def recording(
    path: FilePath, module: Module | None = None, optimizer: Any = None, overwrite: bool = False
) -> Iterator[Trace]:
    if not isinstance(module, Module | None):
        raise Error(f"record takes a path and a torch.nn.Module, not a {type(module).__name__}")
    optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
    with closing(Journal(path, overwrite)) as journal:
        recorder = Recorder(journal, module, [each for each in optimizers if each])
        with attached(recorder):
            journal.draft()
            yield Trace(path)
    for finding in recorder.findings:
        warnings.warn(finding, stacklevel=3)
