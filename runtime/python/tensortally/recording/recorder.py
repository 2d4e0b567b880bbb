"""Follows a loop's storages, and works out whose each is and why it is kept."""

import bisect
import re
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .journal import Block, Claim, Journal, Operation, Place
from .leaks import Leaks, Pass, users_line
from .tensors import device_name, dtype_name, parts_of, shape_of, tensors_in, traits_of

MOST_MARKS = 1 << 16
MOST_CLAIMS = 8
OUTSIDE = Place("", None, "load")
CATEGORIES = {"load": "input", "backward": "gradient", "update": "workspace"}
SCRATCH_NOTE = (
    "The recording cannot see operators' own scratch or the allocator's rounding, so the real peak "
    "can be higher. What was made before it began counts from its first use, but for the module's "
    "and the optimizer's tensors."
)
REASONS = {
    "weight": "it belongs to the module, which holds it for the whole run",
    "optimizer": "the optimizer keeps it from step to step",
    "weight_gradient": "it is a weight's gradient, which stays until zero_grad() clears it",
}

Saved = tuple[torch.Tensor, int, Claim, Pass | None]  # with its version


@dataclass
class Call:
    """A module's forward, while it runs."""

    layer: str
    module: torch.nn.Module
    first_id: int
    is_first: bool
    inputs: dict[str, None] = field(default_factory=dict)
    computes: bool = False


class Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.forward: Pass | None = None
        self.updates = 0  # the optimizers' steps that are running


