"""Reads and writes the user's repository with git's plumbing. Paths are from the top of the work tree.

Git starts the programs that a repository names from the work tree. So it is only ever called while that
holds the user's own files, and its hooks are off unless a caller asks for them.
"""

import hashlib
import io
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import Conflict, HermesError
from orchestrator.git.files import SUBMODULE, Blob, Files
from orchestrator.git.run import Env, joined, rows_of
from orchestrator.runs.inputs.checkout import Checkout

_PLAIN_INDEX = dict.fromkeys(
    ("core.sparseCheckout", "index.sparse", "core.splitIndex", "core.ignoreStat", "core.untrackedCache"),
    "false",
)


class Head(NamedTuple):
    branch: str | None
    """None if HEAD is detached."""
    commit: str | None
    """None before the branch's first commit."""


class Entry(NamedTuple):
    """A path in a tree or in the index."""

    mode: str
    object: str
    skips_worktree: bool = False
    is_assumed_unchanged: bool = False


Entries = Mapping[str, Entry]


class Repository:
    """A trusted checkout, with a scratch folder for indexes and for objects that it should not keep."""

    def __init__(self, checkout: Checkout, scratch: Path) -> None:
        self.checkout = checkout
        self.root = checkout.root
        self._scratch = scratch
        self._trees: dict[str | None, Entries] = {None: {}}
        rows = (row.partition("\n") for row in rows_of(checkout.git("config", "--list", "-z")))
        self.all_settings = [(key, value if has_value else "true") for key, has_value, value in rows]
        self.settings = dict(self.all_settings)
        self.head = self.read_head()
        """Where it was at first."""

    def git(self, *arguments: str, stdin: bytes = b"", env: Env | None = None) -> bytes:
        """Run git, by default in `env()`."""
        return self.checkout.git(*arguments, stdin=stdin, env=env or self.env())

    def text(self, *arguments: str, stdin: bytes = b"", env: Env | None = None) -> str:
        return os.fsdecode(self.git(*arguments, stdin=stdin, env=env)).removesuffix("\n")

    def env(self, settings: Env | None = None, **variables: str) -> dict[str, str]:
        """Return an environment in which no hook runs, and these settings override the user's."""
        named = (key.removesuffix("event") for key in self.settings if is_named_hook(key))
        off = {"core.hooksPath": os.devnull, "core.fsmonitor": "false"}
        off |= {f"{name}enabled": "false" for name in named}
        return self.checkout.environment([*off.items(), *(settings or {}).items()]) | variables

    def is_set(self, key: str) -> bool:
        return key.lower() in self.settings and self.text("config", "--type=bool", key) == "true"

    def path(self, name: str) -> Path:
        """Return where git keeps `name`, such as the objects or the hooks."""
        return self.root / os.fsdecode(self.checkout.git("rev-parse", "--git-path", name)[:-1])

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @cached_property
    def git_dir(self) -> Path:
        return Path(self.text("rev-parse", "--absolute-git-dir"))

    @cached_property
    def index_file(self) -> Path:
        return self.path("index")

    @cached_property
    def hash_name(self) -> str:
        return self.text("rev-parse", "--show-object-format")

    @cached_property
    def empty_tree(self) -> str:
        return hashlib.new(self.hash_name, b"tree 0\0").hexdigest()

    @property
    def no_object(self) -> str:
        return "0" * len(self.empty_tree)

    @cached_property
    def aside(self) -> dict[str, str]:
        """The variables with which git reads the repository's objects, and keeps new ones elsewhere."""
        (info := self.new_folder() / "info").mkdir()
        (info / "alternates").write_bytes(bytes(self.path("objects")))
        return {"GIT_OBJECT_DIRECTORY": str(info.parent)}

    def read_head(self) -> Head:
        ref = self.checkout.ask("symbolic-ref", "HEAD")
        return Head(ref.removeprefix("refs/heads/") or None, self.checkout.commit_of("HEAD"))

    def tree(self, commit: str | None) -> Entries:
        if commit and commit not in self._trees:
            listing = rows_of(self.git("ls-tree", "-r", "-z", commit))
            rows = (row.replace("\t", " ", 1).split(" ", 3) for row in listing)
            self._trees[commit] = {path: Entry(mode, name) for mode, _, name, path in rows}
        return self._trees[commit]

    def index(self, env: Env | None = None) -> dict[str, Entry]:
        """Return the entries of the index, and refuse one that has a conflict in it."""
        entries = {}
        for row in rows_of(self.git("ls-files", "--stage", "-v", "-z", env=env)):
            fields, path = row.split("\t", 1)
            tag, mode, name, stage = fields.split()
            if stage != "0":
                raise Conflict(
                    f"git has an unresolved conflict in {path}", fix="Resolve it, and add the file."
                )
            entries[path] = Entry(mode, name, tag in "Ss", tag.islower())
        return entries

    def maybe_changed(self, commit: str | None) -> set[str]:
        """Return the tracked paths whose files git cannot tell, by their stats, to be as in a commit."""
        options = "--name-only", "-z", "--no-renames", "--ignore-submodules"
        changed = rows_of(self.git("diff-index", *options, commit or self.empty_tree, "--"))
        return {*changed, *self._unwatched}

    def outside_sparse_checkout(self) -> set[str]:
        skipped = (path for path, entry in self._unwatched.items() if entry.skips_worktree)
        return {path for path in skipped if not os.path.lexists(self.root / path)}

    @cached_property
    def _unwatched(self) -> Entries:
        """The entries whose files git was told not to look at."""
        return {path: it for path, it in self.index().items() if it.skips_worktree or it.is_assumed_unchanged}

    def read(self, entries: Entries, paths: Iterable[str], env: Env | None = None) -> dict[str, Blob]:
        """Return the files that these entries hold at these paths."""
        wanted = {
            path: entries[path] for path in paths if path in entries and entries[path].mode != SUBMODULE
        }
        names = "".join(f"{entry.object}\n" for entry in wanted.values()).encode()
        output = io.BytesIO(self.git("cat-file", "--batch", stdin=names, env=env) if names else b"")
        files = {}
        for path, entry in wanted.items():
            if len(header := output.readline().split()) != 3:
                raise HermesError(f"the repository lacks the content of {path}", fix="Check it: git fsck")
            files[path] = Blob(entry.mode, output.read(int(header[2])))
            output.readline()
        return files

    def store(self, groups: Sequence[Files], env: Env | None = None) -> list[dict[str, Entry]]:
        """Write files as objects, exactly as they are, and return the entries of each group.

        fast-import needs no file on disk to read, and puts many objects in one pack.
        """
        contents = (blob.content for files in groups for blob in files.values())
        orders = b"".join(b"blob\nmark :1\ndata %d\n%s\nget-mark :1\n" % (len(one), one) for one in contents)
        names = iter(self.text("fast-import", "--quiet", "--depth=0", stdin=orders, env=env).split())
        return [{path: Entry(blob.mode, next(names)) for path, blob in files.items()} for files in groups]

    def new_index(self, entries: Entries, settings: Env | None = None, **variables: str) -> dict[str, str]:
        """Return an environment with an index of its own, which holds these entries.

        Unlike read-tree, this looks at no object, so a partial clone downloads none.
        """
        index = str(self.new_folder() / "index")
        env = self.env({**_PLAIN_INDEX, **(settings or {})}, GIT_INDEX_FILE=index, **variables)
        self.stage(env, entries)
        return env

    def stage(self, env: Env, entries: Entries, removed: Iterable[str] = ()) -> None:
        """Change the index of an environment."""
        rows = [f"0 {self.no_object}\t{path}" for path in removed]
        rows += [f"{entry.mode} {entry.object}\t{path}" for path, entry in entries.items()]
        if rows:
            self.git("update-index", "-z", "--index-info", stdin=joined(rows), env=env)


def is_named_hook(key: str) -> bool:
    """Return whether a setting ties a command to an event, which git 2.54 and later run as a hook."""
    return key.startswith("hook.") and key.endswith(".event")
