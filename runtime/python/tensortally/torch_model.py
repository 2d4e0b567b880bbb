"""A PyTorch module as a model, by way of ONNX."""

import copy
import difflib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .library import Error
from .model import Model
from .session import Floats, as_array
from .tensors import tensors_in
from .torch_check import RATE, TOLERANCE, Trial, copy_with_hooks, differs, make_trial, vary
from .torch_export import BatchNorm, Exported, blaming_pytorch, export, mark_trained, transposed_in


class Place(NamedTuple):
    """Where one of the module's tensors is among the model's weights."""

    name: str
    shape: tuple[int, ...]  # the module's
    transposed: bool

    def to_module(self, array: Floats) -> Floats:
        fits = array.size == np.prod(self.shape)  # a new head may not
        return (array.T if self.transposed else array).reshape(self.shape) if fits else array

    def to_model(self, array: Floats, shape: tuple[int, ...]) -> Floats:
        fits = array.shape == self.shape and array.size == np.prod(shape)
        return (array.T if self.transposed else array).reshape(shape) if fits else array


def find_places(
    state: Mapping[str, Tensor], trained: set[str], transposed: set[str], model: Model
) -> dict[str, Place]:
    """By name; or for a trained tensor by its values, since a layer's name may have had to change."""
    free, places = model.state_dict(), {}
    with model._use() as session:
        learning = set(session.learning)

    def claim(name: str, ours: str) -> bool:
        learns = name in trained and isinstance(state[name], torch.nn.Parameter)
        if ours not in free or free[ours].size != state[name].numel():
            return False
        place = Place(ours, tuple(state[name].shape), name in transposed)
        same = np.array_equal(place.to_module(free[ours]), state[name].numpy(force=True))
        if same and (ours in learning or not learns):
            places[name] = place
            del free[ours]
        return name in places

    for name in state:  # the second is for a module that is one layer
        _ = claim(name, re.sub(r"[\0- ,=#\x7f]", "_", name)) or claim(name, f"weight.{name}")
    for name in [name for name in state if name in trained and name not in places]:
        fitting = [ours for ours in free if free[ours].size == state[name].numel()]
        alike = difflib.get_close_matches(name, fitting, len(fitting) + 1, 0)
        if not any(claim(name, ours) for ours in alike):
            raise differs(
                name, "changes, but a layer can train only a weight that it uses as it is"
            )
    return places


