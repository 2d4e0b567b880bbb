"""A model with its weights, which a session holds. Jobs borrow that session."""

import json
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from . import batches
from .batches import Batches, Progress, is_path
from .job import Job, Options, Plan, option_names
from .library import Error, FilePath, WrongType
from .loss import Loss
from .session import Floats, Session, as_array

# What `fit` can change for one run on batches.
SESSION_OPTIONS = {"optimizer", "lr", "schedule", "freeze", "seed", "budget", "policy", "precision"}
SESSION_OPTIONS |= {"threads", "trace", "trace_steps", "overwrite"}


def find_model(name: FilePath) -> FilePath:
    """A path that stays right when the working folder changes."""
    if not is_path(name):
        raise WrongType(
            f"a model is the path of a .net, .cfg or .onnx file, not {type(name).__name__}; "
            "from_torch takes a PyTorch module"
        )
    if os.path.isabs(name):
        return name
    example = Path(__file__).with_name("models") / name
    is_example = not os.path.dirname(name) and not os.path.exists(name) and example.is_file()
    return os.path.abspath(example if is_example else name)


def say(note: str) -> None:
    print(note, file=sys.stderr)


class Model:
    """A `.net`, `.cfg` or `.onnx` file, or the name of an example such as "photos.net".

    `weights` is a file to start from. The options are those of `tensortally train`, as in
    `optimizer="sgd lr=0.1"` or `budget="512MiB"`, and hold for every method. A budget covers the
    model's own bytes, not the interpreter's or your arrays.

    `loss` may be a PyTorch function of the scores and the labels. `labels` then names the built-in
    loss whose kind of labels a folder or a table is to give, if that is not the model's own.
    """

    def __init__(self, path: FilePath, weights: FilePath | None = None, **options: Any) -> None:
        self.path = find_model(path)
        self._lock = threading.RLock()
        self._session: Session | None = None
        self._classes: int | None = None  # as data or weights have set them
        self._loss = Loss(options.pop("loss")) if callable(options.get("loss")) else None
        if self._loss:
            options["loss"] = options.pop("labels", None)
        self._options = options
        for_opening = ("init", "resume", "partial", "trace", "trace_steps")
        start = {key: options.pop(key) for key in for_opening if key in options}
        self._open({"init": weights, **start})

    def _open(self, start: Options) -> None:
        job = Job("train", {"model": self.path, **self._options, **start})
        self._session = Session(job, loss=self._loss)
        self._notes = job.notes  # they matter only once these weights are used
        self._has_weights = False
        if start.get("init") or start.get("resume"):
            self._note_weights(self._session)

    def _note_weights(self, session: Session) -> None:
        self._has_weights = True
        self._options.update(session.shaping)  # a checkpoint, or a fit, brings its own
        if session.outputs:
            self._classes = session.outputs[0].shape[2]

    @contextmanager
    def _use(self) -> Iterator[Session]:
        with self._lock:
            if not self._session:
                raise Error("the model is closed, or is being fitted")
            while self._notes:
                say(self._notes.pop(0))
            yield self._session

    @contextmanager
    def _hand_over(self) -> Iterator[Session]:
        """While a job has the session, a callback on this thread must not use it."""
        with self._lock:
            session, self._session = self._session, None
            if not session:
                raise Error("the model is closed, or is being fitted")
            try:
                yield session
            finally:
                self._session = session

    def _require_weights(self, session: Session) -> None:
        brings_its_own = os.fspath(self.path).lower().endswith(".onnx")
        if session.shapes and not self._has_weights:
            if not brings_its_own:
                raise Error("the model has no weights yet: give `weights=`, load some, or train it")
            if self._options.get("head"):
                raise Error("the model's new head has not been trained yet")

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name != "path":
            raise AttributeError(
                f"setting {name!r} would change nothing: give options to Model, fit or evaluate, "
                "and a step's rate to step(images, labels, lr=...)"
            )
        super().__setattr__(name, value)

    def _options_of(self, command: str, given: Options) -> dict[str, Any]:
        own = {key: value for key, value in self._options.items() if key in option_names(command)}
        return {"model": self.path, "exclude_host": True, **own, **given}

    def plan(self, **options: Any) -> Plan:
        """Where the memory will go, without running: the keys of `plan --json`."""
        options = self._options_of("plan", options)
        if not options.get("data"):
            options.setdefault("classes", self._classes)
        return Plan("plan", options)

    def fit(
        self, data: FilePath | Batches, *, progress: Progress | None = None, **options: Any
    ) -> dict[str, Any]:
        """One run of `tensortally train`, from the model's weights. Returns its last line.

        `progress` is called with a dictionary between steps. Ctrl-C, or an exception in
        `progress`, ends the run after its step. However it ends, the model keeps its last whole
        step, or with `keep_best` its best epoch. `folds` leaves the model as it was.

        `data` may also be any iterable of `(images, labels)`, which are taken as `step` takes them.
        """
        if not is_path(data):
            return self._fit_batches(data, progress, options)  # type: ignore[arg-type]
        with self._hand_over() as session:
            given = self._options_of("train", {"data": data, **options})
            given["fresh"] = not self._has_weights
            starts_from_file = given.get("init") or given.get("resume")
            if self._has_weights and not starts_from_file and "head" not in options:
                given["head"] = None  # or the trained head would start afresh
            job = Job("train", given)
            job.on_note = say
            job.on_progress = progress
            try:
                return dict(json.loads(session.run_job(job)))
            finally:
                if job.has_begun and not given.get("folds"):
                    self._notes = []
                    self._note_weights(session)

    def _restart(self, options: Options) -> Session:
        """The same weights in a new session, which has these options and a new optimizer."""
        with self._use() as old:
            job = Job("train", {"model": self.path, **self._options, **options})
            self._session = Session(job, old)
            old.close()
            return self._session

    def _fit_batches(
        self, data: Batches, progress: Progress | None, options: dict[str, Any]
    ) -> dict[str, Any]:
        batches.check_iterable(data)
        epochs, steps = options.pop("epochs", 1), options.pop("steps", None)
        evaluation, path = options.pop("eval", None), options.pop("save", None)
        keep_best, patience = options.pop("keep_best", None), options.pop("patience", None)
        for key in options.keys() - SESSION_OPTIONS:
            raise Error(
                f"with batches of your own, fit has no {key}; Model or a folder may take it"
            )
        if (keep_best or patience) and evaluation is None:
            raise Error("keep_best and patience choose by the scores of eval=, so give that too")
        if isinstance(evaluation, Iterator) and (epochs > 1 or steps):
            raise Error("an iterator can be read only once; for eval, give a list or a DataLoader")
        if {**self._options, **options}.get("lr") == 0:
            raise Error("the learning rate is zero, so nothing would be learnt")
        result: dict[str, Any] = {"done": True, "steps": 0}
        with self._use() as session, ExitStack() as ending:
            if options or session.statistic("step"):
                session = self._restart(options)
            if options:
                ending.callback(self._restart, {})
            best = batches.Best(session, keep_best, path)
            ending.callback(best.restore)
            run = batches.train(session, data, epochs, steps, progress, path)
            ending.callback(run.close)  # which saves
            try:
                for epoch, (result["steps"], loss) in enumerate(run, 1):
                    self._has_weights = True
                    result |= {"loss": loss, **self._scores_in_training(evaluation)}
                    say(f"epoch {epoch}: training loss {loss:.4f}")
                    if keep_best or patience:
                        result["best"] = best.consider(epoch, result)
                    if patience and epoch - result["best"]["epoch"] >= patience:
                        break
            finally:
                self._has_weights |= session.statistic("step") > 0
            result["tensor_peak_bytes"] = session.statistic("tensor_peak_bytes")
            if path:
                result["saved"] = os.fspath(path)
        return result

    def _scores_in_training(self, data: FilePath | Batches | None) -> dict[str, Any]:
        scores = self.evaluate(data) if data is not None else {}
        names = {"loss": "eval_loss"}
        return {names.get(key, key): scores[key] for key in scores if type(scores[key]) is float}

    def evaluate(self, data: FilePath | Batches, **options: Any) -> dict[str, Any]:
        """Scores the model on labelled data, or on batches: the keys of `eval --json`."""
        if not is_path(data):
            batches.check_iterable(data)
            if options:
                raise Error("with batches of your own, evaluate takes no options")
            with self._use() as session:
                self._require_weights(session)
                return batches.score(session, data)  # type: ignore[arg-type]
        with self._hand_over() as session:
            self._require_weights(session)
            job = Job("eval", self._options_of("eval", {"data": data, **options}))
            return dict(json.loads(session.run_job(job)))

    def step(self, images: Any, labels: Any, lr: float | None = None) -> float:
        """Takes one optimizer step on `[N, C, H, W]` images, and returns the loss.

        uint8 pixels are divided by 255 and normalised as the model says; floats are taken as they
        are. The labels are what the loss needs: classes `[N]`, targets `[N, K]` or
        `[N, C, H, W]`, or masks `[N, H, W]`. The images of a bag have one label in all.
        `lr` is the learning rate for this step alone.
        """
        with self._use() as session:
            if lr is not None:
                session.set("lr", float(lr))
            try:
                loss = session.step(images, labels)
            finally:
                session.set("lr", "none")
            self._has_weights = True
            return loss

    def predict(self, images: Any, output: int = 0, *, normalized: bool | None = None) -> Floats:
        """The raw scores of one output: `[N, K]`, or `[N, C, H, W]` for a map.

        `images` are an array; or a path or a list of paths, as for `tensortally predict`, with a row
        for each picture in the order of their names. If the model normalises its pixels, floats
        need `normalized`: True if that has been done, or False if they are from 0 to 1.
        """
        paths = images if isinstance(images, list | tuple) else [images]
        if paths and all(map(is_path, paths)):
            return self._predict_files(paths, output)
        with self._use() as session:
            self._require_weights(session)
            return session.predict(images, output, normalized)

    def _predict_files(self, paths: Sequence[FilePath], output: int) -> Floats:
        rows: list[Floats] = []

        def keep(result: dict[str, Any]) -> None:
            outputs = [*result.get("other_outputs", {}).values(), result.get("output")]
            rows.append(np.array(outputs[output] or [], np.float32))

        with self._hand_over() as session:
            self._require_weights(session)
            end = session.output(output)
            job = Job("predict", self._options_of("predict", {}))
            job.on_result = keep
            session.run_job(job, *paths)
        if not rows[0].size:
            raise Error("a picture that is read in windows has a mask, not scores; use the command")
        sides = end.shape if end.channels_last else end.sides(1)[1:]
        return np.concatenate(rows).reshape(
            -1, *(end.shape[2:] if end.shape[:2] == [1, 1] else sides)
        )

    def state_dict(self) -> dict[str, Floats]:
        """Copies of the weights and running statistics, under PyTorch's names and in its layout."""
        with self._use() as session:
            return {name: session.read(name) for name in session.shapes}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Takes arrays or tensors, all or nothing. Unless `strict`, names may differ."""
        with self._use() as session:
            shapes = session.shapes
            missing = [name for name in shapes if name not in state]
            unknown = [
                n for n in state if n not in shapes and not n.endswith("num_batches_tracked")
            ]
            if strict and (missing or unknown):
                raise Error(f"missing from the state: {missing}; not in the model: {unknown}")
            arrays = {name: as_array(state[name], name) for name in shapes if name in state}
            for name, array in arrays.items():
                if array.shape != shapes[name]:
                    raise Error(f"{name} is {list(shapes[name])}, not {list(array.shape)}")
            for name, array in arrays.items():
                session.write(name, array)
            self._has_weights = True

    def copy_to(self, module: Any) -> None:
        """Puts the weights and running statistics into a PyTorch module, all or nothing."""
        if not hasattr(module, "load_state_dict"):
            raise TypeError(f"copy_to takes a torch.nn.Module, not {type(module).__name__}")
        ours, theirs = self.state_dict(), module.state_dict()
        names = [name for name in theirs | ours if not name.endswith("num_batches_tracked")]
        for name in names:
            shapes = [
                list(state[name].shape) if name in state else "absent" for state in (ours, theirs)
            ]
            if shapes[0] != shapes[1]:
                raise Error(f"{name} is {shapes[0]} in the model, but {shapes[1]} in the module")
        theirs.update({name: theirs[name].new_tensor(ours[name]) for name in names})
        module.load_state_dict(theirs)  # not a copy, which would lack the versions of its parts

    def save(self, path: FilePath) -> None:
        """Writes a checkpoint, or Darknet's format if the name ends in `.weights`."""
        with self._use() as session:
            session.save(path)

    def statistic(self, key: str) -> int:
        """A figure of `step` and `predict` so far, such as "tensor_peak_bytes" or "step"."""
        with self._use() as session:
            return session.statistic(key)

    def close(self) -> None:
        """Frees the model's memory and finishes its trace, without waiting for the collector."""
        with self._lock:
            session, self._session = self._session, None
            if session:
                session.close()

    def __copy__(self) -> "Model":
        """A model with its own copy of the weights, and a new optimizer."""
        twin = object.__new__(type(self))
        with self._use() as session:
            vars(twin).update(vars(self), _lock=threading.RLock(), _options=dict(self._options))
            twin._session = Session(Job("train", {"model": self.path, **self._options}), session)
        return twin

    def __deepcopy__(self, _: object) -> "Model":
        return self.__copy__()

    def __enter__(self) -> "Model":  # noqa: PYI034 (typing.Self needs Python 3.11)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Model({os.fspath(self.path)!r})"
