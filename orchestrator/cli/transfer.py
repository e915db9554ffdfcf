"""The commands `profile adopt`, `export`, `import` and `upgrade`."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import say, say_json, say_there_is_no_profile, successes
from orchestrator.cli.prompts import confirm
from orchestrator.errors import command
from orchestrator.files.text import escaped
from orchestrator.gateways import Status, describe_profile
from orchestrator.transfer import (
    Contents,
    Exported,
    Imported,
    adopt_profiles,
    export_all_profiles,
    export_profile,
    import_archive,
    upgrade_profiles,
)

NewName = Annotated[str | None, Option("--name", metavar="NAME", help="Its name here; by default its own.")]


def adopt(
    app: App,
    path: Annotated[
        str | None,
        Argument(metavar="PATH", help="A native profile's folder or name; by default ~/.hermes."),
    ] = None,
    everyone: Annotated[bool, Option("--all", help="Every native profile that is not here yet.")] = False,
    name: NewName = None,
    image: options.ImageName = None,
    agent_version: options.AgentVersion = None,
    as_json: options.AsJson = False,
) -> int:
    """Memory, history, keys and the bot come along. The native profile is only read."""
    options.not_both({"a path" if path else "--name": path or name, "--all": everyone})
    image = options.chosen_image(image, agent_version)
    failed: list[str] = []
    outcomes = adopt_profiles(app.store, app.runtime, path, name, image, everyone=everyone)
    adopted = [one for _, one in successes(outcomes, failed)]
    _say_imported(app, "Adopted", adopted, as_json)
    return 1 if failed else 0


def export(
    app: App,
    name: options.OptionalName = None,
    everyone: options.Everyone = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="By default NAME.tar.gz, here. With --all, a folder."),
    ] = None,
    with_memory: Annotated[bool, Option("--with-memory", help="Add its memory.")] = False,
    with_history: Annotated[bool, Option("--with-history", help="Add conversations and cron jobs.")] = False,
    with_secrets: Annotated[bool, Option("--with-secrets", help="Add keys, bot tokens and scripts.")] = False,
    yes: options.Yes = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """It holds SOUL.md, the skills and the settings without their secrets. Hermes Agent can import it too."""
    options.not_both({"a name": name, "--all": everyone})
    options.require_file(output)
    contents = Contents(memory=with_memory, history=with_history, secrets=with_secrets)
    ask = partial(confirm, yes=yes)
    failed: list[str] = []
    if everyone:
        outcomes = export_all_profiles(app.store, app.runtime, output or Path(), contents, ask)
        exported = [one for _, one in successes(outcomes, failed)]
    else:
        exported = [export_profile(app.store, app.runtime, name or profile, output, contents, ask)]
    if as_json:
        rows = [{**asdict(one), "holds_secrets": with_secrets} for one in exported]
        say_json(rows if everyone else rows[0])
    elif exported:
        _say_exported(exported, with_secrets)
    elif not failed:
        say_there_is_no_profile()
    return 1 if failed else 0


def import_(
    app: App,
    archive: Annotated[Path, Argument(metavar="FILE", help="An export, or a Hermes Agent backup.")],
    name: NewName = None,
    only: Annotated[str | None, Option(metavar="NAME", help="One profile of a backup with several.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """No existing profile is changed. Cron jobs arrive paused."""
    _say_imported(app, "Imported", import_archive(app.store, app.runtime, archive, name, only), as_json)


def upgrade(
    app: App,
    names: options.Names = None,
    everyone: options.Everyone = False,
    agent_version: options.AgentVersion = None,
    image: options.ImageName = None,
    allow_downgrade: options.AllowDowngrade = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    """Checks the image, takes a snapshot, and starts the profile. If that fails, image and data go back."""
    selection = options.selection(names, everyone, profile)
    outcomes = upgrade_profiles(
        app.store, app.runtime, selection, image, agent_version, allow_downgrade=allow_downgrade
    )
    rows = []
    failed: list[str] = []
    for name, done in successes(outcomes, failed):
        snapshot = done.snapshot and done.snapshot.id
        rows.append({"name": name, "old_image": done.old_image, "image": done.image, "snapshot": snapshot})
        if as_json:
            continue
        if snapshot:
            say(f"Upgraded '{name}' from {done.old_image} to {done.image}.")
            say(f"  To go back: {command(f'snapshot restore {snapshot}')}")
        else:
            say(f"'{name}' already has {done.image}.")
    if as_json:
        say_json(rows)
    return 1 if failed else 0


def _say_exported(exported: Sequence[Exported], with_secrets: bool) -> None:
    for one in exported:
        say("\n  ".join([f"Exported '{one.name}' to {escaped(one.path)}", *map(escaped, one.notes)]))
    subject, which = ("Each", "--all") if exported[1:] else ("It", exported[0].name)
    if with_secrets:
        say(f"{subject} holds secrets. Keep it to yourself.")
    else:
        say(f"{subject} is for sharing. For a backup: {command(f'snapshot create {which}')}")


def _say_imported(app: App, verb: str, imported: Sequence[Imported], as_json: bool) -> None:
    if as_json:
        say_json(
            [
                {
                    **describe_profile(app.store, app.runtime, one.profile, Status("stopped")),
                    "notes": one.notes,
                }
                for one in imported
            ]
        )
        return
    for one in imported:
        say("\n  ".join([f"{verb} '{one.profile.name}', on port {one.profile.config.port}.", *one.notes]))
    if ready := [one.profile.name for one in imported if one.can_start]:
        say(f"Next: {command('up')} {' '.join(ready)}")