def training_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Parts keep their own modes, unless the whole module is in eval()."""
    twin = copy_with_hooks(module).to("cpu", torch.float32)
    twin.zero_grad()
    for name, part in twin.named_modules():
        part.training |= not module.training
        if isinstance(part, BatchNorm) and part.training and part.momentum is None:
            raise differs(f"{name}.running_mean", "is a cumulative average; give it a momentum")
        if isinstance(part, BatchNorm) and part.running_mean is None:
            raise Error(f"{name} has no running statistics to predict with; let it track them")
    return twin


class TorchModel(Model):
    """Its state has the module's names and shapes, those of the parts that it does not use too."""

    def __init__(self, module: torch.nn.Module, example: Any, options: dict[str, Any]) -> None:
        rows = as_array(example.cpu() if hasattr(example, "cpu") else example, "example_images")
        if rows.ndim < 2 or not len(rows):
            raise Error(f"example_images are [N, C, H, W], not {list(rows.shape)}")
        rows = rows[[0, -1]].astype(np.float32) / (255 if rows.dtype == np.uint8 else 1)
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            path = self._import(training_copy(module), torch.from_numpy(rows))
        super().__init__(path, **options)

    def _import(self, twin: torch.nn.Module, images: Tensor) -> Exported:
        with blaming_pytorch(twin):
            with torch.no_grad():
                expected = tensors_in([copy.deepcopy(twin).eval()(images.clone())])[0]
            graph = export(twin, images.clone())
            trial = make_trial(images, expected)
            trained = set(trial.step(twin)) - {"loss"}
        state = twin.state_dict(keep_vars=True)
        self._used = {tensor.name for tensor in graph.graph.initializer}
        # The batch norms of a second output do not run here.
        trained -= {name for name in trained - self._used if ".running_" in name}
        mark_trained(graph, trained)
        path = Exported(graph, type(twin).__name__)
        with Model(path) as plain:
            self._check_output(plain.predict(images), expected.numpy())
            used = {name: each for name, each in state.items() if name in self._used | trained}
            places = find_places(used, trained, transposed_in(graph), plain)
            self._imported = set(plain.state_dict())  # those with no place are constants
        shared = {id(state[name]): place for name, place in places.items()}
        self._places = {
            name: shared[id(each)] for name, each in state.items() if id(each) in shared
        }
        self._rest = {
            name: each.numpy(force=True).copy()
            for name, each in state.items()
            if name not in self._places and not name.endswith("num_batches_tracked")
        }
        self._output_shape = expected.shape[1:]
        if any(state[name].requires_grad for name in trained):
            trial.add_loss(graph)
            self._check_step(twin, trial, Exported(graph, type(twin).__name__), places, trained)
        return path

    @staticmethod
    def _check_output(found: Floats, expected: Floats) -> None:
        same_size = found.size == expected.size
        error = np.abs(found.ravel() - expected.ravel()).max() if same_size else np.inf
        if not error <= TOLERANCE * np.abs(expected).max() + 1e-6:
            raise Error(
                f"the imported model's output differs from the module's by {error:.3g} on the "
                "example; the module may compute something else in train() than in eval()"
            )

    @staticmethod
    def _check_step(
        twin: torch.nn.Module,
        trial: Trial,
        path: Exported,
        places: dict[str, Place],
        trained: set[str],
    ) -> None:
        """Weights go in and come back by their places, so that those are checked too."""
        state = twin.state_dict(keep_vars=True)
        vary({name: state[name] for name in places if name in trained})
        with Model(path, loss="sse", optimizer=f"sgd lr={RATE}") as model:
            before = model.state_dict()
            for name, place in places.items():
                values = state[name].numpy(force=True)
                before[place.name] = place.to_model(values, before[place.name].shape)
            model.load_state_dict(before)
            found = {"loss": torch.tensor(model.step(trial.images, trial.targets))}
            after = model.state_dict()
        names = {place.name: name for name, place in places.items()}
        for ours in after:
            if names.get(ours) not in trained and not np.array_equal(after[ours], before[ours]):
                if ours in names:
                    raise differs(names[ours], "changes, though PyTorch leaves it as it is")
                raise differs(ours, "learns apart from the weight that it is tied to")
        for name, place in places.items():
            found[name] = torch.from_numpy(place.to_module(after[place.name]))
            if state[name].requires_grad:
                found[name] = (state[name].detach() - found[name]) / RATE
        wanted = {name: each for name, each in trial.step(twin).items() if name in found}
        trial.compare(twin, wanted, found)

    def predict(self, images: Any, output: int = 0, *, normalized: bool | None = None) -> Floats:
        scores = super().predict(images, output, normalized=normalized)
        is_cut = self._options.get("until") or self._options.get("head")
        return scores if is_cut else scores.reshape(-1, *self._output_shape)

    def state_dict(self) -> dict[str, Floats]:
        own = super().state_dict()
        state = {name: each.copy() for name, each in self._rest.items()}
        for name, place in self._places.items():
            if place.name in own:
                state[name] = place.to_module(own[place.name]).copy()
        return state | {name: own[name] for name in own if name not in self._imported}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        with self._use() as session:
            placed = {place.name for place in self._places.values()}
            constants = self._imported.intersection(session.shapes) - placed
            own = {name: session.read(name) for name in constants}
            rest = {
                name: as_array(state[name], name).copy() for name in state if name in self._rest
            }
            for name in self._used.intersection(rest):
                if not np.array_equal(rest[name], self._rest[name]):
                    raise Error(
                        f"{name} became a constant; load it into the module, and import that"
                    )
            for name in state.keys() - rest.keys():
                array, place = as_array(state[name], name), self._places.get(name)
                if not place:
                    own[name] = array
                elif place.name in session.shapes:
                    own[place.name] = place.to_model(array, session.shapes[place.name])
            super().load_state_dict(own, strict)
            self._rest |= rest
