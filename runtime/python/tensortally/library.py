"""tensortally.h, for ctypes, which lets go of the interpreter's lock during each call."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]

OK, FAILED, INVALID, NO_MEMORY = range(4)
INFER, TRAIN = range(2)
F32, U8, I32 = range(3)
RESULT, PROGRESS, NOTE, WARNING = range(4)


class Error(Exception):
    """A failure, with the library's message.

    `status` is the command's exit status: 1 if input or output failed, 2 for a wrong argument or a
    bad file, 3 if it does not fit. `result` is what `--json` would have printed, if anything.
    """

    def __init__(self, message: str, status: int = INVALID) -> None:
        super().__init__(message)
        self.status = status
        self.result: dict[str, Any] = {}


class WrongType(Error, TypeError):
    """A Python object of a kind that is not accepted."""


class Feed(ctypes.Structure):
    _fields_ = (
        ("node", c_int32),
        ("type", c_int),
        ("rows", c_int64),
        ("data", c_void_p),
        ("read", c_void_p),
    )


class Fetch(ctypes.Structure):
    _fields_ = (("node", c_int32), ("data", c_void_p), ("part", c_char_p))


class Option(ctypes.Structure):
    _fields_ = (
        *((text, c_char_p) for text in ("name", "value", "help", "group", "fallback")),
        ("words", c_void_p),
        ("letter", c_int),
        ("required", c_int),
    )


LossCallback = ctypes.CFUNCTYPE(
    c_int, c_void_p, POINTER(c_int64), c_void_p, c_void_p, POINTER(ctypes.c_float), c_void_p
)
Listener = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_size_t)


def _load() -> ctypes.CDLL:
    """A wheel cannot depend on system packages, so this names the one that is missing."""
    try:
        return ctypes.CDLL(str(Path(__file__).with_name("libtensortally.so")))
    except OSError as error:
        lines = Path(__file__).with_name("libraries.txt").read_text().splitlines()
        missing = [package for file, package in map(str.split, lines) if f"{file}: " in str(error)]
        advice = f". On Debian, run: sudo apt-get install {missing[0]}" if missing else ""
        raise ImportError(f"tensortally cannot load its library: {error}{advice}") from None


library = _load()


def encode(text: FilePath) -> bytes:
    if not isinstance(text, str | bytes | os.PathLike):
        raise WrongType(f"a str or a path is needed, not {type(text).__name__}")
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise Error(f"{text!r} holds a NUL character")
    return encoded


def _check(status: int, *_: object) -> int:
    if status != OK:
        raise Error(library.tly_error().decode(errors="replace"), status)
    return status


def _declare(name: str, *arguments: Any, returns: Any = Error) -> None:
    """A function that `returns` an Error has a status, and raises one unless that is OK."""
    function = getattr(library, name)
    function.argtypes = arguments
    if returns is Error:
        function.errcheck = _check
    else:
        function.restype = returns


_declare("tly_error", returns=c_char_p)
_declare("tly_version", returns=c_char_p)
_declare("tly_graph_free", c_void_p, returns=None)
_declare("tly_graph_set_loss", c_void_p, LossCallback, c_void_p)
_declare("tly_session_set", c_void_p, c_char_p, c_char_p)
_declare("tly_session_close", c_void_p)
_declare("tly_session_statistic", c_void_p, c_char_p, POINTER(c_int64))
_declare("tly_session_run", c_void_p, c_int, POINTER(Feed), c_size_t, POINTER(Fetch), c_size_t)
_declare("tly_session_read", c_void_p, c_char_p, c_void_p, c_int64)
_declare("tly_session_write", c_void_p, c_char_p, c_void_p, c_int64)
_declare("tly_session_describe", c_void_p, c_char_p, POINTER(c_char_p))
_declare("tly_session_save", c_void_p, c_char_p)
_declare("tly_job_create", c_char_p, POINTER(c_void_p))
_declare("tly_job_free", c_void_p, returns=None)
_declare("tly_job_set", c_void_p, c_char_p, c_char_p)
_declare("tly_job_option", c_void_p, c_int, POINTER(Option), returns=c_int)
_declare("tly_job_listen", c_void_p, Listener, c_void_p, returns=None)
_declare("tly_job_run", c_void_p, POINTER(c_char_p), c_int)
_declare("tly_job_stop", c_void_p, returns=None)
_declare("tly_job_borrow", c_void_p, c_void_p)
_declare("tly_job_session", c_void_p, POINTER(c_void_p), POINTER(c_void_p))
