"""A change to the store happens whole or not at all."""

import os
import random
import signal
import time

import pytest

from driver import Hermes, bot_token, plant, tree
from orchestrator.files.atomic import finish_moves, move_together
from standins import eventually

FILES = {f"folder-{index % 20}/file-{index}": os.urandom(2000) for index in range(1500)}


@pytest.mark.slow
def test_twenty_creates_at_once_claim_nothing_twice(hermes):
    tokens = [bot_token(100 + index % 18) for index in range(20)]
    started = [hermes.spawn("profile", "create", f"p{index}", "--bot-token-stdin") for index in range(20)]
    for process, token in zip(started, tokens, strict=True):
        process.stdin.write(token)
        process.stdin.close()
    codes = [process.wait() for process in started]

    rows = hermes.json("profile", "list")
    assert sorted(codes) == [0] * 18 + [1] * 2
    assert len({row["port"] for row in rows}) == len({row["bots"][0] for row in rows}) == len(rows) == 18
    assert len({hermes.env_of(row["name"])["API_SERVER_KEY"] for row in rows}) == 18


@pytest.mark.slow
def test_of_several_creates_of_one_name_one_wins(hermes):
    started = [hermes.spawn("profile", "create", "coder") for _ in range(4)]

    assert sorted(process.wait() for process in started) == [0, 1, 1, 1]


@pytest.mark.slow
def test_a_clone_killed_at_any_point_leaves_a_whole_profile_or_none(hermes):
    hermes.create("source")
    plant(hermes.workspace("source"), FILES)
    staging, chance = hermes.root / "staging", random.Random(1)
    codes = {}

    for attempt in range(10):
        before = set(staging.iterdir())
        process = hermes.spawn("profile", "create", f"copy{attempt}", "--clone-all")
        eventually(lambda: set(staging.iterdir()) - before or process.poll() is not None, pause=0.001)  # noqa: B023
        time.sleep(chance.uniform(0, 0.04 * attempt))
        process.kill()
        codes[f"copy{attempt}"] = process.wait()

    hermes.create("last", "--clone-all")
    rows = hermes.json("profile", "list")
    assert len({row["port"] for row in rows}) == len(rows)
    assert set(codes.values()) <= {0, -signal.SIGKILL}
    assert {codes[name] for name in codes.keys() - {row["name"] for row in rows}} == {-signal.SIGKILL}
    for row in rows:
        assert tree(hermes.workspace(row["name"])) == FILES
        assert hermes.env_of(row["name"])["API_SERVER_KEY"]
    assert not list(staging.iterdir())


def test_a_full_disk_leaves_no_half_profile_and_no_half_change(tmp_path, mount):
    disk = mount(tmp_path / "disk", "-t", "tmpfs", "-o", "size=2m", "tmpfs")
    hermes = Hermes(disk, "unix:///no-engine.sock")
    hermes.create("source")
    plant(hermes.workspace("source"), {"large": bytes(1_500_000)})
    before = tree(hermes.root / "profiles")

    assert "the disk is full" in hermes.refused("profile", "create", "copy", "--clone-all")
    free = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes((free.f_bavail - 1) * free.f_bsize))
    assert "the disk is full" in hermes.refused("profile", "set", "source", "--model", "m", "--memory", "1g")

    assert tree(hermes.root / "profiles") == before
    (disk / "filler").unlink()
    hermes.create("next")


@pytest.mark.parametrize("survived", [0, 1, 2])
def test_a_change_of_several_files_that_was_cut_short_is_completed(tmp_path, monkeypatch, survived):
    plant(tmp_path, {"a": "old", "b": "old", "c": "old", "a.new": "new", "b.new": "new", "c.new": "new"})
    replace, allowed = os.replace, iter(range(survived + 1))  # the journal takes the first rename

    def die_later(source, target):
        if next(allowed, None) is None:
            raise SystemExit
        replace(source, target)

    with monkeypatch.context() as patched, pytest.raises(SystemExit):  # noqa: PT012
        patched.setattr(os, "replace", die_later)
        move_together(tmp_path / "journal", [(tmp_path / f"{name}.new", tmp_path / name) for name in "abc"])
    finish_moves(tmp_path / "journal")

    assert tree(tmp_path) == dict.fromkeys("abc", b"new")
