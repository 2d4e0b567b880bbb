"""A step's events. They wait for its end, since what a tensor is shows only after it is made."""

import json
import os
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TextIO

MOST_WAITING = 100_000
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
    why: str | None = None
    claims: list[Claim] = field(default_factory=list)
    is_named: bool = False  # as a module's output, a weight or the like
    writer: str | None = None  # the layer that wrote it last

    def reason(self) -> str | None:
        if self.why or not self.claims:
            return self.why
        first = self.claims[0]  # the first to save it runs last
        others = sorted({claim.layer for claim in self.claims} - {first.layer})
        whose = f"{self.layer}'s output, " if self.is_named else ""
        reason = f"it is {whose}kept for {first}"
        if self.place.phase == "recompute":
            return reason
        if not first.function:
            return f"{reason}, which does not run in this step"
        return reason + (f", and for that of {', '.join(others[:3])}" if others else "")

    def fields(self) -> str:
        text = f'"id":{self.id},"name":{quote(self.name)},"layer":{quote(self.layer)},'
        if self.shape is not None:
            text += f'"shape":{self.shape},'
        if self.claims:
            text += f'"kept_for":{quote(self.claims[0].layer)},'
        if reason := self.reason():
            text += f'"why":{quote(reason)},'
        return (
            f'{text}"dtype":"{self.dtype}","bytes":{self.bytes},"category":"{self.category}",'
            f'"device":"{self.device}"'
        )


class Operation(NamedTuple):
    action: str
    reads: list[Block]
    writes: list[Block]
    duration_ns: int

    def fields(self, place: Place) -> str:
        def access(block: Block, is_write: bool = False) -> str:
            overwrites = is_write and block.category == "activation" and block.place.op != place.op
            name = place.op if overwrites and place.phase == "forward" else block.name
            return f'{{"id":{block.id},"name":{quote(name)}}}'

        reads = ",".join(map(access, self.reads))
        writes = ",".join([access(block, True) for block in self.writes])
        return (
            f'"action":{quote(self.action)},"reads":[{reads}],"writes":[{writes}],'
            f'"duration_ns":{self.duration_ns}'
        )


class Journal:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.step = 0
        self._origin = time.perf_counter_ns()
        self._ns = 0
        self._process = os.getpid()
        # A storage may die on any thread, and while the others are being written.
        self._waiting: deque[tuple[str, int, int, Place | None, Any]] = deque()
        file.write('{"event":"header","format":"tensortally-trace","version":1}\n')
        file.flush()

    def now(self) -> int:
        return time.perf_counter_ns() - self._origin

    def add(self, event: str, place: Place | None, about: Any, ns: int | None = None) -> None:
        self._waiting.append((event, self.now() if ns is None else ns, self.step, place, about))

    def is_full(self) -> bool:
        return len(self._waiting) > MOST_WAITING

    def write(self) -> None:
        if os.getpid() != self._process:  # a data loader's worker, forked within the recording
            self._waiting.clear()
        while self._waiting:
            event, ns, step, place, about = self._waiting.popleft()
            self._ns = max(self._ns, ns)
            if event == "alloc":
                fields, place = about.fields(), about.place
            elif event == "free":
                fields = f'"id":{about.id},"name":{quote(about.name)},"device":"{about.device}"'
            elif event == "op" and place:
                fields = about.fields(place)
            else:
                fields = json.dumps(about, separators=(",", ":"))[1:-1]
            self.file.write(
                f'{{"event":"{event}",{fields}{"," if fields else ""}'
                f'{place.fields() if place else ""}"step":{step},"ns":{self._ns}}}\n'
            )
        self.file.flush()
