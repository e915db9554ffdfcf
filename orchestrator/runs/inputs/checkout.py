"""Runs the user's git, with the user's settings, in a checkout that no agent can write.

Git runs programs that a repository names, so the checkout is found and judged before git first sees it.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import HermesError
from orchestrator.files.places import Place
from orchestrator.git.run import run_git
from orchestrator.store.profile import last_start
from orchestrator.store.store import Store

# These choose a repository or a part of one, as git sets them for a hook, or change how paths are read.
_DROPPED_VARIABLES = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|INDEX_FILE|.*OBJECT_DIRECTOR.*|(GRAFT|SHALLOW)_FILE|NAMESPACE"
    r"|PREFIX|CONFIG|QUARANTINE_PATH|.*_PATHSPECS)"
)


@dataclass(frozen=True)
class Checkout:
    root: Path
    """The top of the work tree."""
    prefix: str
    """The path from there to the folder that was asked for: empty, or ending in a slash."""
    settings: tuple[tuple[str, str], ...] = ()
    """These override the user's."""

    def git(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
        """Run git at the root, and return its output."""
        return run_git(self.root, *arguments, stdin=stdin, env={**self.environment(), **(env or {})})

    def ask(self, *arguments: str) -> str:
        """Return git's answer, or nothing if it fails."""
        try:
            return os.fsdecode(self.git(*arguments)).removesuffix("\n")
        except HermesError:
            return ""

    def commit_of(self, revision: str) -> str | None:
        """Return the id of the commit that a revision names, if there is one."""
        return self.ask("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}") or None

    def environment(self, settings: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
        """Return the user's environment with settings added, in which git finds no repository but this."""
        env = {name: value for name, value in os.environ.items() if not _DROPPED_VARIABLES.fullmatch(name)}
        for number, (key, value) in enumerate(
            (*self.settings, *settings), int(env.get("GIT_CONFIG_COUNT") or 0)
        ):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            env["GIT_CONFIG_COUNT"] = str(number + 1)
        return env | {"GIT_CEILING_DIRECTORIES": str(self.root.parent)}


def trusted_checkout(store: Store, folder: Path) -> Checkout | None:
    """Return the checkout that holds a folder.

    None means that there is none, that git does not accept it, or that an agent could write it.
    """
    folder = folder.resolve()
    root = checkout_root(folder)
    if root is None or not shutil.which("git") or agent_can_write(store, root, folder):
        return None
    with suppress(HermesError, OSError):
        git_dir = _pointed_to(root / ".git") or root / ".git"
        if not agent_can_write(store, git_dir, _pointed_to(git_dir / "commondir") or git_dir):
            checkout = Checkout(root, f"{folder.relative_to(root)}/".removeprefix("./"))
            if root.samefile(os.fsdecode(checkout.git("rev-parse", "--show-toplevel")[:-1])):
                return checkout
    return None


def checkout_root(folder: Path) -> Path | None:
    """Return the nearest folder, from this one upwards, that has a .git."""
    return next((top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), None)


def agent_can_write(store: Store, *folders: Path) -> bool:
    """Tell whether any of the folders is in the store, or overlaps a profile's writable mount."""
    own, mounts = Place.of(store.root), list(map(Place.of, _writable_mounts(store)))
    return any(own.contains(place) or any(map(place.overlaps, mounts)) for place in map(Place.of, folders))


def _writable_mounts(store: Store) -> Iterator[str]:
    """Yield the sources of writable mounts. A running agent keeps those that it was started with."""
    for profile in store.profiles():
        if profile.wanted_marker.exists() and (start := last_start(profile)):
            yield from (mount.source for mount in start.mounts if mount.writable)
        with suppress(HermesError):  # a profile with a broken file cannot start
            yield from (mount.source for mount in profile.config.mounts if mount.writable)


def _pointed_to(file: Path) -> Path | None:
    """Return the folder that a worktree's or a submodule's pointer file names."""
    if not file.is_file():
        return None
    return file.parent / os.fsdecode(file.read_bytes()).rstrip("\r\n").removeprefix("gitdir: ")
