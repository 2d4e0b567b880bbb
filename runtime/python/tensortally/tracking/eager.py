"""Runs compiled code uncompiled, so that a dispatch mode sees its operators.

Operators that take functions rely on the compiler to find the weights that those functions use.
Without it such weights would silently get no gradient.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._higher_order_ops.cond import CondOp
from torch._higher_order_ops.while_loop import WhileLoopOp
from torch.overrides import TorchFunctionMode

from ..library import Error
from ..tensors import tensors_in


def plain_cond(_: Any, predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def plain_while(_: Any, condition: Any, body: Any, carried: Any, constants: Any) -> Any:
    while condition(*carried, *constants):
        carried = body(*carried, *constants)
    return carried


@contextmanager
def running_eagerly() -> Iterator[None]:
    with ExitStack() as stack:
        # Else torch.compile gives up for good on whatever it first meets under a dispatch mode.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for operator, plain in ((CondOp, plain_cond), (WhileLoopOp, plain_while)):
            stack.callback(setattr, operator, "__call__", operator.__call__)
            setattr(operator, "__call__", plain)  # noqa: B010
        yield


class Guard(TorchFunctionMode):
    """Calls a function, and refuses if it uses a tensor that needs a gradient."""

    def __init__(self, operator: str, function: Any) -> None:
        super().__init__()
        self.operator, self.function = operator, function

    def call(self, *arguments: Any) -> Any:
        with self:
            return self.function(*arguments)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(each.requires_grad for each in tensors_in(args)):
            raise Error(
                f"{self.operator} is not supported with a function that uses learned tensors"
            )
        return func(*args, **(kwargs or {}))


def guard_functions(operator: str, arguments: Any, operands: list[torch.Tensor]) -> Any:
    if torch._C._current_autograd_node() or not any(each.requires_grad for each in operands):
        return arguments
    return tuple(Guard(operator, each).call if callable(each) else each for each in arguments)
