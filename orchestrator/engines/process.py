"""Runs, reads, signals and pauses processes in a container, on any engine."""

import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from orchestrator.engines.protocol import STDERR, STDOUT, Channel, Engine, Process
from orchestrator.errors import HermesError

_TAIL_BYTES = 1000

MAX_OUTPUT_BYTES = 16 * 2**20

_WRITE_PID = 'echo $$ 2>/dev/null >"$0"; exec "$@"'
_SIGNAL = 'for try in 1 2 3 4 5; do [ -s "$0" ] || sleep 0.1; done; kill -s "$1" -- "-$(cat "$0")"'

_MAX_PAUSE_SECONDS = 600
# Our containers can gain no capability, and lack Linux's first pid namespace, which has a fixed number.
_IN_CONTAINER = (
    "grep -q '^CapBnd:.0*$' /proc/self/status && pids=$(readlink /proc/self/ns/pid) "
    """&& [ "$pids" != 'pid:[4026531836]' ]"""
)
# In a container, -1 is every process but its init and the caller. The input ends however we die.
PAUSE_COMMAND = (
    "sh",
    "-c",
    f"{_IN_CONTAINER} || {{ echo 'not in a container' >&2; exit 1; }}; "
    f"trap 'kill -CONT -1' EXIT; kill -STOP -1 && echo held && timeout {_MAX_PAUSE_SECONDS} cat >/dev/null",
)
_PAUSE_FIX = "Try again, or stop the profile first."


class ChannelReader(io.RawIOBase):
    """A channel's stdout as a file. The end of its stderr is kept for error messages."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pending = b""
        self._stderr = b""

    @property
    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending and (piece := self._channel.receive()):
            stream, data = piece
            if stream == STDOUT:
                self._pending = data
            else:
                self._stderr = (self._stderr + data)[-_TAIL_BYTES:]
        taken, self._pending = self._pending[: len(buffer)], self._pending[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


@dataclass(frozen=True)
class Captured:
    exit_code: int | None
    """None when the deadline ended the command."""
    stdout: str
    stderr: str


def capture(
    engine: Engine, container: str, command: Sequence[str], *, timeout: float, stdin: bytes = b""
) -> Captured:
    """Run a command in a container, and return up to MAX_OUTPUT_BYTES each of its stdout and stderr.

    It is killed after `timeout` seconds.
    """
    output = {STDOUT: bytearray(), STDERR: bytearray()}
    with closing(engine.exec(container, command)) as process:
        threading.Thread(target=_feed, args=(process, stdin), daemon=True).start()
        reader = threading.Thread(target=_drain, args=(process, output), daemon=True)
        reader.start()
        reader.join(timeout)
        if timed_out := reader.is_alive():
            process.signal("KILL")
        exit_code = None if timed_out else process.exit_code()
    reader.join()
    return Captured(exit_code, *(output[stream].decode(errors="replace") for stream in (STDOUT, STDERR)))


def new_pid_file() -> str:
    return f"/tmp/.exec-{os.urandom(6).hex()}"


def with_pid_file(pid_file: str, command: Sequence[str]) -> list[str]:
    """Wrap a command so that it writes its pid first. No engine can signal what it started by exec."""
    return ["sh", "-c", _WRITE_PID, pid_file, *command]


def signal_command(pid_file: str, name: str) -> list[str]:
    """Return a command that sends a signal to the process group of a pid file."""
    return ["sh", "-c", _SIGNAL, pid_file, name]


@contextmanager
def paused_by(pauser: Process, name: str) -> Iterator[None]:
    """Keep a container paused with signals, where the engine cannot freeze it.

    `pauser` is the process that runs PAUSE_COMMAND in the container `name`. After ten minutes the container
    resumes by itself, and leaving the block then raises.
    """
    with closing(pauser):
        if (answer := pauser.receive()) is None or answer[0] != STDOUT:
            raise HermesError(f"{name} could not be paused", fix=_PAUSE_FIX)
        yield
        with suppress(OSError):
            pauser.close_input()
        while pauser.receive():
            pass
        if pauser.exit_code() != 0:
            raise HermesError(f"{name} did not stay paused", fix=_PAUSE_FIX)


def _feed(process: Process, data: bytes) -> None:
    with suppress(OSError):
        process.send(data)
        process.close_input()


def _drain(process: Process, output: dict[int, bytearray]) -> None:
    while piece := process.receive():
        stream, data = piece
        output[stream] += data[: MAX_OUTPUT_BYTES - len(output[stream])]
