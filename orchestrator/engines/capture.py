"""Runs one command in a container to its end or its deadline, and keeps what it printed."""

import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from orchestrator.engines.protocol import STDERR, STDOUT, Engine, Process

MAX_OUTPUT_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Captured:
    exit_code: int | None
    """None when the deadline ended the command."""
    stdout: str
    stderr: str


def capture(
    engine: Engine, container: str, command: Sequence[str], *, timeout: float, stdin: bytes = b""
) -> Captured:
    output = {STDOUT: bytearray(), STDERR: bytearray()}
    with closing(engine.exec(container, command)) as process:
        threading.Thread(target=_feed, args=(process, stdin), daemon=True).start()
        reader = threading.Thread(target=_drain, args=(process, output), daemon=True)
        reader.start()
        reader.join(timeout)
        if late := reader.is_alive():
            process.signal("KILL")
        exit_code = None if late else process.exit_code()
    reader.join()
    return Captured(exit_code, *(output[stream].decode(errors="replace") for stream in (STDOUT, STDERR)))


def _feed(process: Process, data: bytes) -> None:
    with suppress(OSError):
        process.send(data)
        process.close_input()


def _drain(process: Process, output: dict[int, bytearray]) -> None:
    while piece := process.receive():
        stream, data = piece
        output[stream] += data[: MAX_OUTPUT_BYTES - len(output[stream])]
