"""Which of an account's keys to use, and how long one rests after the provider has turned it down."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

RATE_LIMITED, REJECTED, EXHAUSTED = "rate-limited", "rejected", "exhausted"
_UNTOLD_SECONDS = 5
_SHELVED_SECONDS = 600
_LONGEST_SECONDS = 86400
_OUT_OF_CREDIT = (b"insufficient_quota", b"credit balance is too low", b"API usage limits")


class Rest(NamedTuple):
    why: str
    until: float


def rest_after(status: int, headers: Mapping[str, str], body: bytes, now: float) -> Rest | None:
    """None when another key would fare no better."""
    if status == 402 or (status in (400, 429) and any(words in body for words in _OUT_OF_CREDIT)):
        return Rest(EXHAUSTED, now + _SHELVED_SECONDS)
    if status == 429:
        return Rest(RATE_LIMITED, now + min(max(_retry_after(headers, now), 0.5), _LONGEST_SECONDS))
    # A 403 may be about the prompt or the model, so the key's next call is not held against it.
    return Rest(REJECTED, now + _SHELVED_SECONDS * (status == 401)) if status in (401, 403) else None


def _retry_after(headers: Mapping[str, str], now: float) -> float:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) / scale):
                return seconds
    with suppress(ValueError):
        return parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - now
    return _UNTOLD_SECONDS


class Rotation:
    """The first key that works gets every call, because a provider's prompt cache is not shared."""

    def __init__(self) -> None:
        self._rests: dict[tuple[str, str], Rest] = {}

    def choose(self, keys: Sequence[str], model: str, now: float) -> tuple[str, float]:
        """A key, and the seconds until it may be used. A shelved one is the last resort: it may be mended."""

        def rank(key: str) -> tuple[bool, float]:
            return self._left(key, "", now) > 0, self._left(key, model, now)

        best = min(keys, key=rank)
        return best, rank(best)[1]

    def rest(self, key: str, model: str, rest: Rest) -> None:
        """Providers limit the rate of each model apart."""
        self._rests[key, model if rest.why == RATE_LIMITED else ""] = rest

    def revive(self, key: str) -> bool:
        return self._rests.pop((key, ""), None) is not None

    def resting(self, now: float) -> dict[str, Rest]:
        self._rests = {held: rest for held, rest in self._rests.items() if rest.until > now}
        return {key: rest for (key, _), rest in sorted(self._rests.items(), key=lambda item: item[1].until)}

    def _left(self, key: str, model: str, now: float) -> float:
        return max(0, rest.until - now) if (rest := self._rests.get((key, model))) else 0
