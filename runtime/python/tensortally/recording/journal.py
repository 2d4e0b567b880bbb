"""Writes a recording's events.

What a tensor is, and why it is kept, shows only after it is made. So a step's events go to the file
at once as a draft, which is what a killed process leaves, and are written again when the step ends.
"""

import contextlib
import fcntl
import json
import os
import stat
import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..library import FAILED, Error, FilePath

MARK = '{"event":"header","format":"tensortally-trace"'
MOST_WAITING = 100_000
ENCODER = json.JSONEncoder(separators=(",", ":"))
# The frequent events are put together by hand, which takes a third of the encoder's time.
quote = json.encoder.encode_basestring_ascii


class Place(NamedTuple):
    """What is running: the innermost module, and the operator or the backward function."""

    op: str
    operator: str | None
    phase: str

    def fields(self) -> str:
        operator = f'"operator":{quote(self.operator)},' if self.operator else ""
        return f'"op":{quote(self.op)},{operator}"phase":"{self.phase}",'


@dataclass(slots=True, eq=False)
class Claim:
    """A backward step's need for a tensor. Its function is known once it runs."""

    layer: str
    function: str | None = None

    def __str__(self) -> str:
        return f"{self.layer}'s backward step" + (f" ({self.function})" if self.function else "")


@dataclass(slots=True, eq=False)
class Block:
    """One storage, whichever views it has."""

    id: int
    bytes: int
    shape: list[int] | None
    dtype: str
    device: str
    place: Place
    name: str
    layer: str
    category: str
    source: str
    variable: str | None = None
    site: Any = None  # for the search for leaks: where it was made
    made_from: frozenset[Any] = frozenset()  # and the sites whose old tensors went into it
    why: str | None = None
    claims: list[Claim] = field(default_factory=list)
    is_named: bool = False  # as a module's output, a weight or the like
    writer: str | None = None  # the layer that wrote it last

    def reason(self, is_draft: bool) -> str | None:
        if self.why or not self.claims:
            return self.why
        first = self.claims[0]  # the first to save it runs last
        others = sorted({claim.layer for claim in self.claims} - {first.layer})
        whose = f"{self.layer}'s output, " if self.is_named else ""
        reason = f"it is {whose}kept for {first}"
        if self.place.phase == "recompute" or is_draft:
            return reason
        if not first.function:
            return f"{reason}, which does not run in this step"
        return reason + (f", and for that of {', '.join(others[:3])}" if others else "")

    def fields(self, is_draft: bool) -> str:
        text = f'"id":{self.id},"name":{quote(self.name)},"layer":{quote(self.layer)},'
        if self.shape is not None:
            text += f'"shape":{self.shape},'
        if self.variable:
            text += f'"variable":{quote(self.variable)},'
        if self.claims:
            text += f'"kept_for":{quote(self.claims[0].layer)},'
        if reason := self.reason(is_draft):
            text += f'"why":{quote(reason)},'
        return (
            f'{text}"dtype":"{self.dtype}","bytes":{self.bytes},"category":"{self.category}",'
            f'"device":"{self.device}","source":{quote(self.source)}'
        )


class Operation(NamedTuple):
    action: str
    reads: list[Block]
    writes: list[Block]
    duration_ns: int
    recomputed_flops: int

    def fields(self, place: Place) -> str:
        def access(block: Block, is_write: bool = False) -> str:
            overwrites = is_write and block.category == "activation" and block.place.op != place.op
            name = place.op if overwrites and place.phase == "forward" else block.name
            return f'{{"id":{block.id},"name":{quote(name)}}}'

        reads = ",".join(map(access, self.reads))
        writes = ",".join([access(block, True) for block in self.writes])
        flops = f'"recomputed_flops":{self.recomputed_flops},' if self.recomputed_flops else ""
        return (
            f'"action":{quote(self.action)},{flops}"reads":[{reads}],"writes":[{writes}],'
            f'"duration_ns":{self.duration_ns}'
        )


class Event(NamedTuple):
    kind: str
    ns: int
    step: int
    place: Place | None
    about: Any


