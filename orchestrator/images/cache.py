"""Keeps the images that are built for tasks, such as by `setup`, from one run to the next.

Each has a folder in the store, whose name is on its layers as a label. A run holds a shared lock on the
folder for as long as it uses the image. The folder gets its entry.json once the build is complete, and that
file's time is the last use.
"""

import json
import logging
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from orchestrator import units
from orchestrator.engines.spec import CACHE_LABEL
from orchestrator.errors import HermesError, NotFound, command
from orchestrator.files import locks
from orchestrator.files.atomic import make_private_folder, remove_tree, write_file
from orchestrator.files.schema import Model, load_json
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

REPOSITORY = "hermesctl-setup"
_ENTRY = "entry.json"


class Entry(Model):
    """What is known of a cached image."""

    format: int = 1
    purpose: str
    """What made it, for people: the first line of a `setup`."""
    agent_version: str
    project: str | None = None
    size: int = 0
    """What it adds to the image that it is built on."""
    read: tuple[str, ...] = ()
    """The files that `setup` read, besides those in its key."""
    read_digest: str = ""
    warnings: tuple[str, ...] = ()


class Cached(NamedTuple):
    name: str
    folder: Path
    entry: Entry
    last_used: datetime

    @property
    def is_in_use(self) -> bool:
        return locks.in_use(self.folder)


class Cleared(NamedTuple):
    removed: list[Cached]
    in_use: list[Cached]


class ImageCache:
    """One store's cached images on its engine."""

    def __init__(self, store: Store, runtime: Runtime) -> None:
        self._store, self._runtime = store, runtime
        self._top = store.root / "image-cache"

    def entries(self, key: str = "") -> list[Cached]:
        """Return the complete entries, or those of one key. The most recently used comes first."""
        found = []
        for file in self._top.glob(f"{key}*/{_ENTRY}"):
            with suppress(FileNotFoundError, HermesError):  # a damaged one counts as a failed build
                used = datetime.fromtimestamp(file.stat().st_mtime, UTC)
                found.append(Cached(self._name(file.parent), file.parent, load_json(Entry, file, ""), used))
        return sorted(found, key=lambda one: one.last_used, reverse=True)

    def use(
        self, key: str, fits: Callable[[Entry], bool], build: Callable[[str, str], Entry], held: ExitStack
    ) -> Cached:
        """Return an image of this key that fits, which stays until `held` closes.

        If there is none, `build` gets a name and a value for CACHE_LABEL. Others who want it meanwhile wait.
        """
        if found := self._find(key, fits, held):
            return found
        turn = f"image-cache-{key[:2]}"  # so that the lock files do not grow in number with the keys
        if locks.in_use(self._store.locks_dir / turn):
            log.info("Waiting for another run's build")
        with self._store.lock(turn):
            found = self._find(key, fits, held) or self._add(key, build, held)
        self.trim()
        return found

    def trim(self) -> None:
        """Remove what failed builds left, and the least recently used images that are over the size."""
        if not self._top.exists():
            return
        with self._store.lock("image-cache"):
            entries = self.entries()
            for folder in {*self._top.iterdir()} - {one.folder for one in entries}:
                self._remove(folder)
            excess = sum(one.entry.size for one in entries) - self._store.settings.subagents.cache_size
            for one in reversed(entries):
                if excess > 0 and self._remove(one.folder):
                    excess -= one.entry.size
                    log.info("Removed %s from the cache, to free %s", one.name, units.size(one.entry.size))

    def clear(self, names: Collection[str] = ()) -> Cleared:
        """Remove these images, or all, but for those that are in use."""
        with self._store.lock("image-cache"):
            entries, cleared = self.entries(), Cleared([], [])
            if unknown := sorted({*names} - {one.name for one in entries}):
                raise NotFound(f"{unknown[0]} is not in the cache", fix=f"See it: {command('image list')}")
            for one in entries:  # an image is used after the one that it is built on, and so goes before it
                if not names or one.name in names:
                    (cleared.removed if self._remove(one.folder) else cleared.in_use).append(one)
            for folder in () if names else {*self._labelled()} - {one.folder for one in entries}:
                self._remove(folder)
        return cleared

    def _find(self, key: str, fits: Callable[[Entry], bool], held: ExitStack) -> Cached | None:
        for one in self.entries(key):
            if fits(one.entry):
                with self._store.lock("image-cache"):
                    if one.folder.exists() and self._runtime.engine.image(one.name):
                        held.enter_context(locks.using(one.folder))
                        os.utime(one.folder / _ENTRY)
                        return one
                    self._remove(one.folder)
        return None

    def _add(self, key: str, build: Callable[[str, str], Entry], held: ExitStack) -> Cached:
        with self._store.lock("image-cache"):
            folder = make_private_folder(make_private_folder(self._top) / f"{key}{os.urandom(2).hex()}")
            held.enter_context(locks.using(folder))
        entry = build(name := self._name(folder), folder.name)
        for image in self._runtime.engine.images(self._labels(folder)):
            if not image.names:  # an earlier stage
                self._runtime.engine.remove_image(image.id)
        write_file(folder / _ENTRY, json.dumps(entry.model_dump()))  # a path need not be UTF-8
        return Cached(name, folder, entry, datetime.now(UTC))

    def _remove(self, folder: Path) -> bool:
        """Remove an entry, unless a run, a container or another image uses it. Return whether it is gone."""
        if locks.in_use(folder):
            return False
        engine, labels = self._runtime.engine, self._labels(folder)
        for image in engine.images(labels):
            engine.remove_image(image.id)
        if is_gone := not engine.images(labels):
            remove_tree(folder)
        return is_gone

    def _labelled(self) -> Iterator[Path]:
        """Yield the folder that each image on the engine has, or had."""
        for image in self._runtime.engine.images(self._runtime.labels()):
            if (name := image.labels.get(CACHE_LABEL, "")).isalnum():
                yield self._top / name

    def _labels(self, folder: Path) -> dict[str, str]:
        return {**self._runtime.labels(), CACHE_LABEL: folder.name}

    def _name(self, folder: Path) -> str:
        return f"{REPOSITORY}:{self._runtime.id}-{folder.name}"
