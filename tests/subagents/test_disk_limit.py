"""What a task or its check writes to disk is limited."""

import os
from types import SimpleNamespace

import pytest

from images.subagent.disk import RESERVE_BYTES, DiskWatch, OverLimit
from standins import call, say

MIB = 2**20
SETTING = "`disk` under [subagents] in settings.toml"


def watch(folder, limit=MIB):
    return DiskWatch([folder], limit, "1 MiB", lambda: None)


def test_the_copy_does_not_count_nor_a_sparse_file_nor_a_second_link(tmp_path):
    (tmp_path / "given").write_bytes(bytes(2 * MIB))
    disk = watch(tmp_path)
    (tmp_path / "new").write_bytes(bytes(MIB * 3 // 4))
    os.link(tmp_path / "new", tmp_path / "link")
    (tmp_path / "sparse").touch()
    os.truncate(tmp_path / "sparse", 100 * MIB)
    disk.check(now=True)

    (tmp_path / "more").write_bytes(bytes(MIB // 2))

    with pytest.raises(OverLimit, match="more than 1 MiB"):
        disk.check(now=True)


def test_empty_files_count(tmp_path):
    disk = watch(tmp_path)
    for number in range(300):
        (tmp_path / str(number)).touch()

    with pytest.raises(OverLimit):
        disk.check(now=True)


def test_a_deleted_file_counts_while_it_is_open(tmp_path):
    disk = watch(tmp_path)
    with (tmp_path / "gone").open("wb") as file:
        (tmp_path / "gone").unlink()
        file.write(bytes(2 * MIB))

        with pytest.raises(OverLimit):
            disk.check(now=True)


@pytest.fixture
def free(monkeypatch):
    """The disk's free bytes, as `f_bavail`."""
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    disk = SimpleNamespace(f_bavail=2**40, f_frsize=1)
    return disk


def test_a_loss_of_room_is_looked_into_at_once_also_in_a_closed_folder(tmp_path, free):
    disk = watch(tmp_path)
    (closed := tmp_path / "closed").mkdir()
    (closed / "large").write_bytes(bytes(2 * MIB))
    closed.chmod(0)
    free.f_bavail -= 2 * MIB

    with pytest.raises(OverLimit):
        disk.check()
    assert closed.stat().st_mode & 0o777 == 0
    closed.chmod(0o700)


def test_on_a_nearly_full_disk_only_a_task_that_has_written_much_is_stopped(tmp_path, free):
    disk = watch(tmp_path, 2**40)
    free.f_bavail = MIB
    disk.check()
    with (tmp_path / "large").open("wb") as file:
        file.writelines([bytes(MIB)] * (RESERVE_BYTES // MIB + 1))

    with pytest.raises(OverLimit, match="nearly full"):
        disk.check(now=True)
    (tmp_path / "large").unlink()


def test_a_subagent_or_check_that_writes_too_much_or_suspends_the_watch_fails(coder, model, task_file):
    def shell(goal, command):
        model.script(goal, call("terminal", command=command), say("Done."))
        return {"id": goal.lower(), "goal": goal}

    coder.settings(subagents={"disk": "8m"})
    tasks = [
        shell("Suspend", "read -r runner _ </proc/1/task/1/children; kill -STOP $runner; sleep 100"),
        shell("Fill", "head -c 5M /dev/zero >one; head -c 5M /dev/zero >/scratch/two; sleep 100"),
        {**shell("Check", "head -c 5M /dev/zero >/scratch/fits"), "check": "head -c 9M /dev/zero >large"},
    ]

    report = coder.json("fanout", task_file(*tasks), "--concurrency=3", code=1)

    results = {task["id"]: task for task in report["tasks"]}
    assert all(one["status"] == "failed" and SETTING in one["reason"] for one in results.values()), results
    assert "stopped measuring" in results["suspend"]["reason"]
    assert "more than 8.0 MiB" in results["fill"]["reason"]
    assert results["check"]["answer"].strip() == "Done."
    assert not coder.containers("label=hermesctl.run")
