"""Drops saved tensors when an operator would pass the budget, and recomputes them on demand."""

import gc
import math
import re
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from ..library import NO_MEMORY, Error
from ..tensors import tensors_in
from ..tracker import Call, Observer, Storage, check_version, current_tracker, observing
from .heap import Heap, libc
from .history import Handle, History, Memory, Recipe, Saved, Value, View, is_private, point
from .operators import Cost, cost_of, map_arguments, operator_of, written_by

# Under a dispatch mode, PyTorch takes these gradients by another formula, which rounds otherwise.
MODE_SENSITIVE = {"prod", "cumprod", "cumprod_", "masked_fill", "masked_fill_"}
SMALL_BYTES = 1 << 16  # not worth a look at resident memory


@dataclass
class Usage:
    """What the block has used so far. FLOPs are those of products, convolutions and attention."""

    peak_bytes: int = 0
    flops: int = 0  # of the loop itself
    recomputed_flops: int = 0  # on top of those


class Crowded(Exception):
    """A replay does not fit beside the tensors that it starts from."""


class Budget(Observer):
    holds_saved_tensors = True
    history: History

    def __init__(self, limit: float) -> None:
        self.limit, self.in_use, self.usage = limit, 0, Usage()
        self.heap: Heap | None = None
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._modules: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        self._device = torch.device("cpu")
        self._may_move = torch.accelerator.is_available()  # so the CPU may not be the device meant
        self._counted: set[Storage] = set()
        self._running: tuple[Cost, Recipe | None] = Cost(), None
        self._replaying: dict[Value, Memory] = {}  # what the running replay still needs
        self._may_retry = False
        self._sensitive: tuple[torch.Tensor, int] | None = None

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

    def count_module(self, module: torch.nn.Module, _: Any = None) -> None:
        """What existed before the block must count even before an operator reads it."""
        if module not in self._modules:
            self._modules.update(module.modules())
            for tensor in tensors_in(self._state_of([module]).values()):
                self.tracker.follow(tensor)

    def _state_of(self, modules: Any) -> dict[str, Any]:
        weights = {each for module in modules for each in module.parameters()}
        states = (getattr(each, "state", {}) for each in self.optimizers)
        return {
            "weights and buffers": [*weights, *(b for each in modules for b in each.buffers())],
            "weights' gradients": [weight.grad for weight in weights],
            "optimizer state": [state.get(weight) for state in states for weight in weights],
        }

    def before(self, call: Call) -> None:
        if self._sensitive and not call.is_replay:  # by now autograd has given it a node
            (result, size), self._sensitive = self._sensitive, None
            if result.grad_fn and not torch._guards.active_fake_mode():
                result.grad_fn.register_prehook(lambda _: self._leave_mode(4 * size))
        for tensor in written_by(call) if self.history.values and not call.is_replay else ():
            for storage in self.tracker.find(tensor):
                self._preserve(storage, tensor)
        cost, device = cost_of(call), call.keywords.get("device")
        devices = [device] if device else [storage.device for storage in call.reads]
        if any(each.type == self._device.type for each in devices):
            if cost.bytes is None:  # so guess, and check afterwards. A mask can become indices.
                self._drop_for(
                    sum(s.bytes * (32 if s.dtype is torch.bool else 2) for s in call.reads)
                )
            self._require(call, cost.bytes or 0)
        self._running = cost, None if call.is_replay else self.history.begin(call)

    def after(self, call: Call) -> None:
        (cost, recipe), self._running = self._running, (Cost(), None)
        if cost.bytes:  # a real kernel can return more than the meta device's, as an LSTM does
            cost.bytes = max(cost.bytes, sum(s.bytes for s in call.writes if s not in call.reads))
        if call.is_replay:
            self.usage.recomputed_flops += cost.flops
        else:
            self.usage.flops += cost.flops
            self.history.finish(call, recipe, cost.flops)
            if (
                operator_of(call.function).name in MODE_SENSITIVE
                and call.operands[-1].requires_grad
            ):
                self._sensitive = call.results[0], call.operands[0].nbytes
        if self.in_use > self.limit:
            self._require(call, 0)

    def _preserve(self, storage: Storage, tensor: torch.Tensor) -> None:
        """Copies a root that is about to be overwritten, since recipes need its old contents."""
        root = self.history.values.get(storage)
        if not root or root.recipe:
            return
        if isinstance(tensor, torch.nn.Parameter):
            # A graph outlives the optimizer's step. Keep it whole, if that is less than the weights.
            graph = {
                saved: saved.value.storage.bytes for saved in self.history.saved if saved.value
            }
            roots = (each.storage for each in self.history.values.values() if not each.recipe)
            if sum(graph.values()) <= sum(each.bytes for each in roots):
                self.history.forward.close()
                for saved in graph:
                    self._restore(saved)
                    saved.value = None
                return
        whole = point(tensor.new_empty(0, dtype=torch.uint8), root.memory)
        copy = self.tracker.run(torch.ops.aten.clone.default, [whole], {}, is_replay=True)
        root.memory, root.tensor = copy.untyped_storage(), None
        del self.history.values[storage]

    # ---- Dropping

    def _require(self, call: Call, size: int) -> None:
        if not self._may_move and not self._drop_for(size):
            if self._may_retry:
                raise Crowded
            self.refuse(call, size)
        if self.heap and size >= SMALL_BYTES:
            self.heap.prepare(self.in_use, size)

    def _drop_for(self, size: float) -> bool:
        """Drops until `size` more bytes fit, and says whether they do."""
        if self.in_use + size > self.limit:
            candidates = sorted(filter(self._can_drop, self.history.saved), key=lambda s: s.order)
            while candidates and self.in_use + size > self.limit:
                victim = cheapest(candidates)
                candidates.remove(victim)
                victim.memory = None
        return self.in_use + size <= self.limit

    def _can_drop(self, saved: Saved) -> bool:
        if saved.memory is None or not saved.value or saved.value in self._replaying:
            return False
        is_only_ours = torch._C._storage_Use_Count(saved.memory._cdata) == 1
        return is_only_ours and is_private(saved.memory) and saved.value.storage in self._counted

    def refuse(self, call: Call, size: int) -> None:
        self.optimizers.update(live_optimizers())
        roots = (each.storage for each in self.history.values.values() if not each.recipe)
        kinds = dict.fromkeys(roots, "inputs, and results that cannot be replayed")
        groups = {"its operands": call.operands, **self._state_of(self._modules)}
        for kind, tensors in groups.items():
            kinds |= {each: kind for one in tensors_in(tensors) for each in self.tracker.find(one)}
        held: dict[str, list[Storage]] = {}
        for storage in sorted(self._counted, key=lambda each: -each.bytes):
            held.setdefault(kinds.get(storage, "other tensors in use"), []).append(storage)
        message = (
            f"the budget of {mebibytes(self.limit)} cannot be met: {call.traits.name} needs "
            f"{mebibytes(size)}, and {mebibytes(self.in_use)} cannot be dropped:"
        )
        for kind, storages in held.items():
            total, largest = sum(each.bytes for each in storages), storages[0].shape or "flat"
            message += f"\n{mebibytes(total):>14}  {kind} ({len(storages)}, the largest {largest})"
        error = Error(message, NO_MEMORY)
        error.result = {"bytes": size, "limit_bytes": self.limit}
        raise error

    # ---- Recomputing

    def save(self, tensor: torch.Tensor) -> Handle:
        self._may_move = False
        return self.history.save(tensor)

    def load(self, handle: Handle) -> torch.Tensor:
        check_version(handle.tensor._version, handle.version)
        self.history.forward.close()
        if not handle.saved:
            return handle.tensor
        self._restore(handle.saved)
        return point(handle.tensor.detach(), handle.saved.memory, *handle.layout)

    def _leave_mode(self, scratch: int) -> None:
        """For one node of the backward pass. Autograd's engine restores the mode for the next."""
        self._drop_for(scratch)
        torch._C._dispatch_tls_set_dispatch_key_excluded(torch.DispatchKey.Python, True)

    def _restore(self, saved: Saved) -> None:
        if saved.memory is None:
            with suppress(Crowded):
                self._replay(saved, may_retry=True)
        if saved.memory is None:  # from the roots, a replay holds no more than a forward pass does
            self._drop_for(math.inf)
            self._replay(saved, may_retry=False)

    def _replay(self, saved: Saved, may_retry: bool) -> None:
        """Runs the recipes that lead to a value in their first order, each once."""
        assert saved.value
        target, recipes, waiting = saved.value, set(), [saved.value]
        while waiting:
            value = waiting.pop()
            if (memory := value.find_memory()) is not None:
                self._replaying[value] = memory
            elif value.recipe and value.recipe not in recipes:
                recipes.add(value.recipe)
                waiting += value.recipe.inputs
        uses = Counter([target, *(value for recipe in recipes for value in recipe.inputs)])
        self._may_retry, memory = may_retry, None
        try:
            for recipe in sorted(recipes, key=lambda each: each.order):
                self._run(recipe)
                uses.subtract(recipe.inputs)
                self._replaying = {each: at for each, at in self._replaying.items() if uses[each]}
            saved.memory = self._replaying[target]
        finally:
            self._replaying, self._may_retry = {}, False

    def _run(self, recipe: Recipe) -> None:
        def make(value: Any) -> Any:
            return value.make(self._replaying, self.tracker) if isinstance(value, View) else value

        about = {"is_replay": True, "replaces": recipe.writes, "flops": recipe.flops}
        with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast():
            arguments, pairs = map_arguments(make, recipe.arguments)
            with recipe.conditions():
                result = self.tracker.run(recipe.function, arguments, dict(pairs), **about)
        storages = [each for tensor in tensors_in([result]) for each in self.tracker.find(tensor)]
        for index, reference in recipe.outputs.items():
            value, memory = reference(), storages[index].reference()
            if value and memory is not None:
                self._replaying.setdefault(value, memory)
                saved = value.saved()
                if saved and saved.memory is None:  # it is the target, or will soon be wanted
                    saved.memory, value.storage = memory, storages[index]
                    self.history.values[value.storage] = value


