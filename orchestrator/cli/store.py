"""The commands `store snapshot` and `store restore`, which move a whole machine."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator import units
from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import say, say_json
from orchestrator.cli.prompts import confirm
from orchestrator.cli.snapshot import Identity, Recipients, keys_from
from orchestrator.cli.snapshot_restore import DespiteCorruption
from orchestrator.errors import command
from orchestrator.files.text import escaped, listed
from orchestrator.transfer import StoreSnapshot, restore_store, snapshot_store

_ONE_MACHINE = "Two machines with one profile take each other's bot messages, and run every job twice."


def snapshot(
    app: App,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="By default a new file in the store.")
    ] = None,
    recipients: Recipients = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> None:
    """Profiles may be running. The file holds every secret, so encrypt one that leaves this machine."""
    taken = snapshot_store(app.store, app.runtime, output, recipients or (), partial(confirm, yes=yes))
    if as_json:
        say_json(_json(taken))
        return
    say(f"Took a snapshot of the store: {_contents(taken)}.")
    secrecy = "is encrypted" if taken.encrypted else "holds every secret, unencrypted"
    say(f"  It {secrecy}, and is in {escaped(taken.path)}")
    if taken.manifest.running:
        say(f"  Before you start its profiles on another machine, stop them here: {command('down --all')}")
    say(f"To restore it there: {command('store restore FILE')}")


def restore(
    app: App,
    file: Annotated[Path, Argument(metavar="FILE", help="A file from `store snapshot`.")],
    identity: Identity = None,
    despite_corruption: DespiteCorruption = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check the file. Any store will do.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """All of it is restored, or nothing. Profiles keep their ports, bots and spend, and none is started."""
    restored, notes = restore_store(
        app.store,
        app.runtime,
        file,
        keys_from(identity),
        despite_corruption=despite_corruption,
        dry_run=dry_run,
    )
    manifest = restored.manifest
    if as_json:
        say_json(_json(restored) | {"dry_run": dry_run, "notes": notes})
        return
    origin = f"the store of {escaped(manifest.host)} as of {units.local_time(manifest.created)}"
    say(f"{'Would restore' if dry_run else 'Restored'} {origin}: {_contents(restored)}.")
    for note in notes:
        say(f"  {note}")
    if manifest.profiles and not dry_run:
        say(f"Nothing was started. {_ONE_MACHINE}")
        say(f"  First, on {escaped(manifest.host)}: {command('down --all')}")
        say(f"  Then, here: {command('up ' + (' '.join(manifest.running) or 'NAME'))}")


def _contents(snapshot: StoreSnapshot) -> str:
    return f"{units.size(snapshot.manifest.size)}, with {listed(snapshot.manifest.profiles) or 'no profile'}"


def _json(snapshot: StoreSnapshot) -> dict[str, object]:
    about = snapshot.manifest.model_dump(
        mode="json", include={"created", "host", "size", "profiles", "running"}
    )
    return {"path": snapshot.path, "encrypted": snapshot.encrypted, **about}
