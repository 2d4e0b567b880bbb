"""Follows a loop's storages, and works out whose each is and why it is kept."""

import bisect
import re
import threading
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import tracker
from ..tensors import device_name, dtype_name, shape_of, tensors_in
from .journal import Block, Claim, Journal, Operation, Place
from .leaks import Leaks, Pass, users_line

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

Saved = tuple[Claim, Pass | None]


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
        self.place, self.began = OUTSIDE, 0  # of the operator that is running
        self.updates = 0  # the optimizers' steps that are running


class Recorder(tracker.Observer):
    def __init__(self, journal: Journal, module: torch.nn.Module, optimizers: list[Any]) -> None:
        self.journal, self.module, self.optimizers = journal, module, optimizers
        self.leaks = Leaks()
        self.thread = Thread()
        self._stepper = optimizers[-1] if optimizers else None
        self._paths = {id(each): path for path, each in module.named_modules() if path}
        self._called: set[str] = set()
        self._blocks: dict[tracker.Storage, Block] = {}
        self._last_id = 0
        self._last_place = OUTSIDE
        self._step_ns = 0
        self._last_pass: Pass | None = None
        # Autograd numbers its functions as they are made: from each number on, which layer's are.
        self._marks: list[tuple[int, str]] = []
        journal.add("note", None, {"text": SCRATCH_NOTE})

    def start(self) -> None:
        self._name_state()
        self.journal.step = 1

    # ---- Storages

    def _find(self, tensor: torch.Tensor) -> list[Block]:
        return [self._blocks[storage] for storage in self.tracker.follow(tensor)]

    def born(self, storage: tracker.Storage, call: tracker.Call | None) -> None:
        place = self.thread.place if call else self._place(None)
        if not call and place.phase not in ("backward", "update"):
            place = OUTSIDE
        category = "weight" if storage.is_parameter else CATEGORIES.get(place.phase, "activation")
        name = place.op or category
        if place.operator and place.operator != place.op:
            name += "." + place.operator.rpartition("::")[2]
        self._last_id += 1
        block = self._blocks[storage] = Block(
            self._last_id,
            storage.bytes,
            storage.shape,
            dtype_name(storage.dtype),
            device_name(storage.device),
            place,
            name,
            place.op or category,
            category,
        )
        self.journal.add("alloc", None, block, self.thread.began if call else None)

    def died(self, storage: tracker.Storage) -> None:
        if block := self._blocks.pop(storage, None):
            self.journal.add("free", self._last_place, block)

    def _name(self, tensor: Any, name: str, layer: str, category: str) -> None:
        for block in self._find(tensor):
            if block.place is OUTSIDE:
                block.place = Place(layer, None, "load" if self.journal.step else "setup")
            if not block.is_named or block.category != category:
                block.name, block.layer, block.category = name, layer, category
                block.why, block.is_named = REASONS[category], True

    def _name_state(self) -> None:
        """Weights, their gradients and the optimizers' state are found where they are kept."""
        root = type(self.module).__name__
        owned = [*self.module.named_parameters(), *self.module.named_buffers()]
        known = {id(tensor) for _, tensor in owned}
        stepped = (p for each in self.optimizers for g in each.param_groups for p in g["params"])
        owned += [(f"parameter{i}", p) for i, p in enumerate(stepped) if id(p) not in known]
        for name, tensor in owned:
            layer = name.rpartition(".")[0] or root
            self._name(tensor, name, layer, "weight")
            if tensor.is_leaf and tensor.grad is not None:
                self._name(tensor.grad, f"{name}.grad", layer, "weight_gradient")
            for optimizer in self.optimizers:
                for key, value in optimizer.state.get(tensor, {}).items():
                    for slot in tensors_in([value]):
                        self._name(slot, f"{name}.{key}", layer, "optimizer")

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

    def before(self, call: tracker.Call) -> None:
        place = self._place(call.traits.name)
        if call.is_replay:
            place = Place(place.op, call.traits.name, "recompute")
        is_outside = place.phase == "forward" and not self.thread.calls
        if is_outside and all(self._blocks[each].category == "input" for each in call.reads):
            place = place._replace(phase="load")
        self.thread.place, self.thread.began = place, self.journal.now()

    def after(self, call: tracker.Call) -> None:
        place, began, action = self.thread.place, self.thread.began, call.traits.name
        self._last_place = place
        if call.traits.mutates and place.phase == "update":  # they are many, and allocate nothing
            return
        reads = [self._blocks[storage] for storage in call.reads if storage in self._blocks]
        writes = [self._blocks[storage] for storage in call.writes]
        if place.phase in ("forward", "load") and not self.thread.calls and torch.is_grad_enabled():
            self.leaks.add_results(call.results, call.operands, self.journal.step)
        if place.phase == "backward":
            self._name_gradients(place, reads + writes, adds_up=action == "aten::add")
        if writes or call.traits.mutates:
            duration = self.journal.now() - began
            self._add_operation(place, Operation(action, reads, writes, duration), began)

    def _add_operation(self, place: Place, operation: Operation, began: int) -> None:
        if self.thread.calls:
            self._connect(self.thread.calls[-1], operation.reads, operation.writes)
        self.journal.add("op", place, operation, began)
        if self.journal.is_full():
            self.journal.write()

    def _name_gradients(self, place: Place, blocks: list[Block], adds_up: bool) -> None:
        node: Any = torch._C._current_autograd_node()
        weight = next(iter(self._find(node.variable)), None) if hasattr(node, "variable") else None
        for block in blocks:
            if block.category != "gradient":
                continue
            if weight and weight.category == "weight":
                block.name, block.layer = f"{weight.name}.grad", weight.layer
                block.category = "weight_gradient"
            elif block.place.op != place.op and not block.is_named and not adds_up:
                # As in our own traces, conv1.grad is the gradient that conv1's backward step takes.
                block.name, block.layer, block.is_named = f"{place.op}.grad", place.op, True

    def failed(self, call: tracker.Call, error: Exception) -> None:
        place = self._place(call.traits.name)
        if found := re.search(r"ried to allocate ([\d.]+) (bytes|KiB|MiB|GiB)", str(error)):
            size = float(found[1]) * 1024 ** ["bytes", "KiB", "MiB", "GiB"].index(found[2])
            devices = (device_name(storage.device) for storage in call.reads)
            about = {"name": place.op, "bytes": int(size), "device": next(devices, None)}
            category = CATEGORIES.get(place.phase, "activation")
            self.journal.add("refused", place, {**about, "category": category})

    # ---- What backward steps wait for

    def save(self, tensor: torch.Tensor) -> Saved:
        thread = self.thread
        claim = Claim(thread.calls[-1].layer if thread.calls else "the loss")
        for block in self._find(tensor):
            if block.category in ("activation", "input"):
                if thread.forward and not block.claims:
                    thread.forward.saved_bytes += block.bytes
                if len(block.claims) < MOST_CLAIMS:
                    block.claims.append(claim)
        return claim, thread.forward

    def load(self, saved: Saved) -> None:
        claim, forward = saved
        node = torch._C._current_autograd_node()
        claim.function = node.name() if node is not None else claim.function
        if forward:
            forward.went_backward = True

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
            for block in self._find(tensor):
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
        self._blocks.clear()
        self.journal.step -= 1  # the last whole one
        self.journal.add("stop", None, {})
        self.journal.write()
