"""The one dispatch mode and the one pair of saved-tensor hooks, shared by `record` and `budget`.

A `Tracker` follows every storage that an operator reads or makes, and reports to its observers.
Blocks that are nested share a tracker, so their order does not matter.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from ..tensors import parts_of, shape_of, tensors_in
from .eager import guard_functions, running_eagerly
from .operators import Call, Operator, operator_of


@dataclass(eq=False)
class Storage:
    """The memory behind a tensor and its views. One that is resized dies and is born again."""

    bytes: int
    device: torch.device
    dtype: torch.dtype
    shape: list[int] | None
    is_parameter: bool
    reference: "weakref.ref[torch.UntypedStorage]"


class Observer:
    """What a tracker reports. Operators that an observer itself runs are not reported."""

    tracker: "Tracker"
    frees_memory = False  # if so it goes first, so that others time an operator without that work

    def before(self, call: Call) -> None:
        """An operator is about to run. Those that only make a view are left out."""

    def viewing(self) -> None:
        """An operator is about to make a view."""

    def after(self, call: Call) -> None:
        """It has run, and its new storages have been born."""

    def failed(self, call: Call, error: Exception) -> None:
        """It has raised an error."""

    def born(self, storage: Storage, call: Call | None) -> None:
        """The call made a storage. Without a call, one that already existed was first seen."""

    def died(self, storage: Storage) -> None:
        """A storage was freed. This can happen on any thread, between any two statements."""

    def may_drop(self, tensor: torch.Tensor) -> bool:
        """Whether `save` may take the memory from what autograd holds for this tensor."""
        return False

    def save(self, tensor: torch.Tensor, kept: torch.Tensor) -> Any:
        """Autograd saves a tensor, and will hold `kept` for it. The result is passed to `load`."""

    def load(self, kept: torch.Tensor, note: Any) -> torch.Tensor:
        """The backward pass asks for a saved tensor, and gets the result."""
        return kept


class Thread(threading.local):
    is_in_observer = False


class Tracker(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.observers: list[Observer] = []
        self.storages: dict[int, Storage] = {}  # by the id of PyTorch's object
        self._thread = Thread()

    def find(self, tensor: torch.Tensor) -> list[Storage]:
        """Those of the tensor's storages that are already followed."""
        found = (self.storages.get(id(part.untyped_storage())) for part in parts_of(tensor))
        return [storage for storage in found if storage]

    def follow(self, tensor: torch.Tensor, call: Call | None = None) -> list[Storage]:
        """The tensor's storages, but for empty ones. Any that are new are born now."""
        storages = []
        for part in parts_of(tensor):
            memory = part.untyped_storage()
            key, size = id(memory), memory.nbytes()
            storage = self.storages.get(key)
            if storage and storage.bytes != size:
                self._forget(key)
                storage = None
            if not storage and size:
                storage = self.storages[key] = Storage(
                    int(size),
                    part.device,
                    part.dtype,
                    shape_of(part, size),
                    isinstance(tensor, torch.nn.Parameter),
                    weakref.ref(memory, lambda _, key=key: self._forget(key)),  # type: ignore[misc]
                )
                for observer in self.observers:
                    observer.born(storage, call)
            if storage:
                storages.append(storage)
        return storages

    def _forget(self, key: int) -> None:
        if storage := self.storages.pop(key, None):
            for observer in self.observers:
                observer.died(storage)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._thread.is_in_observer:
            if not (operator := operator_of(func)).is_view:
                return self.run(operator, args, kwargs or {})
            for observer in self.observers:
                observer.viewing()
        return func(*args, **(kwargs or {}))

    def run(self, operator: Operator, arguments: Any, keywords: Any, **replay: Any) -> Any:
        """Runs an operator and reports it. To recompute, pass `Call`'s fields of a replay."""
        operands = tensors_in((*arguments, *keywords.values()))
        if isinstance(operator.function, torch._ops.HigherOrderOperator):
            arguments = guard_functions(operator.name, arguments, operands)
        reads = [storage for tensor in operands for storage in self.follow(tensor)]
        call = Call(operator, arguments, keywords, operands, reads, **replay)
        try:
            for observer in self.observers:
                observer.before(call)
            result = operator.function(*arguments, **keywords)
        except Exception as error:
            for observer in self.observers:
                observer.failed(call, error)
            raise
        call.results = tensors_in([result])
        call.writes = [storage for tensor in call.results for storage in self.follow(tensor, call)]
        for observer in reversed(self.observers):
            observer.after(call)
        return result

    # Unlike __torch_dispatch__, the saved-tensor hooks are called with the mode still on.

    def pack(self, tensor: torch.Tensor) -> Any:
        was_in_observer, self._thread.is_in_observer = self._thread.is_in_observer, True
        try:
            self.follow(tensor)
            # Autograd holds a leaf itself, and so sees a later `leaf.data = ...`. An output that
            # held its own graph would never be freed.
            is_held = tensor.is_leaf and not any(each.may_drop(tensor) for each in self.observers)
            kept = tensor if is_held else tensor.detach()
            notes = [(observer, observer.save(tensor, kept)) for observer in self.observers]
            return kept, tensor._version, notes
        finally:
            self._thread.is_in_observer = was_in_observer

    def unpack(self, packed: Any) -> torch.Tensor:
        kept: torch.Tensor
        kept, version, notes = packed
        if kept._version != version:  # PyTorch leaves this check to whoever sets the hooks
            node = torch._C._current_autograd_node()
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: {node.name() if node else 'the backward pass'} needs version "
                f"{version}, not {kept._version}"
            )
        was_in_observer, self._thread.is_in_observer = self._thread.is_in_observer, True
        try:
            for observer, note in notes:
                kept = observer.load(kept, note)
            return kept
        finally:
            self._thread.is_in_observer = was_in_observer


def current_tracker() -> Tracker | None:
    modes = _get_current_dispatch_mode_stack()
    return next((mode for mode in modes if isinstance(mode, Tracker)), None)


def stop_observing() -> None:
    if tracker := current_tracker():
        tracker.observers = []


os.register_at_fork(after_in_child=stop_observing)  # in a data loader's worker


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Reports to the observer, beginning with the storages that an outer block follows."""
    with ExitStack() as stack:
        tracker = current_tracker()
        if not tracker:
            tracker = Tracker()
            stack.callback(tracker.storages.clear)
            stack.enter_context(running_eagerly())
            stack.enter_context(
                torch.autograd.graph.saved_tensors_hooks(tracker.pack, tracker.unpack)
            )
            stack.enter_context(tracker)
        observer.tracker, others = tracker, tracker.observers
        tracker.observers = sorted([*others, observer], key=lambda each: not each.frees_memory)
        stack.callback(setattr, tracker, "observers", others)
        for storage in list(tracker.storages.values()):
            observer.born(storage, None)
        yield
