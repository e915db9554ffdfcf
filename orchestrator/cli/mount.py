"""The commands `mount add`, `list` and `remove`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator import roster
from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import say, say_json, say_table
from orchestrator.files.text import escaped
from orchestrator.roster import ProfileMount, add_mount, remove_mount
from orchestrator.store import ExtraMount


def add(
    app: App,
    name: options.Name,
    folder: Annotated[Path, Argument(metavar="HOST_PATH", help="A folder of yours.")],
    at: Annotated[
        str | None, Option(metavar="PATH", help="Where the agent sees it; by default in /mnt.")
    ] = None,
    writable: Annotated[bool, Option("--writable", help="Let the agent change it.")] = False,
    shared: Annotated[bool, Option("--shared", help="Let other profiles read it too.")] = False,
    as_json: options.AsJson = False,
) -> None:
    added = add_mount(app.store, app.runtime, name, folder, at, writable=writable, shared=shared)
    if as_json:
        say_json(_as_json(added))
    else:
        mount, hint = added.mount, options.restart_hint(added.profile)
        say(f"'{name}' has {escaped(mount.source)} at {escaped(mount.at)}, {_access(mount)}.{hint}")


def list_mounts(
    app: App,
    name: options.NameOrAll = None,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    found = roster.list_mounts(app.store, name or profile)
    if as_json:
        say_json([_as_json(one) for one in found])
    elif found:
        rows = ((one.profile.name, one.mount.source, one.mount.at, _access(one.mount)) for one in found)
        say_table(("PROFILE", "FOLDER", "AT", "ACCESS"), rows)
    else:
        say("There are no extra mounts.")


def remove(
    app: App,
    name: options.Name,
    path: Annotated[str, Argument(metavar="PATH", help="The folder, on the host or in the container.")],
) -> None:
    removed = remove_mount(app.store, app.runtime, name, path)
    say(f"'{name}' no longer has {escaped(removed.mount.source)}.{options.restart_hint(removed.profile)}")


def _as_json(one: ProfileMount) -> dict[str, object]:
    return {"profile": one.profile.name, **one.mount.model_dump()}


def _access(mount: ExtraMount) -> str:
    return "writable" if mount.writable else "shared and read-only" if mount.shared else "read-only"
