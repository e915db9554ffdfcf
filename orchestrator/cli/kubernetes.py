"""`kubernetes export`"""

from typing import Annotated

from typer import Argument

from orchestrator.cli import options
from orchestrator.cli.documents import say_document
from orchestrator.fleet.manifests import export_manifests
from orchestrator.profiles.store import Store


def export(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Profiles to deploy.")] = None,
    everyone: options.Everyone = False,
    output: options.OutputFile = None,
    yes: options.Yes = False,
    profile: options.Chosen = None,
) -> None:
    """With no profile named, only the role and its account. It holds no secret and needs no cluster."""
    store = Store()
    chosen = options.selected(store, names, everyone, profile) if names or everyone or profile else []
    text = export_manifests(store, chosen)
    say_document(text, output, f"To deploy it: kubectl apply -f {output}", yes=yes)
