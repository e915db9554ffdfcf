"""Carries the delegation tools' requests out of the container, over the streams of one exec.

The supervisor starts it, and so knows the caller by the stream alone. It needs no mounted socket,
which would not work with an engine inside a VM. Each line is a JSON object with an `id`.
"""

import itertools
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

SOCKET = Path("/tmp/hermesctl.sock")
MAX_REQUEST_BYTES = 4 * 2**20

_waiting: dict[int, socket.socket] = {}
_writing = threading.Lock()


def forward(number: int, client: socket.socket) -> None:
    try:
        request = json.loads(client.makefile("rb").readline(MAX_REQUEST_BYTES))
    except (OSError, ValueError):
        client.close()
        return
    _waiting[number] = client
    with _writing:
        print(json.dumps({"id": number, "request": request}), flush=True)


def accept(server: socket.socket) -> None:
    for number in itertools.count():
        threading.Thread(target=forward, args=(number, server.accept()[0]), daemon=True).start()


def main() -> None:
    SOCKET.unlink(missing_ok=True)
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(SOCKET))
    server.listen()
    threading.Thread(target=accept, args=(server,), daemon=True).start()
    for line in sys.stdin.buffer:
        with _waiting.pop(json.loads(line)["id"]) as client, suppress(OSError):
            client.sendall(line)
    os._exit(0)


if __name__ == "__main__":
    main()
