"""Decides what passes the relay. All of a request and its answer does, but for the credential and the hop."""

import time
from collections.abc import Mapping

from multidict import CIMultiDict

from images.relay.served import KEY_HEADER

_OF_ONE_HOP = (
    "connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te",
    "trailer", "transfer-encoding", "upgrade", "expect", "host", "content-length", "content-encoding",
    "location", KEY_HEADER.lower(),
)  # fmt: skip
_ABOUT_THE_KEY = (401, 402, 403, 429)
_KEY_REST_SECONDS = 1


def virtual_key_in(headers: Mapping[str, str]) -> str:
    """Return the virtual key. The agent has a header for it, and any other client gives it as its key."""
    bearer = headers.get("Authorization", "").removeprefix("Bearer ")
    return headers.get(KEY_HEADER) or headers.get("x-api-key") or bearer


def for_provider(given: Mapping[str, str], key: str, *, takes: tuple[str, ...]) -> CIMultiDict[str]:
    """Return a request's headers with the real key, or as they are for a server that has none.

    `takes` names the headers that the protocol has for a key, the usual one first.
    """
    headers = _end_to_end(given)
    if KEY_HEADER in given:
        places = [name for name in takes if name in headers][:1]
    else:
        places = list(takes)
        headers.popall("Authorization", None)
        headers.popall("x-api-key", None)
        headers["Content-Type"] = "application/json"
    for name in places if key else ():
        headers[name] = f"Bearer {key}" if name == "Authorization" else key
    headers["Accept-Encoding"] = "identity"  # a compressed stream may be held back until a block is full
    return headers


def for_agent(status: int, given: Mapping[str, str], key: str = "") -> CIMultiDict[str]:
    """Return an answer's headers, without any that quotes the real key."""
    headers = CIMultiDict(pair for pair in _end_to_end(given).items() if not (key and key in pair[1]))
    if status in _ABOUT_THE_KEY:
        # The agent would rest its key for an hour, and a raised budget would not reach its scheduled jobs.
        headers.setdefault("x-ratelimit-reset", f"{time.time() + _KEY_REST_SECONDS:.3f}")
    return headers


def _end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict(pair for pair in headers.items() if pair[0].lower() not in _OF_ONE_HOP)
