"""Follows a loop's storages, and works out whose each is and why it is kept."""

import bisect
import contextlib
import functools
import re
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import Module

from ..tensors import shape_of, tensors_in
from ..tracking.frames import Line, compiled_function, origin_of, users_lines, variables
from ..tracking.models import Models
from ..tracking.operators import Call
from ..tracking.tracker import Observer, Storage, current_tracker
from .journal import Block, Claim, Event, Journal, Operation, Place
from .leaks import Leaks, Outcome, Pass

MOST_MARKS = 1 << 16
MOST_CLAIMS = 8
OUTSIDE = Place("", None, "load")
CATEGORIES = {"load": "input", "backward": "gradient", "update": "workspace"}
SCRATCH_NOTE = "The real peak can be higher: a recording cannot see operators' own scratch space."
REASONS = {
    "weight": "it belongs to the module, which holds it for the whole run",
    "optimizer": "the optimizer keeps it from step to step",
    "weight_gradient": "it is a weight's gradient, which stays until zero_grad() clears it",
}
next_node_number = torch._C._autograd._get_sequence_nr


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    return name.replace("float", "f").replace("uint", "u").replace("int", "i")


def device_name(device: torch.device) -> str:
    return f"{device.type}:{device.index or 0}"


def is_stateful(argument: object) -> bool:
    """Whether a module's argument may have changed by the time that a checkpoint calls it again."""
    is_object = hasattr(argument, "__dict__") and not isinstance(argument, torch.Tensor | tuple)
    return isinstance(argument, list | dict) or (is_object and not callable(argument))


@dataclass
class ModuleCall:
    """A module's forward, while it runs."""

    layer: str
    module: Module
    first_id: int
    is_first: bool
    inputs: dict[str, None] = field(default_factory=dict)
    computes: bool = False


class Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[ModuleCall] = []
        self.forward: Pass | None = None
        self.updates = 0  # the optimizers' steps that are running
        self.place, self.line, self.began = OUTSIDE, Line("", 0), 0  # of the running operator


class Marks:
    """Autograd numbers its nodes as they are made. This says what held from each number on."""

    def __init__(self, first: Any) -> None:
        self._marks: list[tuple[int, Any]] = [(-1, first)]

    def add(self, number: int, value: Any) -> None:
        last_number, last_value = self._marks[-1]
        if number >= last_number and value != last_value:  # each thread has its own count
            self._marks.append((number, value))
        if len(self._marks) > 2 * MOST_MARKS:
            del self._marks[1:MOST_MARKS]

    def of(self, node: Any) -> Any:
        index = bisect.bisect_right(self._marks, node._sequence_nr(), key=lambda mark: mark[0])
        return self._marks[index - 1][1]


def resident_memory() -> dict[str, int]:
    """Fake tensors take no memory, so then the process's says nothing about them."""
    keys = {"VmRSS": "resident_bytes", "VmHWM": "peak_resident_bytes"}
    with contextlib.suppress(OSError), open("/proc/self/status", encoding="latin-1") as file:
        if not torch._guards.active_fake_mode():
            found = re.findall(r"(VmRSS|VmHWM):\s*(\d+)", file.read())
            return {keys[key]: int(kibibytes) << 10 for key, kibibytes in found}
    return {}


