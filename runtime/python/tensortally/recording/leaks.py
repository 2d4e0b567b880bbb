"""The two classic leaks: a tensor kept with its graph, and a graph made for no backward pass."""

import dis
import functools
import itertools
import os
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdRef

LIBRARIES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    sysconfig.get_path("stdlib") + os.sep,
    "<frozen",
)
# A loop's variables rightly hold the last step's results until the next step replaces them.
STALE_STEPS = 2
MOST_SEARCHED = 1000


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        inside = self.file.startswith(os.getcwd() + os.sep)
        return f"{os.path.relpath(self.file) if inside else self.file}:{self.number}"


@functools.lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    return not file.startswith(LIBRARIES) and "-packages" + os.sep not in file


def users_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def users_line() -> Line:
    for frame in users_frames():
        return Line(frame.f_code.co_filename, frame.f_lineno)
    return Line("(a library)", 0)


def holds(value: object, tensor: object, depth: int = 2) -> bool:
    if value is tensor or not depth or not isinstance(value, list | tuple | deque | dict):
        return value is tensor
    members: Iterable[object] = value.values() if isinstance(value, dict) else value
    return any(holds(each, tensor, depth - 1) for each in itertools.islice(members, MOST_SEARCHED))


def next_use(code: CodeType, name: str, after: int) -> int | None:
    lines, number = [], 0
    starts = dict(dis.findlinestarts(code))
    for instruction in dis.get_instructions(code):
        number = starts.get(instruction.offset) or number
        names = (
            instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
        )
        if "LOAD_" in instruction.opname and "CONST" not in instruction.opname and name in names:
            lines.append(number)
    return min((number for number in lines if number >= after), default=None)


def find_holder(tensor: torch.Tensor, made: Line) -> str:
    """Nothing reports a `list.append`, so look for the tensor among the user's variables."""
    for frame in users_frames():
        scopes = [frame.f_locals, frame.f_globals]
        scopes.append(getattr(scopes[0].get("self"), "__dict__", {}))
        for name, value in itertools.chain.from_iterable(list(scope.items()) for scope in scopes):
            if value is tensor:
                return f" in `{name}`"
            if holds(value, tensor):
                file = frame.f_code.co_filename
                use = next_use(frame.f_code, name, made.number if file == made.file else 0)
                return f" in `{name}`" + (f" ({Line(file, use)})" if use else "")
    return ""


@dataclass(eq=False)
class Pass:
    """An outermost call of the recorded module."""

    line: Line
    step: int
    training: bool
    saved_bytes: int = 0
    went_backward: bool = False


class Result(NamedTuple):
    """A tensor that the user's own code was handed."""

    tensor: WeakIdRef
    line: Line
    first_step: int  # that its graph reaches back to


class Leaks:
    def __init__(self) -> None:
        self.found: dict[tuple[str, Line], str] = {}
        self._passes: list[Pass] = []
        self._pass_count = 0
        self._results: dict[int, Result] = {}
        self._last_steps: dict[Line, int] = {}  # in which each line ran

    def add_pass(self, forward: Pass) -> None:
        self._passes.append(forward)
        self._pass_count += 1

    def add_results(self, results: list[Any], operands: list[Any], step: int) -> None:
        line = users_line()
        self._last_steps[line] = step
        for operand in operands:
            earlier = self._results.get(id(operand))
            if earlier and earlier.tensor() is operand and operand.grad_fn is not None:
                step = min(step, earlier.first_step)
        for tensor in results:
            self._results[id(tensor)] = Result(WeakIdRef(tensor), line, step)

    def look(self, step: int, is_end: bool) -> list[str]:
        """Returns the findings that are new."""
        known = len(self.found)
        self._look_at_passes(step, is_end)
        self._look_at_results(step)
        return list(self.found.values())[known:]

    def _look_at_passes(self, step: int, is_end: bool) -> None:
        waiting = [each for each in self._passes if each.saved_bytes and not each.went_backward]
        self._passes = [each for each in waiting if not is_end and step - each.step < STALE_STEPS]
        for each in waiting[: len(waiting) - len(self._passes)]:
            if self._pass_count > 1 or not each.training:  # one alone shows what training keeps
                self.found.setdefault(
                    ("pass", each.line),
                    f"{each.line} runs the module with gradients on, and no backward pass follows, "
                    f"so {each.saved_bytes:,} bytes are kept for nothing. "
                    "Evaluate under torch.no_grad().",
                )

    def _look_at_results(self, step: int) -> None:
        for key, result in list(self._results.items()):
            tensor = result.tensor()
            # A line that runs only now and then has not yet had its turn to replace the tensor.
            has_run_since = self._last_steps[result.line] > result.first_step
            is_stale = has_run_since and step - result.first_step >= STALE_STEPS
            if tensor is None or tensor.grad_fn is None:
                del self._results[key]
            elif is_stale and ("graph", result.line) not in self.found:
                self.found["graph", result.line] = (
                    f"{result.line} makes a tensor that is kept with its graph from step to step"
                    f"{find_holder(tensor, result.line)}. Keep its .item() or .detach() instead."
                )
            elif is_stale:
                del self._results[key]
