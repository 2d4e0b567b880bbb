"""Drops saved tensors when an operator would pass the budget, and recomputes them on demand."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..library import NO_MEMORY, Error
from ..tensors import size_text
from ..tracking.frames import variables
from ..tracking.models import Models
from ..tracking.operators import Call, operator_of
from ..tracking.tracker import Observer, Storage, observing
from .costs import Cost, cost_of
from .heap import Heap, libc
from .history import Handle, History, Recipe, Value, point

# Under a dispatch mode, PyTorch takes these gradients by another formula, which rounds otherwise.
MODE_SENSITIVE = {"prod", "cumprod", "cumprod_", "masked_fill", "masked_fill_"}
MOST_COMPARED = 256  # for one drop, so that a long recurrence does not take quadratic time
CLONE = operator_of(torch.ops.aten.clone.default)
REMEDY = (
    "Use a smaller batch, or delete variables after their last use. "
    "tensortally.estimate finds the smallest budget and the largest batch."
)
KINDS = {
    "weight": "weights and buffers",
    "weight_gradient": "weights' gradients",
    "optimizer": "optimizer state",
}


@dataclass
class Usage:
    """What the block has used so far. FLOPs are those of products, convolutions and attention."""

    peak_bytes: int = 0
    flops: int = 0  # of the loop itself
    recomputed_flops: int = 0  # on top of those


class Crowded(Exception):
    """A replay does not fit beside the tensors that it starts from."""


class Budget(Observer):
    frees_memory = True
    history: History

    def __init__(self, limit: float, models: Models) -> None:
        self.limit, self.models, self.in_use, self.usage = limit, models, 0, Usage()
        self.heap: Heap | None = None
        self._device = torch.device("cpu")
        self._may_move = torch.accelerator.is_available()  # so the CPU may not be the device meant
        self._counted: set[Storage] = set()
        self._running: tuple[Cost, Recipe | None] = Cost(), None
        self._may_retry = False
        self._last_refusal = ""
        self._sensitive: tuple[torch.Tensor, int] | None = None  # a result, and its operand's size

    @contextmanager
    def holding(self) -> Iterator[Usage]:
        with ExitStack() as stack:
            stack.enter_context(observing(self))
            if sum(each.frees_memory for each in self.tracker.observers) > 1:
                raise Error("a budget cannot be set inside another budget")
            self.history = History(self.tracker)
            stack.callback(lambda: self.history.forward.close())
            stack.enter_context(register_module_forward_pre_hook(self._enter_module))
            stack.enter_context(register_optimizer_step_pre_hook(self._enter_optimizer))
            # Compiled code allocates out of sight, and to run it eagerly would change its results.
            stack.enter_context(torch.compiler.set_stance("fail_on_recompile"))
            if hasattr(libc, "malloc_trim") and not torch._guards.active_fake_mode():
                self.heap = stack.enter_context(closing(Heap(self.limit)))
            self._count_state()
            try:
                yield self.usage
            except RuntimeError as error:
                if self._last_refusal and "TorchScript" in str(error):  # which loses our message
                    raise Error(self._last_refusal, NO_MEMORY) from error
                if "fail_on_recompile" not in str(error):
                    raise
                raise Error("a budget cannot hold torch.compile's code: run it eagerly") from error

    # ---- Counting

    def born(self, storage: Storage, call: Call | None) -> None:
        if storage.device != self._device:
            if storage.device.type in ("cpu", "meta"):
                return
            if self._device.type != "cpu":
                raise Error(f"a budget holds one device, not {self._device} and {storage.device}")
            self._device, self._may_move, self.heap = storage.device, False, None
            self._counted, self.in_use, self.usage.peak_bytes = set(), 0, 0
        self._counted.add(storage)
        self.in_use += storage.bytes
        self.usage.peak_bytes = max(self.usage.peak_bytes, self.in_use)

    def died(self, storage: Storage) -> None:
        if storage in self._counted:
            self._counted.remove(storage)
            self.in_use -= storage.bytes

    def _count_state(self) -> dict[Storage, str]:
        """What existed before the block must count even before an operator reads it."""
        state = self.models.state()
        return {each: KINDS[kind] for one, _, _, kind in state for each in self.tracker.follow(one)}

    def _enter_module(self, module: torch.nn.Module, _: Any) -> None:
        if self.models.adopt(module):
            self._count_state()

    def _enter_optimizer(self, optimizer: Any, *_: Any) -> None:
        self.models.optimizers.add(optimizer)

    # ---- Each operator

    def before(self, call: Call) -> None:
        if not call.is_replay:
            self._guard_sensitive_node()
            for tensor in call.overwritten() if self.history.values else ():
                for storage in self.tracker.find(tensor):
                    self._preserve(storage, tensor)
        cost, device = cost_of(call), call.keywords.get("device")
        devices = [device] if device else [storage.device for storage in call.reads]
        if any(each.type == self._device.type for each in devices):
            if cost.bytes is None:  # so guess, and check afterwards. A mask can become indices.
                guesses = (s.bytes * (32 if s.dtype is torch.bool else 2) for s in call.reads)
                self._drop_for(sum(guesses))
            self._require(call, cost.bytes or 0)
        call.flops = cost.flops
        self._running = cost, None if call.is_replay else self.history.begin(call)

    def after(self, call: Call) -> None:
        (cost, recipe), self._running = self._running, (Cost(), None)
        if cost.bytes:  # a real kernel can return more than the meta device's, as an LSTM does
            cost.bytes = max(cost.bytes, sum(s.bytes for s in call.writes if s not in call.reads))
        if call.is_replay:
            self.usage.recomputed_flops += call.flops
        else:
            self.usage.flops += call.flops
            self.history.finish(call, recipe)
            if call.operator.name in MODE_SENSITIVE and call.operands[-1].requires_grad:
                self._sensitive = call.results[0], call.operands[0].nbytes
        if self.in_use > self.limit:
            self._require(call, 0)

    def _guard_sensitive_node(self) -> None:
        """Has the last operator's backward step run outside the mode. It has a node only now."""

        def leave_mode(_: Any) -> None:  # autograd's engine restores the mode for the next node
            self._drop_for(4 * size)
            torch._C._dispatch_tls_set_dispatch_key_excluded(torch.DispatchKey.Python, True)

        if self._sensitive:
            (result, size), self._sensitive = self._sensitive, None
            if result.grad_fn and not torch._guards.active_fake_mode():
                result.grad_fn.register_prehook(leave_mode)

    def _preserve(self, storage: Storage, tensor: torch.Tensor) -> None:
        """Copies a root that is about to be overwritten, since recipes need its old contents."""
        values = self.history.values
        if not (root := values.get(storage)) or root.recipe:
            return
        if isinstance(tensor, torch.nn.Parameter):
            # A graph outlives the optimizer's step. Keep it whole, if it is less than the weights.
            graph = {
                each: each.recipe.order for each in self.history.saved if each.recipe and each.saves
            }
            roots = (each for each in values.values() if not each.recipe)
            if sum(each.storage.bytes for each in graph) <= sum(r.storage.bytes for r in roots):
                self.history.forward.close()
                for value in sorted(graph, key=graph.__getitem__, reverse=True):
                    self._restore(value)
                    value.recipe = None
                    values.pop(value.storage, None)
                return
        whole = point(tensor.new_empty(0, dtype=torch.uint8), root.memory)
        root.memory = self.tracker.run(CLONE, [whole], {}, is_replay=True).untyped_storage()
        root.tensor = None
        del values[storage]

    # ---- Dropping and recomputing

    def _require(self, call: Call, size: int) -> None:
        if not self._may_move and not self._drop_for(size):
            if self._may_retry:
                raise Crowded
            self.refuse(call, size)
        if self.heap:
            self.heap.prepare(self.in_use, size)

    def _drop_for(self, size: float) -> bool:
        """Drops until `size` more bytes fit, and says whether they do."""
        if self.in_use + size > self.limit:
            values = sorted(filter(self._can_drop, self.history.saved), key=lambda v: v.saved_at)
            fewest = len(values) // MOST_COMPARED * 8  # which pay for the search
            while values and (self.in_use + size > self.limit or fewest > 0):
                victim = cheapest(values[:: -1 - len(values) // MOST_COMPARED][::-1])
                values.remove(victim)
                victim.memory, fewest = None, fewest - 1
        return self.in_use + size <= self.limit

    def _can_drop(self, value: Value) -> bool:
        if value.memory is None or not value.recipe or value in self.history.replaying:
            return False
        is_only_ours = torch._C._storage_Use_Count(value.memory._cdata) == 1
        return is_only_ours and self.history.is_intact(value) and value.storage in self._counted

    def may_drop(self, tensor: torch.Tensor) -> bool:
        values = map(self.history.values.get, self.tracker.find(tensor))
        return type(tensor) is not torch.nn.Parameter and any(v and v.recipe for v in values)

    def save(self, tensor: torch.Tensor, kept: torch.Tensor) -> Handle:
        self._may_move = False
        return self.history.save(tensor, kept)

    def load(self, kept: torch.Tensor, note: Handle) -> torch.Tensor:
        self.history.forward.close()
        if note.view and note.view.value:
            self._restore(note.view.value)
            kept = point(kept.detach(), note.view.value.memory, *note.view.layout)
        return kept

    def _restore(self, value: Value) -> None:
        if value.memory is None:
            self._may_retry = True
            try:
                with suppress(Crowded):
                    self.history.replay(value)
            finally:
                self._may_retry = False
        if value.memory is None:  # from the roots, a replay holds no more than a forward pass does
            self._drop_for(math.inf)
            self.history.replay(value)

    def refuse(self, call: Call, size: int) -> None:
        # In a variable, the error would form a cycle with this frame and keep the step's tensors.
        raise self._refusal(call, size)

    def _refusal(self, call: Call, size: int) -> Error:
        roots = (each.storage for each in self.history.values.values() if not each.recipe)
        kinds = dict.fromkeys(roots, "inputs, and results that cannot be replayed")
        kinds |= dict.fromkeys(call.reads, "its operands")
        for name, tensor, _ in reversed(list(variables(torch.Tensor, depth=1))):
            large = (each for each in self.tracker.find(tensor) if 20 * each.bytes > self.in_use)
            kinds |= dict.fromkeys(large, f"held by `{name}`")
        kinds |= self._count_state()
        held: dict[str, list[Storage]] = {}
        for storage in sorted(self._counted, key=lambda each: -each.bytes):
            held.setdefault(kinds.get(storage, "other tensors in use"), []).append(storage)
        message = (
            f"the budget of {size_text(self.limit)} cannot be met: {call.operator.full_name} needs "
            f"{size_text(size)}, and {size_text(self.in_use)} cannot be dropped:"
        )
        for kind, storages in held.items():
            total, largest = sum(each.bytes for each in storages), storages[0].shape or "flat"
            message += f"\n{size_text(total):>12}  {kind} ({len(storages)}, the largest {largest})"
        self._last_refusal = f"{message}\n{REMEDY}"
        error = Error(self._last_refusal, NO_MEMORY)
        error.result = {"bytes": size, "limit_bytes": self.limit}
        return error


def cheapest(values: list[Value]) -> Value:
    """The one that frees the most bytes for the longest, for the time that its replay will take."""
    best, least = values[0], math.inf
    for value in values:
        gain = value.storage.bytes * (values[-1].saved_at - value.saved_at + 1)
        time, seen, waiting = 0, set(), [value]
        while waiting and time < least * gain:
            if (recipe := waiting.pop().recipe) and recipe not in seen:
                seen.add(recipe)
                time += recipe.time
                waiting += (each for each in recipe.inputs if each.memory is None)
        if time < least * gain:
            best, least = value, time / gain
    return best


def bytes_of(size: int | str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?)b|b|)", str(size).strip().lower())
    if not found:
        raise Error(f"{size!r} is not a size: write bytes, or such as 512MiB or 6GB")
    unit: int = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    return round(float(found[1]) * unit)
