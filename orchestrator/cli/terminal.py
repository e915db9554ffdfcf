"""Joins this process's streams, terminal and signals to a process in a container."""

import os
import signal
import termios
import threading
import tty as terminal_modes
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from orchestrator.engines import Engine, Process
from orchestrator.errors import HermesError

KILLED = 128 + signal.SIGKILL
# What a program that is killed cannot undo: bracketed paste, a hidden or changed cursor, colours.
_PLAIN_AGAIN = b"\x1b[?2004l\x1b[?25h\x1b[0 q\x1b[0m\r\n"
_STDIN, _STDOUT = 0, 1
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def has_terminal() -> bool:
    return os.isatty(_STDIN) and os.isatty(_STDOUT)


def run_on_terminal(engine: Engine, container: str, command: Sequence[str]) -> int:
    """Run a command in a container with this process's streams, and return its exit code."""
    tty = has_terminal()
    env = {"TERM": "xterm-256color"} if tty else {}
    with closing(engine.exec(container, command, tty=tty, env=env)) as process:
        return connect(process, tty=tty)


def connect(process: Process, *, tty: bool) -> int:
    """Forward our streams and signals to a container's process until it ends. Return its exit code."""

    def resize() -> None:
        size = os.get_terminal_size(_STDOUT)
        process.resize(size.lines, size.columns)

    with ExitStack() as stack:
        for number in _FORWARDED:
            stack.enter_context(_on(number, partial(process.signal, number.name.removeprefix("SIG"))))
        if tty:
            stack.enter_context(_raw_terminal())
            stack.enter_context(_on(signal.SIGWINCH, resize))
            resize()
        threading.Thread(target=_forward_input, args=(process,), daemon=True).start()
        try:
            while piece := process.receive():
                _write(*piece)
        except OSError:
            process.signal("TERM")  # nobody reads it any more
            raise
        code = process.exit_code()
        if tty and code == KILLED:
            _write(_STDOUT, _PLAIN_AGAIN)
        return code


def _forward_input(process: Process) -> None:
    with suppress(OSError):
        while data := os.read(_STDIN, 65536):
            process.send(data)
    with suppress(OSError):
        process.close_input()


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


@contextmanager
def _on(number: signal.Signals, action: Callable[[], None]) -> Iterator[None]:
    """Handle a signal during the block. `action` runs in a new thread, since it talks to the engine."""

    def act() -> None:
        with suppress(HermesError, OSError):
            action()

    previous = signal.signal(number, lambda *_: threading.Thread(target=act, daemon=True).start())
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(_STDIN)
    terminal_modes.setraw(_STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)
