"""The `trace` commands."""

import os
from typing import Any

from .job import Answer, Job, framed_page
from .library import FilePath


class Trace:
    """A trace, or another file that `tensortally trace` reads. A notebook shows its page.

    Each method is the `tensortally trace` command of its name, takes that command's options as
    keywords, and reads the file anew.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = os.path.abspath(path)

    def summary(self, **options: Any) -> Answer:
        """The peak and what it is made of, growth, leaks and advice."""
        return Answer("trace summary", options, self.path)

    def advise(self, **options: Any) -> Answer:
        """The changes that lower the peak most, and whether each fits `budget`."""
        return Answer("trace advise", options, self.path)

    def log(self, **options: Any) -> Answer:
        """The allocations and frees in order, of every step or of `step`."""
        return Answer("trace log", options, self.path)

    def live(self, **options: Any) -> Answer:
        """What is alive at the peak, or at `step`, `op`, `phase` or `time`."""
        return Answer("trace live", options, self.path)

    def top(self, **options: Any) -> Answer:
        """The largest tensors."""
        return Answer("trace top", options, self.path)

    def why(self, name: str, /, **options: Any) -> Answer:
        """Who makes a tensor, who reads it last, and why."""
        return Answer("trace why", options, self.path, name)

    def diff(self, other: FilePath, **options: Any) -> Answer:
        """What changed from this run to another: a path or a `Trace`."""
        return Answer("trace diff", options, self.path, os.path.abspath(other))

    def check(self, **options: Any) -> Answer:
        """Leaks and other faults. They raise nothing: see the key `ok`."""
        return Answer("trace check", options, self.path)

    def export(self, output: FilePath, **options: Any) -> None:
        """Writes JSON for Perfetto, or CSV."""
        Job("trace export", {**options, "output": os.path.abspath(output)}).run(self.path)

    def report(self, output: FilePath, **options: Any) -> None:
        """Writes the report page."""
        Job("report", {**options, "model": self.path, "output": output}).run()

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"Trace({self.path!r})"

    def _repr_html_(self) -> str:
        return framed_page(self.report)
