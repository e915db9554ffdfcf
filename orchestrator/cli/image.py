"""`image build`, `list`, `clear` and `check`"""

from dataclasses import asdict
from datetime import datetime
from textwrap import indent
from typing import Annotated

from typer import Argument, Option

from orchestrator import units
from orchestrator.agent import AGENT_EXTRAS, DEFAULT_RELEASE
from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import note, say, say_json, say_table
from orchestrator.doctor import check_image
from orchestrator.errors import command
from orchestrator.files.text import escaped
from orchestrator.images import ImageCache, Recipe, agent_image, build_image, list_cache, list_images


def build(
    app: App,
    extras: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help=f"The agent's extras, besides {', '.join(AGENT_EXTRAS)}."),
    ] = None,
    agent_version: Annotated[
        str, Option(metavar="V", help="A release of Hermes Agent, or `latest`.")
    ] = DEFAULT_RELEASE,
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
    recipe = Recipe(
        agent_version=agent_version,
        extras=options.words(*AGENT_EXTRAS, *extras or ()),
        base=base,
        packages=options.words(*packages or (), *["nodejs"] * node),
    )
    build_image(app.runtime.engine, recipe)
    built = agent_image(app.runtime.engine, recipe.name)
    if as_json:
        say_json({"image": recipe.name, "id": built.image.id, "tirith": built.agent.has_scanner})
    else:
        say(recipe.name)
    if recipe.name != Recipe().name:
        note(f"To use it: {command(f'profile upgrade NAME --image {recipe.name}')}")


def list_(app: App, as_json: options.AsJson = False) -> None:
    listed, cached = list_images(app.store, app.runtime), list_cache(app.store, app.runtime)
    if as_json:
        say_json([asdict(one) for one in (*listed, *cached)])
        return
    if listed:
        rows = (
            (
                one.image,
                one.agent_version,
                units.size(one.size) if one.id else "not here",
                ", ".join(one.profiles),
            )
            for one in listed
        )
        say_table(("IMAGE", "AGENT", "SIZE", "PROFILES"), rows)
    else:
        say(f"There is no agent image yet. Build the default one: {command('image build')}")
    if cached:
        total, most = sum(one.size or 0 for one in cached), app.store.settings.subagents.cache_size
        say(f"\nCached for tasks: {units.size(total)} of at most {units.size(most)}")
        entries = (
            (
                one.image,
                units.size(one.size or 0),
                "in use" if one.in_use else f"{datetime.fromisoformat(one.last_used).astimezone():%F %R}",
                escaped(one.project or ""),
                escaped(one.setup),
            )
            for one in cached
        )
        say_table(("IMAGE", "SIZE", "USED", "PROJECT", "SETUP"), entries)


def clear(
    app: App,
    images: Annotated[
        list[str] | None, Argument(metavar="[IMAGE]...", help="Cached images; by default all of them.")
    ] = None,
    as_json: options.AsJson = False,
) -> int:
    """The next task that needs one builds it anew. One that is in use stays, and the command exits 1."""
    removed, in_use = ImageCache(app.store, app.runtime).clear(images or ())
    freed = sum(one.entry.size for one in removed)
    if as_json:
        names = {"removed": [one.name for one in removed], "in_use": [one.name for one in in_use]}
        say_json({**names, "freed": freed})
    else:
        say(f"Removed {len(removed)} from the cache, and freed {units.size(freed)}.")
    for one in in_use:
        note(f"{one.name} is in use, so it stays. See what is running: {command('runs list')}")
    return int(bool(in_use))


def check(
    app: App,
    image: Annotated[str | None, Argument(metavar="IMAGE", help="By default the default image.")] = None,
    profile: Annotated[str | None, Option("--profile", "-p", metavar="NAME", help="Check its image.")] = None,
    as_json: options.AsJson = False,
) -> int:
    """The agent runs against a scripted model, with no key and no route out. A broken feature exits 1."""
    name = image or (app.store.profile(profile).config.image if profile else Recipe().name)
    report = check_image(app.store, app.runtime, name)
    if as_json:
        say_json(asdict(report))
    else:
        say(f"{report.image}: Hermes Agent {report.agent_version or 'not found'}")
        for one in report.checks:
            say(f"  {one.status:9}{one.name:13}{indent(one.detail, ' ' * 24).lstrip()}")
    return int(bool(report.broken))
