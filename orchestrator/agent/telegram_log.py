"""What only the gateway's log tells of its Telegram bot.

The gateway says "connected" for ever after its token is revoked, and for minutes while another
program polls that token or Telegram is out of reach.
"""

import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from orchestrator.agent.health import PlatformHealth
from orchestrator.errors import HermesError
from orchestrator.files import untrusted

LOG = "logs/errors.log"
_RECENT_SECONDS = 90  # the gateway waits up to 60 s between two tries
# Anchored to the logger's name, since a line may quote what somebody wrote to the bot.
_STAMP = r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),\d+ [A-Z]+ "
_ADAPTER = r"(?:\[\S+\] )?\S*telegram\S*: \[Telegram\] "
_EVENT = re.compile(
    rf"{_STAMP}(?:(?P<connect>{_ADAPTER}Connecting to Telegram)"
    rf"|(?P<conflict>{_ADAPTER}Telegram polling conflict)"
    rf"|(?P<outage>{_ADAPTER}Telegram network error \(attempt (?:[3-9]|10)/)"
    r"|(?P<revoked>(?:\[\S+\] )?telegram\.ext: Network Retry Loop \(Polling Updates\): Invalid token)"
    r"|)",
    re.M,
)


def hidden_trouble(log: str, idle: float) -> PlatformHealth | None:
    """`idle` is the age of the last line. The log's time zone is unknown, so ages count back from that."""
    events: list[tuple[str, str]] = []
    last = ""
    for line in _EVENT.finditer(log):
        last = line[1]
        if line.lastgroup == "connect":
            events.clear()
        elif line.lastgroup:
            events.append((line.lastgroup, last))

    def ages(wanted: str) -> list[float]:
        stamps = [datetime.fromisoformat(stamp) for kind, stamp in events if kind == wanted]
        return [idle + abs((datetime.fromisoformat(last) - stamp).total_seconds()) for stamp in stamps]

    if ages("revoked"):
        return PlatformHealth("telegram", "disconnected", "its token was rejected")
    # One conflict is usual when the gateway's own earlier session is still open.
    conflicts = ages("conflict")
    if len(conflicts) > 1 and conflicts[-1] < _RECENT_SECONDS and conflicts[-2] < 2 * _RECENT_SECONDS:
        return PlatformHealth("telegram", "in conflict", "another program polls this bot's token (HTTP 409)")
    if any(age < _RECENT_SECONDS for age in ages("outage")):
        return PlatformHealth("telegram", "retrying", "Telegram cannot be reached")
    return None


def read_trouble(data_dir: Path, now: float) -> PlatformHealth | None:
    with suppress(HermesError, OSError, ValueError):
        log = b"".join(untrusted.read_bytes(data_dir, name) or b"" for name in (f"{LOG}.1", LOG))
        return hidden_trouble(log.decode(errors="replace"), now - os.lstat(data_dir / LOG).st_mtime)
    return None
