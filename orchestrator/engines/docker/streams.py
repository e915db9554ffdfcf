"""Duplex streams to a process in a container.

The SDK reads the reply's head through a buffer and then hands over the bare socket, which loses
whatever the process printed first. So the upgrade is made here.
"""

import socket
import struct
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

from orchestrator.engines import signals
from orchestrator.engines.docker.connection import Connection, Refused, http_request
from orchestrator.engines.docker.endpoint import Endpoint
from orchestrator.engines.protocol import STDOUT

_FRAME = struct.Struct(">BxxxL")


class Stream:
    container = ""

    def __init__(self, endpoint: Endpoint, path: str, body: object = None, *, tty: bool = False) -> None:
        self._tty = tty
        self._socket = endpoint.connect()
        self._reader = self._socket.makefile("rb")
        self._socket.sendall(
            http_request(f"POST {path} HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: tcp", body)
        )
        status = self._reader.readline().decode(errors="replace").strip()
        while self._reader.readline().strip():
            pass
        if status.split()[1:2] not in (["101"], ["200"]):
            self.close()
            raise Refused("the engine refused a stream to the container", status, "Try again.")

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def close_input(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def receive(self) -> tuple[int, bytes] | None:
        with suppress(OSError, ValueError, struct.error):
            if self._tty:
                return (STDOUT, data) if (data := self._reader.read1(65536)) else None
            stream, size = _FRAME.unpack(self._reader.read(_FRAME.size))
            return stream, self._reader.read(size)
        return None

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._socket.close()


class Exec(Stream):
    def __init__(
        self,
        connection: Connection,
        container: str,
        command: Sequence[str],
        tty: bool,
        env: Mapping[str, str],
    ) -> None:
        self._connection = connection
        self.container = container
        self._pid_file = signals.new_pid_file()
        noted = signals.noting_pid(self._pid_file, command)
        self._id = self._create(noted, AttachStdin=True, Tty=tty, Env=[f"{name}={env[name]}" for name in env])
        super().__init__(connection.endpoint, f"/exec/{self._id}/start", {"Tty": tty}, tty=tty)

    def resize(self, rows: int, columns: int) -> None:
        with suppress(Refused):
            self._connection.ask("resize the terminal", f"POST /exec/{self._id}/resize?h={rows}&w={columns}")

    def signal(self, name: str) -> None:
        with suppress(Refused):
            start = f"/exec/{self._create(signals.signalling(self._pid_file, name))}/start"
            with closing(Stream(self._connection.endpoint, start, {"Tty": False})) as stream:
                while stream.receive():
                    pass

    def exit_code(self) -> int:
        try:
            while (state := self._connection.ask("tell the exit code", f"GET /exec/{self._id}/json"))[
                "Running"
            ]:
                time.sleep(0.01)
        except Refused:
            return 137  # the container was removed, and the process killed with it
        return 1 if state["ExitCode"] is None else int(state["ExitCode"])

    def _create(self, command: list[str], **options: object) -> str:
        request = f"POST /containers/{self.container}/exec"
        body = {"Cmd": command, "AttachStdout": True, "AttachStderr": True, **options}
        return str(self._connection.ask(f"run a command in {self.container}", request, body)["Id"])
