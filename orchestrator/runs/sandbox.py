"""One throw-away container, driven through images/subagent/runner.py. All that it sends is untrusted."""

import io
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Self

from orchestrator import units, wire
from orchestrator.clock import Clock
from orchestrator.engines.process import ChannelReader
from orchestrator.engines.protocol import Engine
from orchestrator.engines.spec import ContainerSpec
from orchestrator.errors import HermesError
from orchestrator.images.programs import program, zipped
from orchestrator.runs import stored

SCRATCH = "/scratch"
_BOOTSTRAP = f"""
import signal, sys
signal.alarm(120)
with open("{SCRATCH}/programs.zip", "wb") as file:
    file.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
sys.path.insert(0, file.name)
from images.subagent.runner import main
main()
"""
_WIND_DOWN_SECONDS = 120
_DELETE_SECONDS = 5
_UNWATCHED_SECONDS = 20


def command(python: str) -> tuple[str, ...]:
    """Return the container's command, which receives the runner on stdin and starts it."""
    return python, "-P", "-S", "-c", _BOOTSTRAP


class Sandbox:
    """Starts a container, exchanges messages with it, and removes it when the `with` block ends."""

    def __init__(self, engine: Engine, clock: Clock, spec: ContainerSpec) -> None:
        self._engine = engine
        self._clock = clock
        self._channel = engine.attach(spec)
        self.id = self._channel.container
        self._reader = ChannelReader(self._channel)
        self._inbox: queue.Queue[wire.Message | None] = queue.Queue(16)
        self._closed = False
        self._sending = threading.RLock()
        self._is_done = threading.Event()
        self._key = os.urandom(16).hex()
        self._beats = 0
        self._unwatched, self._looked = 0.0, time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()
        self._write(f"{len(_programs())}\n".encode() + _programs())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        """Remove the container, and wait until it is gone. If all went well, it deletes its files first."""
        self._closed = True
        try:
            if error is None:
                self.send("delete")
                self._is_done.wait(_DELETE_SECONDS)
        finally:
            self._channel.close()
            self._engine.remove(self.id)

    def rename(self, name: str) -> None:
        self._engine.rename(self.id, name)

    def send(self, kind: str, payload: bytes = b"", /, **fields: object) -> None:
        self._write(wire.encode(kind, payload, **fields))

    def begin(self, kind: str, payload: bytes, *, timeout: int, disk: int) -> None:
        """Start the `work` or a `check`, within a deadline and a limit on what it writes to disk."""
        self.send("limit", disk=disk, shown=units.size(disk), key=self._key)
        self.send(kind, payload, timeout=timeout)

    def send_file(self, kind: str, content: Path | IO[bytes], /, **fields: object) -> None:
        with self._sending, stored.open_bytes(content) if isinstance(content, Path) else content as file:
            self.send(kind, **fields)
            while chunk := file.read(wire.CHUNK_BYTES):
                self.send("chunk", chunk)
            self.send("end")

    def messages(
        self, seconds: float, stop: threading.Event, meanwhile: Callable[[], None] = lambda: None
    ) -> Iterator[wire.Message]:
        """Yield the container's messages, and call `meanwhile` whenever it is silent.

        Setting `stop` tells the container to stop. This never returns: it raises if the container ends,
        reports a fault, or is long past `seconds`. The runner enforces that deadline; this is the backstop.
        """
        deadline, told_to_stop = self._clock.monotonic() + seconds + _WIND_DOWN_SECONDS, False
        while self._clock.monotonic() < deadline:
            self._require_beats()
            if stop.is_set() and not told_to_stop:
                self.send("stop")
                deadline, told_to_stop = min(deadline, self._clock.monotonic() + 20), True
            try:
                message = self._inbox.get(timeout=0.1)
            except queue.Empty:
                meanwhile()
                continue
            if message is None:
                raise HermesError(f"its container ended early. {self._reader.stderr_tail}".strip())
            if message.kind == "fault":
                raise HermesError(message.payload[:2000].decode(errors="replace"))
            yield message
        raise HermesError("its container stopped answering and was removed")

    def _require_beats(self) -> None:
        """Raise if the runner no longer watches the disk. An agent can suspend it: they share a user."""
        now = time.monotonic()
        self._unwatched += min(now - self._looked, 1)  # a longer gap was this command's own
        self._looked = now
        if self._beats and self._unwatched > _UNWATCHED_SECONDS:
            raise HermesError(
                "its container stopped measuring what it writes to disk (`disk` under [subagents] in "
                "settings.toml), so it was removed"
            )

    def _write(self, data: bytes) -> None:
        with self._sending, suppress(OSError):  # `messages` tells why it ended
            self._channel.send(data)

    def _listen(self) -> None:
        stream = io.BufferedReader(self._reader)
        with suppress(ValueError):
            while (message := wire.read(stream)) and message.kind != "deleted":
                if message.kind != "beat":
                    self._deliver(message)
                elif message.payload == wire.beat(self._key, self._beats):
                    self._beats, self._unwatched = self._beats + 1, 0
        self._is_done.set()
        self._deliver(None)

    def _deliver(self, message: wire.Message | None) -> None:
        while not self._closed:
            with suppress(queue.Full):
                self._inbox.put(message, timeout=0.5)
                return


@cache
def _programs() -> bytes:
    return zipped(program("subagent", "wire.py", "files/by_products.py") | program("probes"))
