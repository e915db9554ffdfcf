"""The command `snapshot restore`. It stands apart because it alone loads what starts and stops a profile."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import say, say_json
from orchestrator.cli.prompts import confirm
from orchestrator.cli.snapshot import REFERENCE, Identity, keys_from, snapshot_ids
from orchestrator.errors import command
from orchestrator.transfer import restore_snapshot

DespiteCorruption = Annotated[
    bool, Option("--despite-corruption", help="Accept a database that was corrupt when it was taken.")
]


def restore(
    app: App,
    reference: Annotated[str, Argument(metavar="ID", help=REFERENCE, autocompletion=snapshot_ids)],
    sibling: Annotated[
        str | None, Option("--as", metavar="NEW", help="Make a new profile, with its own port and no bot.")
    ] = None,
    despite_corruption: DespiteCorruption = False,
    identity: Identity = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> None:
    """What the profile holds now is kept as a snapshot first. If it ran, it is started again."""
    done = restore_snapshot(
        app.store,
        app.runtime,
        reference,
        partial(confirm, yes=yes),
        sibling=sibling,
        keys=keys_from(identity),
        despite_corruption=despite_corruption,
    )
    name, port, safety = done.profile.name, done.profile.config.port, done.safety and done.safety.id
    if as_json:
        outcome = {"safety_snapshot": safety, "restarted": done.restarted, "notes": done.notes}
        say_json({"id": done.snapshot.id, "name": name, "port": port, **outcome})
        return
    say(f"Restored {done.snapshot.id} as '{name}', on port {port}.")
    for note in done.notes:
        say(f"  {note}")
    if safety:
        say(f"  To undo it: {command(f'snapshot restore {safety}')}")
    say("It is running again." if done.restarted else f"Next: {command(f'up {name}')}")
