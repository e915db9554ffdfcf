"""Finds a vault's broken links, its orphans and the pages that its index lacks."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.errors import HermesError, TooLarge
from orchestrator.files import untrusted
from orchestrator.files.text import decode, too_large
from orchestrator.knowledge.notes import Link, Note, fold, read_note

MAX_FILES = 500_000
MAX_NOTE_BYTES = 16 * 2**20
# They are about the vault, so nothing need link to them. The same goes for the sources in raw/.
_NEED_NO_LINK = {"index.md", "log.md", "readme.md", "schema.md", *map(str.lower, layout.CONTEXT_FILES)}


@dataclass(frozen=True)
class LinkFinding:
    page: str
    line: int
    link: str
    reason: str


@dataclass
class LintReport:
    """What a lint found. The fields are the keys of `vault lint --json`."""

    pages: int = 0
    index: str | None = None
    broken_links: list[LinkFinding] = field(default_factory=list)
    orphans: list[str] = field(default_factory=list)
    missing_from_index: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    alias_links: list[LinkFinding] = field(default_factory=list)
    """Links to a note's alias. They are advice only: Obsidian Publish follows them, and the app does not."""

    @property
    def problems(self) -> int:
        return len([*self.broken_links, *self.orphans, *self.missing_from_index, *self.unreadable])


class Resolver:
    """Finds the file that a link means, in Obsidian's order: exact path, nearest match, shortest path.

    A look-up takes the same time however many files share a name.
    """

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
        """Return the file that a link on the page `source` means, or None."""
        if not link:
            return source
        wanted, folder = fold(link), fold(source.rpartition("/")[0])
        return ("." in wanted and self._find(wanted, folder)) or self._find(f"{wanted}.md", folder)

    def _find(self, wanted: str, folder: str) -> str | None:
        if wanted.startswith(("./", "../", "/")):
            return self._exact.get(posixpath.normpath(posixpath.join("/", folder, wanted)).lstrip("/"))
        return self._exact.get(wanted) or self._below.get((folder, wanted)) or self._below.get(("", wanted))


def lint(folder: Path) -> LintReport:
    """Read every note of a vault and check its links."""
    vault = _read(folder)
    index = next((page for page in vault.notes if fold(page) == "index.md"), None)
    report = LintReport(len(vault.notes), index, unreadable=vault.unreadable)
    linked, indexed = set(), set()
    for page, note in vault.notes.items():
        for link in note.links:
            target = _follow(vault, page, link, LintReport() if link.is_commented_out else report)
            if target != page:
                linked.add(target)
            if page == index:
                indexed.add(target)
    pages = [page for page in vault.notes if fold(page) not in _NEED_NO_LINK and not page.startswith("raw/")]
    report.orphans = [page for page in pages if page not in linked]
    report.missing_from_index = [page for page in pages if index and page not in indexed]
    return report


@dataclass
class _Vault:
    files: list[str] = field(default_factory=list)
    notes: dict[str, Note] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)

    @cached_property
    def resolver(self) -> Resolver:
        return Resolver(self.files)

    @cached_property
    def aliases(self) -> dict[str, str]:
        return {fold(alias): page for page, note in self.notes.items() for alias in note.aliases}


def _follow(vault: _Vault, page: str, link: Link, report: LintReport) -> str | None:
    """Return the file that a link leads to, and add what is wrong with the link to the report."""

    def remark(reason: str) -> LinkFinding:
        return LinkFinding(page, link.line, link.written, reason)

    target = vault.resolver.resolve(link.path, page)
    if target is None and (target := vault.aliases.get(fold(link.path))):
        report.alias_links.append(remark(f"the app needs [[{target.removesuffix('.md')}|{link.path}]]"))
    if target is None:
        report.broken_links.append(remark("no such file"))
    elif target in vault.notes and not vault.notes[target].has(link.anchors):
        kind = "block" if link.anchors[0].startswith("^") else "heading"
        report.broken_links.append(remark(f"no such {kind} in {target}"))
    return target


def _read(folder: Path) -> _Vault:
    """Read the notes. Hidden files are skipped, as in Obsidian, and no symbolic link is followed."""
    vault = _Vault()
    for entry in untrusted.walk(folder, lambda entry: not entry.path.rpartition("/")[2].startswith(".")):
        if entry.is_dir:
            continue
        vault.files.append(entry.path)
        if len(vault.files) > MAX_FILES:
            raise TooLarge(f"{folder} holds over {MAX_FILES:,} files", fix="Name the vault's own folder.")
        if entry.is_file and entry.path.lower().endswith(".md"):
            try:
                vault.notes[entry.path] = read_note(_text_of(entry))
            except HermesError as error:
                vault.unreadable.append(error.what)
            except OSError as error:
                vault.unreadable.append(f"{entry.path}: {error.strerror}")
    return vault


def _text_of(entry: untrusted.Entry) -> str:
    if entry.stat.st_size > MAX_NOTE_BYTES:
        raise too_large(Path(entry.path), MAX_NOTE_BYTES)
    with entry.open() as file:
        return decode(file.read(entry.stat.st_size), Path(entry.path))
