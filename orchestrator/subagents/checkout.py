"""What the git checkout around a folder says of its files. Git never runs on that checkout."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import HermesError
from orchestrator.files import untrusted
from orchestrator.subagents.patches import git_environment

_MAX_INDEX_BYTES = 256 * 2**20


class Checkout(NamedTuple):
    top: Path
    git_dir: Path

    @property
    def common_dir(self) -> Path:
        """A worktree shares the main checkout's info/exclude."""
        return _pointed_to(self.git_dir, "commondir") or self.git_dir

    def tracked(self) -> list[str]:
        """Git lists a copy of the index, in an empty repository of ours. Without git, nothing is known."""
        with suppress(HermesError, OSError), tempfile.TemporaryDirectory() as scratch:
            index = untrusted.read_bytes(self.git_dir, "index", _MAX_INDEX_BYTES)
            if index is not None:
                _git(scratch, "init", "--quiet", "--bare", "--template=")
                Path(scratch, "index").write_bytes(index)
                return os.fsdecode(_git(scratch, "ls-files", "-z")).split("\0")[:-1]
        return []


def checkout_around(folder: Path, *, is_the_users: bool) -> Checkout | None:
    """For a folder in the store, nothing outside it is looked at."""
    for top in (folder, *folder.parents) if is_the_users else (folder,):
        if (top / ".git").is_dir() and not (top / ".git").is_symlink():
            return Checkout(top, top / ".git")
        if is_the_users and (elsewhere := _pointed_to(top, ".git")):  # a worktree or a submodule
            return Checkout(top, elsewhere)
    return None


def _pointed_to(folder: Path, name: str) -> Path | None:
    with suppress(HermesError, OSError):
        if text := untrusted.read_text(folder, name):
            return folder / text.strip().removeprefix("gitdir: ")
    return None


def _git(repository: str, *arguments: str) -> bytes:
    env = git_environment() | {"GIT_DIR": repository}
    return subprocess.run(["git", *arguments], cwd=repository, env=env, capture_output=True).stdout
