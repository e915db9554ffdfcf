"""Builds and pulls images. One user's builds take turns, so callers who all miss an image build it once."""

import io
import logging
import re
import tarfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from orchestrator import bundled, units
from orchestrator.agent import layout, releases
from orchestrator.digest import short_digest
from orchestrator.engines.kubernetes.cluster import no_builds
from orchestrator.engines.protocol import Engine, PullFailed
from orchestrator.engines.spec import Image
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.files.tar import add_bytes
from orchestrator.images.inputs import SCANNER_VERSION, choose_base, fetch_scanner, host_files
from orchestrator.images.probe import AgentImage, require_agent
from orchestrator.images.recipe import REPOSITORY, Recipe, recipe_named

_SOURCES = bundled.IMAGES / "agent"
_SOURCE_LABEL = "hermesctl.image.source"
_REPORT_SECONDS = 3
_STEP = re.compile(r'(?:Step|(?:\[\d+/\d+\] )?STEP) (\d+/\d+) ?: RUN : "([^"]+)"')  # Docker's, Podman's

log = logging.getLogger(__name__)


def build_image(engine: Engine, recipe: Recipe) -> Image:
    """Build or pull `recipe.name`, even if it exists. The engine reuses the steps that have not changed."""
    if engine.info().remote:
        raise no_builds("`image build`")
    if releases.is_official(recipe.name):
        return _pull(engine, recipe.name)
    with _build_lock():
        return _build(engine, recipe)


def agent_image(engine: Engine, name: str) -> AgentImage:
    """Return the image of that name, built or pulled if need be, with the agent in it."""
    image = ensure_image(engine, name)
    return AgentImage(name, image, require_agent(engine, image, name))


def ensure_image(engine: Engine, name: str) -> Image:
    """Return the image of that name. A missing one is built if it is a release's default, or else pulled.

    A missing custom build is refused, since its name does not say what went into it.
    """
    if image := engine.image(name):
        return image
    if recipe := recipe_named(name):
        with _build_lock():
            return engine.image(name) or _build(engine, recipe)
    if name.partition(":")[0] == REPOSITORY:
        raise NotFound(
            f"the image {name} is not on this engine",
            "Its name does not say what went into it.",
            f"Build it again with the same options: {command('image build --help')}",
        )
    return _pull(engine, name)


def pinned(engine: Engine, name: str) -> str:
    """Pull the official `latest` image and return its name by digest. Any other name is returned as it is.

    A profile that kept that tag would change its agent whenever any other pulled it, with no snapshot.
    On a cluster nothing is pulled, and the tag stays.
    """
    if name != releases.official_image(releases.LATEST) or engine.info().remote:
        return name
    return next(filter(releases.is_official, _pull(engine, name).digests), name)


@cache
def helper_image() -> str:
    """Return the helper image's name. It follows from its sources, so each release gets the one it needs."""
    return f"hermesctl-helper:{_digest(_helper_sources())[:8]}"


def ensure_helper_image(engine: Engine) -> str:
    name = helper_image()
    if engine.image(name) is None:
        with _build_lock():
            if engine.image(name) is None:
                log.info("Building %s, for the port forwarder, the proxy and the relay (about 200 MB)", name)
                _run_build(engine, name, _helper_sources(), {"BASE": choose_base(engine, None)}, {})
    return name


def is_current(image: Image, recipe: Recipe) -> bool:
    """Tell whether the image was built from the Dockerfile and the pins as they are now."""
    return image.labels.get(_SOURCE_LABEL) == _digest(_sources(recipe))


def _pull(engine: Engine, name: str) -> Image:
    size = f", about {releases.OFFICIAL_SIZE} on disk" if releases.is_official(name) else ""
    log.info("Pulling %s%s", name, size)
    reported = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal reported
        if time.monotonic() - reported > _REPORT_SECONDS:
            reported = time.monotonic()
            log.info("  downloaded %s of %s", units.size(done), units.size(total))

    try:
        engine.pull(name, report)
    except PullFailed as error:
        if engine.image(name) is None:
            what = f"the image {name} is not on this engine, and no registry gives it"
            raise PullFailed(what, error.detail, error.fix) from None
        log.warning("no registry gives %s, so the copy on this engine is used: %s", name, error.detail)
    if (image := engine.image(name)) is None:
        raise HermesError(f"the engine pulled {name} but does not have it", fix="Try again.")
    return image


@contextmanager
def _build_lock() -> Iterator[None]:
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
    sources = _sources(recipe)
    files, arguments = dict(sources), {"PACKAGES": " ".join(recipe.packages)}
    if recipe.is_from_pypi:
        log.info("Building %s, about 700 MB on disk; the first build takes a few minutes", recipe.name)
        base = choose_base(engine, recipe.base)
        arguments |= {"AGENT": recipe.requirement, "EXTRAS": " ".join(recipe.extras)}
        if program := fetch_scanner(engine.info().architecture):
            files["tirith/tirith"] = program
    else:
        _pull(engine, base := releases.official_image(recipe.agent_version))
        log.info("Building %s", recipe.name)
    labels = {**_labels(recipe, base), _SOURCE_LABEL: _digest(sources)}
    return _run_build(engine, recipe.name, files, {**arguments, "BASE": base}, labels)


def _run_build(
    engine: Engine, name: str, files: Mapping[str, bytes], arguments: dict[str, str], labels: dict[str, str]
) -> Image:
    context = _context({**files, **{f"host/{file}": content for file, content in host_files().items()}})
    engine.build(context, name, arguments=arguments, labels=labels, progress=_report)
    if not (image := engine.image(name)):
        raise HermesError(f"the engine built {name} but does not have it", fix="Try again.")
    return image


def _labels(recipe: Recipe, base: str) -> dict[str, str]:
    """Record what went into an image, for people. Each is set, so that none is inherited from the base."""
    return {
        "hermesctl.image.agent-version": recipe.agent_version,
        "hermesctl.image.extras": ",".join(recipe.extras),
        "hermesctl.image.packages": ",".join(recipe.packages),
        "hermesctl.image.base": base,
    }


def _helper_sources() -> dict[str, bytes]:
    return {
        name: (bundled.IMAGES / "helper" / name).read_bytes() for name in ("Dockerfile", "constraints.txt")
    }


def _sources(recipe: Recipe) -> dict[str, bytes]:
    if not recipe.is_from_pypi:
        return {"Dockerfile": (_SOURCES / "Dockerfile.packages").read_bytes()}
    pins = _SOURCES / f"constraints-{recipe.agent_version}.txt"
    # The pins were resolved for the default extras. Another extra may need other versions.
    has_pins = pins.exists() and set(recipe.extras) <= set(layout.AGENT_EXTRAS)
    return {
        "Dockerfile": (_SOURCES / "Dockerfile").read_bytes(),
        "install.sh": (_SOURCES / "install.sh").read_bytes(),
        "constraints.txt": pins.read_bytes() if has_pins else b"",
    }


def _digest(sources: Mapping[str, bytes]) -> str:
    return short_digest(repr((sources, SCANNER_VERSION)), 16)


def _context(files: Mapping[str, bytes]) -> io.BytesIO:
    """Pack a build context. It stays in memory, because the host's pip settings can hold a password."""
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
