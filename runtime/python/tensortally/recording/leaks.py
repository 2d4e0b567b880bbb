"""Finds memory that a loop keeps by mistake.

The rule is that a leak is something that keeps growing. At each iteration we count the graphs that
have outlived their backward pass, and the bytes that each line has left alive. Apart from that, a
forward pass whose graph no backward pass reads has saved its tensors for nothing.
"""

import gc
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch

from ..tensors import size_text
from ..tracking.frames import Line, next_use, variables
from .journal import Block

SEARCH_DEPTH = 8
# Growth matters from 1% of the peak in each iteration, within these bounds.
SMALLEST_LEAK, LARGEST_IGNORED = 4 << 10, 256 << 10
FEWEST_RISES = 3
LONG_CLIMB = 16  # rises that are a leak even if the memory is then released, as after each epoch
OLD = 3  # iterations, after which a module that reads a tensor shows that it is kept on purpose
GROWTH_REMEDY = "Unless all of it is needed, keep only what is computed from it."
VIEW_REMEDY = "What is kept is a small view that holds all of it: keep its .item() or .clone()."


@dataclass
class Trend:
    """A quantity, sampled once in each iteration."""

    first: int = 0
    high: int = 0
    rises: int = -1  # to a new high; the first sample is none
    since_rise: int = 0
    longest_wait: int = 0
    has_fallen: bool = False

    def add(self, value: int) -> bool:
        if value <= self.high:
            self.since_rise += 1
            self.has_fallen |= 2 * value <= self.high
            return False
        if self.rises > 0:
            self.longest_wait = max(self.longest_wait, self.since_rise)
        self.first, self.high, self.rises = self.first or value, value, self.rises + 1
        self.since_rise, self.has_fallen = 0, False
        return True

    def is_growing(self) -> bool:
        """The last sample may be a fall, if the loop's function has returned."""
        return self.since_rise <= self.longest_wait + self.has_fallen

    def has_climbed(self) -> bool:
        return self.rises >= LONG_CLIMB and (self.has_fallen or self.is_growing())


@dataclass(eq=False)
class Site:
    """The tensors that one line makes in one layer, each with the iteration that made it."""

    line: Line
    layer: str
    blocks: dict[Block, int] = field(default_factory=dict)
    iteration: int = 0  # counting those in which it ran
    bytes: Trend = field(default_factory=Trend)
    most_blocks: int = 0
    extends_itself: bool = False  # as `kept = torch.cat([kept, new])` does
    is_cache: bool = False
    holder: str = ""
    is_held_by_view: bool = False  # that is smaller than the memory behind it
    garbage: Counter[int] = field(default_factory=Counter)  # bytes, by the iteration that made them


@dataclass(eq=False)
class Pass:
    """An outermost call of a module. Its saved tensors hold it, so it lives as its graph does."""

    outcome: "Outcome"


@dataclass(eq=False)
class Outcome:
    caller: "Caller"
    saved_bytes: int = 0
    went_backward: bool = False
    outlived_next: bool = False


@dataclass(eq=False)
class Caller:
    """The passes through one module that one chain of the user's lines starts."""

    line: Line
    is_training: bool
    is_before_training: bool
    last: Callable[[], Pass | None] = lambda: None
    used: int = 0
    unused: int = 0
    unused_bytes: int = 0
    overlapped_bytes: int = 0


@dataclass(eq=False)
class Backward:
    """A backward pass. Each node that it ran holds it, so it lives as long as any of them."""

    step: int
    line: Line  # of its loss


