"""`kubernetes export`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.output import note
from orchestrator.fleet.manifests import export_manifests
from orchestrator.profiles.store import Store


def export(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Profiles to deploy.")] = None,
    everyone: options.Everyone = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="In place of stdout.")
    ] = None,
    profile: options.Chosen = None,
) -> None:
    """With no profile named, only the role and its account. It holds no secret and needs no cluster."""
    store = Store()
    chosen = options.selected(store, names, everyone, profile) if names or everyone or profile else []
    text = export_manifests(store, chosen)
    if output is None:
        print(text, end="")
    else:
        output.write_text(text, encoding="utf-8")
        note(f"To deploy it: kubectl apply -f {output}")
