#!/usr/bin/env python3
"""Prints docs/lesson.md as a notebook, with each command as a cell of Python: `make notebook`."""

import json
import re
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LESSON = ROOT / "docs" / "lesson.md"
OPENING = """This is [the lesson](lesson.md) as a notebook: its commands have become cells, and a plan
shows as its report page. It needs [the Python package](python.md)."""
SETUP = """import os
import tempfile
from pathlib import Path

import tensortally as tly

os.chdir(tempfile.mkdtemp())  # for the models, traces and pages"""


def keywords(words: list[str]) -> str:
    options: dict[str, str] = {}
    for word in words:
        if word.startswith("--"):
            key = word[2:].replace("-", "_")
            options[key] = "True"
        else:
            options[key] = word if word.isdigit() else json.dumps(word)
    return ", ".join(f"{key}={value}" for key, value in options.items())


def as_python(command: str, written: set[str]) -> str:
    """A model is written out where it is first used, so that the notebook runs anywhere."""
    match shlex.split(command):
        case ["tensortally", "plan", model, *options]:
            name, text = Path(model).name, (ROOT / model).read_text(encoding="utf-8")
            writing = "" if name in written else f'Path("{name}").write_text("""\n{text}""")\n'
            written.add(name)
            planning = f'plan = tly.Model("{name}").plan({keywords(options)})'
            return f"{writing}{planning}\nprint(plan.text())\nplan"
        case ["tensortally", "trace", "why", trace, name]:
            return f'tly.Trace("{trace}").why("{name}")'
        case ["tensortally", "trace", query, trace, *options]:
            return f'tly.Trace("{trace}").{query}({keywords(options)})'
    sys.exit(f"{LESSON}: no Python is known for: {command}")


def cells(lesson: str) -> list[tuple[str, str]]:
    # A cell cannot lie inside an HTML element, and shows its own output.
    lesson = re.sub(r"(?s)(```sh\n[^`]*```\n)\n```text\n.*?```\n", r"\1", lesson)
    lesson = re.sub(r"(```sh\n[^`]*```\n)\n</details>\n", r"</details>\n\n\1", lesson)
    lesson = re.sub(r"(?s)```math\n(.*?)```", r"$$\n\1$$", lesson)
    lesson = re.sub(r"(?s) The commands need no data set:.*?excerpts\.", "", lesson)
    title, _, body = lesson.partition("\n")
    found = [("markdown", f"{title}\n\n{OPENING}"), ("code", SETUP)]
    written: set[str] = set()
    for index, part in enumerate(re.split(r"(?s)```sh\n(.*?)```", body)):
        if index % 2:
            found += [("code", as_python(command, written)) for command in part.splitlines()]
        elif part.strip():
            found.append(("markdown", part.strip()))
    return found


def main() -> None:
    notebook = {
        "cells": [
            {
                "cell_type": kind,
                "metadata": {},
                **({"execution_count": None, "outputs": []} if kind == "code" else {}),
                "source": text.splitlines(keepends=True),
            }
            for kind, text in cells(LESSON.read_text(encoding="utf-8"))
        ],
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}
        },
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    print(json.dumps(notebook, indent=1))


if __name__ == "__main__":
    main()
