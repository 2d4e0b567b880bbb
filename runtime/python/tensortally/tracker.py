"""The one dispatch mode and the one pair of saved-tensor hooks, shared by `record` and `budget`.

A `Tracker` follows every storage that an operator reads or makes, and reports to its observers.
Blocks that are nested share a tracker, so their order does not matter.
"""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from .eager import guard_functions, running_eagerly
from .tensors import Traits, parts_of, shape_of, tensors_in, traits_of


@dataclass(eq=False)
class Storage:
    """The memory behind a tensor and its views. One that is resized dies and is born again."""

    bytes: int
    device: torch.device
    dtype: torch.dtype
    shape: list[int] | None
    is_parameter: bool
    reference: "weakref.ref[torch.UntypedStorage]"


@dataclass(slots=True, eq=False)
class Call:
    """One run of an operator. An observer that kept it would keep its tensors alive."""

    function: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    traits: Traits
    operands: list[torch.Tensor]
    reads: list[Storage]
    is_replay: bool = False
    replaces: Sequence[Storage] = ()  # of a replay: what the first run wrote
    flops: int = 0  # of a replay
    results: list[torch.Tensor] = field(default_factory=list)
    writes: list[Storage] = field(default_factory=list)  # the results' storages, new or not


class Observer:
    """What a tracker reports. Operators that an observer itself runs are not reported."""

    tracker: "Tracker"
    #: Whether `save` takes charge of the tensor, and `load` gives it back.
    holds_saved_tensors = False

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

    def save(self, tensor: torch.Tensor) -> Any:
        """Autograd saves a tensor for the backward pass. The result is passed to `load`."""

    def load(self, saved: Any) -> torch.Tensor | None:
        """The backward pass asks for a saved tensor."""
        return None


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
            if not traits_of(func).is_view:
                return self.run(func, args, kwargs or {})
            for observer in self.observers:
                observer.viewing()
        return func(*args, **(kwargs or {}))

    def run(self, function: Any, arguments: Any, keywords: Any, **replay: Any) -> Any:
        """Runs an operator and reports it. To recompute, pass `Call`'s fields of a replay."""
        operands = tensors_in((*arguments, *keywords.values()))
        if isinstance(function, torch._ops.HigherOrderOperator):
            arguments = guard_functions(function.name(), arguments, operands)
        reads = [storage for tensor in operands for storage in self.follow(tensor)]
        call = Call(function, arguments, keywords, traits_of(function), operands, reads, **replay)
        try:
            for observer in self.observers:
                observer.before(call)
            result = function(*arguments, **keywords)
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
            saved = [(observer, observer.save(tensor)) for observer in self.observers]
            if any(observer.holds_saved_tensors for observer in self.observers):
                return None, 0, saved
            # An output that held its own graph would never be freed.
            kept = tensor if type(tensor) is torch.nn.Parameter else tensor.detach()
            return kept, tensor._version, saved
        finally:
            self._thread.is_in_observer = was_in_observer

    def unpack(self, packed: Any) -> torch.Tensor:
        tensor: torch.Tensor
        tensor, version, saved = packed
        if tensor is not None:
            check_version(tensor._version, version)
        was_in_observer, self._thread.is_in_observer = self._thread.is_in_observer, True
        try:
            for observer, each in saved:
                if (loaded := observer.load(each)) is not None:
                    tensor = loaded
            return tensor
        finally:
            self._thread.is_in_observer = was_in_observer


def check_version(version: int, saved_version: int) -> None:
    """PyTorch leaves this check to whoever sets saved-tensor hooks."""
    if version != saved_version:
        node = torch._C._current_autograd_node()
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            f"operation: {node.name() if node else 'the backward pass'} needs version "
            f"{saved_version}, not {version}"
        )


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
        # A budget frees memory before an operator, which must not count as the operator's time.
        is_first = observer.holds_saved_tensors
        tracker.observers = [observer, *others] if is_first else [*others, observer]
        stack.callback(setattr, tracker, "observers", others)
        for storage in list(tracker.storages.values()):
            observer.born(storage, None)
        yield
