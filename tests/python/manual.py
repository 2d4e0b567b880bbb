"""Runs the manual's own commands, for the tests here and in torch/."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The tests put stand-ins where these would have downloaded to.
PRELUDE = f"""
curl() {{ tar cz --files-from /dev/null; }}
git() {{ :; }}
aws() {{ :; }}
tensortally() {{ "$TENSORTALLY" "$@"; }}
python() {{ "{sys.executable}" "$@"; }}
"""


def section(page, heading):
    text = (ROOT / page).read_text()
    return re.search(rf"(?ms)^#+ {re.escape(heading)}$(.*?)(?=^#+ |\Z)", text)[1]


def blocks(text, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def run(script):
    """Only the length of a training run and the place of Debian's data are changed."""
    script = re.sub(r"--epochs \d+|--steps \d\d+", "--epochs 2", script)
    script = script.replace("/usr/share/datasets/", "")
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", PRELUDE + script],
        capture_output=True,
        text=True,
        check=False,
        env={"OMP_NUM_THREADS": "1", **os.environ},
    )
    if done.returncode != 0:
        raise AssertionError(f"{script}\nexited with {done.returncode}:\n{done.stderr}")
    return done.stdout + done.stderr


def run_section(page, heading):
    commands = blocks(section(page, heading), "sh")
    assert commands, f"{page} has no commands under '{heading}'"
    return run("".join(commands))
