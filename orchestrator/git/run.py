"""Runs the host's git, in just the environment that it is given.

By default that is a bare one. With no repository and no settings git starts no program, so it may see an
agent's files.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.errors import HermesError, NotFound

Env = Mapping[str, str]


def run_git(folder: Path, *arguments: str, env: Env | None = None, stdin: bytes = b"") -> bytes:
    """Return git's output. A failure is raised in git's own words."""
    if (done := try_git(folder, *arguments, env=env, stdin=stdin)).returncode:
        output = os.fsdecode((done.stderr or done.stdout)[-2000:]).strip()
        raise HermesError(f"git {arguments[0]} failed in {folder}", output, "Fix that and try again.")
    return done.stdout


def try_git(
    folder: Path, *arguments: str, env: Env | None = None, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Run a command whose exit code is an answer, such as whether a patch fits."""
    command, env = ["git", *arguments], env or bare_environment()
    return subprocess.run(
        command, executable=git_program(), cwd=folder, env=env, input=stdin, capture_output=True
    )


def bare_environment() -> dict[str, str]:
    """Return an environment in which git sees no repository and none of the machine's settings."""
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_DIR": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }


def git_program() -> Path:
    """Return git's full path. A relative entry of PATH must not be searched in a folder of a task's files."""
    if found := shutil.which("git"):
        return Path(found).absolute()
    raise NotFound("this needs git, which is not installed", fix="Install git and try again.")


def joined(rows: Iterable[str]) -> bytes:
    """Return rows as git reads them with -z."""
    return b"".join(os.fsencode(row) + b"\0" for row in rows)


def rows_of(output: bytes) -> list[str]:
    """Return the rows that git wrote with -z."""
    return os.fsdecode(output).split("\0")[:-1]
