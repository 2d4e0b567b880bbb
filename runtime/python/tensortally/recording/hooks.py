"""Puts a recorder into PyTorch's hooks. They are the global ones, so no module is touched."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from torch.nn import Module
from torch.nn.modules import module as modules
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..library import FilePath
from ..trace import Trace
from ..tracking.models import Models
from ..tracking.tracker import observing
from .journal import Journal
from .recorder import Recorder


@contextmanager
def attached(recorder: Recorder) -> Iterator[None]:
    with ExitStack() as stack:
        gc.callbacks.append(recorder.leaks.on_collection)
        stack.callback(gc.callbacks.remove, recorder.leaks.on_collection)
        leaving = modules.register_module_forward_hook(
            recorder.leave_module, with_kwargs=True, always_call=True
        )
        # PyTorch leaves this behind, and torch.compile would then warn of global hooks for good.
        stack.callback(modules._global_forward_hooks_with_kwargs.pop, leaving.id, None)
        for hook in (
            leaving,
            modules.register_module_forward_pre_hook(recorder.enter_module),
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
    models = Models(module, optimizer)
    with closing(Journal(path, overwrite)) as journal:
        recorder = Recorder(journal, models, module)
        with attached(recorder):
            journal.draft()
            yield Trace(path)
    for finding in recorder.findings:
        warnings.warn(finding, stacklevel=3)
