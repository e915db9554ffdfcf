"""A channel's standard output as a file."""

import io
from typing import Any

from orchestrator.engines.protocol import STDOUT, Channel

_TAIL_BYTES = 1000


class ChannelReader(io.RawIOBase):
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
