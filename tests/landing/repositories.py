"""Sets up checkouts, and puts them back as they were."""

import os
import shutil
import subprocess

from driver import plant

SETTINGS = """
[user]
name = Ada
email = ada@example.org
[init]
defaultBranch = main
[maintenance]
auto = false
[core]
fsync = none
"""
LINES = "".join(f"line {number}\n" for number in range(1, 21))


def move_in(monkeypatch, driver):
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(plant(driver.home, {".gitconfig": SETTINGS})))
    return driver


def sh(folder, script):
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, f"{script}\n{done.stderr.decode(errors='replace')}"
    return done.stdout.decode(errors="replace")


class Saved:
    """Copies of folders. Each is restored to its own place, since runs and worktrees record their paths."""

    def __init__(self, *folders):
        self._copies = {folder: folder.with_name(f"{folder.name}.saved") for folder in folders}
        for folder, copy in self._copies.items():
            shutil.copytree(folder, copy, symlinks=True)

    def restore(self):
        for folder, copy in self._copies.items():
            shutil.rmtree(folder)
            shutil.copytree(copy, folder, symlinks=True)
