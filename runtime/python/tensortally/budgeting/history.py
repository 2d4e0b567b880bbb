"""How each tensor of a forward pass was made, so that it can be made again.

A `Value` is what a storage holds between two writes. It has a `Recipe`, the operator that made it
from other values, or else it is a root, which keeps its memory: a weight, an input, or the result
of an operator that cannot be replayed. Strong references point only to earlier values, so the
history goes when autograd lets go of the tensors that it saved.
"""

from __future__ import annotations

import ctypes
import itertools
import re
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager

from ..library import Error
from ..tracker import Call, Storage, Tracker
from .operators import argument_of, map_arguments, operator_of, unread_by, written_by

Memory = torch.UntypedStorage

# These can change between the forward and the backward pass, and change what a kernel returns.
SETTINGS: tuple[tuple[Any, Any], ...] = (
    (torch.is_grad_enabled, torch._C._set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled),
    (torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled),
)
# A custom autograd function hands such tensors to kernels that write to them unseen.
BUFFERS = re.compile(r"(new_)?(zeros|ones|full)(_like)?|clone")
# The time that it takes to move a byte and to call an operator, in that of a FLOP.
BYTE_TIME, CALL_TIME = 10, 10**7
MOST_CALLS_WITHOUT_A_SAVE = 1000


@dataclass(eq=False)
class Value:
    storage: Storage
    version: int  # a tensor with a higher one was written behind the dispatcher's back
    recipe: Recipe | None = None
    is_current: bool = True  # whether `storage` still holds it
    saved: Callable[[], Saved | None] = lambda: None  # a weak reference
    memory: Memory | None = None  # of a root
    tensor: torch.Tensor | None = None  # of a root: the one whose version was taken
    checksum: int | None = None  # of an input, in case NumPy is later given its memory

    def find_memory(self) -> Memory | None:
        if not self.recipe:
            return self.memory
        memory = self.storage.reference() if self.is_current else None
        return memory if memory is not None and is_private(memory) else None

    def is_kept(self) -> bool:
        return (saved := self.saved()) is not None and saved.memory is not None

    def was_changed(self) -> bool:
        if self.tensor is None or self.memory is None:
            return False
        may_differ = self.checksum is not None and not is_private(self.memory)
        differs = may_differ and self.checksum != checksum_of(self.tensor)
        return differs or self.tensor._version != self.version


@dataclass(eq=False)
class Saved:
    """A storage that autograd has saved, through any number of views."""

    value: Value | None  # None if what it now holds cannot be recomputed
    memory: Memory | None  # None while it is dropped
    order: int = 0  # the backward pass asks for the highest first


class View:
    """A tensor without its memory. It has no value if its contents do not matter."""

    def __init__(self, tensor: torch.Tensor, value: Value | None) -> None:
        self.value, self.dtype, self.device = value, tensor.dtype, tensor.device
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def make(self, memories: dict[Value, Memory], tracker: Tracker) -> Any:
        if not self.value:
            kind, allocate = (
                {"dtype": self.dtype, "device": self.device},
                torch.ops.aten.empty_strided,
            )
            return tracker.run(allocate.default, self.layout[1:], kind, is_replay=True)
        if self.value.was_changed():
            raise Error(
                f"the backward pass needs a tensor of shape {self.value.storage.shape} that has "
                "been changed by NumPy, by another thread or outside the budget's block"
            )
        empty = torch.empty(0, dtype=self.dtype, device=self.device)
        return point(empty, memories[self.value], *self.layout)


@dataclass(eq=False)
class Recipe:
    function: Any
    arguments: Any  # positional ones, and pairs for keywords, with views in place of tensors
    inputs: list[Value]
    order: int
    generators: tuple[torch.Generator, ...]  # the one that it draws from, and a copy from before
    settings: list[Any]
    flops: int = 0
    time: int = 0  # an estimate, which only ranks recipes
    writes: list[Storage] = field(default_factory=list)
    outputs: dict[int, weakref.ref[Value]] = field(default_factory=dict)  # by index in `writes`

    @contextmanager
    def conditions(self) -> Iterator[None]:
        """Puts PyTorch's global state as it was when the operator first ran, for a while."""
        with ExitStack() as stack:
            for (get, put), setting in zip(SETTINGS, self.settings):
                if get() != setting:
                    stack.callback(put, get())
                    put(setting)
            if self.generators:
                generator, copy = self.generators
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(copy.get_state())
            yield


