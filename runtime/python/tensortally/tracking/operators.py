"""An operator's traits, which come from its schema, and the tensors that one call of it touches."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from ..tensors import tensors_in

if TYPE_CHECKING:
    from .tracker import Storage

# These overwrite their first operand without reading it.
FILLS = {"bernoulli_", "copy_", "exponential_", "fill_", "normal_", "random_", "uniform_", "zero_"}


class Operator:
    def __init__(self, function: Any) -> None:
        self.function = function
        self.full_name: str = function.name().partition(".")[0]
        namespace, _, self.name = self.full_name.rpartition("::")
        self.is_builtin = namespace == "aten"
        has_schema = hasattr(function, "_schema")  # not if it takes functions, as flex_attention
        schema, tags = (function._schema.arguments, function.tags) if has_schema else ([], [])
        self.positions = {argument.name: index for index, argument in enumerate(schema)}
        self.mutated = [
            each.name for each in schema if each.alias_info and each.alias_info.is_write
        ]
        self.reshapes = torch.Tag.inplace_view in tags  # it mutates a shape, and not the contents
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        self.is_view = namespace in ("prim", "profiler")  # or as good as one: it makes no tensor
        if has_schema and function.is_view:
            # Composite operators, which inference_mode leaves whole, may copy what they "view".
            composite = torch.DispatchKey.CompositeImplicitAutograd
            self.is_view = not function.has_kernel_for_dispatch_key(composite)


operator_of = functools.cache(Operator)


@dataclass(slots=True, eq=False)
class Call:
    """One run of an operator. An observer that kept it would keep its tensors alive."""

    operator: Operator
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    operands: list[torch.Tensor]
    reads: list[Storage]
    is_replay: bool = False
    replaces: Sequence[Storage] = ()  # of a replay: what the first run wrote
    flops: int = 0  # if a budget has counted them
    results: list[torch.Tensor] = field(default_factory=list)
    writes: list[Storage] = field(default_factory=list)  # the results' storages, new or not

    def argument(self, name: str) -> Any:
        index = self.operator.positions.get(name, len(self.arguments))
        return self.arguments[index] if index < len(self.arguments) else self.keywords.get(name)

    def running_statistics(self) -> list[torch.Tensor]:
        """Batch norm updates these without declaring it. Its results then do not depend on them."""
        if not self.argument("training") or "backward" in self.operator.name:
            return []
        return tensors_in([self.argument("running_mean"), self.argument("running_var")])

    def overwritten(self) -> list[torch.Tensor]:
        names = [] if self.operator.reshapes else self.operator.mutated
        return tensors_in(map(self.argument, names)) + self.running_statistics()

    def unread(self) -> list[torch.Tensor]:
        """The operands whose contents do not matter to the results."""
        if self.operator.name not in FILLS:
            return self.running_statistics()
        target = self.arguments[0]
        is_whole = target.nbytes == target.untyped_storage().nbytes() and all(target.stride())
        return [target] if is_whole and len(set(self.reads)) == len(self.reads) else []