class Recorder:
    def __init__(self, journal: Journal, module: torch.nn.Module, optimizers: list[Any]) -> None:
        self.journal, self.module, self.optimizers = journal, module, optimizers
        self.leaks = Leaks()
        self.thread = Thread()
        self._stepper = optimizers[-1] if optimizers else None
        self._paths = {id(each): path for path, each in module.named_modules() if path}
        self._called: set[str] = set()
        self._blocks: dict[int, Block] = {}  # by the id of their storage
        self._last_id = 0
        self._last_place = OUTSIDE
        self._step_ns = 0
        self._last_pass: Pass | None = None
        # Autograd numbers its functions as they are made: from each number on, which layer's are.
        self._marks: list[tuple[int, str]] = []
        journal.add("note", None, {"text": SCRATCH_NOTE})
        self._name_state(setup=True)
        journal.step = 1

    # ---- Storages

    def _find(self, tensor: torch.Tensor) -> Iterator[Block]:
        for part in parts_of(tensor):
            if block := self._blocks.get(id(part.untyped_storage())):
                yield block

    def _follow(self, tensor: torch.Tensor, place: Place, category: str, ns: int) -> list[Block]:
        """The tensor's blocks. Any that are new, or have been resized, are allocated now."""
        blocks = []
        for part in parts_of(tensor):
            storage = part.untyped_storage()
            key, size = id(storage), storage.nbytes()
            block = self._blocks.get(key)
            if block and block.bytes != size:
                self._free(key)
                block = None
            if not block and size:
                block = self._blocks[key] = self._describe(part, size, place, category)
                block.watcher = weakref.ref(storage, lambda _, key=key: self._free(key))  # type: ignore[misc]
                self.journal.add("alloc", place, block, ns)
            if block:
                blocks.append(block)
        return blocks

    def _meet(self, tensor: torch.Tensor, place: Place, ns: int) -> list[Block]:
        """Follows a tensor that is handed in, and so may be one that we did not see made."""
        if type(tensor) is torch.nn.Parameter:
            return self._follow(tensor, Place(place.op, None, "load"), "weight", ns)
        if place.phase in ("backward", "update"):
            return self._follow(tensor, place, CATEGORIES[place.phase], ns)
        return self._follow(tensor, OUTSIDE, "input", ns)

    def _describe(self, part: torch.Tensor, size: int, place: Place, category: str) -> Block:
        self._last_id += 1
        name = place.op or category
        if place.operator and place.operator != place.op:
            name += "." + place.operator.rpartition("::")[2]
        return Block(
            self._last_id,
            int(size),
            shape_of(part, size),
            dtype_name(part.dtype),
            device_name(part.device),
            place,
            name,
            place.op or category,
            category,
        )

    def _free(self, key: int) -> None:
        if block := self._blocks.pop(key, None):
            block.watcher = None
            self.journal.add("free", self._last_place, block)

    def _name(self, tensor: Any, name: str, layer: str, category: str, setup: bool) -> None:
        place = Place(layer, None, "setup" if setup else "load")
        for block in self._follow(tensor, place, category, self.journal.now()):
            if not block.is_named or block.category != category:
                block.name, block.layer, block.category = name, layer, category
                block.why, block.is_named = REASONS[category], True

    def _name_state(self, setup: bool = False) -> None:
        """Weights, their gradients and the optimizers' state are found where they are kept."""
        root = type(self.module).__name__
        owned = [*self.module.named_parameters(), *self.module.named_buffers()]
        known = {id(tensor) for _, tensor in owned}
        stepped = (p for each in self.optimizers for g in each.param_groups for p in g["params"])
        owned += [(f"parameter{i}", p) for i, p in enumerate(stepped) if id(p) not in known]
        for name, tensor in owned:
            layer = name.rpartition(".")[0] or root
            self._name(tensor, name, layer, "weight", setup)
            if tensor.is_leaf and tensor.grad is not None:
                self._name(tensor.grad, f"{name}.grad", layer, "weight_gradient", setup)
            for optimizer in self.optimizers:
                for key, value in optimizer.state.get(tensor, {}).items():
                    for slot in tensors_in([value]):
                        self._name(slot, f"{name}.{key}", layer, "optimizer", setup)

    # ---- Operators

    def _place(self, operator: str | None) -> Place:
        thread, node = self.thread, torch._C._current_autograd_node()
        if thread.calls:
            return Place(thread.calls[-1].layer, operator, "recompute" if node else "forward")
        if node is not None:
            return Place(self._layer_of(node) or node.name(), node.name(), "backward")
        if thread.updates and not torch.is_grad_enabled():
            return Place("optimizer", operator, "update")
        return Place(operator or "", operator, "forward")

    def _layer_of(self, node: Any) -> str:
        if hasattr(node, "variable"):  # it accumulates a leaf's gradient
            return next((block.layer for block in self._find(node.variable)), "")
        index = bisect.bisect_right(self._marks, node._sequence_nr(), key=lambda mark: mark[0])
        return self._marks[index - 1][1] if index else ""

    def _mark(self) -> None:
        number, calls = torch._C._autograd._get_sequence_nr(), self.thread.calls
        if not self._marks or number >= self._marks[-1][0]:  # each thread has its own count
            self._marks.append((number, calls[-1].layer if calls else ""))
        if len(self._marks) > 2 * MOST_MARKS:
            del self._marks[:MOST_MARKS]

    def run(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        action, is_view, mutates = traits_of(function)
        if is_view:
            return function(*arguments, **keywords)
        place = self._place(action)
        if mutates and place.phase == "update":  # they are many, and allocate nothing
            self._last_place = place
            return function(*arguments, **keywords)
        operands, began = tensors_in((*arguments, *keywords.values())), self.journal.now()
        reads = [block for each in operands for block in self._meet(each, place, began)]
        try:
            result = function(*arguments, **keywords)
        except RuntimeError as error:
            self._note_refusal(str(error), place, reads)
            raise
        duration, results = self.journal.now() - began, tensors_in([result])
        if place.phase == "forward" and not self.thread.calls:
            if all(block.category == "input" for block in reads):
                place = place._replace(phase="load")
            if torch.is_grad_enabled():
                self.leaks.add_results(results, operands, self.journal.step)
        category = CATEGORIES.get(place.phase, "activation")
        last_id = self._last_id
        writes = [block for each in results for block in self._follow(each, place, category, began)]
        if place.phase == "backward":
            self._name_gradients(place, reads + writes, adds_up=action == "aten::add")
        if self._last_id != last_id or mutates:
            self._add_operation(place, Operation(action, reads, writes, duration), began)
        self._last_place = place
        return result

    def _add_operation(self, place: Place, operation: Operation, began: int) -> None:
        if self.thread.calls:
            self._connect(self.thread.calls[-1], operation.reads, operation.writes)
        self.journal.add("op", place, operation, began)
        if self.journal.is_full():
            self.journal.write()

    def _name_gradients(self, place: Place, blocks: list[Block], adds_up: bool) -> None:
        node: Any = torch._C._current_autograd_node()
        weight = next(self._find(node.variable), None) if hasattr(node, "variable") else None
        for block in blocks:
            if block.category != "gradient":
                continue
            if weight and weight.category == "weight":
                block.name, block.layer = f"{weight.name}.grad", weight.layer
                block.category = "weight_gradient"
            elif block.place.op != place.op and not block.is_named and not adds_up:
                # As in our own traces, conv1.grad is the gradient that conv1's backward step takes.
                block.name, block.layer, block.is_named = f"{place.op}.grad", place.op, True

    def _note_refusal(self, message: str, place: Place, reads: list[Block]) -> None:
        if found := re.search(r"ried to allocate ([\d.]+) (bytes|KiB|MiB|GiB)", message):
            size = float(found[1]) * 1024 ** ["bytes", "KiB", "MiB", "GiB"].index(found[2])
            devices = (block.device for block in reads)
            about = {"name": place.op, "bytes": int(size), "device": next(devices, None)}
            category = CATEGORIES.get(place.phase, "activation")
            self.journal.add("refused", place, {**about, "category": category})

    # ---- What backward steps wait for

    def save(self, tensor: torch.Tensor) -> Saved:
        thread = self.thread
        claim = Claim(thread.calls[-1].layer if thread.calls else "the loss")
        for block in self._meet(tensor, self._place(None), self.journal.now()):
            if block.category in ("activation", "input"):
                if thread.forward and not block.claims:
                    thread.forward.saved_bytes += block.bytes
                if len(block.claims) < MOST_CLAIMS:
                    block.claims.append(claim)
        # An output that held its own graph would never be freed.
        saved = tensor if type(tensor) is torch.nn.Parameter else tensor.detach()
        return saved, tensor._version, claim, thread.forward

    @staticmethod
    def restore(packed: Saved) -> torch.Tensor:
        tensor, version, claim, forward = packed
        node = torch._C._current_autograd_node()
        claim.function = node.name() if node is not None else claim.function
        if tensor._version != version:  # PyTorch leaves this check to whoever sets such hooks
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                f"inplace operation: {claim} needs version {version}, not {tensor._version}"
            )
        if forward:
            forward.went_backward = True
        return tensor

    # ---- Modules

    def enter_module(self, module: torch.nn.Module, arguments: tuple[Any, ...]) -> None:
        thread = self.thread
        layer = self._paths.get(id(module))
        is_ours = layer is not None or module is self.module
        if is_ours and not thread.forward and torch._C._current_autograd_node() is None:
            self._begin_pass(module, arguments)
        layer = layer or type(module).__name__
        thread.calls.append(Call(layer, module, self._last_id + 1, layer not in self._called))
        self._called.add(layer)
        self._mark()

    def _begin_pass(self, module: torch.nn.Module, arguments: tuple[Any, ...]) -> None:
        last = self._last_pass
        is_over = last and (last.went_backward or not last.saved_bytes or not last.training)
        if not self._stepper and module is self.module and is_over:
            self.end_step()
        self._last_pass = self.thread.forward = Pass(
            users_line(), self.journal.step, module.training
        )
        self.leaks.add_pass(self._last_pass)
        for tensor in tensors_in(arguments):
            for block in self._follow(tensor, OUTSIDE, "input", self.journal.now()):
                if block.category == "input":
                    block.name = block.layer = block.writer = "input"
                    self._declare("input", "input", tensor, [], 0)

    def leave_module(self, module: torch.nn.Module, _: Any, output: Any) -> None:
        thread = self.thread
        if not thread.calls or thread.calls[-1].module is not module:
            return  # it was entered before the recording was
        call, outputs = thread.calls.pop(), tensors_in([output])
        self._mark()
        for tensor in outputs:
            for block in self._find(tensor):
                if (
                    block.id >= call.first_id
                    and not block.is_named
                    and block.category == "activation"
                ):
                    block.name = block.layer = call.layer
                    block.shape = shape_of(tensor, block.bytes) or block.shape
                    block.is_named = True
        if call.is_first and call.computes and outputs:
            count = sum(each.numel() for each in module.parameters(recurse=False))
            self._declare(call.layer, type(module).__name__, outputs[0], list(call.inputs), count)
        if not thread.calls:
            thread.forward = None
            self.leaks.add_results(outputs, [], self.journal.step)

    @staticmethod
    def _connect(call: Call, reads: list[Block], writes: list[Block]) -> None:
        """For the page's drawing of the network, in which a module appears once."""
        sources = [block.writer for block in reads if block.writer]
        call.computes = True
        call.inputs.update(dict.fromkeys(source for source in sources if source != call.layer))
        for block in writes:
            if block.category == "activation":
                block.writer = call.layer if call.is_first else next(iter(sources), None)

    def _declare(self, name: str, kind: str, output: Any, inputs: list[str], count: int) -> None:
        if name == "input" and name in self._called:
            return
        self._called.add(name)
        sides = [] if output.is_nested else [int(side) for side in output.shape[1:]]
        shape = [*sides[1:], sides[0]] if len(sides) == 3 else [1, 1, 1, *sides][-3:]
        about = {"name": name, "kind": kind, "inputs": inputs, "shape": shape, "parameters": count}
        self.journal.add("layer", None, about)

    # ---- Steps

    def enter_optimizer(self, optimizer: Any, *_: Any) -> None:
        self.thread.updates += 1
        if all(optimizer is not each for each in self.optimizers):
            self.optimizers.append(optimizer)
            self._stepper = self._stepper or optimizer

    def leave_optimizer(self, optimizer: Any, *_: Any) -> None:
        self.thread.updates -= 1
        if optimizer is self._stepper and not self.thread.updates:
            self.end_step()

    def _review(self, is_end: bool) -> None:
        self._name_state()
        for finding in self.leaks.look(self.journal.step, is_end):
            self.journal.add("note", None, {"text": finding, "leak": True})

    def end_step(self) -> None:
        self._review(is_end=False)
        now, in_use = self.journal.now(), sum(block.bytes for block in list(self._blocks.values()))
        mode = "train" if self.module.training else "infer"
        about = {"mode": mode, "in_use_bytes": in_use, "duration_ns": now - self._step_ns}
        self.journal.add("step", None, about)
        self.journal.write()
        self.journal.step += 1
        self._step_ns, self._last_pass = now, None

    def finish(self, failed: bool) -> None:
        if not self._stepper and self._last_pass and not failed:
            self.end_step()
        self._review(is_end=not failed)
        while self._blocks:
            self._blocks.popitem()[1].watcher = None
        self.journal.step -= 1  # the last whole one
        self.journal.add("stop", None, {})
        self.journal.write()
