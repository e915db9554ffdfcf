"""What git would ignore in a folder, found without running git."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from orchestrator.errors import HermesError
from orchestrator.files import untrusted


class Ignores:
    def __init__(self, folder: Path, *, look_above: bool) -> None:
        self._folder = folder
        self._rules: dict[str, GitIgnoreSpec | None] = {}
        self._outer_rules = list(_outer_rules(folder)) if look_above else []

    def match(self, spelt: str) -> bool:
        """A folder is spelt with a final slash. As in git, the nearest file with a matching rule decides."""
        prefixes = [f"{parent}/".removeprefix("./") for parent in PurePosixPath(spelt).parents]
        inner = ((self._rules_in(prefix), spelt.removeprefix(prefix)) for prefix in prefixes)
        for rules, relative in (*inner, *((rules, prefix + spelt) for rules, prefix in self._outer_rules)):
            if rules is not None and (verdict := rules.check_file(relative).include) is not None:
                return verdict
        return False

    def _rules_in(self, prefix: str) -> GitIgnoreSpec | None:
        if prefix not in self._rules:
            self._rules[prefix] = _read_rules(self._folder, f"{prefix}.gitignore")
        return self._rules[prefix]


def _outer_rules(folder: Path) -> Iterator[tuple[GitIgnoreSpec | None, str]]:
    """The rules of the checkout around the folder, each with the way from there to the folder."""
    for depth, top in enumerate(ancestry := (folder, *folder.parents)):
        if os.path.lexists(top / ".git"):
            files = [
                *((parent, ".gitignore") for parent in ancestry[1 : depth + 1]),
                (top, ".git/info/exclude"),
            ]
            for parent, name in files:
                rules, way = _read_rules(parent, name), f"{folder.relative_to(parent)}/".removeprefix("./")
                if not (
                    rules and way and rules.match_file(way)
                ):  # the user chose this folder, ignored or not
                    yield rules, way
            return


def _read_rules(root: Path, name: str) -> GitIgnoreSpec | None:
    try:
        raw = untrusted.read_bytes(root, name)
    except HermesError:
        return None  # git does not follow a linked .gitignore either
    lines = []
    for line in _lines(raw or b""):
        with suppress(ValueError):  # git passes over a pattern that it cannot read
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return GitIgnoreSpec.from_lines(lines) if lines else None


def _lines(raw: bytes) -> list[str]:
    encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return raw.decode(encoding, "replace").splitlines()
