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
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager

from ..library import Error
from ..tensors import tensors_in
from ..tracking.operators import Call, Operator, operator_of
from ..tracking.tracker import Storage, Tracker
from .costs import map_arguments

Memory = torch.UntypedStorage

# Their results hold arbitrary bytes, or depend on the order of atomic writes or on hidden state.
UNREPEATABLE = re.compile(
    r".*empty.*|_?(unsafe_)?index_(put|add|copy|reduce).*|scatter.*|put_?|max_unpool.*|bincount"
    r"|histc|.*ctc_loss|_cudnn_rnn|miopen_rnn|_foreach.*"
)
# A custom autograd function hands such tensors to kernels that write to them unseen.
BUFFERS = re.compile(r"(new_)?(zeros|ones|full)(_like)?|clone")
# These can change between the forward and the backward pass, and change what a kernel returns.
SETTINGS: tuple[tuple[Any, Any], ...] = (
    (torch.is_grad_enabled, torch._C._set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled),
    (torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled),
)
BYTE_TIME, CALL_TIME = 10, 10**7  # to move a byte and to call an operator, in the time of a FLOP
MOST_CALLS_WITHOUT_A_SAVE = 1000
# A backward pass with is_grads_batched runs in this mode, which refuses random operators.
BATCHED_GRADIENTS = torch._C.DispatchKeySet(torch._C._dispatch_key_parse("VmapMode"))
EMPTY = operator_of(torch.ops.aten.empty_strided.default)


@dataclass(eq=False)
class Value:
    storage: Storage
    version: int  # a tensor with a higher one was written behind the dispatcher's back
    recipe: Recipe | None = None
    memory: Memory | None = None  # of a root, and of a saved value unless it is dropped
    saves: set[View] = field(default_factory=set)  # that autograd still holds
    saved_at: int = 0  # the backward pass asks for the latest first
    tensor: torch.Tensor | None = None  # of a root: the one whose version was taken
    checksum: int | None = None  # of an input, in case NumPy is later given its memory

    def was_changed(self) -> bool:
        if self.tensor is None:
            return False
        may_differ = self.checksum is not None and not is_private(self.memory)
        differs = may_differ and self.checksum != checksum_of(self.tensor)
        return differs or self.tensor._version != self.version


class View:
    """A tensor without its memory. It has no value if its contents do not matter."""

    def __init__(self, tensor: torch.Tensor, value: Value | None) -> None:
        self.value = value
        self.kind: dict[str, Any] = {"dtype": tensor.dtype, "device": tensor.device}
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()


@dataclass(eq=False)
class Recipe:
    operator: Operator
    arguments: Any  # positional ones, and pairs for keywords, with views in place of tensors
    inputs: list[Value]
    order: int
    settings: list[tuple[Any, Any, Any]]  # each a getter, a setter and what was got
    time: int = 0  # an estimate, which only ranks recipes
    writes: list[Storage] = field(default_factory=list)
    outputs: dict[int, weakref.ref[Value]] = field(default_factory=dict)  # by index in `writes`


@dataclass(eq=False)
class Forward:
    """A forward pass. It keeps its values for as long as autograd may yet save them."""

    values: list[Value] = field(default_factory=list)
    unsaved: set[Storage] = field(default_factory=set)  # of its results that have no recipe
    saves: int = 0  # 0 once it is closed
    releases: int = 0
    calls: int = 0  # since the last save

    def close_if_over(self) -> None:
        """Without a backward pass, it ends when half of its graph is gone or it stops saving."""
        if 2 * self.releases >= self.saves or self.calls > MOST_CALLS_WITHOUT_A_SAVE:
            self.close()

    def close(self) -> None:
        self.values, self.unsaved, self.saves = [], set(), 0


@dataclass(slots=True, eq=False)
class Handle:
    """Lives as long as autograd holds a saved tensor. Only one that can be dropped has a view."""

    forward: Forward
    view: View | None = None

    def __del__(self) -> None:
        self.forward.releases += 1
        self.forward.close_if_over()
        if self.view and (value := self.view.value):
            value.saves.remove(self.view)
            if value.recipe and not value.saves:
                value.memory = None


