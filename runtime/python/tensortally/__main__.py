"""Runs a PyTorch script as it is, and says where its memory went and what to change."""

import argparse
import contextlib
import importlib.util
import itertools
import os
import runpy
import sys
import traceback
from typing import Any

import tensortally

from .library import FAILED, NO_MEMORY, Error
from .trace import Trace


class EnoughSteps(BaseException):
    """Stops the script. A script's `except Exception` does not catch it."""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m tensortally", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add(
        "--budget",
        metavar="SIZE",
        help="hold tensors to this size; records only with -o or --report",
    )
    add("--steps", metavar="N", type=int, help="stop after this many optimizer steps")
    add("-o", "--output", metavar="TRACE", help="where to write the trace (default: run.jsonl)")
    add("--report", metavar="PAGE", help="also write the report page")
    add("--overwrite", action="store_true", help="replace files that are not our traces or pages")
    add("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for python -m")
    add("command", metavar="SCRIPT [ARGUMENTS]", nargs=argparse.PARSER)
    options = parser.parse_args()
    if options.steps is not None and options.steps < 1:
        parser.error("--steps must be at least 1")
    if not options.is_module and not os.path.exists(options.command[0]):
        parser.error(f"there is no script {options.command[0]}")
    for output in (options.output, options.report):
        if output and os.path.realpath(output) == os.path.realpath(options.command[0]):
            parser.error(f"{output} is the script itself")
    if not importlib.util.find_spec("torch"):
        parser.error("this needs PyTorch; the `tensortally` command does not")
    return options


def run_script(options: argparse.Namespace) -> dict[str, Any]:
    script, sys.argv = options.command[0], options.command
    if options.is_module:
        return runpy.run_module(script, run_name="__main__", alter_sys=True)
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    return runpy.run_path(os.path.abspath(script), run_name="__main__")


def status_of(error: BaseException) -> Any:
    """Reports the end of a script as Python would, without our own frames."""
    if isinstance(error, EnoughSteps | SystemExit):
        return getattr(error, "code", 0)
    frames = error.__traceback__
    while (
        frames
        and frames.tb_frame.f_globals.get("__name__") in ("runpy", "__main__")
        and frames.tb_frame.f_code.co_name != "<module>"
    ):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
    is_refused = isinstance(error, MemoryError) or "ried to allocate" in str(error)
    if is_refused or (isinstance(error, Error) and error.status == NO_MEMORY):
        return NO_MEMORY
    return 130 if isinstance(error, KeyboardInterrupt) else FAILED


def run(options: argparse.Namespace) -> Any:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    from .recording.hooks import attached
    from .recording.journal import Journal
    from .recording.recorder import Recorder

    def count_step(count: int) -> None:
        if options.steps and count >= options.steps:
            raise EnoughSteps

    # The script may change the working folder.
    path = os.path.abspath(options.output or "run.jsonl")
    page = options.report and os.path.abspath(options.report)
    recorder, status, has_begun = None, 0, False
    try:
        with contextlib.ExitStack() as stack:
            if options.budget:
                stack.enter_context(tensortally.budget(options.budget))
            if options.output or page or not options.budget:
                journal = stack.enter_context(contextlib.closing(Journal(path, options.overwrite)))
                recorder = Recorder(journal, None, [])
                recorder.on_update, recorder.writes_if_empty = count_step, False
                stack.enter_context(attached(recorder))
            else:
                counts = itertools.count(1)
                stack.enter_context(
                    register_optimizer_step_post_hook(lambda *_: count_step(next(counts)))
                )
            has_begun = True
            variables = run_script(options)  # which stay alive, as a script's do to its end
        del variables
    except BaseException as error:
        if not has_begun:
            raise
        status = status_of(error)
    if recorder and not recorder.last_id:
        if os.path.isfile(path) and not os.path.getsize(path):
            os.remove(path)
        print(
            "tensortally: nothing was recorded: no tensor was made on the main thread",
            file=sys.stderr,
        )
    elif recorder and os.path.isfile(path):
        print(f"\n{Trace(path).summary().text()}\n\nThe trace is in {os.path.relpath(path)}.")
        if page:
            Trace(path).report(page)
    return status


if __name__ == "__main__":
    try:
        sys.exit(run(parse_options()))
    except Error as failure:
        print(f"tensortally: {failure}", file=sys.stderr)
        sys.exit(failure.status)
