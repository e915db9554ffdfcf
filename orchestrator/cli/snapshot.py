"""The commands `snapshot create`, `list`, `verify` and `prune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator import units
from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import report, say, say_json, say_table, successes
from orchestrator.cli.prompts import confirm
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.files.text import escaped, expand_user
from orchestrator.snapshots import (
    SPECIAL_FILE,
    Created,
    Keys,
    Policy,
    Snapshot,
    create_snapshots,
    list_snapshots,
    names_to_prune,
    plan_prune,
    remove_snapshots,
    stored_files,
    verify_snapshots,
    who_has_snapshots,
)
from orchestrator.store import Store

REFERENCE = "A snapshot's id or file, or a profile's name for its latest."
Recipients = Annotated[
    list[str] | None,
    Option("--recipient", metavar="KEY", help="Encrypt to this public key of age. May be repeated."),
]
Identity = Annotated[
    Path | None, Option("--identity", metavar="FILE", help="The file with the secret key that opens it.")
]


def snapshot_ids() -> list[str]:
    """List the snapshot files' ids, for shell completion."""
    return list(stored_files(Store()))


def keys_from(identity: Path | None) -> Keys:
    """Return the keys that `--identity` names."""
    if identity and not (identity := expand_user(identity)).exists():
        raise NotFound(f"there is no identity file {escaped(identity)}", fix="Check the path.")
    return Keys(identity)


def create(
    app: App,
    names: options.Names = None,
    everyone: options.Everyone = False,
    as_file: Annotated[bool, Option("--file", help="Write a file even though restic is set up.")] = False,
    recipients: Recipients = None,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """A running agent is paused only while its latest changes are copied. A snapshot holds secrets."""
    rows = []
    failed: list[str] = []
    outcomes = create_snapshots(
        app.store,
        app.runtime,
        options.selection(names, everyone, profile),
        as_file=as_file,
        recipients=recipients or (),
    )
    for _, created in successes(outcomes, failed):
        taken = created.taken
        details = {"paused_seconds": round(taken.paused_seconds, 3), "skipped": taken.skipped}
        rows.append(_json_row(taken.snapshot) | details)
        if not as_json:
            _say_created(created)
    if as_json and (rows or everyone):
        say_json(rows if everyone or len(rows) + len(failed) > 1 else rows[0])
    return 1 if failed else 0


def list_(
    app: App,
    name: options.NameOrAll = None,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """Oldest first. Those of deleted profiles are listed too."""
    name = name or profile
    found = list_snapshots(app.store, app.runtime, name, partial=True)
    if as_json:
        say_json([_json_row(snapshot) for snapshot in found])
    elif found:
        say_table(("ID", "TAKEN", "SIZE", "WHY", "WHERE", "PROFILE"), map(_table_row, found))
    elif name and (hint := who_has_snapshots(app.store, app.runtime)):
        say(f"There is no snapshot of {name!r}. {hint}")
    else:
        say(f"There is no snapshot yet. Take one: {command('snapshot create NAME')}")


def verify(
    app: App,
    references: Annotated[
        list[str] | None, Argument(metavar="ID", help=REFERENCE, autocompletion=snapshot_ids)
    ] = None,
    everyone: Annotated[bool, Option("--all", help="Every snapshot, which is the default.")] = False,
    identity: Identity = None,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """Each is unpacked as for a restore; every checksum and every database is checked."""
    options.not_both({"snapshots": references, "--all": everyone})
    rows = []
    for verified in verify_snapshots(app.store, app.runtime, references or (), profile, keys_from(identity)):
        snapshot, problem = verified.snapshot, verified.problem
        rows.append(
            {
                **_json_row(snapshot),
                "ok": not problem,
                "opened": verified.opened,
                "problem": problem and problem.what,
            }
        )
        if problem:
            report(problem.within(f"{snapshot.id} did not pass"))
        elif not as_json:
            unopened = "unchanged since it was taken. Without its key it was not opened"
            say(f"{snapshot.id} is {'good' if verified.opened else unopened}.")
    if as_json:
        say_json(rows)
    return 0 if all(row["ok"] for row in rows) else 1


def prune(
    app: App,
    names: options.Names = None,
    everyone: Annotated[bool, Option("--all", help="Every profile that has snapshots.")] = False,
    keep_last: Annotated[int | None, Option(min=0, metavar="N", help="Keep the newest N.")] = None,
    keep_daily: Annotated[int | None, Option(min=0, metavar="N", help="Keep the last of N days.")] = None,
    keep_weekly: Annotated[int | None, Option(min=0, metavar="N", help="Keep the last of N weeks.")] = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """With no count given, those in settings.toml apply. A profile's newest good snapshot always stays.

    Manual, scheduled and safety snapshots each keep the full counts.
    """
    counts = (keep_last, keep_daily, keep_weekly)
    policy = None if counts == (None, None, None) else Policy(*(count or 0 for count in counts))
    expired: list[Snapshot] = []
    failed = False
    for name in names_to_prune(app.store, app.runtime, options.selection(names, everyone, profile)):
        try:
            expired += plan_prune(app.store, app.runtime, name, policy, dry_run=dry_run)
        except HermesError as error:  # that profile keeps all its snapshots
            report(error)
            failed = True
    ids = [snapshot.id for snapshot in expired]
    if ids and not dry_run:
        confirm("\n".join([*ids, f"Remove these {len(ids)} for good?"]), yes=yes)
        remove_snapshots(app.store, app.runtime, expired)
    if as_json:
        say_json({"dry_run": dry_run, "removed": [_json_row(snapshot) for snapshot in expired]})
    else:
        verb = "Would remove" if dry_run else "Removed"
        say("\n".join(f"{verb} {one}" for one in ids) or "There is nothing to remove.")
    return int(failed)


def _say_created(created: Created) -> None:
    taken, snapshot = created.taken, created.taken.snapshot
    paused = f", with the agent paused for {taken.paused_seconds:.2f} s" if taken.paused_seconds else ""
    say(f"Took {snapshot.id}: {units.size(snapshot.size)}{paused}.")
    secrecy = "is encrypted" if snapshot.encrypted else "holds secrets"
    say(f"  It {secrecy}, and is in {escaped(snapshot.path or 'restic')}")
    if created.key_is_at_relay:
        say("  Its model key is at the relay, and not in the snapshot.")
    if special := [path for path, why in taken.skipped.items() if why == SPECIAL_FILE]:
        say(f"  Skipped sockets, pipes and devices: {escaped(', '.join(special[:10]))}")


def _table_row(snapshot: Snapshot) -> tuple[str | None, ...]:
    taken, size = units.local_time(snapshot.created), units.size(snapshot.size)
    file = "encrypted file" if snapshot.encrypted else "file"
    where = file if snapshot.path else "restic" if snapshot.own else "restic, from another store"
    return snapshot.id, taken, size, snapshot.reason, where, snapshot.owner


def _json_row(snapshot: Snapshot) -> dict[str, object]:
    return {
        "id": snapshot.id,
        "path": snapshot.path,
        "restic_id": snapshot.restic_id,
        "profile": snapshot.profile,
        "current_profile": snapshot.owner,
        "created": snapshot.created.isoformat(),
        "reason": snapshot.reason,
        "size": snapshot.size,
        "encrypted": snapshot.encrypted,
    }
