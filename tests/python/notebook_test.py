"""Runs the lesson's notebook as Jupyter would."""

import ast
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from support import ROOT, InScratch

NOTEBOOK = ROOT / "docs" / "lesson.ipynb"


class Printer:
    def __init__(self):
        self.texts = []
        self.text = self.texts.append


class Notebook(InScratch):
    def test_it_is_the_lesson(self):
        made = subprocess.check_output([sys.executable, ROOT / "demos" / "lesson_notebook.py"])
        self.assertTrue(
            made == NOTEBOOK.read_bytes(), "the lesson has changed: run `make notebook`"
        )

    def test_its_cells_show_what_the_lesson_quotes(self):
        printer = Printer()
        scope = {"print": printer.text}
        with mock.patch.object(tempfile, "tempdir", str(Path.cwd())):
            for cell in json.loads(NOTEBOOK.read_text())["cells"]:
                if cell["cell_type"] != "code":
                    continue
                *statements, last = ast.parse("".join(cell["source"])).body
                exec(compile(ast.Module(statements, []), "cell", "exec"), scope)  # noqa: S102
                shown = eval(compile(ast.Expression(last.value), "cell", "eval"), scope)
                if hasattr(shown, "_repr_html_"):
                    self.assertTrue("loss1" in shown._repr_html_())
                elif shown is not None:
                    shown._repr_pretty_(printer, False)
        output = " ".join(" ".join(printer.texts).split())
        quoted = re.findall(r"(?s)```text\n(.*?)```", (ROOT / "docs" / "lesson.md").read_text())
        self.assertTrue(quoted)
        for line in "".join(quoted).splitlines():
            self.assertTrue(" ".join(line.split()) in output, line)
