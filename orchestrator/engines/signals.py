"""No engine can signal a process that it started by exec, so the process notes its own pid."""

import os
from collections.abc import Sequence

_NOTE_PID = 'echo $$ 2>/dev/null >"$0"; exec "$@"'
_SIGNAL = 'for try in 1 2 3 4 5; do [ -s "$0" ] || sleep 0.1; done; kill -s "$1" -- "-$(cat "$0")"'


def new_pid_file() -> str:
    return f"/tmp/.exec-{os.urandom(6).hex()}"


def noting_pid(pid_file: str, command: Sequence[str]) -> list[str]:
    return ["sh", "-c", _NOTE_PID, pid_file, *command]


def signalling(pid_file: str, name: str) -> list[str]:
    return ["sh", "-c", _SIGNAL, pid_file, name]
