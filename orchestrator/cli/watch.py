"""`ps --watch`"""

import json
import sys
import time
from typing import Any, NoReturn

from orchestrator import units
from orchestrator.cli.listing import why
from orchestrator.cli.output import say, say_table
from orchestrator.health.meter import Meter
from orchestrator.health.overview import overview
from orchestrator.profiles.store import Store

_REFRESH_SECONDS = 2
_HEADER = ("NAME", "STATE", "PORT", "BOT", "CPU", "MEMORY", "UPTIME", "SNAPSHOT", "SUBAGENTS", "WHY")
_CLEAR = "\x1b[H\x1b[J"


def keep_showing(names: list[str], as_json: bool) -> NoReturn:
    store, meter = Store(), Meter()
    while True:
        profiles = [profile for profile in store.profiles() if not names or profile.name in names]
        rows = overview(store, profiles, meter)
        if as_json:
            print(json.dumps(rows, default=lambda value: getattr(value, "isoformat", value.__str__)()))
        else:
            print(_CLEAR if sys.stdout.isatty() else "", end="")
            say_table(_HEADER, map(_cells, rows))
            say()
        sys.stdout.flush()
        time.sleep(_REFRESH_SECONDS)


def _cells(row: dict[str, Any]) -> tuple[object, ...]:
    return (
        row["name"], row["state"], row["port"], ", ".join(row["bots"]),
        units.percent(row["cpu_percent"]), units.size(row["memory_bytes"]),
        units.duration(row["uptime_seconds"]), units.ago(row["last_snapshot"]), row["subagents"], why(row),
    )  # fmt: skip