class Leaks:
    def __init__(self, line_of: Callable[[Any], Line], find: Callable[[Any], list[Block]]) -> None:
        self.hooks: dict[CodeType, str] = {}  # the user's, each with a layer that has it
        self.peak_bytes = 0
        self._line_of, self._find = line_of, find
        self._sites: dict[tuple[Line, str], Site] = {}
        self._active: set[Site] = set()
        self._callers: dict[Any, Caller] = {}
        self._passes: weakref.WeakKeyDictionary[Pass, Any] = weakref.WeakKeyDictionary()
        self._backwards: weakref.WeakValueDictionary[int, Backward] = weakref.WeakValueDictionary()
        self._backward_count = 0
        self._graphs = Trend()
        self._kept_lines: dict[int, Line] = {}  # by step, at the last search
        self._graph_holders: dict[Line, tuple[list[int], str]] = {}
        self._is_collecting = False

    # ---- What the recorder reports

    def add_block(self, block: Block, line: Line) -> None:
        key = line, block.place.op
        site = block.site = self._sites.get(key) or self._sites.setdefault(key, Site(*key))
        site.blocks[block] = site.iteration
        self._active.add(site)

    def remove_block(self, block: Block) -> None:
        site, block.site = block.site, None
        if site:
            made = site.blocks.pop(block)
            if self._is_collecting and site.iteration - made > 1 and len(site.garbage) < 1000:
                site.garbage[made] += block.bytes

    def on_collection(self, phase: str, _: Any) -> None:
        self._is_collecting = phase == "start"

    def add_operation(self, reads: list[Block], writes: list[Block], is_in_model: bool) -> None:
        """What has piled up and then goes into the model or its loss is a cache or a replay buffer."""
        piles: frozenset[Site] = frozenset()
        for block in reads:
            piles |= block.made_from
            if site := block.site:
                age = site.iteration - site.blocks.get(block, 0)
                if age and any(each.site is site and each is not block for each in writes):
                    site.extends_itself = True
                elif age >= OLD or (site.extends_itself and 3 * block.bytes > site.bytes.high):
                    piles |= {site}
        if is_in_model:
            for site in piles:
                site.is_cache = True
        else:
            for block in writes:
                block.made_from = piles

    def add_pass(self, lines: tuple[Line, ...], layer: str, is_training: bool) -> Pass:
        key = lines, layer, is_training
        caller = self._callers.setdefault(
            key, Caller(lines[0], is_training, not self._backward_count)
        )
        if (last := caller.last()) and not last.outcome.went_backward:
            last.outcome.outlived_next = True
        forward = Pass(Outcome(caller))
        caller.last = weakref.ref(forward)
        self._passes[forward] = weakref.finalize(forward, self._count, forward.outcome)
        return forward

    @staticmethod
    def _count(outcome: Outcome) -> None:
        caller = outcome.caller
        if outcome.went_backward:
            caller.used += 1
        elif outcome.saved_bytes:
            caller.unused, caller.unused_bytes = caller.unused + 1, outcome.saved_bytes
            if outcome.outlived_next:
                caller.overlapped_bytes = outcome.saved_bytes

    def add_node(self, node: Any, task: int, step: int) -> None:
        """Marks a node that a backward pass is running."""
        if not hasattr(node, "variable") and not torch.is_grad_enabled():  # else it is still of use
            backward = self._backwards.get(task)
            if not backward:
                backward = self._backwards[task] = Backward(step, self._line_of(node))
                self._backward_count += 1
            node.metadata.setdefault("tensortally", backward)

    # ---- Each iteration

    def sample(self) -> None:
        count = len(self._backwards)
        if self._graphs.add(count) and (1 < count < 5 or is_worth_a_search(count - 1)):
            self._graph_holders = self._find_graph_holders()
            self._kept_lines = {each.step: each.line for each in self._backwards.values()}
        active, self._active, rising = self._active, set(), []
        for site in active:
            blocks = list(site.blocks)
            # A larger batch or a longer episode is no growth: new tensors must join earlier ones,
            # or one tensor must be extended.
            is_renewed = site.iteration and next(iter(site.blocks.values()), 0) == site.iteration
            has_more = (len(blocks) > site.most_blocks and not is_renewed) or site.extends_itself
            held = sum(block.bytes for block in blocks)
            if site.bytes.add(held if has_more else min(held, site.bytes.high)):
                site.most_blocks = len(blocks)
                if is_worth_a_search(site.bytes.rises - 1) and not site.holder:
                    rising.append(site)
            site.iteration += 1
        if self._rate(rising):
            oldest = {next(iter(site.blocks), None): site for site in rising}
            for name, tensor, code in variables(torch.Tensor, SEARCH_DEPTH, attributes=True):
                for block in self._find(tensor):
                    if found := oldest.pop(block, None):
                        found.holder = self._describe_holder(name, code, found.line, block.layer)
                        found.is_held_by_view = 2 * tensor.numel() * tensor.itemsize < block.bytes

    def _describe_holder(self, name: str, code: CodeType, made: Line, layer: str) -> str:
        variable = name.rpartition(".")[2]
        for hook, hooked_layer in self.hooks.items():
            first = Line(hook.co_filename, hook.co_firstlineno)
            if (use := next_use(hook, variable, first)) or hooked_layer == layer:
                return f" in `{name}`, by the hook at {use or first}"
        use = next_use(code, variable, made)
        return f" in `{name}`" + (f" ({use})" if use and use != made else "")

    def _find_graph_holders(self) -> dict[Line, tuple[list[int], str]]:
        """By the line that made them, the variables that hold graphs, and the steps of those."""
        found = variables(torch.Tensor, SEARCH_DEPTH, attributes=True)
        held = {each[1].grad_fn: each for each in found if each[1].grad_fn is not None}
        backwards: dict[Line, set[Backward | None]] = defaultdict(set)
        holders: dict[Line, dict[str, str]] = defaultdict(dict)
        seen, carriers = set(), []
        roots = sorted(held, key=lambda node: node._sequence_nr())
        for root in roots:
            line, waiting = self._line_of(root), [root]
            name, tensor, code = held[root]
            layer = next((block.layer for block in self._find(tensor)), "")
            holders[line].setdefault(name, self._describe_holder(name, code, line, layer))
            known, is_in_cycle = len(backwards[line] - {None}), False
            while waiting:
                node = waiting.pop()
                if node is not None and (line, node) not in seen:
                    seen.add((line, node))
                    waiting += [each for each, _ in node.next_functions]
                    backwards[line].add(node.metadata.get("tensortally"))
                    is_old = node._sequence_nr() < roots[0]._sequence_nr()
                    is_in_cycle |= is_old and self._line_of(node) == line
            if is_in_cycle and len(backwards[line] - {None}) > known + 1:
                carriers.append(line)
        # First the last line whose result goes into the next iteration, then the oldest tensors.
        return {
            line: (
                [each.step for each in backwards[line] if each],
                " or".join([*holders[line].values()][: 3 if line in carriers else 1]),
            )
            for line in (*carriers[-1:], *backwards)
        }

    def _rate(self, sites: list[Site]) -> int:
        """The bytes that sites add in each iteration, or 0 if they are too few to matter."""
        trends = [site.bytes for site in sites if site.bytes.rises > 0 and not site.is_cache]
        rate = sum((each.high - each.first) // each.rises for each in trends)
        return (
            rate if rate >= self._threshold(sum(each.high - each.first for each in trends)) else 0
        )

    def _threshold(self, growth: int) -> int:
        return max(SMALLEST_LEAK, min((self.peak_bytes - growth) // 100, LARGEST_IGNORED))

    # ---- Findings

    def finish(self, failed: bool) -> None:
        for forward, count in list(self._passes.items()):
            if failed and forward.outcome.caller.is_training:
                count.detach()  # its backward pass may have been next
            count()
        if self._rate([s for s in self._sites.values() if len(s.blocks) > 2 and not s.holder]):
            gc.collect()  # which shows what was garbage

    def findings(self, steps: int) -> list[str]:
        others = (self._garbage() or self._kept_graph(steps)) + self._unused_passes()
        return others + self._growth(steps, others)

    def _kept_graph(self, step_count: int) -> list[str]:
        graphs, remedy = self._graphs, "Keep its .item() or .detach() instead."
        fewest = 2 if self._backward_count <= min(step_count, FEWEST_RISES) else FEWEST_RISES
        for line, (steps, holder) in self._graph_holders.items():
            is_growing = graphs.is_growing() and len(steps) >= fewest
            if is_growing or (graphs.has_fallen and len(set(steps)) >= FEWEST_RISES):
                text = f"{line} makes a tensor that is kept with its graph from step to step"
                return [f"{text}{holder}. {remedy}"]
        # The holder may be out of our sight, in a closure or in a library.
        if len(self._kept_lines) > FEWEST_RISES + 1 and (graphs.is_growing() or graphs.has_fallen):
            line = self._kept_lines[min(self._kept_lines)]
            return [f"{line} makes a loss that is kept with its graph from step to step. {remedy}"]
        return []

    def _garbage(self) -> list[str]:
        sizes: Counter[Line] = Counter()
        for site in self._sites.values():
            if len(site.garbage) >= FEWEST_RISES:
                sizes[site.line] += max(site.garbage.values())
        return [
            f"{line} makes {size_text(size)} in each iteration that becomes garbage in a reference "
            "cycle, and so stays until Python's collector runs. Break the cycle, or clear it by hand."
            for line, size in sizes.items()
            if size >= self._threshold(0)
        ]

    def _unused_passes(self) -> list[str]:
        found = {}
        for each in self._callers.values():
            is_dry_run = each.unused == 1 and each.is_training and each.is_before_training
            if each.used and each.overlapped_bytes and each.unused <= 2 * each.used:
                found[each.line] = (
                    f"{each.line} runs while the graph of an earlier batch, whose backward pass was "
                    f"skipped, still holds {size_text(each.overlapped_bytes)}: two graphs at once. "
                    "Drop the loss and the outputs (`del loss`) before going on to the next batch."
                )
            elif each.unused_bytes >= SMALLEST_LEAK and not each.used and not is_dry_run:
                found[each.line] = (
                    f"{each.line} runs the module with gradients on, and no backward pass follows, "
                    f"so {size_text(each.unused_bytes)} is kept for nothing. "
                    "Evaluate under torch.no_grad()."
                )
        return list(found.values())

    def _growth(self, steps: int, others: list[str]) -> list[str]:
        groups: dict[tuple[Line, str], list[Site]] = defaultdict(list)
        for site in self._sites.values():
            trend = site.bytes
            is_steady = trend.rises >= FEWEST_RISES or 1 < trend.rises == steps - 1
            # Graphs and garbage grow too, and have been reported with their cause.
            is_explained = any(site.holder in each for each in others)
            if (is_steady and trend.is_growing() or trend.has_climbed()) and not is_explained:
                groups[site.line, site.holder].append(site)
        rates = Counter({key: self._rate(sites) for key, sites in groups.items()})
        return [
            f"{line} adds {size_text(rate)} in each iteration to what is kept{holder}. "
            + (VIEW_REMEDY if groups[line, holder][0].is_held_by_view else GROWTH_REMEDY)
            for (line, holder), rate in rates.most_common(8)
            if rate
        ]


def is_worth_a_search(number: int) -> bool:
    """A search of the user's variables is slow, so it is made at 1, 2, 4, 8 and so on."""
    return number > 0 and number.bit_count() == 1
