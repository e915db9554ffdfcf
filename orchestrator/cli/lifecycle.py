"""`up`, `down`, `restart` and `ps`"""

import json
import sys
import time
from collections.abc import Mapping
from typing import Annotated, Any, NoReturn

from typer import Option

from orchestrator import units
from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import report, say, say_json, say_table, say_there_is_no_profile
from orchestrator.control import Meter, Outcome, OverviewRow, overview_rows, start_profiles, stop_profiles
from orchestrator.gateways import describe_profiles

_REFRESH_SECONDS = 2
_WATCHED = ("NAME", "STATE", "PORT", "BOT", "CPU", "MEMORY", "UPTIME", "SNAPSHOT", "SUBAGENTS", "WHY")
_CLEAR = "\x1b[H\x1b[J"


def up(
    app: App,
    names: options.Names = None,
    everyone: options.Everyone = False,
    allow_downgrade: options.AllowDowngrade = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """A running profile is left alone, unless its settings, mounts or image have changed."""
    selection = options.selection(names, everyone, profile)
    return _say_outcomes(
        start_profiles(app.store, app.runtime, selection, allow_downgrade=allow_downgrade), as_json
    )


def restart(
    app: App,
    names: options.Names = None,
    everyone: options.Everyone = False,
    allow_downgrade: options.AllowDowngrade = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """A profile that could not start again is left running."""
    selection = options.selection(names, everyone, profile)
    return _say_outcomes(
        start_profiles(app.store, app.runtime, selection, restart=True, allow_downgrade=allow_downgrade),
        as_json,
    )


def down(
    app: App,
    names: options.Names = None,
    everyone: options.Everyone = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    return _say_outcomes(
        stop_profiles(app.store, app.runtime, options.selection(names, everyone, profile)), as_json
    )


def ps(
    app: App,
    names: options.Names = None,
    profile: options.Chosen = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep it live, with CPU, memory and more.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """With no name, every profile is shown. With --watch and --json, each refresh is one line."""
    options.warn_if_settings_are_broken(app)
    chosen = [app.store.profile(name).name for name in names or ([profile] if profile else ())]
    if watch:
        _watch(app, chosen, as_json)
    rows = describe_profiles(
        app.store, app.runtime, list(map(app.store.profile, chosen or app.store.names()))
    )
    if as_json:
        say_json(rows)
    elif rows:
        cells = ((row["name"], row["state"], row["port"], ", ".join(row["bots"]), why(row)) for row in rows)
        say_table(("NAME", "STATE", "PORT", "BOT", "WHY"), cells)
    else:
        say_there_is_no_profile()


def why(row: Mapping[str, Any]) -> str:
    """Return what is wrong with a profile, for the last column of a table."""
    overdue = f"overdue jobs: {', '.join(row['overdue_jobs'])}" if row["overdue_jobs"] else ""
    return "; ".join(filter(None, (row["reason"], overdue)))


def _say_outcomes(outcomes: list[Outcome], as_json: bool) -> int:
    for outcome in outcomes:
        row = outcome.profile
        if outcome.error:
            report(outcome.error)
        elif not as_json:
            where = f" on {outcome.address}" if outcome.address else ""
            reason = f": {row['reason']}" if row["reason"] else ""
            say(f"'{row['name']}' is {row['state']}{where}{reason}")
    if as_json:
        say_json([outcome.profile for outcome in outcomes])
    return int(any(outcome.error for outcome in outcomes))


def _watch(app: App, names: list[str], as_json: bool) -> NoReturn:
    meter = Meter()
    while True:
        profiles = [profile for profile in app.store.profiles() if not names or profile.name in names]
        rows = overview_rows(app.store, app.runtime, profiles, meter)
        if as_json:
            print(json.dumps(rows, default=lambda value: getattr(value, "isoformat", value.__str__)()))
        else:
            print(_CLEAR if sys.stdout.isatty() else "", end="")
            say_table(_WATCHED, map(_watched_cells, rows))
            say()
        sys.stdout.flush()
        time.sleep(_REFRESH_SECONDS)


def _watched_cells(row: OverviewRow) -> tuple[object, ...]:
    return (
        row["name"], row["state"], row["port"], ", ".join(row["bots"]),
        units.percent(row["cpu_percent"]), units.size(row["memory_bytes"]),
        units.duration(row["uptime_seconds"]), units.ago(row["last_snapshot"]), row["subagents"], why(row),
    )  # fmt: skip
