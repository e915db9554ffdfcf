"""Reads token counts off an answer as it passes, in any of the three protocols. It keeps no text."""

import json
import re
from contextlib import suppress
from typing import Any

from orchestrator.relay.ledger import Tokens
from orchestrator.relay.prices import Tier

_BYTES_A_TOKEN = 4
_TOKENS_AN_IMAGE = 1500
_ENCODED_FILE = re.compile(rb'(?:;base64,|"data": ?")[\w+/=]{2000,}')
_MAX_BUFFER_BYTES = 64 * 2**20
_MAX_DOLLARS = 10**6
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


def estimate_input(body: bytes) -> int:
    """Estimate a request's tokens from its size. An embedded image counts as a fixed number."""
    text, files = _ENCODED_FILE.subn(b"", body) if b"base64" in body else (body, 0)
    return len(text) // _BYTES_A_TOKEN + files * _TOKENS_AN_IMAGE


def tier_in(holder: object) -> dict[str, str]:
    """Return the service tier and the speed that a request, an answer or its usage names."""
    named = holder if isinstance(holder, dict) else {}
    found = {kind: named.get(kind) for kind in ("service_tier", "speed")}
    return {kind: name for kind, name in found.items() if isinstance(name, str) and name != "auto"}


class Meter:
    """Counts one answer's tokens: by an estimate at first, and exactly once the provider reports them."""

    def __init__(self, estimated_input: int, asked: Tier | None = None) -> None:
        self.tier = dict(asked or {})
        """The tier that was asked for, until the provider says which one served the call."""
        self.streams = False
        self.ended = False
        self._estimated_input = estimated_input
        self._buffer = bytearray()
        self._usage: dict[str, Any] = {}
        self._output_bytes = 0

    def feed(self, chunk: bytes) -> None:
        if len(self._buffer) < _MAX_BUFFER_BYTES:
            self._buffer += chunk
        if self.streams and b"\n" in chunk:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                self._read_line(line)

    def finish(self) -> None:
        """Read what is left in the buffer. Call it when the whole answer has arrived."""
        if self.streams:
            self._read_line(self._buffer)
        else:
            self._output_bytes, self.ended = len(self._buffer), True
            self._read_event(self._buffer)
        self._buffer = bytearray()

    @property
    def is_exact(self) -> bool:
        return self.ended and bool(self._usage)

    @property
    def billed(self) -> float | None:
        """The dollars that the provider says it charged, as OpenRouter does."""
        cost = _dollars(self._usage, "cost")
        if cost is None or self._usage.get("is_byok") is not True:
            return cost
        # With the user's own key for the model's maker, `cost` is only OpenRouter's fee.
        upstream = _dollars(self._usage.get("cost_details"), "upstream_inference_cost")
        return None if upstream is None else cost + upstream

    @property
    def kept_an_hour(self) -> int:
        return _count(self._usage, "cache_creation", "ephemeral_1h_input_tokens")

    @property
    def tokens(self) -> Tokens:
        guessed_output = -(-self._output_bytes // _BYTES_A_TOKEN)
        if not self._usage:
            return Tokens(self._estimated_input, guessed_output)
        reported = _reported_tokens(self._usage)
        return reported if self.ended else reported._replace(output=max(reported.output, guessed_output))

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            if line[5:].strip() == b"[DONE]":
                self.ended = True
            else:
                self._read_event(line[5:])

    def _read_event(self, data: bytearray) -> None:
        with suppress(ValueError, AttributeError, TypeError, RecursionError):
            event = json.loads(data)
            choices = event.get("choices") or ()
            for holder in (event, event.get("message"), event.get("response")):
                self.tier |= tier_in(holder)
                if isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
                    self.tier |= tier_in(usage)
                    # Anthropic's counts are running totals, and a later event may leave some out.
                    self._usage |= {name: value for name, value in usage.items() if value is not None}
                    self.ended |= "choices" in event and all(one.get("finish_reason") for one in choices)
            self.ended |= event.get("type") in _LAST_EVENTS
            self._output_bytes += _text_bytes([event.get("delta"), *(one.get("delta") for one in choices)])


def _reported_tokens(usage: dict[str, Any]) -> Tokens:
    """Convert a provider's counts. OpenAI counts cached tokens within the input, and Anthropic beside it."""
    if "prompt_tokens" in usage:
        whole, output, details = "prompt_tokens", "completion_tokens", "prompt_tokens_details"
    elif "input_tokens_details" in usage:
        whole, output, details = "input_tokens", "output_tokens", "input_tokens_details"
    else:
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return Tokens(*(_count(usage, name) for name in names))
    read, written = _count(usage, details, "cached_tokens"), _count(usage, details, "cache_write_tokens")
    # Some servers count reasoning in the total alone.
    generated = max(_count(usage, output), _count(usage, "total_tokens") - _count(usage, whole))
    return Tokens(max(0, _count(usage, whole) - read - written), generated, read, written)


def _count(node: Any, *key: str) -> int:
    for part in key:
        node = node.get(part) if isinstance(node, dict) else None
    return max(0, node) if isinstance(node, int) else 0


def _dollars(holder: object, name: str) -> float | None:
    amount = holder.get(name) if isinstance(holder, dict) else None
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        return None
    return float(amount) if 0 <= amount < _MAX_DOLLARS else None


def _text_bytes(node: object) -> int:
    if isinstance(node, dict):
        return _text_bytes([value for key, value in node.items() if key not in ("type", "role", "signature")])
    if isinstance(node, list):
        return sum(map(_text_bytes, node))
    return len(node.encode(errors="replace")) if isinstance(node, str) else 0
