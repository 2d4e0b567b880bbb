"""What the call stack says about the user's code: which line is running, and who holds a tensor."""

import dis
import functools
import inspect
import itertools
import os
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import torch

OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
FRAMEWORK = (OURS, os.path.dirname(torch.__file__) + os.sep, "<frozen", "<eval_with_key")
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
MOST_MEMBERS = 100  # that are searched in one container
MOST_SEARCHED = 50_000


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{short_name(self.file)}:{self.number}"


@functools.cache
def short_name(file: str) -> str:
    """Cached, so that a file keeps its name if the script changes the working folder."""
    return file.removeprefix(os.getcwd() + os.sep)


@functools.lru_cache(maxsize=4096)
def origin_of(file: str) -> str:
    if file.startswith(FRAMEWORK):
        return "framework"
    if "-packages" + os.sep in file:
        return "package"
    return "framework" if file.startswith(STANDARD_LIBRARY) else "user"


def frames_of(origin: str) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if origin_of(frame.f_code.co_filename) == origin:
            yield frame
        frame = frame.f_back


def users_lines() -> Iterator[Line]:
    """Innermost first. Where the whole program is an installed package, its lines serve."""
    for frame in itertools.chain(frames_of("user"), frames_of("package")):
        yield Line(frame.f_code.co_filename, frame.f_lineno)
    yield Line("(a library)", 0)


def locals_of(frame: FrameType) -> dict[str, Any]:
    scope = frame.f_locals
    copy = dict(scope)
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        scope.clear()  # it is a snapshot, which would keep the variables' tensors alive
    return copy


def compiled_function() -> str | None:
    """The name of a running function that the user gave to torch.compile."""
    for frame in frames_of("framework"):
        if (
            frame.f_code.co_filename.endswith("eval_frame.py")
            and "callback" in frame.f_code.co_freevars
        ):
            function = locals_of(frame).get("fn")
            if inspect.isroutine(function) and not str(function.__module__).startswith("torch."):
                return function.__name__
    return None


def members_of(name: str, value: Any, attributes: bool) -> Iterable[tuple[str, Any]]:
    kind = type(value)  # isinstance would ask a lazy proxy for its class, and so run user's code
    if issubclass(kind, dict):
        return [(name, each) for each in itertools.islice(dict.values(value), MOST_MEMBERS)]
    for base in (list, tuple, deque, set):
        if issubclass(kind, base):
            return [(name, each) for each in itertools.islice(base.__iter__(value), MOST_MEMBERS)]
    if not attributes or not kind.__dictoffset__ or issubclass(kind, type | ModuleType):
        return []
    if str(kind.__module__).startswith("tensortally"):
        return []
    fields = dict(object.__getattribute__(value, "__dict__"))
    if issubclass(kind, torch.nn.Module):
        fields |= fields.pop("_modules", {}) | fields.pop("_buffers", {})
    return [(f"{name}.{key}", each) for key, each in fields.items()]


def variables(
    kind: type, depth: int, attributes: bool = False
) -> Iterator[tuple[str, Any, CodeType]]:
    """The values of a kind that the user's variables lead to, nearest first.

    Each comes with the variable's name and the code that has the variable.
    """
    frames = list(frames_of("user"))
    scopes = [(locals_of(each), each) for each in frames if each.f_code.co_name != "<module>"]
    # A global goes with the innermost code that mentions it.
    scopes += [
        ({name: each.f_globals.get(name) for name in each.f_code.co_names}, each) for each in frames
    ]
    scopes += {id(each.f_globals): (each.f_globals, each) for each in frames}.values()
    waiting = deque(
        (name, value, frame.f_code, depth)
        for scope, frame in scopes
        for name, value in list(scope.items())
        if not name.startswith("__")
    )
    seen: set[int] = set()
    while waiting and len(seen) < MOST_SEARCHED:
        name, value, code, left = waiting.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(type(value), kind):
            yield name, value, code
        elif left:
            waiting += ((*each, code, left - 1) for each in members_of(name, value, attributes))


def next_use(code: CodeType, name: str, after: Line) -> Line | None:
    """The first line from `after` on that reads a variable. Nothing reports a `list.append`."""
    first = after.number if after.file == code.co_filename else 0
    starts, number, uses = dict(dis.findlinestarts(code)), 0, []
    for instruction in dis.get_instructions(code):
        number = starts.get(instruction.offset) or number
        value, action = instruction.argval, instruction.opname
        names = value if isinstance(value, tuple) else [value]
        if "LOAD_" in action and "CONST" not in action and name in names and number >= first:
            uses.append(number)
    return Line(code.co_filename, min(uses)) if uses else None
