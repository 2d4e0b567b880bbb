"""Runs training steps on fake tensors, which have shapes but no bytes, and records them."""

import copy
import functools
import logging
import math
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch._subclasses import DynamicOutputShapeException, FakeTensorMode
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from ..job import Answer
from ..library import Error
from ..recording.hooks import recording
from ..tensors import tensors_in
from ..tracking.eager import running_eagerly
from ..tracking.models import Models
from ..tracking.operators import Call, operator_of
from .budget import Budget, bytes_of
from .costs import hidden_bytes

MARGIN = 1.01  # for small things that a real loop holds as well, such as its last loss
FAKE_LOG = logging.getLogger("torch._subclasses.fake_tensor")  # repeats each error, at length


class GrowingBudget(Budget):
    """Raises its limit where a budget would refuse."""

    def refuse(self, call: Call, size: int) -> None:
        self.limit = self.in_use + size


class RealSizes(TorchDispatchMode):
    """Gives a fake result the storage that the real kernel would."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if hidden := hidden_bytes(operator_of(func), args):
            tensors_in([result])[-1].untyped_storage().resize_(hidden)
        return result


class Loop(TorchFunctionMode):
    """It is a mode while `loss` runs, to give labels that it has captured the batch size tried."""

    def __init__(self, module: Any, inputs: Any, loss: Any, optimizer: Any) -> None:
        """`inputs` has the module's positional arguments and its keywords."""
        self.module, self.inputs, self.loss, self.optimizer = module, inputs, loss, optimizer
        self.resizes_multiples = False  # of the batch size, such as labels that were flattened
        devices = (each.device for each in tensors_in([inputs, *module.parameters()]))
        self.device = next(
            (str(each) for each in devices if each.type not in ("cpu", "meta")), "cpu"
        )
        self.given_batch = next((len(each) for each in tensors_in(inputs) if each.dim()), 1)

    def fake(self, tensor: torch.Tensor, is_batch: bool = True) -> Any:
        if getattr(tensor, "fake_mode", None) is self.mode:
            return tensor
        shape, is_weight = [*tensor.shape], isinstance(tensor, torch.nn.Parameter)
        if is_batch and not is_weight and shape:
            multiple, rest = divmod(shape[0], self.given_batch)
            if not rest and (multiple == 1 or self.resizes_multiples):
                shape[0] = multiple * self.batch
        fake = torch.empty_strided(shape, tensor.stride(), dtype=tensor.dtype, device=self.device)
        fake.requires_grad_(tensor.requires_grad)
        fake = torch.nn.Parameter(fake, fake.requires_grad) if is_weight else fake
        return self.fakes.setdefault(id(tensor), (tensor, fake))[1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = tree_map_only(torch.Tensor, lambda each: self.fake(each, False), kwargs or {})
        return func(*tree_map_only(torch.Tensor, self.fake, args), **keywords)

    def run(self, batch: int, limit: float, path: str | None = None, keeps: bool = False) -> Budget:
        """Two steps, since the first makes the optimizer's state.

        If it `keeps` the output, that lives until the next is made, as a loop's variable does.
        """
        self.batch, self.mode = batch, FakeTensorMode(allow_non_fake_inputs=True)
        self.fakes: dict[int, Any] = {}
        with _disable_current_modes(), self.mode, torch.enable_grad(), ExitStack() as stack:
            owned = tensors_in([vars(each) for each in self.module.modules()])
            module = copy.deepcopy(
                self.module, {id(each): self.fake(each, False) for each in owned}
            )
            inputs = tree_map_only(torch.Tensor, self.fake, self.inputs)
            trains = any(each.requires_grad for each in module.parameters())
            optimizer = self.optimizer(module.parameters()) if self.optimizer and trains else None
            stack.callback(setattr, FAKE_LOG, "disabled", FAKE_LOG.disabled)
            FAKE_LOG.disabled = True
            stack.enter_context(RealSizes())
            kept: list[Any] = []
            self.step(module, inputs, optimizer, kept if keeps else None)
            budget = GrowingBudget(limit, Models(module, [optimizer]))
            if path:
                stack.enter_context(recording(path, module, [optimizer]))
            stack.enter_context(budget.holding())
            list(map(budget.tracker.follow, tensors_in(kept)))
            budget.limit = max(limit, budget.in_use)
            self.step(module, inputs, optimizer, kept if keeps else None)
        return budget

    def step(self, module: Any, inputs: Any, optimizer: Any, kept: list[Any] | None) -> None:
        module.zero_grad()
        with running_eagerly():
            output = module(*inputs[0], **inputs[1])
            if kept is not None:
                kept[:] = [output]
            with self:
                output = self.loss(output)
        if output.requires_grad:
            output.backward()
        if optimizer:
            optimizer.step()

    def smallest_budget(self, batch: int) -> int:
        try:
            return math.ceil(self.run(batch, 0, keeps=True).limit * MARGIN)
        except ValueError:  # batch norm cannot train on one example
            if batch > 1 or self.given_batch == 1:
                raise
            return 1 << 62

    def max_batch(self, limit: int, needed: int) -> int | None:
        """`needed` is by the given batch. None if the step runs with no other size."""
        for self.resizes_multiples in (False, True):
            smallest = functools.cache(
                lambda batch: needed if batch == self.given_batch else self.smallest_budget(batch)
            )
            with suppress(RuntimeError, ValueError, IndexError, AssertionError):  # shapes disagree
                return largest_batch(smallest, self.given_batch, limit)
        return None


def largest_batch(smallest_budget: Callable[[int], int], batch: int, limit: int) -> int:
    """The need is close to a line in the batch size, so this follows secants."""
    fits, fails, last = 0, 1 << 30, 0
    while fails - fits > 1:
        needed = smallest_budget(batch)
        fits, fails = (batch, fails) if needed <= limit else (fits, batch)
        slope = (needed - (smallest_budget(last) if last else 0)) / (batch - last)
        guess = batch + math.floor((limit - needed) / slope) if slope > 0 else fails + 1
        guess = guess if fits <= guess <= fails else (fits + fails) // 2
        last, batch = batch, max(fits + 1, min(guess, fails - 1, 16 * batch))
    return fits


def mean_of(output: Any) -> Any:
    loss = getattr(output, "loss", None)
    means = (each.mean() for each in tensors_in([output]) if each.is_floating_point())
    return sum(means, torch.zeros(())) if loss is None else loss


def estimate(module: Any, inputs: Any, loss: Any, optimizer: Any, size: Any) -> Answer:
    if not isinstance(module, torch.nn.Module) or not (optimizer is None or callable(optimizer)):
        raise Error("estimate takes a torch.nn.Module, and a class or a function as its optimizer")
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        raise Error("estimate cannot copy a TorchScript module: pass the one that it was made from")
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise Error("estimate needs the shapes of a lazy module: call it once, on one example")
    loop = Loop(module, inputs, loss or mean_of, optimizer)
    limit = math.inf
    about: dict[str, Any] = {"kernels": loop.device.partition(":")[0]}
    try:
        if size is not None:
            limit, smallest = bytes_of(size), loop.smallest_budget(loop.given_batch)
            about.update(fits=smallest <= limit, smallest_budget_bytes=smallest)
            about.update(max_batch=loop.max_batch(limit, smallest))
            limit = max(limit, smallest)
        return Estimate(loop, limit, about)
    except (DataDependentOutputException, DynamicOutputShapeException) as error:
        raise Error(f"cannot estimate without running: {error.func} depends on the data") from error


class Estimate(Answer):
    def __init__(self, loop: Loop, limit: float, about: dict[str, Any]) -> None:
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder)  # its text is made from the trace
        usage = loop.run(loop.given_batch, limit, f"{folder}/estimate.jsonl").usage
        super().__init__("trace summary", {}, f"{folder}/estimate.jsonl")
        self.update(about, flops=usage.flops, recomputed_flops=usage.recomputed_flops)

    def text(self) -> str:
        keys = ("fits", "smallest_budget_bytes", "max_batch", "flops", "recomputed_flops")
        figures = ", ".join(f"{key} {self[key]}" for key in keys if key in self)
        return f"{super().text()}\n\nWith PyTorch's {self['kernels'].upper()} kernels: {figures}."
