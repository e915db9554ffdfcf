"""Reads the table of fates for one road: what it carries, and what it must name as left behind."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.agent.configfile import Key
from orchestrator.agent.fates import ENTRIES, ROADS, SECTIONS, Kind, RoadName
from orchestrator.files.text import listed

_NAMES_SHOWN = 30


class Road:
    """One way out of a profile, with the options that the user gave, such as `memory=True`."""

    def __init__(self, name: RoadName, **options: bool) -> None:
        self._column = ROADS.index(name)
        self._given = {f"+{option}" for option, given in options.items() if given}
        self._kept = {kind for kind in ENTRIES.kinds if self.fate(kind) == "keep"}
        self.patterns = tuple(
            pattern for kind in ENTRIES.kinds if kind in self._kept for pattern in kind.names.split()
        )
        """The known entries that it carries."""
        self._above = {
            parent for parent in ENTRIES.parents if any(one.startswith(f"{parent}/") for one in self.patterns)
        }

    def fate(self, kind: Kind) -> str:
        """Return keep, name, drop or own."""
        word = kind.fates.split()[self._column]
        if not word.startswith("+"):
            return word
        return "keep" if word in self._given else "drop" if word[1:] == kind.title else "name"

    def carries(self, path: str) -> bool:
        """Tell whether a path in a home is copied, or leads to one that is."""
        return ENTRIES.find(path)[0] in self._kept or path in self._above

    def entries(
        self, home: Path, fate: str = "name", counts: Callable[[str], bool] = lambda _: True
    ) -> dict[Kind, list[str]]:
        """Return the entries of a home that have this fate, by row. No link is followed.

        An entry counts only with a file in it that `counts`, since the agent makes many folders in advance.
        """
        found: dict[str, Kind] = {}
        waiting = list(_listing(home, ""))
        while waiting:
            path, entry = waiting.pop()
            kind, name = ENTRIES.find(path)
            is_sought = name not in found and self.fate(kind) == fate
            if entry.is_dir(follow_symlinks=False) and os.access(entry, os.R_OK | os.X_OK):
                waiting += _listing(home, f"{path}/") if is_sought or path in ENTRIES.parents else ()
            elif is_sought and (path == name or not entry.is_symlink()) and counts(path):
                found[name] = kind
        rows = {kind: sorted(name for name in found if found[name] is kind) for kind in ENTRIES.kinds}
        return {kind: names for kind, names in rows.items() if names}

    def sections(self, config: Mapping[str, Any], fate: str) -> dict[Key, Any]:
        """Return the parts of a config that have this fate. An empty one is never named."""
        return {
            key: value
            for key, value in parts_of(config)
            if self.fate(kind_of(key, value)) == fate and (fate != "name" or value not in (None, "", [], {}))
        }

    def describe(self, left: Mapping[Kind, Collection[str]]) -> Iterator[str]:
        """Yield a phrase for each row, with the option that would have carried it."""
        for kind, names in left.items():
            word, shown = kind.fates.split()[self._column], listed(names, _NAMES_SHOWN)
            text = shown if shown == kind.title else f"{kind.title} ({shown})"
            yield f"{text}, for want of --with-{word[1:]}" if word.startswith("+") else text


def parts_of(config: Mapping[str, Any]) -> Iterator[tuple[Key, Any]]:
    """Yield each section of a config, or each of its keys where those have fates of their own."""
    for section, value in config.items():
        if section in SECTIONS.parents and isinstance(value, dict | None):
            yield from (((section, key), inner) for key, inner in (value or {}).items())
        else:
            yield (section,), value


def kind_of(key: Key, value: object = None) -> Kind:
    """Return the row of a part of a config. The agent reads `model: NAME` as `model.default`."""
    is_model_name = key == ("model",) and isinstance(value, str)
    return SECTIONS.find("model/default" if is_model_name else "/".join(map(str, key)))[0]


def _listing(home: Path, folder: str) -> list[tuple[str, os.DirEntry[str]]]:
    try:
        with os.scandir(home / folder) as entries:
            return [(folder + entry.name, entry) for entry in entries]
    except OSError:  # the agent has removed it meanwhile
        return []
