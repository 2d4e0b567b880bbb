"""A session, run on arrays. Ours are channels-first as PyTorch's are, and the library's are not."""

import ctypes
import json
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .job import Job
from .library import (
    F32,
    I32,
    INFER,
    TRAIN,
    U8,
    Error,
    Feed,
    Fetch,
    FilePath,
    WrongType,
    encode,
    library,
)
from .loss import Loss

Floats = NDArray[np.float32]


class End(NamedTuple):
    """A node that is fed or fetched, and the shape of one row of that."""

    node: int
    role: str
    shape: list[int]
    type: int
    one_row: bool
    batch: int
    channels_last: bool = False  # an output that the model's own file has so
    mean: list[float] | None = None  # of an input, unless a pretrained model does not say
    std: list[float] | None = None
    line: str = ""  # of a loss, with the node that it reads and that node's shape
    scores: int = -1
    scores_shape: tuple[int, ...] = ()

    def sides(self, rows: int) -> tuple[int, ...]:
        height, width, channels = self.shape
        return (1 if self.one_row else rows, channels, height, width)


def as_array(value: Any, name: str) -> NDArray[Any]:
    if hasattr(value, "detach"):  # PyTorch hands over no tensor that has a graph
        value = value.detach()
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise WrongType(f"{name}: not an array on the CPU: {error}") from error
    if array.dtype.kind not in "biuf":
        raise WrongType(
            f"{name}: numbers are needed, as an array or a tensor, not {type(value).__name__}"
        )
    return array


