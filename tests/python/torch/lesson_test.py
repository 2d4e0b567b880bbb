"""Runs the second lesson, and holds each block of text to what the code before it prints."""

import contextlib
import io
import re
import tempfile
import unittest
from pathlib import Path

LESSON = Path(__file__).resolve().parents[3] / "docs" / "lesson-pytorch.md"


class Lesson(unittest.TestCase):
    def test_it_quotes_what_its_code_prints(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        blocks = re.findall(
            r"(?s)```python\n(.*?)```\n\n(?:```text\n(.*?)```)?", LESSON.read_text()
        )
        self.assertEqual(sum(bool(quoted) for _, quoted in blocks), 4)
        scope = {}
        for code, quoted in blocks:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, scope)  # noqa: S102
            self.assertEqual(printed.getvalue(), quoted)