class History:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.forward, self._clock = tracker, Forward(), itertools.count()
        #: What each storage holds now.
        self.values: weakref.WeakValueDictionary[Storage, Value] = weakref.WeakValueDictionary()
        self.saved: weakref.WeakSet[Value] = weakref.WeakSet()
        self.replaying: dict[Value, Memory | None] = {}  # what the running replay still needs

    # ---- Going forward

    def begin(self, call: Call) -> Recipe | None:
        """The recipe of an operator that is about to run, if it will be safe to replay."""
        if not self.forward.saves or not can_replay(call):
            return None
        unread = set(map(id, call.unread()))
        views = {
            id(each): View(each, None if id(each) in unread else self._read(each))
            for each in call.operands
        }
        target = views[id(call.operands[0])].value if call.operator.mutated else None
        if target and not target.recipe:  # a replay would overwrite a root
            return None
        inputs = [view.value for view in views.values() if view.value]
        for root in (each for each in inputs if each.tensor is not None):
            root.checksum = root.checksum or checksum_of(root.tensor)
        arguments = call.arguments, tuple(call.keywords.items())
        arguments = map_arguments(lambda each: views.get(id(each), each), arguments)
        settings = [(get, put, get()) for get, put in SETTINGS]
        if call.operator.is_random:
            source = generator_of(call)
            put_state = lambda copy: source.set_state(copy.get_state())
            settings.append((source.clone_state, put_state, source.clone_state()))
        return Recipe(call.operator, arguments, inputs, next(self._clock), settings)

    def finish(self, call: Call, recipe: Recipe | None) -> None:
        """Gives a new value to each storage that the operator wrote."""
        if recipe:
            size = sum(storage.bytes for storage in call.writes)
            moved = size + sum(tensor.nbytes for tensor in call.operands)
            recipe.writes, recipe.time = call.writes, call.flops + BYTE_TIME * moved + CALL_TIME
            # To hold a large root that the plain loop would free is no saving.
            sources = {value.storage for value in recipe.inputs}
            held = sum(storage.bytes for storage in sources & self.forward.unsaved)
            if 2 * held > size or not all(map(is_plain, call.results)):
                recipe = None
        for tensor in call.overwritten() if recipe or self.values else ():
            for storage in self.tracker.find(tensor):
                old = self.values.pop(storage, None)
                if recipe and storage in call.writes:
                    new = self._add(storage, recipe)
                    # PyTorch counts a write in the version only once the operator has returned.
                    new.version = max(tensor._version + 1, old.version if old else 0)
                    # What was saved changes too, as when an LSTM cell writes its gates in turn.
                    if old and old.saves:
                        for view in list(old.saves):
                            self._keep(view, new, old.memory)
                        old.saves, old.memory = set(), None
                elif old and old.recipe and self.forward.saves:
                    self.forward.unsaved.add(storage)
        if self.forward.saves:
            for storage in (each for each in call.writes if each not in call.reads):
                if recipe:
                    self._add(storage, recipe)
                else:
                    self.forward.unsaved.add(storage)
            self.forward.calls += 1
            self.forward.close_if_over()

    def _add(self, storage: Storage, recipe: Recipe) -> Value:
        value = self.values[storage] = Value(storage, 0, recipe)
        recipe.outputs[recipe.writes.index(storage)] = weakref.ref(value)
        self.forward.values.append(value)
        self.forward.unsaved.discard(storage)
        return value

    def _read(self, tensor: torch.Tensor) -> Value | None:
        """The value that the tensor views. It is a new root if its contents are not known."""
        for storage in self.tracker.find(tensor):
            value = self.values.get(storage)
            if (
                not value
                or value.was_changed()
                or (value.recipe and tensor._version > value.version)
            ):
                memory = tensor.untyped_storage()
                value = Value(storage, tensor._version, memory=memory, tensor=tensor)
                self.values[storage] = value
            return value
        return None

    def save(self, tensor: torch.Tensor, kept: torch.Tensor) -> Handle:
        if not self.forward.saves:
            self.forward = Forward()
        self.forward.saves, self.forward.calls = self.forward.saves + 1, 0
        self.forward.unsaved.difference_update(self.tracker.find(tensor))
        value = self._read(tensor) if is_plain(tensor) and kept is not tensor else None
        if not (value and value.recipe):
            return Handle(self.forward)
        view = View(tensor, value)
        self._keep(view, value, tensor.untyped_storage())
        point(kept)  # it now only shares the version counter
        return Handle(self.forward, view)

    def _keep(self, view: View, value: Value, memory: Memory | None) -> None:
        view.value, value.memory, value.saved_at = value, memory, next(self._clock)
        value.saves.add(view)
        self.saved.add(value)

    # ---- Going back

    def is_intact(self, value: Value) -> bool:
        """Whether its storage holds what its recipe would make."""
        memory = value.storage.reference()
        return self.values.get(value.storage) is value and memory is not None and is_private(memory)

    def replay(self, target: Value) -> None:
        """Runs the recipes that lead to a dropped value, in their first order and each once."""
        recipes, waiting = set(), [target]
        while waiting:
            value = waiting.pop()
            if not value.recipe:
                self.replaying[value] = value.memory
            elif self.is_intact(value):
                self.replaying[value] = value.storage.reference()
            elif value.recipe not in recipes:
                recipes.add(value.recipe)
                waiting += value.recipe.inputs
        uses = Counter([target, *(value for recipe in recipes for value in recipe.inputs)])
        try:
            for recipe in sorted(recipes, key=lambda each: each.order):
                self._run(recipe)
                uses.subtract(recipe.inputs)
                self.replaying = {each: at for each, at in self.replaying.items() if uses[each]}
            target.memory = self.replaying[target]
        finally:
            self.replaying = {}

    def _run(self, recipe: Recipe) -> None:
        with (
            torch._C._AutoDispatchBelowADInplaceOrView(),
            torch._C._DisableAutocast(),
            torch._C._ExcludeDispatchKeyGuard(BATCHED_GRADIENTS),
        ):
            arguments, pairs = map_arguments(self._make, recipe.arguments)
            with restored(recipe.settings):
                result = self.tracker.run(
                    recipe.operator, arguments, dict(pairs), is_replay=True, replaces=recipe.writes
                )
        storages = [each for tensor in tensors_in([result]) for each in self.tracker.find(tensor)]
        for index, reference in recipe.outputs.items():
            value, memory = reference(), storages[index].reference()
            if value and memory is not None:
                self.replaying.setdefault(value, memory)
                if value.saves and value.memory is None:  # the target, or one soon to be wanted
                    value.memory, value.storage = memory, storages[index]
                    self.values[value.storage] = value

    def _make(self, view: Any) -> Any:
        if not isinstance(view, View):
            return view
        if not view.value:
            return self.tracker.run(EMPTY, view.layout[1:], view.kind, is_replay=True)
        if view.value.was_changed():
            raise Error(
                f"the backward pass needs a tensor of shape {view.value.storage.shape} that has "
                "been changed by NumPy, by another thread or outside the budget's block"
            )
        return point(torch.empty(0, **view.kind), self.replaying[view.value], *view.layout)