def channels_last(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    moved = array.transpose(0, 2, 3, 1)
    if moved.flags.c_contiguous or array.shape[1] > 4:
        return np.require(moved, dtype, ["C", "A"])
    result = np.empty(moved.shape, dtype)
    for channel in range(array.shape[1]):  # NumPy is slow along a short axis
        result[..., channel] = array[:, channel]
    return result


def read_images(images: Any, end: End) -> NDArray[Any]:
    array = as_array(images, "images")
    if array.dtype != np.uint8 and array.dtype.kind != "f":
        raise Error(f"images are float32 or uint8, not {array.dtype}")
    whole = array.reshape(*array.shape, *[1] * (4 - array.ndim))  # as for features, [N, C]
    if whole.shape[1:] != end.sides(1)[1:] or not len(whole):
        sides = ", ".join(map(str, end.sides(1)[1:]))
        hint = "; put the channels first" if list(array.shape[1:]) == end.shape else ""
        if array.shape == end.sides(1)[1:]:
            hint = "; give a batch of them, as a DataLoader does"
        raise Error(f"the model takes images of [N, {sides}], not {list(array.shape)}{hint}")
    return whole


def check_normalization(images: NDArray[Any], end: End, normalized: bool | None) -> None:
    """Bytes are always raw pixels. Floats may be either, which matters if the model normalises."""
    is_bytes = images.dtype == np.uint8
    if is_bytes and normalized:
        raise Error("normalized=True is for floats; uint8 pixels are normalised by the model")
    if end.mean is None or end.std is None:
        if is_bytes or normalized is False:
            raise Error(
                "the model does not say how its pixels were normalised in training; make it with "
                'normalize="imagenet", "unit" (0 to 1), "signed" (-1 to 1) or "bytes" (0 to 255)'
            )
    elif normalized is None and not is_bytes and (any(end.mean) or set(end.std) != {1}):
        raise Error(
            "the model normalises its pixels, and floats may have had that done already: give "
            "normalized=True if these have, or normalized=False if they are from 0 to 1"
        )


def read_labels(labels: Any, end: End, rows: int) -> NDArray[Any]:
    array, sides = as_array(labels, "labels"), end.sides(rows)
    wanted = [sides[0], *(side for side in sides[1:] if side != 1)]
    is_flat = end.type == F32 and array.shape == (sides[0], np.prod(sides[1:]))
    if list(array.squeeze().shape) != [side for side in sides if side != 1] and not is_flat:
        raise Error(f"for {rows} images the loss takes labels of {wanted}, not {list(array.shape)}")
    result = channels_last(array.reshape(sides), np.int32 if end.type == I32 else np.float32)
    if end.type == I32 and not np.array_equal(result.ravel(), array.ravel()):
        raise Error("labels: the loss takes classes, which are whole numbers of up to 32 bits")
    return result


def feed(end: End, array: NDArray[Any]) -> Feed:
    kind = U8 if array.dtype == np.uint8 else end.type
    return Feed(end.node, kind, len(array), array.ctypes.data, None)


def pixels(images: NDArray[Any]) -> NDArray[Any]:
    return channels_last(images, np.uint8 if images.dtype == np.uint8 else np.float32)


def _close(graph: ctypes.c_void_p, session: ctypes.c_void_p) -> None:
    try:
        library.tly_session_close(session)
    finally:
        library.tly_graph_free(graph)


class Session:
    def __init__(
        self, job: Job, weights: "Session | None" = None, loss: Loss | None = None
    ) -> None:
        if weights:
            library.tly_job_borrow(job.handle, weights._handle)
        graph = ctypes.c_void_p()
        self._handle: ctypes.c_void_p = ctypes.c_void_p()
        job.call(library.tly_job_session, graph, self._handle)
        self.close = weakref.finalize(self, _close, graph, self._handle)
        self._read_graph()
        self.loss: Loss | None = loss or (weights.loss if weights else None)
        if loss:
            library.tly_graph_set_loss(graph, loss.callback, None)
            loss.takes_classes = self.losses[0].type == I32
            loss.takes_masks = "pixel_softmax" in self.losses[0].line

    def _calling_loss(self, labels: Any = None) -> AbstractContextManager[None]:
        return self.loss.running(labels) if self.loss else nullcontext()

    def set(self, key: str, value: object) -> None:
        library.tly_session_set(self._handle, encode(key), encode(str(value)))

    def _read_graph(self) -> None:
        ends = [End(**end) for end in self._describe("ends")]
        self.inputs, self.losses, self.outputs = (
            [end for end in ends if end.role == role] for role in ("input", "loss", "output")
        )
        weights = self._describe("weights")
        self.shapes = {each["name"]: tuple(each["shape"]) for each in weights}
        self.learning = [each["name"] for each in weights if each["learns"]]
        self.shaping: dict[str, str] = self._describe("shaping")

    def run_job(self, job: Job, *inputs: FilePath) -> bytes:
        """Runs the job on this session's weights. Training may leave it with another head."""
        library.tly_job_borrow(job.handle, self._handle)
        try:
            with self._calling_loss():
                return job.run(*inputs)
        finally:
            self._read_graph()

    def _describe(self, key: str) -> Any:
        text = ctypes.c_char_p()
        library.tly_session_describe(self._handle, encode(key), text)
        return json.loads(text.value or b"")

    def _run(self, mode: int, feeds: list[Feed], fetches: list[Fetch]) -> None:
        library.tly_session_run(
            self._handle,
            mode,
            (Feed * len(feeds))(*feeds),
            len(feeds),
            (Fetch * len(fetches))(*fetches),
            len(fetches),
        )

    def _input(self) -> End:
        if len(self.inputs) != 1:
            raise Error(f"arrays go to a model with one input, and this has {len(self.inputs)}")
        return self.inputs[0]

    def _rows(self, images: Any) -> NDArray[Any]:
        """A batch as a loader gives it, whose floats have been normalised already."""
        rows = pixels(read_images(images, self._input()))
        check_normalization(rows, self._input(), None if rows.dtype == np.uint8 else True)
        return rows

    def output(self, index: int) -> End:
        if not 0 <= index < len(self.outputs):
            raise Error(f"the model's outputs run from 0 to {len(self.outputs) - 1}, not {index}")
        return self.outputs[index]

    def first_loss(self) -> End:
        if not self.losses:
            raise Error('the model has no loss; give it one, as in loss="softmax"')
        return self.losses[0]

    def step(self, images: Any, labels: Any) -> float:
        self.first_loss()
        rows = self._rows(images)
        if self.loss:  # it is handed the labels as they are, so the library needs none
            arrays = [np.zeros(end.sides(len(rows)), np.int32) for end in self.losses]
        else:
            arrays = [read_labels(labels, end, len(rows)) for end in self.losses]
        losses = (ctypes.c_float * len(self.losses))()
        fetches = [
            Fetch(end.node, ctypes.addressof(losses) + 4 * index, None)
            for index, end in enumerate(self.losses)
        ]
        with self._calling_loss(labels):
            self._run(TRAIN, [feed(self._input(), rows), *map(feed, self.losses, arrays)], fetches)
        return float(sum(losses))

    def predict(self, images: Any, output: int, normalized: bool | None) -> Floats:
        start = self._input()
        array = read_images(images, start)
        check_normalization(array, start, normalized)
        scale = self._describe("metadata").get("pixel_range", "")
        if ":" in scale and normalized is None and array.dtype != np.uint8:
            raise Error(
                f"the model was trained on pictures whose range of {scale} was mapped to 0 to 1: "
                "map these so and give normalized=False, or give the pictures' paths"
            )
        end = self.output(output)
        result = np.empty((end.sides(len(array))[0], *end.shape), np.float32)
        batch = len(array) if end.one_row else end.batch
        for first in range(0, len(array), batch):
            rows = pixels(array[first : first + batch])
            if normalized is False and rows.dtype != np.uint8:
                rows = (rows - np.array(start.mean, np.float32)) / np.array(start.std, np.float32)
            fetch = Fetch(end.node, result[first:].ctypes.data, None)
            self._run(INFER, [feed(start, rows)], [fetch])
        if end.shape[:2] == [1, 1]:
            return result[:, 0, 0]
        return result if end.channels_last else result.transpose(0, 3, 1, 2)

    def loss_input(self, images: Any) -> Floats:
        """The scores that the loss reads, `[N, C, H, W]`. Floats are taken as `step` takes them."""
        end = self.first_loss()
        rows = self._rows(images)
        scores = np.empty((1 if end.one_row else len(rows), *end.scores_shape), np.float32)
        self._run(INFER, [feed(self._input(), rows)], [Fetch(end.scores, scores.ctypes.data, None)])
        return scores.transpose(0, 3, 1, 2)

    def own_loss(self, scores: Floats, labels: Any) -> float:
        """What the loss function makes of those; 0 without one."""
        if not self.loss:
            return 0.0
        import torch

        tensor = torch.from_numpy(scores[:, :, 0, 0] if scores.shape[2:] == (1, 1) else scores)
        return float(self.loss.function(tensor, torch.as_tensor(labels)))

    def read(self, name: str) -> Floats:
        array = np.empty(self.shapes[name], np.float32)
        library.tly_session_read(self._handle, encode(name), array.ctypes.data, array.size)
        return array

    def write(self, name: str, values: NDArray[Any]) -> None:
        array = np.require(values, np.float32, ["C", "A"])
        library.tly_session_write(self._handle, encode(name), array.ctypes.data, array.size)

    def save(self, path: FilePath) -> None:
        library.tly_session_save(self._handle, encode(path))

    def statistic(self, key: str) -> int:
        value = ctypes.c_int64()
        library.tly_session_statistic(self._handle, encode(key), value)
        return value.value
