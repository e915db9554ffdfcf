"""Finds what git ignores, tracks and decrypts in a folder.

In a trusted checkout the user's git is asked. Anywhere else git never sees the folder, since an agent could
have left a program in its .git, or a pipe named .gitignore. There the rules are matched here.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from orchestrator.errors import HermesError
from orchestrator.files import untrusted
from orchestrator.git.run import bare_environment, run_git
from orchestrator.runs.inputs.checkout import Checkout, checkout_root, trusted_checkout
from orchestrator.runs.inputs.secret_files import ENCRYPTING, Filtered, filtered_files
from orchestrator.store.store import Store

_MAX_INDEX_BYTES = 256 * 2**20


class Ignores:
    """What is ignored in a folder, and in the submodules and other repositories below it."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._ignored_by_git: set[str] = set()
        self._tracked: set[str] = set()
        self._filtered: dict[str, Filtered] = {}
        self._repositories: dict[str, _Rules | None] = {}
        """Each repository's rules by its path, outermost first. None where git listed what is ignored."""
        self.outer_rules = self._enter("")
        """The rules that come from outside the folder, as they would be written in it. The last one wins."""

    def match(self, path: str) -> bool:
        """Return whether a path is ignored. Ask about a folder, with a final slash, before its files."""
        if path in self._ignored_by_git:
            return True
        rules, inner = self._rules_for(path)
        if rules and rules.match(inner):
            return True
        if (
            path.endswith("/")
            and path not in self._repositories
            and os.path.lexists(self._folder / path / ".git")
        ):
            self._enter(path)
        return False

    @property
    def tracks_any(self) -> bool:
        return bool(self._tracked)

    def is_tracked(self, path: str) -> bool:
        """Return whether git tracks a file, or any file in a folder. Ask `match` first."""
        return path.removesuffix("/") in self._tracked

    def filtered(self, path: str) -> Filtered | None:
        """Return what tells whether a filter decrypted a file, or None if none did. Ask `match` first."""
        rules, inner = self._rules_for(path)
        return Filtered(None) if rules and rules.is_encrypted(inner) else self._filtered.get(path)

    def _rules_for(self, path: str) -> tuple["_Rules | None", str]:
        """Return the rules of the innermost repository that holds a path, and the path in there."""
        for prefix, rules in reversed(self._repositories.items()):
            if path.startswith(prefix) and path != prefix:
                return rules, path.removeprefix(prefix)
        return None, path

    def _list_files(self, prefix: str, checkout: Checkout) -> None:
        """Learn which files a checkout tracks, and which ones pass through a filter."""
        options = "-z -t --cached --others --exclude-standard"
        listing = checkout.git("ls-files", *options.split(), "--", f":(literal){checkout.prefix or '.'}")
        rows = os.fsdecode(listing).split("\0")[:-1]
        ours = {row[2:]: prefix + row[2:].removeprefix(checkout.prefix) for row in rows}
        self._tracked |= _with_parents(ours[row[2:]] for row in rows if row[0] != "?")
        self._filtered |= {ours[path]: one for path, one in filtered_files(checkout, ours).items()}

    def _enter(self, prefix: str) -> list[str]:
        """Learn what is ignored in one repository or plain folder, and return its outer rules."""
        folder = self._folder / prefix
        if checkout := trusted_checkout(self._store, folder):
            ignored = _ignored_in(checkout, self._store)
            if not any(checkout.prefix.startswith(path) for path in ignored if path.endswith("/")):
                self._ignored_by_git |= {prefix + path.removeprefix(checkout.prefix) for path in ignored}
                self._repositories[prefix] = None
                self._list_files(prefix, checkout)
                return _outer_rules(checkout.root, folder.resolve(), _excludes_of(checkout))
        # A folder that the user chose though git ignores it counts as a plain one.
        is_alone = checkout or folder.is_relative_to(self._store.root)
        rules = self._repositories[prefix] = _Rules(
            folder, folder if is_alone else checkout_root(folder) or folder
        )
        self._tracked |= {prefix + path for path in rules.tracked}
        return rules.outer


