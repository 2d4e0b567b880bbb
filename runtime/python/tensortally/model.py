"""A model with its weights, which a session holds. Jobs get them through a scratch checkpoint."""

import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .job import Job, Options, Plan, option_groups
from .library import Error, FilePath
from .session import Floats, Session, as_array

Progress = Callable[[dict[str, Any]], object]


def find_model(name: FilePath) -> FilePath:
    """A path that stays right when the working folder changes."""
    if os.path.isabs(name):
        return name
    example = Path(__file__).with_name("models") / name
    is_example = not os.path.dirname(name) and not os.path.exists(name) and example.is_file()
    return os.path.abspath(example if is_example else name)


def shaping(options: Options) -> dict[str, Any]:
    groups = option_groups("train")
    return {key: options[key] for key in options if groups.get(key) == "Model" and key != "batch"}


def say(note: str) -> None:
    print(note, file=sys.stderr)


class Model:
    """A `.net`, `.cfg` or `.onnx` file, or the name of an example such as "photos.net".

    `weights` is a file to start from. The options are those of `tensortally train`, as in
    `optimizer="sgd lr=0.1"` or `budget="512MiB"`, and hold for every method. A budget covers the
    model's own bytes, not the interpreter's or your arrays.
    """

    def __init__(self, path: FilePath, weights: FilePath | None = None, **options: Any) -> None:
        self.path = find_model(path)
        self._lock = threading.RLock()
        self._session: Session | None = None
        self._classes: int | None = None  # as data or weights have set them
        start = {key: options.pop(key) for key in ("init", "resume", "partial") if key in options}
        self._trace = {key: options.pop(key) for key in ("trace", "trace_steps") if key in options}
        self._options = options
        self._open({"init": weights, **start})

    def _open(self, start: Options) -> None:
        job = Job("train", {"model": self.path, **self._options, **self._trace, **start})
        self._session = Session(job)
        self._notes = job.notes  # they matter only once these weights are used
        self._options.update(shaping(self._session.metadata))  # a checkpoint brings its own
        self._has_weights = bool(start.get("init") or start.get("resume"))
        if self._has_weights and self._session.outputs:
            self._classes = self._session.outputs[0].shape[2]

    @contextmanager
    def _use(self) -> Iterator[Session]:
        with self._lock:
            if not self._session:
                raise Error("the model is closed, or is being fitted")
            while self._notes:
                say(self._notes.pop(0))
            yield self._session

    def _options_of(self, command: str, given: Options) -> dict[str, Any]:
        own = {key: value for key, value in self._options.items() if key in option_groups(command)}
        return {"model": self.path, "exclude_host": True, **own, **given}

    def plan(self, **options: Any) -> Plan:
        """Where the memory will go, without running: the keys of `plan --json`."""
        options = self._options_of("plan", options)
        if not options.get("data"):
            options.setdefault("classes", self._classes)
        return Plan("plan", options)

    def fit(
        self, data: FilePath, *, progress: Progress | None = None, **options: Any
    ) -> dict[str, Any]:
        """One run of `tensortally train`, from the model's weights. Returns its last line.

        `progress` is called with a dictionary between steps. Ctrl-C, or an exception in
        `progress`, ends the run after its step, and the model keeps what it has learnt. After
        an `Error` the model is as it was.
        """
        with self._lock, tempfile.TemporaryDirectory() as folder:
            given = self._options_of("train", {"data": data, **options})
            before = Path(folder, "before.safetensors") if self._has_weights else None
            if not given.get("save") and not given.get("resume"):
                given["save"] = Path(folder, "after.safetensors")
            if not given.get("init") and not given.get("resume"):
                given["init"] = before
                if before and "head" not in options:  # else it would be started afresh
                    given["head"] = None
            job = Job("train", given)
            job.on_note = lambda note: None if folder in note else say(note)
            job.on_progress = progress
            if before:
                self.save(before)
            self.close()
            try:
                return dict(json.loads(job.run()))
            finally:
                if job.succeeded:
                    self._take_result(given)
                else:
                    self._open({"resume": before})

    def _take_result(self, given: Options) -> None:
        self._options.update({key: each for key, each in shaping(given).items() if each})
        last = Path(given.get("save") or given["resume"])
        best = last.with_suffix(".best.safetensors")
        self._open({"init": best if given.get("keep_best") and best.exists() else last})

    def evaluate(self, data: FilePath, **options: Any) -> dict[str, Any]:
        """Scores the model on labelled data: the keys of `eval --json`."""
        with tempfile.TemporaryDirectory() as folder:
            weights = Path(folder, "weights.safetensors")
            job = Job(
                "eval", self._options_of("eval", {"data": data, "weights": weights, **options})
            )
            self.save(weights)
            return dict(json.loads(job.run()))

    def step(self, images: Any, labels: Any) -> float:
        """Takes one optimizer step on `[N, C, H, W]` images, and returns the loss.

        uint8 pixels are divided by 255 and normalised as the model says; floats are taken as they
        are. The labels are what the loss needs: classes `[N]`, targets `[N, K]` or
        `[N, C, H, W]`, or masks `[N, H, W]`. The images of a bag have one label in all.
        """
        with self._use() as session:
            loss = session.step(images, labels)
            self._has_weights = True
            return loss

    def predict(self, images: Any, output: int = 0) -> Floats:
        """The raw scores of one output: `[N, K]`, or `[N, C, H, W]` for a map."""
        with self._use() as session:
            return session.predict(images, output)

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

    def __enter__(self) -> "Model":  # noqa: PYI034 (typing.Self needs Python 3.11)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Model({os.fspath(self.path)!r})"
