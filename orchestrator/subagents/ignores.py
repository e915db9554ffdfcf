"""What git would ignore in a folder, found without running git on it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from orchestrator.errors import HermesError
from orchestrator.files import untrusted
from orchestrator.subagents.checkout import Checkout, checkout_around


class Ignores:
    def __init__(self, folder: Path, *, is_the_users: bool) -> None:
        self._folder = folder
        self._rules: dict[str, GitIgnoreSpec | None] = {}
        checkout = checkout_around(folder, is_the_users=is_the_users)
        self._outer_rules = list(_outer_rules(folder, checkout)) if checkout and is_the_users else []
        self._tracked = _tracked_below(folder, checkout) if checkout else set()

    def match(self, spelt: str) -> bool:
        """A folder is spelt with a final slash. As in git, the nearest file with a matching rule decides."""
        if spelt.removesuffix("/") in self._tracked:
            return False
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


def _outer_rules(folder: Path, checkout: Checkout) -> Iterator[tuple[GitIgnoreSpec | None, str]]:
    """The rules of the checkout around the folder, each with the way from there to the folder."""
    above = [parent for parent in folder.parents if parent.is_relative_to(checkout.top)]
    found = [(_read_rules(parent, ".gitignore"), parent) for parent in above]
    for rules, parent in (*found, (_read_rules(checkout.common_dir, "info/exclude"), checkout.top)):
        way = _way(parent, folder)
        if not (rules and way and rules.match_file(way)):  # the user chose this folder, ignored or not
            yield rules, way


def _tracked_below(folder: Path, checkout: Checkout) -> set[str]:
    """With the folders that lead to them. No rule applies to what git tracks."""
    way, found = _way(checkout.top, folder), set()
    for path in (path.removeprefix(way) for path in checkout.tracked() if path.startswith(way)):
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _way(top: Path, folder: Path) -> str:
    return f"{folder.relative_to(top)}/".removeprefix("./")


def _read_rules(root: Path, name: str) -> GitIgnoreSpec | None:
    try:
        raw = untrusted.read_bytes(root, name)
    except (HermesError, OSError):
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
