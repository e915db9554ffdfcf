"""Tells what a tool or an agent leaves in a project beside its work: environments, caches and notes.

The host and a subagent's container both run this file, so it needs the standard library alone.
"""

import os

NOTES = "TASK_STATUS.md"
"""Where the templates' SOUL.md has an agent keep the state of a long task."""
VENV_MARK = "pyvenv.cfg"
VENV_PARTS = (VENV_MARK, "bin", "include", "lib", "lib64", "share")
"""What `python -m venv` adds to a folder."""
_MARKS = (
    VENV_MARK,
    "conda-meta",
    "CACHEDIR.TAG",  # Cargo, uv, pytest, ccache and others: https://bford.info/cachedir/
    "CMakeCache.txt",
    "meson-private/coredata.dat",
    "_cacache",  # npm's cache
    "cache/download/sumdb",  # Go's modules
    ".package-lock.json",  # packages that npm, pnpm or Yarn installed
    ".modules.yaml",
    ".yarn-integrity",
    ".yarn-state.yml",
)


def is_generated(folder: str | os.PathLike[str]) -> bool:
    """Tell whether a folder has the mark that a tool puts in its environment, cache or build tree."""
    return any(os.path.lexists(f"{os.fspath(folder)}/{mark}") for mark in _MARKS)
