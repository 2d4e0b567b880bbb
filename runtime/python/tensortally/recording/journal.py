"""A step's events. They wait for its end, since what a tensor is shows only after it is made."""

import json
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TextIO

MOST_WAITING = 100_000
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Place(NamedTuple):
    """What is running: the innermost module, and the operator or the backward function."""

    op: str
    operator: str | None
    phase: str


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
    watcher: Any = None  # the weak reference that reports its end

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

    def fields(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "name": self.name,
            "shape": self.shape,
            "dtype": self.dtype,
            "bytes": self.bytes,
            "category": self.category,
            "device": self.device,
            "layer": self.layer,
            "kept_for": self.claims[0].layer if self.claims else None,
            "why": self.reason(),
        }


class Operation(NamedTuple):
    action: str
    reads: list[Block]
    writes: list[Block]
    duration_ns: int

    def fields(self, place: Place) -> dict[str, Any]:
        def written_name(block: Block) -> str:
            in_place = place.phase == "forward" and block.category == "activation"
            return place.op if in_place and block.place.op != place.op else block.name

        return {
            "action": self.action,
            "reads": [{"id": block.id, "name": block.name} for block in self.reads],
            "writes": [{"id": block.id, "name": written_name(block)} for block in self.writes],
            "duration_ns": self.duration_ns,
        }


class Journal:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.step = 0
        self._origin = time.perf_counter_ns()
        self._ns = 0
        # A storage may die on any thread, and while the others are being written.
        self._waiting: deque[tuple[str, int, int, Place | None, Any]] = deque()
        file.write(encode({"event": "header", "format": "tensortally-trace", "version": 1}) + "\n")

    def now(self) -> int:
        return time.perf_counter_ns() - self._origin

    def add(self, event: str, place: Place | None, about: Any, ns: int | None = None) -> None:
        self._waiting.append((event, self.now() if ns is None else ns, self.step, place, about))

    def is_full(self) -> bool:
        return len(self._waiting) > MOST_WAITING

    def write(self) -> None:
        while self._waiting:
            event, ns, step, place, about = self._waiting.popleft()
            self._ns = max(self._ns, ns)
            if event == "alloc":
                about, place = about.fields(), about.place
            elif event == "free":
                about = {"id": about.id, "name": about.name, "device": about.device}
            elif event == "op":
                about = about.fields(place)
            where = place._asdict() if place else {}
            line = {"event": event, "step": step, **about, **where, "ns": self._ns}
            self.file.write(
                encode({key: line[key] for key in line if line[key] is not None}) + "\n"
            )
        self.file.flush()