def cheapest(candidates: list[Saved]) -> Saved:
    """The one that frees the most bytes for the longest, for the time that its replay will take."""
    best, least = candidates[0], math.inf
    for saved in candidates:
        assert saved.value
        gain = saved.value.storage.bytes * (candidates[-1].order - saved.order + 1)
        time, seen, waiting = 0, set(), [saved.value]
        while waiting and time < least * gain:
            if (recipe := waiting.pop().recipe) and recipe not in seen:
                seen.add(recipe)
                time += recipe.time
                waiting += (each for each in recipe.inputs if not each.is_kept())
        if time < least * gain:
            best, least = saved, time / gain
    return best


def bytes_of(size: int | str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?)b|b|)", str(size).strip().lower())
    if not found:
        raise Error(f"{size!r} is not a size: write bytes, or such as 512MiB or 6GB")
    unit: int = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    return round(float(found[1]) * unit)


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.{1 if size >= 2**24 else 3}f} MiB"


def live_optimizers() -> list[Any]:
    """PyTorch keeps no list of them, but each refers to its class."""
    classes: list[type] = [torch.optim.Optimizer]
    for each in classes:
        classes += each.__subclasses__()
    return [each for each in gc.get_referrers(*classes) if type(each) in classes]


@contextmanager
def holding(budget: Budget, module: torch.nn.Module | None, optimizer: Any) -> Iterator[Usage]:
    if module is not None and not isinstance(module, torch.nn.Module):
        raise Error(f"budget takes a size and a torch.nn.Module, not a {type(module).__name__}")
    if (outer := current_tracker()) and any(each.holds_saved_tensors for each in outer.observers):
        raise Error("a budget cannot be set inside another budget")
    given = optimizer if isinstance(optimizer, Sequence) else optimizer and [optimizer]
    budget.optimizers.update(given or live_optimizers())
    with ExitStack() as stack:
        stack.enter_context(observing(budget))
        budget.history = History(budget.tracker)
        stack.callback(lambda: budget.history.forward.close())
        stack.enter_context(register_module_forward_pre_hook(budget.count_module))
        # Compiled code allocates out of sight, and to run it eagerly would change its results.
        stack.enter_context(torch.compiler.set_stance("fail_on_recompile"))
        if hasattr(libc, "malloc_trim") and not torch._guards.active_fake_mode():
            budget.heap = stack.enter_context(closing(Heap(budget.limit)))
        if module is not None:
            budget.count_module(module)
        try:
            yield budget.usage
        except RuntimeError as error:
            if "fail_on_recompile" not in str(error):
                raise
            raise Error("a budget cannot hold code under torch.compile: run it eagerly") from error
