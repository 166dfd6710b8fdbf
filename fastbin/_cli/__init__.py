"""The `fastbin` command. Heavy imports wait until a command runs."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from fastbin._base.errors import FastbinError, RefusedError, explained

if TYPE_CHECKING:
    from argparse import Namespace

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    from fastbin._cli.commands import build_parser

    args = build_parser().parse_args(argv)
    from fastbin._cli.messages import say, showing_log
    from fastbin._cli.signals import sigterm_as_ctrl_c

    with showing_log(quiet=getattr(args, "quiet", False)), sigterm_as_ctrl_c() as signalled:
        try:
            code = _run(args)
            print(end="", flush=True)  # A result that cannot be delivered is a failure.
            return code
        except BaseException as error:
            # Libraries turn an interrupt into errors of their own, above all while they are imported.
            deliberate = isinstance(error, FastbinError) and not isinstance(error.__context__, ImportError)
            if isinstance(error, KeyboardInterrupt) or (signalled and not deliberate):
                say(_interrupted(args))
                return _INTERRUPTED
            if not isinstance(error, FastbinError | OSError | MemoryError):
                raise
            if not isinstance(error, BrokenPipeError):  # Such as `| head`.
                say(explained(error))
            return 2 if isinstance(error, RefusedError) else 1


def _run(args: Namespace) -> int:
    if not getattr(args, "function", None):
        return args.run(args)
    from fastbin._base.user_code import prints_set_aside

    with prints_set_aside():
        return args.run(args)


def _interrupted(args: Namespace) -> str:
    if not hasattr(args, "overwrite") or (hasattr(args, "baseline") and not args.results):
        return "interrupted"
    unless = ", without --overwrite," if args.overwrite else ""
    return f"interrupted; finished files are kept, so run the same command again{unless} to resume"


def run_as_program() -> NoReturn:
    # Before and after the work there is nothing to clean up, so Ctrl-C may simply end the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from fastbin._system.process import drop_undelivered_output, open_standard_streams

    open_standard_streams()
    gc.set_threshold(100_000)  # Importing makes many objects and no garbage.
    try:
        code = main()
    finally:
        drop_undelivered_output()
    if code == _INTERRUPTED:
        # A worker may still be inside a huge image; all is cleaned up, so nothing needs to wait for it.
        os._exit(code)
    # Spares the interpreter a last walk through every object. A user's code needs it to close its files, and onnx too.
    if not sys.modules.keys() & {"fastbin._base.user_code", "onnx"}:
        gc.freeze()
    sys.exit(code)
