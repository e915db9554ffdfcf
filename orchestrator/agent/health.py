"""Reads a gateway's health from its API, its state files and its log.

No one source is enough. The API says "ok" even with a dead bot, so each platform is read. It says
"connected" for ever after a Telegram token is revoked, and for minutes while another program polls that
token or Telegram is out of reach. Only the log shows those.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from datetime import datetime
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from socket import socket
from typing import NamedTuple

from orchestrator.agent import layout
from orchestrator.errors import HermesError
from orchestrator.files import untrusted

_GET_HEALTH = (
    f"import http.client as h; c = h.HTTPConnection('127.0.0.1', {layout.API_PORT}); "
    "c.request('GET', '/health'); assert c.getresponse().status == 200"
)
HEARTBEAT = "GATEWAY_HEARTBEAT"
_RESTART_SECONDS = 120
_MAX_REPLY_BYTES = 2**20

ERROR_LOG = "logs/errors.log"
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


class PlatformHealth(NamedTuple):
    name: str
    state: str
    """connected, retrying or fatal, among others."""
    error: str

    @property
    def is_rejected(self) -> bool:
        """Whether its token was rejected. The agent calls that "retrying", for ever."""
        return bool(re.search("rejected|unauthori[sz]ed|improper token", self.error, re.I))

    @property
    def needs_the_user(self) -> bool:
        return self.state == "fatal" or self.is_rejected


class Health(NamedTuple):
    started: bool
    """Whether every platform has had its first try."""
    platforms: tuple[PlatformHealth, ...] = ()
    key_accepted: bool = True

    @property
    def troubled(self) -> list[PlatformHealth]:
        return [platform for platform in self.platforms if platform.state != "connected"]


def check_command(python: str) -> tuple[str, ...]:
    """Return the engine's health check. It uses the agent's Python, since an image need not have curl."""
    return python, "-I", "-S", "-c", _GET_HEALTH


def ask_health(dial: Callable[[], socket], key: str) -> Health | None:
    """Ask the gateway's API for its health. Return None if it does not answer."""
    try:
        with closing(HTTPConnection("127.0.0.1", layout.API_PORT)) as connection:
            connection.sock = dial()
            connection.request("GET", "/health/detailed", headers={"Authorization": f"Bearer {key}"})
            response = connection.getresponse()
            if response.status == HTTPStatus.UNAUTHORIZED:
                return Health(started=True, key_accepted=False)
            reply = json.loads(response.read(_MAX_REPLY_BYTES))
        platforms = tuple(
            PlatformHealth(
                name,
                str(reported["state"]),
                str(reported.get("error_message") or reported.get("error_code") or ""),
            )
            for name, reported in reply["platforms"].items()
        )
        return Health(reply.get("gateway_state") != "starting", platforms)
    except (OSError, HTTPException, ValueError, KeyError, TypeError, AttributeError):
        return None


def came_up_since(data_dir: Path, moment: float) -> bool:
    """Tell whether the gateway finished starting after `moment`. If so, silence means a hang."""
    with suppress(HermesError, OSError, ValueError, KeyError, TypeError, RecursionError):
        reported = json.loads(untrusted.read_bytes(data_dir, "gateway_state.json") or b"{}")
        written = datetime.fromisoformat(reported["updated_at"]).timestamp()
        return bool(reported["gateway_state"] == "running" and written >= moment)
    return False


def was_asked_to_restart(data_dir: Path, now: float) -> bool:
    """Tell whether someone has just sent /restart. The gateway then exits as in a crash."""
    with suppress(OSError):
        return now - (data_dir / ".restart_last_processed.json").lstat().st_mtime < _RESTART_SECONDS
    return False


def has_heartbeat(env: Mapping[str, str]) -> bool:
    """Tell whether GATEWAY_HEARTBEAT is on, as it is by default. Only the supervisor reads it."""
    return env.get(HEARTBEAT, "").strip().lower() not in ("false", "0", "no", "off")


def telegram_fault_in(log: str, idle: float) -> PlatformHealth | None:
    """Return the Telegram fault that the log shows to be current, if any.

    `idle` is the age of the last line. The log's time zone is unknown, so ages count back from that.
    """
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


def read_telegram_fault(data_dir: Path, now: float) -> PlatformHealth | None:
    """Return the current Telegram fault in a profile's error log, if any."""
    with suppress(HermesError, OSError, ValueError):
        log = b"".join(untrusted.read_bytes(data_dir, name) or b"" for name in (f"{ERROR_LOG}.1", ERROR_LOG))
        return telegram_fault_in(log.decode(errors="replace"), now - os.lstat(data_dir / ERROR_LOG).st_mtime)
    return None
