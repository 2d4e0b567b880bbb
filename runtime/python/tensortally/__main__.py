"""Runs a PyTorch script as it is, and says where its memory went and what to change."""

import argparse
import contextlib
import importlib.util
import os
import runpy
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Iterator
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
    add("--budget", metavar="SIZE", help="hold tensors to this; record only with -o or --report")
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
    if page := options.report and os.path.realpath(options.report):
        if page == os.path.realpath(options.output or "run.jsonl"):
            parser.error(f"{options.report} cannot be both the trace and the page")
        if not os.path.isdir(os.path.dirname(page)):
            parser.error(f"there is no folder for {options.report}")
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
    if isinstance(error, Error):  # PyTorch's frames would bury it
        from .tracking.frames import origin_of

        lines = traceback.extract_tb((error.__cause__ or error).__traceback__)
        traceback.print_list([each for each in lines if origin_of(each.filename) == "user"])
        print(f"tensortally: {error}", file=sys.stderr)
        return NO_MEMORY if error.status == NO_MEMORY else FAILED
    frames = error.__traceback__
    while (
        frames
        and frames.tb_frame.f_globals.get("__name__") in ("runpy", "__main__")
        and frames.tb_frame.f_code.co_name != "<module>"
    ):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
    if isinstance(error, MemoryError) or "ried to allocate" in str(error):
        return NO_MEMORY
    return 130 if isinstance(error, KeyboardInterrupt) else FAILED


@contextlib.contextmanager
def refusing_other_threads() -> Iterator[None]:
    """A budget follows one thread, so training on another would pass it unnoticed."""
    import torch

    from .tracking.tracker import current_tracker

    def check(module: torch.nn.Module, _: Any) -> None:
        if threading.current_thread() is threading.main_thread() or current_tracker():
            return
        if torch.is_grad_enabled() and any(each.requires_grad for each in module.parameters()):
            refused.set()
            raise Error(message)

    refused = threading.Event()
    message = "--budget holds only the main thread: put `with tensortally.budget(...)` in the other"
    with torch.nn.modules.module.register_module_forward_pre_hook(check):
        yield
    if refused.is_set():
        raise Error(message)


def run(options: argparse.Namespace) -> Any:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    from .recording.hooks import attached
    from .recording.journal import Journal
    from .recording.recorder import Recorder
    from .tensors import size_text
    from .tracking.models import Models

    def count_step(optimizer: Any = None, *_: Any) -> None:
        counts[id(optimizer)] += 1
        if counts[id(optimizer)] == options.steps:
            raise EnoughSteps
        if options.steps and counts[id(optimizer)] > options.steps:  # the script caught that
            stack.close()
            conclude(0)
            stdout.flush()
            os._exit(0)

    def conclude(status: Any) -> None:
        if usage and not status:
            print(
                f"tensortally: tensors peaked at {size_text(usage.peak_bytes)} of {options.budget}, "
                f"and recomputing added {usage.recomputed_flops / (usage.flops or 1):.1%} to the FLOPs",
                file=sys.stderr,
            )
        if recorder and not recorder.last_id:
            if os.path.isfile(path) and not os.path.getsize(path):
                os.remove(path)
            print("tensortally: nothing to record: the main thread made no tensor", file=sys.stderr)
        elif recorder and os.path.isfile(path):
            summary = Trace(path).summary().text()
            print(f"\n{summary}\n\nThe trace is in {os.path.relpath(path, folder)}.", file=stdout)
            if page:
                Trace(path).report(page, overwrite=options.overwrite)

    # The script may change the working folder, and sys.stdout.
    folder, stdout = os.getcwd(), sys.stdout
    path = os.path.abspath(options.output or "run.jsonl")
    page = options.report and os.path.abspath(options.report)
    recorder, status, counts = None, None, Counter[int]()
    try:
        with contextlib.ExitStack() as stack:
            usage = options.budget and stack.enter_context(tensortally.budget(options.budget))
            if usage:
                stack.enter_context(refusing_other_threads())
            if options.output or page or not usage:
                journal = stack.enter_context(contextlib.closing(Journal(path, options.overwrite)))
                recorder = Recorder(journal, Models())
                recorder.on_update, recorder.writes_if_empty = count_step, False
                stack.enter_context(attached(recorder))
            else:
                stack.enter_context(register_optimizer_step_post_hook(count_step))
            status = 0
            variables = run_script(options)  # which stay alive, as a script's do to its end
        del variables
    except BaseException as error:
        if status is None:  # the script has not begun
            raise
        status = status_of(error)
    conclude(status)
    return status


if __name__ == "__main__":
    try:
        sys.exit(run(parse_options()))
    except Error as failure:
        print(f"tensortally: {failure}", file=sys.stderr)
        sys.exit(failure.status)