@dataclass(eq=False)
class Forward:
    """A forward pass. It keeps its values for as long as autograd may yet save them."""

    values: list[Value] = field(default_factory=list)
    unsaved: set[Storage] = field(default_factory=set)  # of its results that have no recipe
    saves: int = 0
    releases: int = 0
    calls: int = 0  # since the last save

    def is_open(self) -> bool:
        """Not once half of its graph is gone, as when it only served to evaluate."""
        if self.saves and (
            2 * self.releases >= self.saves or self.calls > MOST_CALLS_WITHOUT_A_SAVE
        ):
            self.close()
        return self.saves > 0

    def close(self) -> None:
        self.values, self.unsaved, self.saves = [], set(), 0


@dataclass(slots=True, eq=False)
class Handle:
    """What autograd holds in place of a tensor."""

    forward: Forward
    tensor: torch.Tensor  # with `saved`, an empty one that only shares the version counter
    version: int
    saved: Saved | None = None
    layout: tuple[Any, ...] = ()

    def __del__(self) -> None:
        self.forward.releases += 1
        self.forward.is_open()


class History:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.forward, self._clock = tracker, Forward(), itertools.count()
        self.values: weakref.WeakValueDictionary[Storage, Value] = weakref.WeakValueDictionary()
        self.saved: weakref.WeakSet[Saved] = weakref.WeakSet()

    def begin(self, call: Call) -> Recipe | None:
        """The recipe of an operator that is about to run, if it will be safe to replay."""
        operator = operator_of(call.function)
        # Both are off in a custom autograd function's forward, unlike under no_grad.
        is_custom = not torch.is_grad_enabled() and not torch._C._is_fwd_grad_enabled()
        is_wanted = not BUFFERS.fullmatch(operator.name) if is_custom else torch.is_grad_enabled()
        if not (self.forward.is_open() and is_wanted and operator.is_repeatable):
            return None
        if not all(is_plain(each) and is_watched(each) for each in call.operands):
            return None
        unread = {id(tensor) for tensor in unread_by(call)}
        views = {
            id(each): View(each, None if id(each) in unread else self._read(each))
            for each in call.operands
        }
        target = views[id(call.operands[0])].value if operator.written else None
        generator = generator_of(call) if operator.is_random else None
        if (target and not target.recipe) or (operator.is_random and not generator):
            return None
        for root in (view.value for view in views.values() if view.value and not view.value.recipe):
            root.checksum = root.checksum or checksum_of(root.tensor)
        arguments = call.arguments, tuple(call.keywords.items())
        return Recipe(
            call.function,
            map_arguments(lambda each: views.get(id(each), each), arguments),
            [view.value for view in views.values() if view.value],
            next(self._clock),
            (generator, generator.clone_state()) if generator else (),
            [get() for get, _ in SETTINGS],
        )

    def finish(self, call: Call, recipe: Recipe | None, flops: int) -> None:
        self.forward.calls += 1
        if recipe:
            size = sum(storage.bytes for storage in call.writes)
            moved = size + sum(tensor.nbytes for tensor in call.operands)
            recipe.writes, recipe.flops = call.writes, flops
            recipe.time = flops + BYTE_TIME * moved + CALL_TIME
            # To hold a large root that the plain loop would free is no saving.
            held = sum(each.bytes for each in call.reads if each in self.forward.unsaved)
            is_worthwhile = 2 * held <= size or not recipe.inputs
            recipe = recipe if is_worthwhile and all(map(is_plain, call.results)) else None
        for tensor in written_by(call) if recipe or self.values else ():
            for storage in self.tracker.find(tensor):
                self._replace(storage, recipe if storage in call.writes else None, tensor)
        for storage in call.writes if self.forward.saves else ():
            if storage not in call.reads:
                self._replace(storage, recipe)

    def _replace(self, storage: Storage, recipe: Recipe | None, written: Any = None) -> None:
        """The storage has new contents. So has what autograd saved of it, as in the plain loop."""
        old, new = self.values.pop(storage, None), None
        if recipe:
            # PyTorch counts a write in the tensor's version once the operator has returned.
            version = 0 if written is None else max(written._version + 1, old.version if old else 0)
            new = self.values[storage] = Value(storage, version, recipe)
            recipe.outputs[recipe.writes.index(storage)] = weakref.ref(new)
            self.forward.values.append(new)
            self.forward.unsaved.discard(storage)
        elif self.forward.saves and (written is None or (old and old.recipe)):
            self.forward.unsaved.add(storage)
        if old:
            old.is_current = False
            if saved := old.saved():
                old.saved, saved.value = lambda: None, new
                if new:
                    new.saved = weakref.ref(saved)

    def _read(self, tensor: torch.Tensor) -> Value | None:
        """The value that the tensor views. It is a new root if nothing is known of it."""
        for storage in self.tracker.find(tensor):
            value = self.values.get(storage)
            if value and (tensor._version > value.version if value.recipe else value.was_changed()):
                self._replace(storage, None)
            root = Value(storage, tensor._version, memory=tensor.untyped_storage(), tensor=tensor)
            return self.values.setdefault(storage, root)
        return None

    def save(self, tensor: torch.Tensor) -> Handle:
        if not self.forward.is_open():
            self.forward = Forward()
        self.forward.saves, self.forward.calls = self.forward.saves + 1, 0
        value = self._read(tensor) if is_plain(tensor) else None
        self.forward.unsaved.difference_update(self.tracker.find(tensor))
        if not (value and value.recipe):  # an output that held its own graph would never be freed
            return Handle(
                self.forward, tensor if tensor.is_leaf else tensor.detach(), tensor._version
            )
        saved = value.saved() or Saved(value, tensor.untyped_storage())
        saved.order, value.saved = next(self._clock), weakref.ref(saved)
        self.saved.add(saved)
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return Handle(self.forward, point(tensor.detach()), tensor._version, saved, layout)


