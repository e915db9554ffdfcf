import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from landing.repositories import move_in


@pytest.fixture
def at_home(monkeypatch):
    """at_home(driver) gives this process's git the home folder, and so the settings, of the command's."""
    return partial(move_in, monkeypatch)


@pytest.fixture
def needs():
    """needs("git-lfs") skips the test if that program is missing."""

    def require(program):
        if not shutil.which(program):
            _lacking(program)

    return require


@pytest.fixture
def use_recent_git(monkeypatch):
    """use_recent_git(driver) puts a git with reftable first on its PATH, and on this process's."""

    def use(driver):
        path = f"{Path(sys.prefix, 'git/bin')}{os.pathsep}{driver.env['PATH']}"
        monkeypatch.setitem(driver.env, "PATH", path)
        monkeypatch.setenv("PATH", path)
        usage = subprocess.run(["git", "init", "-h"], capture_output=True, text=True)
        if "ref-format" not in usage.stdout + usage.stderr:
            _lacking("A git with reftable")

    return use


def _lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing. Run: make test-packages")
