"""The library's jobs: a command with its options, run to its last result."""

import ctypes
import functools
import html
import json
import numbers
import os
import queue
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .library import (
    NOTE,
    OK,
    PROGRESS,
    RESULT,
    Error,
    FilePath,
    Listener,
    Option,
    WrongType,
    encode,
    library,
)

Options = Mapping[str, Any]
SEPARATORS = {"input": "x", "augment": "; ", "trace_steps": "-"}


class Job:
    """One command. The `on_` attributes get its notes and progress, on the caller's thread."""

    def __init__(self, command: str, options: Options) -> None:
        self.handle = ctypes.c_void_p()
        library.tly_job_create(encode(command), self.handle)
        # A run that was abandoned may still be using the job when the interpreter ends.
        weakref.finalize(self, library.tly_job_free, self.handle).atexit = False  # type: ignore[misc]
        for key, value in options.items():
            self._set(key, value)
        self.notes: list[str] = []
        self.on_note: Callable[[str], object] = self.notes.append
        self.on_progress: Callable[[dict[str, Any]], object] | None = None
        self.output = bytearray()  # for JSON, only the last line
        self.on_result: Callable[[dict[str, Any]], object] | None = None  # on the job's thread
        self.has_begun = False  # training was accepted, and has come to its first step
        self._is_json = options.get("results") != "text"

    def _set(self, key: str, value: Any) -> None:
        if isinstance(value, list | tuple) and key == "device":
            for setting in value:
                self._set(key, setting)
        elif isinstance(value, list | tuple):
            self._set(key, SEPARATORS.get(key, ",").join(map(str, value)))
        elif not isinstance(value, str | os.PathLike | bool | numbers.Real | None):
            raise WrongType(
                f"{key} takes a str, a number, a path or a list of them, not {type(value).__name__}"
            )
        elif value is not None and value is not False:
            text = value if isinstance(value, os.PathLike) else str(value)
            library.tly_job_set(self.handle, encode(key), None if value is True else encode(text))

    def run(self, *inputs: FilePath) -> bytes:
        texts = (ctypes.c_char_p * len(inputs))(*map(encode, inputs))
        try:
            self.call(library.tly_job_run, texts, len(inputs))
        except Error as error:
            error.args = ("\n".join([str(error), *self.notes]),)
            if self._is_json and self.output.endswith(b"\n"):
                error.result = json.loads(self.output)
            raise
        return bytes(self.output)

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """Python hears Ctrl-C only between its own statements, so the library gets a thread."""
        messages: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        failures: list[BaseException] = []
        ended = threading.Event()
        heard = threading.Semaphore(0)

        def listen(_: int, kind: int, text: int, size: int) -> int:
            piece = ctypes.string_at(text, size)
            self.has_begun |= kind == PROGRESS and b'"step"' in piece
            if kind == RESULT:
                is_over = self._is_json and self.output.endswith(b"\n")
                if is_over:
                    self.output.clear()
                self.output += piece
                if self.on_result and self.output.endswith(b"\n"):
                    for line in self.output.splitlines():
                        self.on_result(json.loads(line))
            elif kind != PROGRESS or self.on_progress:
                messages.put((kind, piece))
                if kind == PROGRESS:  # the callback may want to stop at this step
                    heard.acquire()
            return OK

        def work() -> None:
            try:
                listener = Listener(listen)
                library.tly_job_listen(self.handle, listener, None)
                function(self.handle, *arguments)
            except Error as failure:
                failures.append(failure)
            finally:
                ended.set()
                messages.put(None)

        threading.Thread(target=work, daemon=True).start()
        try:
            while item := messages.get():
                self._hear(item[0], item[1].decode(errors="replace").rstrip("\n"))
                if item[0] == PROGRESS:
                    heard.release()
        except BaseException:
            self.on_progress = None
            library.tly_job_stop(self.handle)
            heard.release()
            ended.wait()
            raise
        if failures:
            raise failures.pop()

    def _hear(self, kind: int, text: str) -> None:
        if kind == NOTE:
            self.on_note(text)
        elif kind != PROGRESS:
            warnings.warn(text, stacklevel=2)
        elif self.on_progress:
            self.on_progress(json.loads(text))


@functools.cache
def option_names(command: str) -> frozenset[str]:
    job, option = Job(command, {}), Option()
    names: list[str] = []
    while library.tly_job_option(job.handle, len(names), option):
        names.append(option.name.decode().replace("-", "_"))
    return frozenset(names)


class Answer(dict[str, Any]):
    """What a command prints with `--json`. A notebook shows it as the command's own table."""

    def __init__(self, command: str, options: Options, *inputs: FilePath) -> None:
        job = Job(command, options)
        try:
            job.run(*inputs)
        except Error as error:
            if "faults" not in error.result:  # to find some is a check's answer
                raise
        super().__init__(json.loads(job.output))
        #: What the command says on standard error.
        self.notes = job.notes
        self._command, self._inputs = command, inputs
        self._options = {**options, "trace": None, "report": None}

    def _again(self, **options: Any) -> Job:
        given = {**self._options, **options}
        return Job(self._command, {key: given[key] for key in given if given[key] is not None})

    def text(self) -> str:
        """What the command prints without `--json`. It runs again for that."""
        job = self._again(results="text")
        try:
            job.run(*self._inputs)
        except Error:
            if "faults" not in self:
                raise
        return job.output.decode(errors="replace").rstrip("\n")

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(self.text())


class Plan(Answer):
    """What `plan --json` prints. A notebook shows it as the report page."""

    def _repr_html_(self) -> str:
        return framed_page(lambda path: self._again(report=path).run())


def framed_page(write: Callable[[Path], object]) -> str:
    """The page in a frame, which keeps its styles and its script apart from the notebook's."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "page.html")
        write(path)
        page = html.escape(path.read_text(encoding="utf-8"))
    return (
        '<iframe title="tensortally report" sandbox="allow-scripts allow-downloads" '
        f'style="width: 100%; height: 720px; border: 0" srcdoc="{page}"></iframe>'
    )
