"""Runs git in a vault, to check that an ingest can be committed there.

Git runs programs that a repository names, so it is never run on one that an agent can write. An agent may
have had that access earlier, so hooks are off and the repository's settings are checked.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import Busy, Conflict, InvalidFile, command
from orchestrator.files.places import Place
from orchestrator.git.run import run_git
from orchestrator.knowledge.vaults import require_checkout
from orchestrator.runs.inputs.checkout import Checkout
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

_OFF = (("core.hooksPath", os.devnull), ("core.fsmonitor", "false"))
_NAMES_A_PROGRAM = re.compile(
    r"filter\..+\.(clean|smudge|process)|gpg\.(.+\.)?(program|defaultkeycommand)"
    r"|merge\..+\.driver|(hook|trailer)\..+\.(command|cmd)"
)
# Without these two a commit would hold the wrong content: in git-crypt's case, clear text.
_KNOWN_FILTER = re.compile(
    r'git-lfs (clean -- %f|smudge (--skip )?-- %f|filter-process( --skip)?)|"?git-crypt"? (clean|smudge)'
)
_BUSY_MARKS = ("index.lock", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


@dataclass(frozen=True)
class VaultRepository:
    folder: Path
    """The vault, which may lie below the checkout's top. Paths are relative to it."""
    top: Path

    def require_ready(self, paths: Sequence[str]) -> None:
        """Refuse while git is busy or the paths have uncommitted edits, which a revert would undo too."""
        git_dir = Path(self._git("rev-parse", "--absolute-git-dir").removesuffix("\n"))
        if mark := next((mark for mark in _BUSY_MARKS if (git_dir / mark).exists()), None):
            raise Busy(f"git is busy in {self.top} ({mark})", fix="Finish or abort that first.")
        if changed := self.uncommitted(paths):
            raise Conflict(
                f"{self.folder} has changes that are not committed: {', '.join(changed[:10])}",
                "Reverting the ingest would undo them too.",
                "Commit them first.",
            )

    def uncommitted(self, paths: Sequence[str]) -> list[str]:
        """Return those of the paths that differ from the last commit."""
        options = (
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignored",
            "--ignore-submodules",
        )
        return [row[3:] for row in self._git("status", *options, "--", *paths).split("\0") if row]

    def commit_settings(self) -> dict[str, str]:
        """Return the settings for an ingest's commit: no hooks, and an author if git knows none."""
        known = {key for _, key, _ in self.settings()}
        author = {"user.name": "hermesctl", "user.email": "hermesctl@localhost"}
        return {"core.hooksPath": os.devnull} | {key: author[key] for key in author.keys() - known}

    def settings(self) -> list[tuple[str, str, str]]:
        """Return the scope, key and value of each git setting."""
        fields = self._git("config", "--list", "--includes", "--show-scope", "-z").split("\0")[:-1]
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return [(scope, *setting.partition("\n")[::2]) for scope, setting in pairs]

    def _git(self, *arguments: str) -> str:
        own = {"GIT_ALLOW_PROTOCOL": "", "GIT_LITERAL_PATHSPECS": "1", "GIT_WORK_TREE": str(self.top)}
        env = Checkout(self.top, "", _OFF).environment() | own
        return os.fsdecode(run_git(self.folder, *arguments, env=env))


def repository_of_vault(store: Store, runtime: Runtime, folder: Path) -> VaultRepository:
    """Return the vault's git repository, if it is safe to run git in.

    It is refused if there is none, if an agent can write it, or if its own config names a program to run.
    """
    top = require_checkout(folder, "An ingest becomes one commit, so that it can be undone.")
    _refuse_if_agents_write(store, runtime, folder, top)
    repository = VaultRepository(folder, top)
    for scope, key, value in repository.settings():
        if (
            scope in ("local", "worktree")
            and _NAMES_A_PROGRAM.fullmatch(key)
            and not _KNOWN_FILTER.fullmatch(value)
        ):
            raise InvalidFile(
                f"the repository {top} names a program for git to run, in {key}",
                "An agent that could once write the vault might have put it there.",
                "Remove that setting; or, if it is yours, move it to your global git configuration.",
            )
    return repository


def _refuse_if_agents_write(store: Store, runtime: Runtime, folder: Path, top: Path) -> None:
    places = Place.of(folder), Place.of(top / ".git")
    for profile in store.profiles():
        writable: list[Path | str] = [profile.folder]
        writable += [mount.source for mount in profile.config.mounts if mount.writable]
        if (container := runtime.container(profile)) and container.is_live:
            writable += [mount.source for mount in container.mounts if mount.writable]
        if any(place.overlaps(Place.of(source)) for source in writable for place in places):
            raise Conflict(
                f"'{profile.name}' can write {folder} or its repository",
                "Git is never run on a repository that an agent can change.",
                f"Attach it without --writable, then: {command(f'restart {profile.name}')}",
            )
