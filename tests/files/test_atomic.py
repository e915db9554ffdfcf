"""Removing what an agent may have made read-only."""

import os
import subprocess
import sys

from driver import plant

# Modes do not bind root.
AS_A_PLAIN_USER = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
REMOVE = "from orchestrator.files.atomic import Path, remove_tree; remove_tree(Path('top'))"


def test_a_tree_is_removed_though_each_of_its_folders_is_read_only(tmp_path):
    top = plant(tmp_path / "top", {"file": "", "inner/file": ""})
    for folder in (top / "inner", top):
        folder.chmod(0o500)

    subprocess.run([*AS_A_PLAIN_USER, sys.executable, "-c", REMOVE], cwd=tmp_path, check=True)

    assert not top.exists()