class _Rules:
    """The ignore rules of a plain folder, or of one in a checkout that git may not open."""

    def __init__(self, folder: Path, root: Path) -> None:
        self._folder = folder
        pointer = os.fsdecode(_read(root, ".git")).strip().removeprefix("gitdir: ")
        git_dir = root / (pointer or ".git")
        common_dir = git_dir / os.fsdecode(_read(git_dir, "commondir")).strip()
        self.outer = _outer_rules(root, folder, _lines(_read(common_dir, "info/exclude")))
        self._specs = {"": _spec([*self.outer, *_lines(_read(folder, ".gitignore"))])}
        self._root, self._prefix = root, f"{folder.relative_to(root)}/".removeprefix("./")
        self._encrypted: dict[str, GitIgnoreSpec] = {}
        self.tracked = _tracked_below(git_dir, self._prefix)

    def is_encrypted(self, path: str) -> bool:
        """Return whether a .gitattributes gives a file to a filter that is known to encrypt."""
        path = prefix = self._prefix + path
        while prefix:
            prefix = prefix[: prefix.rfind("/", 0, -1) + 1]
            if prefix not in self._encrypted:
                self._encrypted[prefix] = _spec(
                    list(_encrypted_by(_read(self._root, f"{prefix}.gitattributes")))
                )
            spec = self._encrypted[prefix]
            if spec and (verdict := spec.check_file(path.removeprefix(prefix)).include) is not None:
                return verdict
        return False

    def match(self, path: str) -> bool:
        """Return whether a path is ignored. The nearest rule decides, and none applies to a tracked path."""
        if path.removesuffix("/") in self.tracked:
            return False
        parents = [f"{parent}/".removeprefix("./") for parent in PurePosixPath(path).parents]
        for prefix in parents:
            if prefix not in self._specs:
                self._specs[prefix] = _spec(_lines(_read(self._folder, f"{prefix}.gitignore")))
            if (verdict := self._specs[prefix].check_file(path.removeprefix(prefix)).include) is not None:
                return verdict
        return False


def _ignored_in(checkout: Checkout, store: Store) -> list[str]:
    """Return the ignored paths, from the checkout's root. A folder that a rule names stands for all in it."""
    where = [f":(literal){checkout.prefix or '.'}"]
    if (own := store.root.resolve()).is_relative_to(checkout.root):
        where.append(f":(exclude,literal){own.relative_to(checkout.root)}")
    options = "--porcelain -z --ignored=matching --untracked-files=all --ignore-submodules --no-renames"
    status = checkout.git("status", *options.split(), "--", *where, env={"GIT_OPTIONAL_LOCKS": "0"})
    return [row[3:] for row in os.fsdecode(status).split("\0") if row.startswith("!!")]


def _excludes_of(checkout: Checkout) -> list[str]:
    """Return the lines of the user's global excludes, and then those of info/exclude."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    answers = (
        checkout.git("config", "--type=path", f"--default={default}", "core.excludesFile"),
        checkout.git("rev-parse", "--git-path", "info/exclude"),
    )
    files = [checkout.root / os.fsdecode(answer[:-1]) for answer in answers]
    return [line for file in files if file.is_file() for line in _lines(file.read_bytes())]


def _outer_rules(root: Path, folder: Path, rules: list[str]) -> list[str]:
    """Carry the root's rules down to a folder, adding each .gitignore on the way."""
    for name in folder.relative_to(root).parts:
        rules = [*rules, *_lines(_read(root, ".gitignore"))]
        rules = [inner for rule in rules for inner in _seen_from(name, rule)]
        root /= name
    return rules


def _seen_from(name: str, rule: str) -> Iterator[str]:
    """Yield what a rule means inside the subfolder `name`: in web, `/*/dist` is `/dist`."""
    sign, pattern = ("!", rule[1:]) if rule.startswith("!") else ("", rule)
    first, _, rest = pattern.removeprefix("/").partition("/")
    if "/" not in pattern.rstrip("/ "):
        yield rule
    elif first == "**":
        yield rule
        yield from _seen_from(name, f"{sign}/{rest}")
    elif rest.strip() and fnmatchcase(name, first):
        yield f"{sign}/{rest}"


def _tracked_below(git_dir: Path, prefix: str) -> set[str]:
    """Return the tracked paths below a prefix, and their parents. Git reads a copy of the index."""
    with suppress(HermesError, OSError, ValueError), tempfile.TemporaryDirectory() as scratch:
        if index := untrusted.read_bytes(git_dir, "index", _MAX_INDEX_BYTES):
            env = bare_environment() | {"GIT_DIR": scratch}
            run_git(Path(scratch), "init", "--quiet", "--bare", "--template=", env=env)
            Path(scratch, "index").write_bytes(index)
            paths = os.fsdecode(run_git(Path(scratch), "ls-files", "-z", env=env)).split("\0")
            return _with_parents(path.removeprefix(prefix) for path in paths if path.startswith(prefix))
    return set()


def _with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _encrypted_by(attributes: bytes) -> Iterator[str]:
    """Yield the lines of a .gitattributes that set a filter, as ignore rules that match what is encrypted."""
    for line in _lines(attributes):
        if found := re.match(r"\s*(\S+)\s(?:.*\s)?[!-]?filter(=\S+)?(?:\s|$)", line):
            yield found[1] if ENCRYPTING.search(found[2] or "") else f"!{found[1]}"


def _read(root: Path, name: str) -> bytes:
    with suppress(HermesError, OSError, ValueError):  # git does not follow a linked .gitignore either
        return untrusted.read_bytes(root, name) or b""
    return b""


def _spec(rules: Sequence[str]) -> GitIgnoreSpec:
    readable = []
    for rule in rules:
        with suppress(ValueError):  # git passes over a pattern that it cannot read
            GitIgnoreSpec.from_lines([rule])
            readable.append(rule)
    return GitIgnoreSpec.from_lines(readable)


def _lines(raw: bytes) -> list[str]:
    encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return [line for line in raw.decode(encoding, "replace").splitlines() if not line.startswith("#")]
