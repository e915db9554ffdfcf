"""Builds images, one at a time for each user, so that callers who all miss an image build it once."""

import io
import logging
import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from orchestrator import bundled
from orchestrator.agent import layout
from orchestrator.digest import short_digest
from orchestrator.engines.protocol import Engine
from orchestrator.engines.spec import Image
from orchestrator.errors import HermesError, command
from orchestrator.files.tarring import add_bytes
from orchestrator.fleet.images import labels, scanner
from orchestrator.fleet.images.base import choose_base
from orchestrator.fleet.images.host import host_files
from orchestrator.fleet.images.recipe import REPOSITORY, Recipe, recipe_named

_SOURCES = bundled.IMAGES / "agent"
_STEP = re.compile(r'Step (\d+/\d+) : RUN : "([^"]+)"')

log = logging.getLogger(__name__)


def rebuild(engine: Engine, recipe: Recipe) -> Image:
    with _turn():
        return _build(engine, recipe)


def obtain(engine: Engine, name: str) -> Image:
    if recipe := recipe_named(name):
        with _turn():
            return engine.image(name) or _build(engine, recipe)
    if name.partition(":")[0] == REPOSITORY:
        raise HermesError(
            f"the image {name} is not on this engine",
            "Its name does not say what went into it.",
            f"Build it again with the same options: {command('image build --help')}",
        )
    log.info("Pulling %s", name)
    if engine.pull(name) and (image := engine.image(name)):
        return image
    raise HermesError(
        f"the image {name} is not on this engine, and no registry gives it",
        fix=f"Check the name, then build, load or pull it: docker pull {name}",
    )


def is_current(image: Image, recipe: Recipe) -> bool:
    """Whether the image was built from the Dockerfile and the pins as they are now."""
    return image.labels.get(labels.SOURCE) == _digest(_sources(recipe))


@contextmanager
def _turn() -> Iterator[None]:
    # Images belong to the engine, which every store shares, so the lock is in none of them.
    lock = FileLock(user_cache_path("hermesctl", ensure_exists=True) / "image.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another build to finish")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _build(engine: Engine, recipe: Recipe) -> Image:
    log.info("Building %s; the first build takes a few minutes", recipe.name)
    sources = _sources(recipe)
    files = sources | {f"host/{name}": content for name, content in host_files().items()}
    base = choose_base(engine, recipe.base)
    if program := scanner.fetch_scanner(engine.facts().architecture):
        files["tirith/tirith"] = program
    engine.build(
        _context(files),
        recipe.name,
        arguments={
            "BASE": base,
            "AGENT": recipe.requirement,
            "EXTRAS": " ".join(recipe.extras),
            "PACKAGES": " ".join(recipe.packages),
        },
        labels=labels.describe(
            recipe, base=base, scanner=scanner.VERSION if program else "", source=_digest(sources)
        ),
        progress=_report,
    )
    if not (image := engine.image(recipe.name)):
        raise HermesError(f"the engine built {recipe.name} but does not have it", fix="Try again.")
    return image


def _sources(recipe: Recipe) -> dict[str, bytes]:
    pins = _SOURCES / f"constraints-{recipe.agent_version}.txt"
    # The pins were resolved for the default extras. Another extra may need other versions.
    pinned = pins.exists() and set(recipe.extras) <= set(layout.EXTRAS)
    return {
        "Dockerfile": (_SOURCES / "Dockerfile").read_bytes(),
        "install.sh": (_SOURCES / "install.sh").read_bytes(),
        "constraints.txt": pins.read_bytes() if pinned else b"",
    }


def _digest(sources: Mapping[str, bytes]) -> str:
    return short_digest(repr((sources, scanner.VERSION)), 16)


def _context(files: Mapping[str, bytes]) -> io.BytesIO:
    """In memory, because the host's pip settings can hold a password."""
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        # COPY needs the folder even when there is no scanner to put in it.
        folder = tarfile.TarInfo("tirith")
        folder.type, folder.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(folder)
        for name, content in files.items():
            add_bytes(archive, name, content, 0o755 if name.startswith("tirith/") else 0o644)
    context.seek(0)
    return context


def _report(line: str) -> None:
    if step := _STEP.match(line):
        log.info("Step %s: %s", *step.groups())
    else:
        log.debug("%s", line)
