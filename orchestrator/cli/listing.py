"""`profile list` and `ps`"""

from typing import Annotated, Any

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import say, say_json, say_table
from orchestrator.errors import command
from orchestrator.fleet.status import statuses
from orchestrator.health.summary import described
from orchestrator.profiles.active import active_name
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store


def list_profiles(as_json: options.AsJson = False) -> None:
    store = Store()
    rows = _rows(store, store.profiles())
    if as_json:
        say_json(rows)
    elif rows:
        active = active_name(store)
        say_table(
            ("NAME", "STATE", "PORT", "MODEL", "BOT", "DESCRIPTION"),
            (
                (row["name"] + " *" * (row["name"] == active), row["state"], row["port"], row["model"],
                 ", ".join(row["bots"]), row["description"])
                for row in rows
            ),
        )  # fmt: skip
    else:
        _say_none()


def ps(
    names: options.Names = None,
    profile: options.Chosen = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep it live, with CPU, memory and more.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """With no name, every profile is shown. With --watch and --json, each refresh is one line."""
    store = Store()
    options.warn_if_settings_are_broken(store)
    chosen = [store.profile(name).name for name in names or ([profile] if profile else ())]
    if watch:
        from orchestrator.cli.watch import keep_showing

        keep_showing(chosen, as_json)
    rows = _rows(store, [store.profile(name) for name in chosen or store.names()])
    if as_json:
        say_json(rows)
    elif rows:
        say_table(
            ("NAME", "STATE", "PORT", "BOT", "WHY"),
            ((row["name"], row["state"], row["port"], ", ".join(row["bots"]), why(row)) for row in rows),
        )
    else:
        _say_none()


def why(row: dict[str, Any]) -> str:
    overdue = f"overdue jobs: {', '.join(row['overdue_jobs'])}" if row["overdue_jobs"] else ""
    return "; ".join(filter(None, (row["reason"], overdue)))


def _rows(store: Store, profiles: list[Profile]) -> list[dict[str, Any]]:
    return [described(store, *pair) for pair in zip(profiles, statuses(store, profiles), strict=True)]


def _say_none() -> None:
    say(f"There is no profile yet. Make one: {command('profile create NAME')}")
