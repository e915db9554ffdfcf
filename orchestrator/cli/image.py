"""`image build`"""

from typing import Annotated

from typer import Option

from orchestrator.agent import layout
from orchestrator.cli import options
from orchestrator.cli.output import note, say, say_json
from orchestrator.errors import command
from orchestrator.fleet import images
from orchestrator.profiles.store import Store


def build(
    extras: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help=f"The agent's extras, besides {', '.join(layout.EXTRAS)}."),
    ] = None,
    agent_version: Annotated[str, Option(metavar="V", help="The release of hermes-agent.")] = layout.VERSION,
    base: Annotated[
        str | None, Option(metavar="IMAGE", help="A Debian-based image with Python 3.11 to 3.13.")
    ] = None,
    packages: Annotated[
        list[str] | None, Option("--packages", "--package", metavar="NAMES", help="Debian packages to add.")
    ] = None,
    node: Annotated[bool, Option("--node", help="Add Node and npx, which many MCP servers need.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Each combination of options has a name of its own, so no build changes another profile's image."""
    recipe = images.Recipe(
        agent_version=agent_version,
        extras=options.words(*layout.EXTRAS, *extras or ()),
        base=base,
        packages=options.words(*packages or (), *["nodejs"] * node),
    )
    image = images.build_image(Store().engine, recipe)
    if as_json:
        say_json({"image": recipe.name, "id": image.id, "tirith": images.has_scanner(image)})
    else:
        say(recipe.name)
    if recipe.name != images.Recipe().name:
        note(f"To use it: {command(f'profile set NAME --image {recipe.name}')}")
