"""Runs store what is the same in their copies once."""

import io
import json
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from driver import plant
from fake.subagents import add_a_line
from orchestrator.files.tar import add_bytes
from orchestrator.runs import stored
from orchestrator.store.identity import id_of
from orchestrator.store.store import Store

SAMPLES = Path(__file__).parents[1] / "samples"
RUN = "20261225-120000-0a1b2c"
MIB = 2**20


def room(*folders):
    """The bytes that they take on disk, as `du` counts them."""
    stats = (path.lstat() for folder in folders for path in folder.rglob("*"))
    return sum({one.st_ino: one.st_blocks * 512 for one in stats}.values())


def of_runs(hermes):
    return room(*(hermes.root / name for name in ("runs", "pieces", "staging")))


def text(seed, size):
    return random.Random(seed).randbytes(size // 2).hex("\n", 40)


def run_ids(hermes):
    return sorted(path.name for path in (hermes.root / "runs").iterdir())


@pytest.fixture
def working(coder):
    coder.engine.subagent = add_a_line
    return coder


@pytest.mark.slow
def test_ten_runs_with_commits_between_take_little_more_room_than_one(working, tasks, project, git):
    plant(project, {f"src/{n // 50}/{n}.py": text(n, 40_000) for n in range(1000)})
    git("add", ".")
    git("commit", "-m", "Grow")
    git("gc")
    grown = []
    for number in range(10):
        working.ok("fanout", tasks({"id": f"t{number}", "history": True}))
        grown.append(of_runs(working))
        plant(project, {"app.py": f"edit {number}\n"})
        git("commit", "-am", "Edit")

    assert grown[0] > 40 * 10**6
    assert grown[-1] <= 1.2 * grown[0]
    for number, run in list(enumerate(run_ids(working)))[::9]:
        working.ok("runs", "continue", run, f"t{number}", "more")
        working.ok("runs", "apply", run)
        assert (project / f"t{number}.txt").read_text() == f"t{number}\nmore\n"


def test_a_retry_and_the_files_that_tasks_name_are_shared_too(working, tasks, project):
    plant(project, {".gitignore": "data\n", "data/set": text(1, 3 * MIB), "large": text(2, 3 * MIB)})
    working.ok(
        "fanout", tasks({"id": "a", "files": ["data"]}, {"id": "b", "files": ["data"], "needs": ["a"]})
    )

    working.ok("runs", "retry", "last", "a")
    working.ok("runs", "retry", "last", "a")

    assert 6 * MIB < of_runs(working) < 7 * MIB


def test_a_piece_goes_with_the_last_run_that_has_it(working, tasks, project):
    plant(project, {"both": text(1, 2 * MIB), "first": text(2, 2 * MIB)})
    working.ok("fanout", tasks("a"))
    (project / "first").unlink()
    working.ok("fanout", tasks("b"))

    working.ok("runs", "prune", "--keep", 1, "--days", 0, "--yes")

    assert 2 * MIB < of_runs(working) < 3 * MIB
    working.ok("runs", "continue", "last", "b", "more")
    working.ok("runs", "prune", "--keep", 0, "--days", 0, "--yes")
    assert room(working.root / "pieces") == 0


def test_what_a_killed_command_left_goes_with_the_next_run(working, tasks, project):
    plant(project, {"large": text(1, 2 * MIB)})
    working.ok("fanout", tasks("a"))
    (working.root / "runs" / run_ids(working)[0]).rename(working.root / "staging/left")
    (project / "large").unlink()

    working.ok("fanout", tasks("b"))

    assert of_runs(working) < MIB


def test_a_run_needs_no_pool_and_a_damaged_piece_spoils_no_later_run(working, tasks, project):
    working.ok("fanout", tasks("a"))
    for piece in (working.root / "pieces").iterdir():
        piece.write_bytes(b"")
    assert "is missing or damaged" in working.refused("runs", "apply", "last")

    working.ok("fanout", tasks("b"))
    shutil.rmtree(working.root / "pieces")

    working.ok("runs", "apply", "last")
    assert (project / "b.txt").read_text() == "b\n"


@pytest.mark.parametrize("sample", ["run-with-versions", "run-with-pieces"])
def test_a_stored_run_of_each_layout_is_continued_and_landed(working, project, sample):
    plan = shutil.copytree(SAMPLES / sample, working.root / "runs" / RUN) / "plan.json"
    ids = {"coder": id_of(working.store.profile("coder"))}
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"profile_ids": ids}))
    seen = {}
    working.engine.subagent = lambda work: (seen.update(work.files), add_a_line(work))

    working.ok("runs", "continue", RUN, "notes", "third")
    working.ok("runs", "apply", RUN, "notes", "--to", project)

    assert seen["app.py"] == "old\n"
    assert (project / "notes.txt").read_text().endswith("third\n")


@pytest.mark.parametrize(
    "content", [text(1, 16 * MIB).encode(), random.Random(2).randbytes(16 * MIB)], ids=len
)
def test_an_insertion_into_a_large_file_leaves_the_rest_shared(tmp_path, content):
    for name, version in {"old": content, "new": content[:MIB] + b"more" + content[MIB:]}.items():
        with tarfile.open(archive := tmp_path / name, "w", format=tarfile.GNU_FORMAT) as tar:
            add_bytes(tar, "a long name " * 20, version)
            add_bytes(tar, "no lines", bytes(MIB))
        plain = archive.read_bytes()

        stored.share(Store(tmp_path / "store"), archive)

        with tarfile.open(fileobj=io.BytesIO(), mode="w") as outer, stored.open_bytes(archive) as joined:
            stored.add_to(outer, archive)
            assert (outer.getmember(name).size, joined.read()) == (len(plain), plain)
    assert room(tmp_path) < 19 * MIB
