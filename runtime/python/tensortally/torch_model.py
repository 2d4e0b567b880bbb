"""A PyTorch module as a model, by way of ONNX."""

import copy
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .library import Error
from .model import Model
from .session import Floats, as_array
from .tensors import tensors_in

BatchNorm = torch.nn.modules.batchnorm._BatchNorm
TOLERANCE = 1e-3  # of the largest output


class Exported(os.PathLike[str]):
    """The ONNX file, which lasts for as long as a model or a plan refers to it."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._name = f"{type(module).__name__}.onnx"

    def __fspath__(self) -> str:
        return os.path.join(self._folder.name, self._name)


def export(module: torch.nn.Module, images: torch.Tensor, path: Exported) -> Floats:
    """Exports a copy as it trains, and returns what that infers for the images."""
    twin = copy.deepcopy(module).to("cpu", torch.float32)
    modes = {part: part.training or not module.training for part in twin.modules()}
    with torch.no_grad():
        expected = tensors_in([twin.eval()(images)])[0].numpy()
    for part, training in modes.items():
        # Whatever its mode, a batch norm must be exported apart from its convolution.
        part.training = training or isinstance(part, BatchNorm)
    statistics = [(buffer.numpy(), buffer.numpy().copy()) for buffer in twin.buffers()]

    def finish(_: Any, __: Any, output: Any) -> torch.Tensor:
        for moved, before in statistics:  # through NumPy, which the tracer does not see
            moved[...] = before
        return tensors_in([output])[0]

    twin.register_forward_hook(finish)
    # The newer exporter folds batch norm away, and merges weights that happen to be equal.
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        torch.onnx.export(
            twin,
            (images,),
            os.fspath(path),
            dynamo=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            opset_version=17,
            input_names=["images"],
            dynamic_axes={"images": [0]},
        )
    return expected


def layer_of(weight: str) -> str:
    return weight.removesuffix(".weight").removesuffix(".bias")


def differences(module: torch.nn.Module, frozen: set[str]) -> Iterator[str]:
    """A layer of ours learns or is frozen as a whole, and a batch norm's statistics go with it."""
    for name, part in module.named_modules():
        if name in frozen and any(each.requires_grad for each in part.parameters(recurse=False)):
            yield f"{name} is frozen whole, though the module freezes only part of it"
        elif isinstance(part, BatchNorm) and module.training and part.training == (name in frozen):
            yield (
                f"{name} is frozen, so it trains by its running statistics, as in eval()"
                if part.training
                else f"{name} learns, so it trains by each batch's statistics, unlike in eval()"
            )


class TorchModel(Model):
    """Its state has the module's names and shapes, those of the parts that it does not use too."""

    def __init__(self, module: torch.nn.Module, example: Any, options: dict[str, Any]) -> None:
        path = Exported(module)
        rows = as_array(example.cpu() if hasattr(example, "cpu") else example, "example_images")
        if rows.ndim < 2 or not len(rows):
            raise Error(f"example_images are [N, C, H, W], not {list(rows.shape)}")
        rows = rows[[0, -1]].astype(np.float32) / (255 if rows.dtype == np.uint8 else 1)
        try:
            expected = export(module, torch.from_numpy(rows), path)
        except Exception as error:
            raise Error(f"PyTorch cannot export {type(module).__name__}: {error}") from error
        with Model(path) as plain, plain._use() as session:
            self._check(session.predict(rows, 0), expected)
            learning, shapes = session.learning, session.shapes
        self._output_shape = expected.shape[1:]
        self._read_state(module, shapes)
        parameters = dict(module.named_parameters(remove_duplicate=False))
        trained = {self._homes.get(name) for name, each in parameters.items() if each.requires_grad}
        frozen = {layer_of(name) for name in learning if name not in trained}
        self._warn(module, frozen, [name for name in learning if name not in self._homes.values()])
        if options.get("until"):
            with Model(path, until=options["until"]) as cut, cut._use() as session:
                frozen &= set(map(layer_of, session.learning))
        given = options.get("freeze") or []
        options["freeze"] = [
            *sorted(frozen),
            *([given] if isinstance(given, str) else given),
        ] or None
        super().__init__(path, **options)

    @staticmethod
    def _check(found: Floats, expected: Floats) -> None:
        same_size = found.size == expected.size
        error = np.abs(found.ravel() - expected.ravel()).max() if same_size else np.inf
        if not error <= TOLERANCE * np.abs(expected).max() + 1e-6:
            raise Error(
                f"the imported model's output differs from the module's by {error:.3g} on the "
                "example; the module may compute something else in train() than in eval()"
            )

    def _read_state(self, module: torch.nn.Module, shapes: Mapping[str, tuple[int, ...]]) -> None:
        state = module.state_dict(keep_vars=True)
        ours = {}
        for name, tensor in state.items():
            home = name if name in shapes else f"weight.{name}"  # a module that is one layer
            is_variable = isinstance(tensor, torch.nn.Parameter) or "running_" in name
            if home in shapes and is_variable and np.prod(shapes[home]) == tensor.numel():
                ours[id(tensor)] = home
        self._homes = {name: ours[id(each)] for name, each in state.items() if id(each) in ours}
        self._shapes = {name: tuple(state[name].shape) for name in self._homes}
        self._imported = set(shapes)  # those with no name in the module are its constants
        self._rest = {
            name: (each.float() if each.is_floating_point() else each).numpy(force=True).copy()
            for name, each in state.items()
            if name not in self._homes and not name.endswith("num_batches_tracked")
        }

    def _warn(self, module: torch.nn.Module, frozen: set[str], nameless: list[str]) -> None:
        notes = list(differences(module, frozen))
        notes += [
            f"{name} is computed from the module's tensors, so it is frozen"
            for name in nameless
            if name not in self._rest
        ]
        if notes:
            more = f" (and {len(notes) - 1} more like it)" if len(notes) > 1 else ""
            warnings.warn(notes[0] + more, stacklevel=4)

    def predict(self, images: Any, output: int = 0) -> Floats:
        scores = super().predict(images, output)
        is_cut = self._options.get("until") or self._options.get("head")
        return scores if is_cut else scores.reshape(-1, *self._output_shape)

    def state_dict(self) -> dict[str, Floats]:
        own = super().state_dict()
        state = {name: each.copy() for name, each in self._rest.items()}
        for name, home in self._homes.items():
            if home in own:
                fits = own[home].size == np.prod(self._shapes[name])  # a new head may not
                state[name] = own[home].reshape(self._shapes[name]) if fits else own[home]
        return state | {name: own[name] for name in own if name not in self._imported}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        with self._use() as session:
            constants = self._imported.intersection(session.shapes) - set(self._homes.values())
            own = {name: session.read(name) for name in constants}
            for name in state.keys() - self._rest.keys():
                home, array = self._homes.get(name, name), as_array(state[name], name)
                shape = session.shapes.get(home, ())
                fits = array.shape == self._shapes.get(name) and array.size == np.prod(shape)
                if home in session.shapes or name not in self._homes:
                    own[home] = array.reshape(shape) if fits else array
            super().load_state_dict(own, strict)
            for name in state.keys() & self._rest.keys():
                self._rest[name] = as_array(state[name], name).copy()
