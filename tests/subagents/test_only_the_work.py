"""What the real agent leaves beside its work stays out of the patch, and is named."""

import subprocess
from pathlib import Path

import pytest

from driver import plant
from orchestrator.errors import TooLarge
from orchestrator.runs import transcript
from standins import call


@pytest.fixture
def repo(tmp_path):
    repo = plant(tmp_path / "repo", {"app.ini": "limit = 1\n"})
    start = (
        "git init -q && git add . && git -c user.name=Ada -c user.email=a@example.org commit -qm 'app: start'"
    )
    subprocess.run(start, shell=True, cwd=repo, check=True)
    return repo


def changed(hermes, name):
    (diff,) = hermes.json("runs", "diff", "last", name)["tasks"]
    return [file["path"] for file in diff["files"]]


def test_an_environment_the_notes_and_the_commit_message_are_not_in_the_patch(coder, model, task_file, repo):
    work = "echo 2 > app.ini; python3 -m venv --without-pip tools; echo next > TASK_STATUS.md; "
    work += "mkdir __pycache__; touch __pycache__/a.pyc"
    reply = "Done.\n\n<commit-message>\napp: raise the limit\n</commit-message>"
    for goal in ("Raise it", "Write TASK_STATUS.md"):
        model.script(goal, call("terminal", command=work), reply)

    path = task_file("Raise it", "Write TASK_STATUS.md", workspace=str(repo))
    task, _ = coder.json("fanout", path)["tasks"]

    assert changed(coder, "task-1") == ["app.ini"]
    assert changed(coder, "task-2") == ["TASK_STATUS.md", "app.ini"]
    assert (task["answer"], task["reason"]) == ("Done.", "left out of its patch: TASK_STATUS.md, tools/")
    assert "TASK_STATUS.md, __pycache__/, tools/" in Path(task["log"]).read_text()
    assert Path(task["patch"]).with_name("commit-message.txt").read_text() == "app: raise the limit\n"
    assert len(model.requests("Raise it")) == 2


def test_a_file_over_the_limit_is_named_and_the_rest_is_kept(coder, model, task_file, repo):
    model.script("Dump", call("terminal", command="echo 2 > app.ini; truncate -s 257M dump.bin"), "Done.")

    done = coder.run("fanout", task_file("Dump", workspace=str(repo)))

    assert done.returncode == 1
    assert "its patch lacks files over 256 MiB: dump.bin" in done.stdout
    assert changed(coder, "task-1") == ["app.ini"]


def test_a_patch_that_is_too_large_as_a_whole_names_its_largest_files(tmp_path, monkeypatch):
    monkeypatch.setattr(transcript, "MAX_PATCH_BYTES", 1000)
    sizes = {b"a": 1, b"b": 300, b"c": 200, b"d": 200, b"e": 900}
    chunks = [b"diff --git a/%s b/%s\n+%s\n" % (name, name, b"x" * size) for name, size in sizes.items()]

    with pytest.raises(TooLarge, match="largest files: b, c, d"):
        transcript.save_patch(tmp_path / "changes.patch", chunks, print)