def point(tensor: Any, *view: Any) -> Any:
    """Makes the tensor a view of other memory, or of none, and leaves its version alone."""
    # Fake tensors' cache of calls would keep the memory alive.
    is_fake = isinstance(tensor, FakeTensor)
    unseen = (
        in_kernel_invocation_manager(tensor.fake_mode)
        if is_fake
        else torch._C._DisableTorchDispatch()
    )
    with unseen, torch._C._AutoDispatchBelowADInplaceOrView():
        return tensor.set_(*view)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a storage, an offset, a shape and strides say all about it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter, FakeTensor)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
        and not (tensor.is_inference() or tensor._is_zerotensor())
    )


def is_private(memory: Memory) -> bool:
    """PyTorch marks memory that it shares with NumPy, which could write to it unseen."""
    return bool(memory.resizable())


def is_watched(tensor: Any) -> bool:
    """Weights mapped from a file and a data loader's batches are shared, but nobody writes them."""
    return is_private(tensor.untyped_storage()) or tensor.is_shared() or is_weight(tensor)


def is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)


def checksum_of(tensor: Any) -> int | None:
    """Weights are left out, since they are large and nobody edits them between the passes."""
    if (
        type(tensor) is not torch.Tensor
        or not tensor.is_leaf
        or not tensor.is_cpu
        or is_weight(tensor)
    ):
        return None
    last = sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride()))
    span = ctypes.c_char * ((last + 1) * tensor.element_size())
    return zlib.crc32(span.from_address(tensor.data_ptr()))


def generator_of(call: Call) -> Any:
    device = call.keywords.get("device") or call.operands[0].device
    if device.type == "cpu":
        return argument_of(call, "generator") or torch.default_generator
    defaults = getattr(getattr(torch, device.type, None), "default_generators", None)
    return argument_of(call, "generator") or (
        defaults and device.index is not None and defaults[device.index]
    )