@contextmanager
def restored(settings: list[tuple[Any, Any, Any]]) -> Iterator[None]:
    """Puts PyTorch's global state as it was when an operator first ran, for a while."""
    with ExitStack() as stack:
        for get, put, earlier in settings:
            if (current := get()) != earlier:
                stack.callback(put, current)
                put(earlier)
        yield


def point(tensor: Any, *view: Any) -> Any:
    """Makes the tensor a view of other memory, or of none, and leaves its version alone."""
    unseen: Any = torch._C._DisableTorchDispatch()
    if isinstance(tensor, FakeTensor):  # whose cache of calls would keep the memory alive
        unseen = in_kernel_invocation_manager(tensor.fake_mode)
    with unseen, torch._C._AutoDispatchBelowADInplaceOrView():
        return tensor.set_(*view)


# ---- What is safe to replay


def can_replay(call: Call) -> bool:
    operator = call.operator
    # Both are off in a custom autograd function's forward, unlike under no_grad.
    is_custom = not torch.is_grad_enabled() and not torch._C._is_fwd_grad_enabled()
    return (
        (not BUFFERS.fullmatch(operator.name) if is_custom else torch.is_grad_enabled())
        and operator.is_builtin
        and operator.mutated in ([], ["self"])
        and not (operator.reshapes or UNREPEATABLE.fullmatch(operator.name))
        and all(is_plain(each) and is_watched(each) for each in call.operands)
        and not (operator.is_random and generator_of(call) is None)
    )


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a storage, an offset, a shape and strides say all about it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter, FakeTensor)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
        and not (tensor.is_inference() or tensor._is_zerotensor())
    )


def is_private(memory: Any) -> bool:
    """PyTorch marks memory that it shares with NumPy, which could write to it unseen."""
    return bool(memory.resizable())


def is_watched(tensor: Any) -> bool:
    """Weights mapped from a file and a data loader's batches are shared, but nobody writes them."""
    return is_private(tensor.untyped_storage()) or tensor.is_shared() or is_weight(tensor)


def is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)


def checksum_of(tensor: Any) -> int | None:
    """Weights are left out, since they are large and nobody edits them between the passes."""
    is_input = type(tensor) is torch.Tensor and tensor.is_leaf and not is_weight(tensor)
    if not (is_input and tensor.is_cpu):
        return None
    last = sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride()))
    span = ctypes.c_char * ((last + 1) * tensor.element_size())
    return zlib.crc32(span.from_address(tensor.data_ptr()))


def generator_of(call: Call) -> Any:
    device = call.keywords.get("device") or call.operands[0].device
    defaults = getattr(getattr(torch, device.type, None), "default_generators", None)
    default = defaults[device.index] if defaults and device.index is not None else None
    return call.argument("generator") or (
        torch.default_generator if device.type == "cpu" else default
    )
