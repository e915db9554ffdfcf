"""Which file a link means, in Obsidian's order: the exact path, the nearest match, the shortest."""

import posixpath
from collections.abc import Iterable

from orchestrator.knowledge.notes import fold


class Resolver:
    """A look-up takes the same time however many files share a name."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._exact: dict[str, str] = {}
        self._below: dict[tuple[str, str], str] = {}
        """By a folder and the end of a path: the shortest such path below that folder."""
        for path in sorted(paths, key=lambda path: (len(path), path)):
            self._exact.setdefault(fold(path), path)
            parts = fold(path).split("/")
            endings = ["/".join(parts[start:]) for start in range(len(parts))]
            for depth in range(len(parts)):
                folder = "/".join(parts[:depth])
                for ending in endings:
                    self._below.setdefault((folder, ending), path)

    def resolve(self, link: str, source: str) -> str | None:
        if not link:
            return source
        wanted, folder = fold(link), fold(source.rpartition("/")[0])
        return ("." in wanted and self._find(wanted, folder)) or self._find(f"{wanted}.md", folder)

    def _find(self, wanted: str, folder: str) -> str | None:
        if wanted.startswith(("./", "../", "/")):
            return self._exact.get(posixpath.normpath(posixpath.join("/", folder, wanted)).lstrip("/"))
        return self._exact.get(wanted) or self._below.get((folder, wanted)) or self._below.get(("", wanted))
