"""Notes which addresses a profile's agent reached through the relay, and since when.

The agent's own records of its calls look the same either way, and `usage` must not count them twice. The note
lies with the sessions, so that a clone, a snapshot or an export that has those has it too.
"""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.agent.account import same_url
from orchestrator.errors import HermesError
from orchestrator.files import untrusted

NOTE = "sessions/.hermesctl-relayed"


class Periods:
    def __init__(self, data_dir: Path) -> None:
        self._starts: list[tuple[float, list[str]]] = []
        with suppress(HermesError, OSError, ValueError, TypeError, LookupError):  # the agent can write it
            noted = json.loads(untrusted.read_bytes(data_dir, NOTE) or b"")["periods"]
            self._starts = [(float(since), list(map(str, urls))) for since, urls in noted]

    def was_relayed(self, url: str, at: float) -> bool:
        urls = next((urls for since, urls in reversed(self._starts) if since <= at), [])
        return any(same_url(url, one) for one in urls)

    def from_now(self, urls: Iterable[str]) -> str | None:
        """Return the note's text with a period that starts now, or None if the addresses are the same."""
        if (relayed := sorted(urls)) == (self._starts[-1][1] if self._starts else []):
            return None
        return json.dumps({"format": 1, "periods": [*self._starts, (time.time(), relayed)]})
