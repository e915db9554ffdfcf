"""kill -9, Ctrl-C or a full disk, at any point, loses neither the profile nor an older snapshot."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from signal import SIGINT, SIGKILL

import pytest

from driver import Hermes, plant, tree
from orchestrator.snapshots.catalog import list_snapshots
from orchestrator.snapshots.verify import verify_snapshot
from standins import eventually

pytestmark = pytest.mark.slow
COMMANDS = {
    "create": lambda _: ["snapshot", "create"],
    "restore": lambda oldest: ["snapshot", "restore", oldest, "--yes"],
    "prune": lambda _: ["snapshot", "prune", "--keep-last=1", "--yes"],
}


class Scene:
    """A profile with three snapshots, which has changed since. It can be set back to that."""

    def __init__(self, hermes, command, spare):
        self.hermes, self.command, self._spare = hermes, command, spare
        hermes.create("coder")
        self._folder = hermes.data("coder").parent
        plant(self._folder, {"data/memory": "old", "workspace/large": random.Random(0).randbytes(60_000)})
        self._old = tree(self._folder)
        self._ids = [hermes.json("snapshot", "create")["id"] for _ in range(3)]
        plant(self._folder, {"data/memory": "new", "workspace/notes": "new"})
        hermes.ok("profile", "describe", "--text", "new")
        self._new, self._files = tree(self._folder), tree(hermes.root / "snapshots")
        self.arguments = COMMANDS[command](self._ids[0])

    def check_and_reset(self):
        app = self.hermes.app
        assert app.store.names() == ["coder"]
        snapshots, files = list_snapshots(app.store, app.runtime), tree(app.store.root / "snapshots")
        must_stay = sorted(self._files)[-1:] if self.command == "prune" else self._files
        assert all(files[name] == self._files[name] for name in must_stay)
        assert len(files) == len(snapshots)
        added = [snapshot for snapshot in snapshots if snapshot.id not in self._ids]
        for snapshot in added:
            verify_snapshot(app.store, app.runtime, snapshot)
        if tree(self._folder) != self._new:
            assert self.command == "restore"
            assert tree(self._folder) == self._old
            self._check_holds_the_replaced_profile(added[0])
        eventually(self._staging_is_swept)  # a killed command's sweeper holds its folder for a moment
        for snapshot in added:
            snapshot.path.unlink()
        plant(app.store.root / "snapshots", self._files)
        plant(self._folder, self._new)

    def _staging_is_swept(self):
        with self.hermes.store.staging() as only:
            return list(only.parent.iterdir()) == [only]

    def _check_holds_the_replaced_profile(self, safety):
        """A snapshot has the profile's id in its manifest, in place of identity.json."""
        shutil.rmtree(self._spare, ignore_errors=True)
        self._spare.mkdir()
        subprocess.run(["tar", "--zstd", "-xf", safety.path], cwd=self._spare, check=True)
        saved, replaced = tree(self._spare), dict(self._new)
        identity = json.loads(replaced.pop("identity.json"))
        assert saved.items() >= replaced.items()
        assert json.loads(saved["manifest.json"])["profile_id"] == identity["id"]


@pytest.mark.parametrize(
    ("command", "signal"),
    [("create", SIGKILL), ("restore", SIGKILL), ("restore", SIGINT), ("prune", SIGKILL)],
)
def test_a_signal_before_each_change_to_the_disk_loses_nothing(hermes, tmp_path, command, signal):
    scene = Scene(hermes, command, tmp_path / "spare")
    program = [sys.executable, Path(__file__).with_name("interrupter.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen(program, env=hermes.env, **pipes) as interrupter:
        for step in itertools.count(1):
            interrupter.stdin.write(json.dumps([step, signal, scene.arguments]) + "\n")
            interrupter.stdin.flush()
            code, was_sent = json.loads(interrupter.stdout.readline())
            scene.check_and_reset()
            if not was_sent:
                assert code == 0
                break
            assert code == {SIGKILL: -SIGKILL, SIGINT: 130}[signal]

    assert step > 20


@pytest.mark.parametrize("command", COMMANDS)
def test_a_disk_that_fills_at_any_point_loses_nothing(tmp_path, mount, command):
    disk = mount(tmp_path / "disk", "-t", "tmpfs", "-o", "size=2m", "tmpfs")
    scene = Scene(Hermes(disk, f"unix://{tmp_path}/no-engine.sock"), command, tmp_path / "spare")

    for free_blocks in range(0, 200, 3):
        room = os.statvfs(disk)
        (disk / "filler").write_bytes(bytes((room.f_bavail - free_blocks) * room.f_bsize))
        done = scene.hermes.run(*scene.arguments)
        (disk / "filler").unlink()
        scene.check_and_reset()
        if done.returncode == 0:
            break
        assert "the disk is" in done.stderr

    assert done.returncode == 0
    assert free_blocks > 12
