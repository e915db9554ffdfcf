"""`usage`"""

import math
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, get_args

from typer import Option

from orchestrator import units
from orchestrator.cli import options
from orchestrator.cli.output import note, say, say_json, say_table
from orchestrator.errors import command
from orchestrator.profiles.store import Store
from orchestrator.relay.budgets import Standing, in_dollars
from orchestrator.relay.usage import Grouping, Row, entries_since, grouped, standings, today, total

_BAR_WIDTH = 20


def usage(
    name: options.NameOrAll = None,
    by: Annotated[
        Grouping | None, Option(metavar="TABLE", help="profile, model, run or day; by default all four.")
    ] = None,
    days: Annotated[int, Option(min=1, max=36500, metavar="N", help="How far back, today included.")] = 30,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """What went through the relay."""
    store, profile, first = Store(), name or profile, today() - timedelta(days=days - 1)
    entries = entries_since(store, first, store.profile(profile) if profile else None)
    whole = total("total", entries)
    tables = {key: grouped(store, entries, key) for key in ([by] if by else get_args(Grouping))}
    if as_json:
        say_json({"since": first, "total": whole} | {f"by_{key}": rows for key, rows in tables.items()})
    elif entries:
        for title, rows in tables.items():
            _say_rows(title, rows)
        calls = units.counted(whole["calls"], "call")
        say(f"Since {first}: {_tokens(whole)} tokens in {calls}; cost: {_cost(whole)}")
        if whole["estimated_calls"]:
            say(f"~ has estimates, for calls cut off or still open: {whole['estimated_calls']:,}")
    else:
        note(f"No call has gone through the relay since {first}. To use it: {command('keys move NAME')}")
    for owner, found in store.survey(lambda one: standings(store, one)).items():
        warn_of(found if profile in (None, owner) else ())


def bar(share: float) -> str:
    return ("█" * math.ceil(min(share, 1) * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")


def warn_of(found: Iterable[Standing]) -> None:
    for standing in found:
        if standing.is_low:
            note(f"warning: {standing}")


def _say_rows(title: str, rows: list[Row]) -> None:
    if not rows:
        return
    most = max(row["total_tokens"] for row in rows) or 1
    say_table(
        (title.upper(), "CALLS", "TOKENS", "CACHED", "COST", ""),
        (
            (
                row["name"],
                f"{row['calls']:,}",
                _tokens(row),
                f"{row['cache_read_tokens']:,}",
                _cost(row),
                bar(row["total_tokens"] / most),
            )
            for row in rows
        ),
    )
    say()


def _tokens(row: Row) -> str:
    return f"{'~' if row['estimated_calls'] else ''}{row['total_tokens']:,}"


def _cost(row: Row) -> str:
    if row["dollars"] is None:
        return "unknown"
    return in_dollars(row["dollars"]) + " + unknown" * bool(row["unpriced_calls"])
