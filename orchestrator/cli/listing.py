"""`profile list`, `profile show` and `ps`"""

import logging
from typing import Any

from orchestrator.agent.platforms import bots
from orchestrator.agent.providers import model_name
from orchestrator.cli import options
from orchestrator.cli.output import say, say_fields, say_json, say_table
from orchestrator.errors import HermesError, command
from orchestrator.fleet.status import Status, status_of, statuses
from orchestrator.profiles.active import active_name, choose
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store
from orchestrator.profiles.timezones import timezone_of

log = logging.getLogger(__name__)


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


def ps(names: options.Names = None, profile: options.Chosen = None, as_json: options.AsJson = False) -> None:
    """With no name, every profile is shown."""
    store = Store()
    wanted = names or ([profile] if profile else store.names())
    rows = _rows(store, [store.profile(name) for name in wanted])
    if as_json:
        say_json(rows)
    elif rows:
        say_table(
            ("NAME", "STATE", "PORT", "BOT", "WHY"),
            ((row["name"], row["state"], row["port"], ", ".join(row["bots"]), row["reason"]) for row in rows),
        )
    else:
        _say_none()


def show(
    name: options.OptionalName = None, profile: options.Chosen = None, as_json: options.AsJson = False
) -> None:
    store = Store()
    found = choose(store, name or profile)
    record, network = found.record, found.record.network.over(store.settings.network)
    row: dict[str, Any] = described(store, found, status_of(store, found)) | {
        "image": record.image,
        "timezone": timezone_of(found.home),
        "limits": record.limits.model_dump(),
        "network": network.model_dump(include={"egress", "services"}),
        "mounts": [mount.model_dump() for mount in record.mounts],
    }
    if as_json:
        say_json(row)
        return
    limits = record.limits
    say_fields({
        "Name": found.name,
        "Description": record.description,
        "State": f"{row['state']} ({row['reason']})" if row["reason"] else row["state"],
        "Model": row["model"],
        "Bots": ", ".join(row["bots"]),
        "API": f"http://127.0.0.1:{record.port} (its key is API_SERVER_KEY in .env)",
        "Data": found.data_dir,
        "Workspace": found.workspace_dir,
        "Mounts": "\n".join(f"{mount.source} at {mount.at}" for mount in record.mounts),
        "Container": row["container"],
        "Image": record.image,
        "Limits": f"{limits.memory // 2**20} MiB, {limits.cpus:g} CPUs, {limits.pids} processes",
        "Egress": network.egress if isinstance(network.egress, str) else ", ".join(network.egress),
        "Services": ", ".join(network.services),
        "Time zone": row["timezone"],
    })  # fmt: skip


def described(store: Store, profile: Profile, status: Status) -> dict[str, Any]:
    """A profile with a broken file still has a row."""
    row: dict[str, Any] = {
        "name": profile.name,
        "state": status.state,
        "running": status.is_running,
        "reason": status.reason,
        "container": store.container_name(profile.name),
        "data_dir": profile.data_dir,
        "workspace_dir": profile.workspace_dir,
        **dict.fromkeys(("port", "description", "model")),
        "bots": [],
    }
    try:
        row |= {"port": profile.record.port, "description": profile.record.description}
        row |= {"model": model_name(profile.home) or None, "bots": [bot.label for bot in bots(profile.home)]}
    except HermesError as error:
        log.warning("%s", error)
    return row


def _rows(store: Store, profiles: list[Profile]) -> list[dict[str, Any]]:
    return [described(store, *pair) for pair in zip(profiles, statuses(store, profiles), strict=True)]


def _say_none() -> None:
    say(f"There is no profile yet. Make one: {command('profile create NAME')}")
