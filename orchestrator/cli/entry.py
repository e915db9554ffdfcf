"""The program's start: runs one command, and turns every failure into a message and an exit code."""

import atexit
import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from orchestrator.cli.dispatch import dispatch
from orchestrator.cli.output import ProgressPrinter, report
from orchestrator.errors import Hangup, UsageError, explained, set_program_name
from orchestrator.progress import reporting_to

if TYPE_CHECKING:
    from orchestrator.app import App


def main() -> NoReturn:
    # Imports make many objects and little garbage. Looking for it took a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # pydantic would search every installed package for plugins, and show them what it checks, keys included.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    set_program_name("hermes" if Path(sys.argv[0]).name == "hermes" else "hermesctl")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = "utf-8" if stream.encoding in ("ascii", "ANSI_X3.4-1968") else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) is signal.SIG_DFL:
            signal.signal(name, _interrupt)
    sys.exit(run(sys.argv[1:]))


def _interrupt(number: int, _: object) -> NoReturn:
    """Clean up as for Ctrl-C."""
    raise Hangup if number == signal.SIGHUP else KeyboardInterrupt


def run(arguments: list[str], app: "App | None" = None) -> int:
    """Run a command line, by default on the user's own store and engine. Return its exit code."""
    try:
        with reporting_to(ProgressPrinter()):
            code = dispatch(arguments, app)
        sys.stdout.flush()
        return code
    except (KeyboardInterrupt, EOFError):  # Ctrl-C, or Ctrl-D at a prompt
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("HERMESCTL_DEBUG"):
            raise
        report(explained(error))
        return 2 if isinstance(error, UsageError) else 1