class Recorder(Observer):
    def __init__(self, journal: Journal, models: Models, module: Module | None = None) -> None:
        self.journal, self.models, self.thread = journal, models, Thread()
        self.on_update: Callable[[], None] = lambda: None  # when an optimizer has ended a step
        self.findings: list[str] = []
        self.writes_if_empty = True
        self.last_id = 0
        self._layers, self._lines = Marks(""), Marks(next(users_lines()))
        self.leaks = Leaks(self._lines.of, self._find)
        self._given = module
        # Elsewhere the meta device stands for weights that are not loaded yet.
        self._counts_meta = module is not None and any(p.is_meta for p in module.parameters())
        self._stepper = models.last_given  # the optimizer that ends each step
        self._stepped: set[int] = set()  # the other optimizers that have stepped in this step
        self._declared: set[Any] = set()
        self._source = functools.cache(self._add_line)
        self._blocks: dict[Storage, Block] = {}
        self._dropped: weakref.WeakKeyDictionary[Storage, Block] = weakref.WeakKeyDictionary()
        self._bytes = self._bytes_at_resident = 0
        self._last_place, self._step_ns, self._has_updated = OUTSIDE, 0, False
        self._last_task = self._last_node = -1
        self._update_operators: set[str] = set()
        self._last_pass: Outcome | None = None  # in this step
        journal.add("start", None, resident_memory())
        journal.add("note", None, {"text": SCRATCH_NOTE})

    def start(self) -> None:
        self._name_state()
        self.journal.step = 1

    def _is_watching(self) -> bool:
        """The hooks of modules and optimizers are global, but a recording is of one thread."""
        tracker = current_tracker()
        return tracker is not None and self in tracker.observers

    def _declare_once(self, kind: str, key: Any, about: dict[str, Any]) -> None:
        if (kind, key) not in self._declared:
            self._declared.add((kind, key))
            self.journal.add(kind, None, about)

    def _add_line(self, line: Line) -> str:
        if name := compiled_function():
            about = {"name": name, "kind": "function", "source": str(line), "compiled": True}
            self._declare_once("module", name, about)
        return str(line)

    # ---- Storages

    def _known(self, storages: list[Storage]) -> list[Block]:
        return [block for storage in storages if (block := self._blocks.get(storage))]

    def _find(self, tensor: torch.Tensor) -> list[Block]:
        return self._known(self.tracker.find(tensor))

    def born(self, storage: Storage, call: Call | None) -> None:
        if storage.device.type == "meta" and not self._counts_meta:
            return
        thread = self.thread
        place, line = (thread.place, thread.line) if call else self._locate(None)
        if not call and place.phase not in ("backward", "update"):
            place = OUTSIDE
        category = "weight" if storage.is_parameter else CATEGORIES.get(place.phase, "activation")
        name = layer = place.op or category
        if place.operator and place.operator != place.op:
            name += "." + place.operator.rpartition("::")[2]
        self.last_id += 1
        dtype, device = dtype_name(storage.dtype), device_name(storage.device)
        block = self._blocks[storage] = Block(
            self.last_id,
            storage.bytes,
            storage.shape,
            dtype,
            device,
            place,
            name,
            layer,
            category,
            self._source(line),
        )
        self._bytes += block.bytes
        self.leaks.peak_bytes = max(self.leaks.peak_bytes, self._bytes)
        if call and not call.is_replay and place.phase != "update":  # L-BFGS rightly grows
            self.leaks.add_block(block, line)
        self.journal.add("alloc", None, block, thread.began if call else None)

    def died(self, storage: Storage) -> None:
        if block := self._blocks.pop(storage, None):
            self._bytes -= block.bytes
            self.leaks.remove_block(block)
            self.journal.add("free", self._last_place, block)
            if block.claims or block.is_named:  # a budget may compute it again
                self._dropped[storage] = block

    def _name_state(self) -> None:
        for tensor, name, layer, category in self.models.state():
            for block in self._known(self.tracker.follow(tensor)):
                if block.is_named and block.category == category:
                    continue
                if block.category == "input" or block.place is OUTSIDE:
                    block.place = Place(layer, None, "setup" if self.journal.step <= 1 else "load")
                block.name, block.layer, block.category = name, layer, category
                block.why, block.is_named = REASONS[category], True
                if category != "weight_gradient":  # which is made anew, and so can pile up
                    self.leaks.remove_block(block)

    def _name_variables(self) -> None:
        for name, tensor, _ in variables(torch.Tensor, depth=2):
            for block in self._find(tensor):
                block.variable = block.variable or name

    # ---- Operators

    def _locate(self, operator: str | None) -> tuple[Place, Line]:
        thread, node = self.thread, torch._C._current_autograd_node()
        if thread.calls:
            place = Place(thread.calls[-1].layer, operator, "recompute" if node else "forward")
        elif node is not None and (weight := self._leaf_of(node)):
            place = Place(weight.layer, node.name(), "backward")
        elif node is not None:
            layer = self._layers.of(node) or node.name()
            return Place(layer, node.name(), "backward"), self._lines.of(node)
        elif thread.updates and not torch.is_grad_enabled():
            place = Place("optimizer", operator, "update")
        else:
            place = Place(operator or "", operator, "forward")
        return place, next(users_lines())

    def _leaf_of(self, node: Any) -> Block | None:
        """The tensor whose gradient this node accumulates."""
        return next(iter(self._find(node.variable)), None) if hasattr(node, "variable") else None

    def _mark_line(self) -> None:
        """If the running operator has a node, it is the last one that was made."""
        number = next_node_number() - 1
        if number != self._last_node:
            self._last_node = number
            self._lines.add(number, next(users_lines()))

    viewing = _mark_line

    def before(self, call: Call) -> None:
        thread = self.thread
        if thread.updates and call.operator.mutated and thread.place.phase == "update":
            self._update_operators.add(call.operator.full_name)
            if not torch.is_grad_enabled():
                return  # these are many, and allocate nothing
        place, line = self._locate(call.operator.full_name)
        if call.is_replay:
            first = next(filter(None, map(self._dropped.get, call.replaces)), None)
            place = Place(
                first.place.op if first else place.op, call.operator.full_name, "recompute"
            )
        elif place.phase == "forward":
            self._mark_line()
            is_loading = all(block.category == "input" for block in self._known(call.reads))
            if not thread.calls and is_loading:
                place = place._replace(phase="load")
        elif place.phase == "backward":
            task = torch._C._current_graph_task_id()
            if task > self._last_task:
                self._last_task = task
                self._name_variables()
                if not self._last_pass:  # a loop without modules
                    self.leaks.sample()
            self.leaks.add_node(torch._C._current_autograd_node(), task, self.journal.step)
        elif place.phase == "update":
            self._update_operators.add(call.operator.full_name)
        thread.place, thread.line, thread.began = place, line, self.journal.now()
        if not call.operator.mutated:
            about = {"action": call.operator.full_name}
            self.journal.draft(Event("op", thread.began, self.journal.step, place, about))

    def after(self, call: Call) -> None:
        thread, action = self.thread, call.operator.full_name
        place = self._last_place = thread.place
        if call.operator.mutated and place.phase == "update":
            return
        duration = self.journal.now() - thread.began
        reads, writes = self._known(call.reads), self._known(call.writes)
        for old, new in zip(map(self._dropped.get, call.replaces), writes, strict=False):
            if old:
                new.name, new.layer, new.source = old.name, old.layer, old.source
                new.is_named = True
                new.why = "it was dropped to stay within the budget, and is computed again"
        if place.phase == "backward":
            self._name_gradients(place, reads + writes, adds_up=action == "aten::add")
        elif not call.is_replay:
            is_loss = torch.is_grad_enabled() and any(each.requires_grad for each in call.operands)
            self.leaks.add_operation(reads, writes, bool(thread.calls) or is_loss)
        if not writes:
            return
        if thread.calls and not call.is_replay:
            self._connect(thread.calls[-1], reads, writes)
        operation = Operation(action, reads, writes, duration, call.flops if call.is_replay else 0)
        self.journal.add("op", place, operation, thread.began)
        if self._bytes > 1.05 * self._bytes_at_resident + (1 << 20):  # in case we are killed
            self._bytes_at_resident = self._bytes
            if resident := resident_memory():
                self.journal.add("pool", None, {"device": "cpu:0", **resident})
        self.journal.draft()

    def _name_gradients(self, place: Place, blocks: list[Block], adds_up: bool) -> None:
        weight = self._leaf_of(torch._C._current_autograd_node())
        for block in blocks:
            if block.category != "gradient":
                continue
            if weight and weight.category == "weight":
                block.name, block.layer = f"{weight.name}.grad", weight.layer
                block.category = "weight_gradient"
            elif block.place.op != place.op and not block.is_named and not adds_up:
                # As in our own traces, conv1.grad is the gradient that conv1's backward step takes.
                block.name, block.layer, block.is_named = f"{place.op}.grad", place.op, True

    def failed(self, call: Call, error: Exception) -> None:
        about = dict(getattr(error, "result", {}))  # a budget's refusal has the figures
        if found := re.search(r"ried to allocate ([\d.]+) (bytes|KiB|MiB|GiB)", str(error)):
            about["bytes"] = int(
                float(found[1]) * 1024 ** ["bytes", "KiB", "MiB", "GiB"].index(found[2])
            )
        if "bytes" in about and not call.is_replay:
            place, line = self._locate(call.operator.full_name)
            about["device"] = next((device_name(each.device) for each in call.reads), None)
            about["category"] = CATEGORIES.get(place.phase, "activation")
            self.journal.add("refused", place, {**about, "name": place.op, "source": str(line)})

    # ---- What backward steps wait for

    def save(self, tensor: torch.Tensor, kept: torch.Tensor) -> tuple[Claim, Pass | None]:
        thread = self.thread
        claim = Claim(thread.calls[-1].layer if thread.calls else "the loss")
        for block in self._find(tensor):
            if block.category in ("activation", "input"):
                if thread.forward and not block.claims:
                    thread.forward.outcome.saved_bytes += block.bytes
                if len(block.claims) < MOST_CLAIMS:
                    block.claims.append(claim)
        return claim, thread.forward

    def load(self, kept: torch.Tensor, note: tuple[Claim, Pass | None]) -> torch.Tensor:
        claim, forward = note
        node = torch._C._current_autograd_node()
        claim.function = node.name() if node is not None else claim.function
        if forward:
            forward.outcome.went_backward = True
        return kept

    # ---- Modules

    def enter_module(self, module: Module, arguments: tuple[Any, ...]) -> None:
        if not self._is_watching() or torch._C._is_tracing():  # torch.jit.trace would note our work
            return
        thread, kind = self.thread, type(module).__name__
        if self.models.adopt(module):
            self._name_state()
            self.journal.revise()
        path = self.models.paths.get(module)
        if path and not thread.forward and torch._C._current_autograd_node() is None:
            self._begin_pass(module, path, arguments)
        layer = path or kind
        is_first = ("module", layer) not in self._declared
        if is_first:
            is_compiled = kind == "OptimizedModule" or module._compiled_call_impl is not None
            about = {"name": layer, "kind": kind, "source": str(next(users_lines()))}
            self._declare_once(
                "module", layer, {**about, "root": not thread.calls, "compiled": is_compiled}
            )
        hooks = module._forward_pre_hooks, module._forward_hooks, module._backward_hooks
        for hook in (hook for each in hooks for hook in each.values()):
            if hasattr(hook, "__code__") and origin_of(hook.__code__.co_filename) == "user":
                self.leaks.hooks[hook.__code__] = layer
        thread.calls.append(ModuleCall(layer, module, self.last_id + 1, is_first))
        self._layers.add(next_node_number(), layer)

    def _begin_pass(self, module: Module, path: str, arguments: tuple[Any, ...]) -> None:
        last = self._last_pass
        if not last or last.went_backward or not last.saved_bytes or not last.caller.is_training:
            # Without an optimizer, each pass is a step.
            is_inferring = module is self._given and not torch.is_grad_enabled()
            if last and not self._stepper and (is_inferring or not self.models.optimizers):
                self._end_step()
            else:
                self._name_variables()
                self.leaks.sample()
        self.thread.forward = self.leaks.add_pass(tuple(users_lines()), path, module.training)
        self._last_pass = self.thread.forward.outcome
        for tensor in tensors_in(arguments):
            for block in self._known(self.tracker.follow(tensor)):
                if block.category == "input":
                    block.name = block.layer = block.writer = "input"
                    self._declare_layer("input", "input", tensor, [], 0)

    def leave_module(self, module: Module, arguments: Any, *rest: Any) -> None:
        """PyTorch passes the keywords and the output; after an exception, only the latter."""
        thread = self.thread
        if not thread.calls or thread.calls[-1].module is not module:
            return  # it was entered before the recording was
        call, outputs = thread.calls.pop(), tensors_in([rest[-1]])
        given = (*arguments, *(rest[0].values() if len(rest) > 1 else ()))
        if call.is_first and thread.calls and any(map(is_stateful, given)):
            self.journal.add("module", None, {"name": call.layer, "stateful": True})
        self._layers.add(next_node_number(), thread.calls[-1].layer if thread.calls else "")
        for tensor in outputs:
            for block in self._find(tensor):
                is_new = block.id >= call.first_id and not block.is_named
                if is_new and block.category == "activation":
                    block.name = block.layer = call.layer
                    block.shape = shape_of(tensor, block.bytes) or block.shape
                    block.is_named = True
        if call.is_first and call.computes and outputs:
            count = sum(each.numel() for each in module.parameters(recurse=False))
            self._declare_layer(
                call.layer, type(module).__name__, outputs[0], list(call.inputs), count
            )
        if not thread.calls:
            thread.forward = None

    @staticmethod
    def _connect(call: ModuleCall, reads: list[Block], writes: list[Block]) -> None:
        """For the page's drawing of the network, in which a module appears once."""
        sources = [block.writer for block in reads if block.writer]
        call.computes = True
        call.inputs.update(dict.fromkeys(source for source in sources if source != call.layer))
        for block in writes:
            if block.category == "activation":
                block.writer = call.layer if call.is_first else next(iter(sources), None)

    def _declare_layer(
        self, name: str, kind: str, output: Any, inputs: list[str], count: int
    ) -> None:
        sides = [] if output.is_nested else [int(side) for side in output.shape[1:]]
        shape = [*sides[1:], sides[0]] if len(sides) == 3 else [1, 1, 1, *sides][-3:]
        about = {"name": name, "kind": kind, "inputs": inputs, "shape": shape, "parameters": count}
        self._declare_once("layer", name, about)

    # ---- Steps

    def enter_optimizer(self, optimizer: Any, *_: Any) -> None:
        if self._is_watching():
            self.thread.updates += 1
            self._update_operators.clear()
            if optimizer not in self.models.optimizers:
                self.models.optimizers.add(optimizer)
                self._name_state()

    def leave_optimizer(self, optimizer: Any, *_: Any) -> None:
        if not self._is_watching() or not self.thread.updates:
            return
        self.thread.updates -= 1
        if self.thread.updates:
            return
        kind, operators = type(optimizer).__name__, " ".join(self._update_operators)
        flags = {"foreach": "::_foreach_" in operators, "fused": "::_fused_" in operators}
        self._declare_once(
            "optimizer", kind, {"kind": kind, "source": str(next(users_lines())), **flags}
        )
        stepper = self._stepper and self._stepper()
        if not self.models.last_given and optimizer is not stepper:
            # Of optimizers that take turns, the first ends the step. Of those in a row, the last.
            if not stepper or not self._last_pass or id(optimizer) in self._stepped:
                self._stepper, self._stepped = weakref.ref(optimizer), set()
            else:
                self._stepped.add(id(optimizer))
        if optimizer is (stepper or optimizer):
            self._end_step()
            self._has_updated, self._stepped = True, set()
            self.on_update()

    def _end_step(self) -> None:
        self._name_state()
        self._name_variables()
        self.leaks.sample()
        journal, now, last = self.journal, self.journal.now(), self._last_pass
        for index in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):  # type: ignore[no-untyped-call]
            if reserved := torch.cuda.memory_reserved(index):
                about = {
                    "in_use_bytes": torch.cuda.memory_allocated(index),
                    "reserved_bytes": reserved,
                }
                journal.add("pool", None, {"device": f"cuda:{index}", **about})
        mode = "train" if self._stepper or not last or last.caller.is_training else "infer"
        about = {"in_use_bytes": self._bytes, "duration_ns": now - self._step_ns}
        journal.add("step", None, {"mode": mode, **about, **resident_memory()})
        journal.commit()
        for finding in self.leaks.findings(journal.step):  # so far, in case we are killed
            journal.add("draft note", None, {"text": finding, "leak": True})
        journal.step += 1
        self._step_ns, self._last_pass = now, None

    def finish(self, failed: bool) -> None:
        if not self._has_updated and self._last_pass and not failed:
            self._end_step()
        self._name_state()
        self.leaks.finish(failed)
        self.journal.step -= 1  # the last whole one
        self.findings = self.leaks.findings(self.journal.step)
        for finding in self.findings:
            self.journal.add("note", None, {"text": finding, "leak": True})
        self._blocks.clear()
        self.journal.add("stop", None, {})
        if self.last_id or self.writes_if_empty:
            self.journal.commit()