class Journal:
    def __init__(self, path: FilePath, overwrite: bool) -> None:
        """Opens the file, but leaves what it holds until the first event is written."""
        self.path, self.step = path, 0
        self._origin, self._ns = time.perf_counter_ns(), 0
        self._process = os.getpid()
        self._waiting: list[Event] = []  # a storage that dies adds to it from any thread
        self._lock = threading.RLock()
        self._drafted = 0  # how many of the waiting events are in the file
        self._revised = 0  # how many there were when the draft was last written anew
        self._final_bytes = self._final_ns = 0
        try:
            self._file = open(path, "ab", buffering=0)  # noqa: SIM115
            self._is_regular = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
            if self._is_regular:
                self._claim(overwrite)
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}", FAILED) from error

    def _claim(self, overwrite: bool) -> None:
        with open(self.path, "rb") as file:
            is_ours = file.read(len(MARK)) in (b"", MARK.encode())
        try:
            if is_ours or overwrite:
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            problem = "exists and is not a trace; choose another name, or ask to overwrite it"
        except BlockingIOError:
            problem = "is being written by another recording; choose another name"
        except OSError:
            return None  # the file system has no locks
        self._file.close()
        raise Error(f"{self.path} {problem}")

    def close(self) -> None:
        if self._is_regular and os.getpid() == self._process:
            with contextlib.suppress(OSError):  # a data loader's workers may still share the lock
                fcntl.flock(self._file, fcntl.LOCK_UN)
        self._file.close()

    def now(self) -> int:
        return time.perf_counter_ns() - self._origin

    def add(self, kind: str, place: Place | None, about: Any, ns: int | None = None) -> None:
        self._waiting.append(Event(kind, self.now() if ns is None else ns, self.step, place, about))

    def draft(self, *extra: Event) -> None:
        """Writes the new events as they stand, and extra ones that the final text will lack."""
        count = len(self._waiting)
        if count > MOST_WAITING:
            self.commit()
        elif self._is_regular:
            # A job that is too large dies in its first step, so keep that step's names fresh.
            if self.step <= 1 and count > 1.5 * self._revised:
                self._drafted, self._revised = 0, count
            with self._lock:
                events = self._waiting[self._drafted : count]
                if self._drafted:  # each operator was drafted when it began
                    events = [each for each in events if each.kind != "op"]
                self._write([*events, *extra], is_draft=True, replaces=not self._drafted)
                self._drafted = count

    def revise(self) -> None:
        """Has the next draft written anew, since names have changed."""
        self._revised = 0

    def commit(self) -> None:
        with self._lock:
            events = self._waiting[:]
            self._final_bytes += self._write(
                [each for each in events if each.kind != "draft note"],
                is_draft=False,
                replaces=True,
            )
            del self._waiting[: len(events)]
            self._drafted = self._revised = 0

    def _write(self, events: list[Event], is_draft: bool, replaces: bool) -> int:
        if os.getpid() != self._process:  # a process that was forked within the recording
            return 0
        lines = [MARK + ',"version":1}\n'] if replaces and not self._final_bytes else []
        if replaces:
            self._ns = self._final_ns
        for kind, ns, step, place, about in events:
            self._ns = max(self._ns, ns)
            if kind == "alloc":
                fields, place = about.fields(is_draft), about.place
            elif kind == "free":
                fields = f'"id":{about.id},"name":{quote(about.name)},"device":"{about.device}"'
            elif isinstance(about, Operation) and place:
                fields = about.fields(place)
            else:
                fields = ENCODER.encode(about)[1:-1]
            lines.append(
                f'{{"event":"{kind.removeprefix("draft ")}",{fields}{"," if fields else ""}'
                f'{place.fields() if place else ""}"step":{step},"ns":{self._ns}}}\n'
            )
        self._final_ns = self._final_ns if is_draft else self._ns
        text = rest = "".join(lines).encode()
        try:
            if replaces and self._is_regular:
                self._file.truncate(self._final_bytes)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise Error(f"cannot write {self.path}: {error.strerror}", FAILED) from error
        return len(text)
