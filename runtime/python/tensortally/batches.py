"""Training and scoring on any iterable of `(images, labels)`, such as a DataLoader."""

import json
import math
import os
import shutil
import struct
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np

from .job import Job
from .library import I32, Error, FilePath
from .session import Floats, Session, read_labels

Batches = Iterable[Any]
Progress = Callable[[dict[str, Any]], object]
HEADER_BYTES = 256  # of the file of scores, whose size is known only at its end
SECONDS_BETWEEN_SAVES = 600


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def pairs(batches: Batches) -> Iterator[tuple[Any, Any]]:
    for batch in batches:
        if not isinstance(batch, list | tuple) or len(batch) != 2:
            raise TypeError(
                f"data is a path, or gives batches of (images, labels), not {type(batch).__name__}; "
                "one batch is [(images, labels)]"
            )
        yield batch[0], batch[1]


def check_iterable(data: object) -> None:
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise TypeError(
            "data is a path, or an iterable of (images, labels) such as a DataLoader, "
            f"not {type(data).__name__}"
        )


def train(
    session: Session,
    batches: Batches,
    epochs: int,
    steps: int | None,
    progress: Progress | None,
    path: FilePath | None,
) -> Generator[tuple[int, float], None, None]:
    """Takes the steps. After each epoch it gives the steps so far, and the epoch's mean loss."""
    if isinstance(batches, Iterator) and epochs > 1 and steps is None:
        raise Error("an iterator can be read only once; for epochs, give a list or a DataLoader")
    try:
        last_step = steps or (epochs * len(batches) if isinstance(batches, Sized) else 0)
    except TypeError:  # a DataLoader over a stream has no length after all
        last_step = 0
    session.set("run_steps", last_step)
    step = epoch = 0
    saved_at = -math.inf  # the first step is saved, so that a bad name shows before much is done
    try:
        while step < steps if steps is not None else epoch < epochs:
            losses = []
            for images, labels in pairs(batches):
                began = time.perf_counter()
                losses.append(session.step(images, labels))
                step += 1
                if path and began - saved_at > SECONDS_BETWEEN_SAVES:
                    session.save(path)
                    saved_at = began
                if progress:
                    figures = {"images": len(images), "seconds": time.perf_counter() - began}
                    progress({"step": step, "last_step": last_step, "loss": losses[-1], **figures})
                if step == steps:
                    break
            if not losses:
                raise Error(f"the data gave no batch after step {step}")
            epoch += 1
            yield step, sum(losses) / len(losses)
    finally:
        session.set("run_steps", 0)
        if path and (math.isfinite(saved_at) or 0 in (epochs, steps)):
            session.save(path)


class Best:
    """The best epoch so far. If `keep_best` names a score, it has that epoch's weights too."""

    def __init__(self, session: Session, keep_best: str | None, path: FilePath | None) -> None:
        self.session, self.keep_best, self.path = session, keep_best, path
        self.epoch: dict[str, Any] = {}
        self.weights: dict[str, Floats] = {}

    def consider(self, epoch: int, result: dict[str, Any]) -> dict[str, Any]:
        name = self.keep_best or "loss"
        value = result.get("eval_loss" if name == "loss" else name)
        if not isinstance(value, float):
            raise Error(f"keep_best: the evaluation gave no score called {name!r}")
        sign = -1 if name in ("loss", "mae", "rmse") else 1
        if self.epoch and not sign * value > sign * self.epoch[name]:
            return self.epoch
        self.epoch = {"epoch": epoch, "step": result["steps"], name: value}
        if self.keep_best:
            self.weights = {each: self.session.read(each) for each in self.session.shapes}
            if self.path:
                stem = os.fspath(self.path).removesuffix(".safetensors")
                self.session.save(f"{stem}.best.safetensors")
        return self.epoch

    def restore(self) -> None:
        for name, values in self.weights.items():
            self.session.write(name, values)


def score(session: Session, batches: Batches) -> dict[str, Any]:
    """The keys of `eval --json`: that command judges the scores, as a model with no layers."""
    end = session.first_loss()
    rows, own_loss = 0, 0.0
    has_scores = True  # a loss function may take labels of any kind, and then only it is reported
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as all_labels:
        model, data = Path(folder, "scores.net"), Path(folder, "scores.safetensors")
        with data.open("wb") as file:
            file.seek(8 + HEADER_BYTES)
            for images, labels in pairs(batches):
                scores = session.loss_input(images)
                rows += len(scores)
                own_loss += len(scores) * session.own_loss(scores, labels)
                file.write(scores.tobytes())
                try:
                    array = read_labels(labels, end, len(images))
                    all_labels.write(array.transpose(0, 3, 1, 2).tobytes())
                except Error:
                    if not session.loss:
                        raise
                    has_scores = False
            if not rows:
                raise Error("the data gave no batch")
            height, width, channels = end.scores_shape
            label_shape = [rows, *(side for side in end.shape[:2] if end.shape[:2] != [1, 1])]
            if end.type != I32:
                label_shape = [rows, int(np.prod(end.shape))]
            middle = file.tell() - 8 - HEADER_BYTES
            header = {
                "images": {
                    "dtype": "F32",
                    "shape": [rows, channels, height, width],
                    "data_offsets": [0, middle],
                },
                "labels" if end.type == I32 else "targets": {
                    "dtype": "I32" if end.type == I32 else "F32",
                    "shape": label_shape,
                    "data_offsets": [middle, middle + all_labels.tell()],
                },
            }
            all_labels.seek(0)
            shutil.copyfileobj(all_labels, file)
            file.seek(0)
            file.write(
                struct.pack("<Q", HEADER_BYTES) + json.dumps(header).encode().ljust(HEADER_BYTES)
            )
        model.write_text(f"batch 1\ninput {height}x{width}x{channels}\nloss {end.line}\n")
        result: dict[str, Any] = {"count": rows}
        try:
            if has_scores:
                result = json.loads(Job("eval", {"model": model, "data": data}).run())
        except Error as error:
            if not session.loss:
                raise Error(str(error).replace(str(data), "the batches")) from None
    for mistake in result.get("worst", []):
        mistake["input"] = int(mistake["input"].removeprefix(f"{data}[").removesuffix("]"))
    result["trained_on"] = None  # arrays leave no history
    return result | {"loss": own_loss / rows} if session.loss else result
