"""Reads and applies patches with the host's git, in a scratch folder and with no repository."""

import os
import subprocess
from pathlib import Path, PurePosixPath

from orchestrator.errors import HermesError


def touched_paths(patch: Path, scratch: Path) -> set[str]:
    """Read backwards too, since a rename is listed under its new name only."""
    paths = set()
    for direction in ((), ("--reverse",)):
        listed = _git_apply(scratch, "--numstat", "-z", *direction, str(patch))
        if listed.returncode:
            raise HermesError(f"{patch} is not a readable patch", os.fsdecode(listed.stderr[-500:]))
        paths |= {os.fsdecode(row.split(b"\t", 2)[2]) for row in listed.stdout.split(b"\0") if row}
    for path in paths:
        parts = PurePosixPath(path).parts
        if not parts or parts[0] == "/" or ".." in parts:
            raise HermesError(f"its patch names {path!r}, which leaves the folder")
        if any(part.casefold().rstrip(". ") in (".git", "git~1") for part in parts):
            raise HermesError(f"its patch touches {path!r}, and .git is never changed")
    return paths


def apply_in(scratch: Path, patch: Path) -> str | None:
    """Git's complaint, or None when the whole patch was applied."""
    done = _git_apply(scratch, "--whitespace=nowarn", str(patch))
    return (os.fsdecode(done.stderr[-2000:]).strip() or "git failed") if done.returncode else None


def git_environment() -> dict[str, str]:
    """With no repository, and none of the machine's settings."""
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_DIR": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }


def _git_apply(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    env = git_environment()
    try:
        return subprocess.run(["git", "apply", *arguments], cwd=folder, env=env, capture_output=True)
    except FileNotFoundError:
        raise HermesError("applying patches needs git", fix="Install git and try again.") from None
