"""Finds the program's modules and optimizers, and names them. It keeps none of them alive."""

import gc
import weakref
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import torch
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from ..library import Error
from ..tensors import tensors_in
from .frames import variables

MOST_SEARCHES = 16  # of the whole heap; a loop may make a new module in every step


class Models:
    def __init__(self, module: Module | None = None, optimizer: Any = None) -> None:
        """`optimizer` may be a list. If it is None, those of each module are searched for."""
        if not isinstance(module, Module | None):
            raise Error(f"the module must be a torch.nn.Module, not a {type(module).__name__}")
        given = optimizer if isinstance(optimizer, Sequence) else [optimizer]
        self.optimizers = weakref.WeakSet(filter(None, given))
        self.last_given = weakref.ref(given[-1]) if given and given[-1] else None
        self.paths: MutableMapping[Module, str] = WeakIdKeyDictionary()
        self._roots: weakref.WeakValueDictionary[str, Module] = weakref.WeakValueDictionary()
        self._searches = 0
        if module is not None:
            self._add_root("", module)
            if optimizer is None:
                self._search(module)

    def _add_root(self, prefix: str, root: Module) -> None:
        self._roots[prefix] = root
        for path, each in root.named_modules(prefix=prefix):
            self.paths.setdefault(each, path or type(root).__name__)

    def adopt(self, module: Module) -> bool:
        """Says whether the module is new and has a path. A lone loss function has none."""
        if module in self.paths:
            return False
        for prefix, root in list(self._roots.items()):  # it may have been added to one
            self._add_root(prefix, root)
        if module in self.paths or next(module.parameters(), None) is None:
            return module in self.paths
        root, prefix = self._search(module), ""
        if prefix in self._roots:  # later models are named after their variables
            names = (name for name, value, _ in variables(Module, 1, True) if value is root)
            prefix = next(names, type(root).__name__).removeprefix("self.")
            while prefix in self._roots or prefix in self.paths.values():
                prefix += "'"
        self._add_root(prefix, root)
        return True

    def _search(self, module: Module) -> Module:
        """Finds the module's optimizers, and returns the largest module that it is a part of.

        A trainer may call the parts of a model and never the whole, and has no other way to tell us.
        """
        self._searches += 1
        objects = gc.get_objects() if self._searches <= MOST_SEARCHES else []
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, Module | Optimizer)}
        found = [each for each in objects if type(each) in kinds]
        parents = {
            id(child): each for each in found for child in vars(each).get("_modules", {}).values()
        }
        while (parent := parents.pop(id(module), None)) is not None:
            module = parent
        weights = set(map(id, module.parameters()))
        for each in found:
            groups = vars(each).get("param_groups", []) if isinstance(each, Optimizer) else []
            if any(id(weight) in weights for group in groups for weight in group["params"]):
                self.optimizers.add(each)
        return module

    def state(self) -> Iterator[tuple[torch.Tensor, str, str, str]]:
        """Weights, their gradients and the optimizers' state, each with name, layer and category."""
        owned: dict[int, tuple[Any, str, str]] = {}
        for prefix, root in list(self._roots.items()):
            for name, tensor in (*root.named_parameters(prefix), *root.named_buffers(prefix)):
                owned.setdefault(
                    id(tensor), (tensor, name, name.rpartition(".")[0] or self.paths[root])
                )
        optimizers = list(self.optimizers)
        stepped = (p for each in optimizers for group in each.param_groups for p in group["params"])
        for index, tensor in enumerate(stepped):
            owned.setdefault(id(tensor), (tensor, f"parameter{index}", f"parameter{index}"))
        for tensor, name, layer in owned.values():
            yield tensor, name, layer, "weight"
            if tensor.is_leaf and tensor.grad is not None:
                yield tensor.grad, f"{name}.grad", layer, "weight_gradient"
            for optimizer in optimizers:
                for key, value in optimizer.state.get(tensor, {}).items():
                    for slot in tensors_in([value]):
                        yield slot, f"{name}.{key}", layer, "optimizer"
