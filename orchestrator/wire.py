"""Messages between us and our programs in containers: a line of JSON, then `size` raw bytes.

Both ends run this file, so it needs the standard library alone.
"""

import hashlib
import json
from typing import IO, Any, NamedTuple

CHUNK_BYTES = 2**20
MAX_BYTES = 8 * CHUNK_BYTES
MAX_LOG_BYTES = 8 * 2**20
"""Of a longer log, only this much and the end are kept."""
MAX_PATCH_BYTES = 256 * 2**20
MAX_CONVERSATION_BYTES = 4 * 2**20


class Message(NamedTuple):
    kind: str
    fields: dict[str, Any]
    payload: bytes


def encode(kind: str, payload: bytes = b"", /, **fields: object) -> bytes:
    return json.dumps({"kind": kind, "size": len(payload), "fields": fields}).encode() + b"\n" + payload


def beat(key: str, number: int) -> bytes:
    """Return a runner's sign of life. An agent can write to its container's output, but lacks the key."""
    return hashlib.sha256(f"{key} {number}".encode()).digest()


def read(stream: IO[bytes]) -> Message | None:
    """None at the end of the stream. Raises ValueError for anything that is not a message."""
    if not (line := stream.readline(MAX_BYTES)):
        return None
    try:
        head = json.loads(line)
    except RecursionError:
        head = None
    match head:
        case {"kind": str(kind), "size": int(size), "fields": dict(fields)} if 0 <= size <= MAX_BYTES:
            payload = stream.read(size)
            return Message(kind, fields, payload) if len(payload) == size else None
    raise ValueError("not a message")
