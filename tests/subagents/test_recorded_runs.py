"""Showing, applying and pruning runs, on a sample of format 1."""

import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from driver import plant, tree
from orchestrator.runs import delegation
from orchestrator.runs.folder import Run, run_locked

RUN = "20261225-120000-0a1b2c"
SAMPLE = Path(__file__).parents[1] / "samples/run-format-1"
LINES = "".join(f"{number}\n" for number in range(1, 21))


@pytest.fixture
def folder(hermes, tmp_path):
    shutil.copytree(SAMPLE, hermes.root / "runs" / RUN)
    return plant(tmp_path / "project", {"lines.txt": LINES})


def set_patch(hermes, task, text):
    plant(hermes.root / "runs" / RUN / "tasks" / task, {"changes.patch": text})


def new_file(path, content="x", mode="100644"):
    header = f"diff --git a/{path} b/{path}\nnew file mode {mode}\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1 @@\n+{content}\n\\ No newline at end of file\n"


def test_a_run_of_format_1_opens_whole(hermes, folder):
    report = hermes.json("runs", "show", "0a1b")

    assert [(task["id"], task["status"]) for task in report["tasks"]] == [
        ("top", "succeeded"), ("bottom", "succeeded"), ("late", "timed-out"),
    ]  # fmt: skip
    top = report["tasks"][0]
    assert top["answer"] == "Spelt out.\n"
    assert top["usage"]["total_tokens"] == 120
    assert top["seconds"] == 4.0
    assert hermes.ok("runs", "logs", RUN, "top").stdout == "top: > patch\n"


def test_patches_on_one_file_land_together_once_and_keep_its_mode(hermes, folder):
    (folder / "lines.txt").chmod(0o600)
    assert hermes.json("runs", "apply", RUN, "--to", folder, "--dry-run")["files"] == ["lines.txt"]
    assert tree(folder) == {"lines.txt": LINES.encode()}

    done = hermes.ok("runs", "apply", RUN, "--to", folder)

    assert tree(folder) == {"lines.txt": f"one\n{LINES[2:-3]}twenty\n".encode()}
    assert stat.S_IMODE((folder / "lines.txt").stat().st_mode) == 0o600
    assert "did not succeed: late" in done.stderr
    assert "no patch left" in hermes.ok("runs", "apply", RUN, "--to", folder).stdout
    plant(folder, {"lines.txt": LINES})
    assert hermes.json("runs", "apply", RUN, "--to", folder, "--again")["tasks"] == ["top", "bottom"]


def test_a_conflict_names_both_tasks_and_changes_nothing(hermes, folder):
    refusal = hermes.refused("runs", "apply", RUN, "top", "bottom", "late", "--to", folder)

    assert "task 'late' conflicts with 'top' (on lines.txt)" in refusal
    assert tree(folder) == {"lines.txt": LINES.encode()}
    assert [path.name for path in folder.iterdir()] == ["lines.txt"]


def test_a_folder_that_has_changed_since_is_left_alone(hermes, folder):
    plant(folder, {"lines.txt": LINES.replace("20", "mine")})

    assert "does not fit the folder as it is now" in hermes.refused("runs", "apply", RUN, "--to", folder)
    assert (folder / "lines.txt").read_text().startswith("1\n")


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (new_file("../outside/x"), "leaves the folder"),
        (new_file(".git/hooks/pre-commit"), ".git is never changed"),
        (new_file("sub/.GIT/config"), ".git is never changed"),
        (new_file("linked/x"), "lies behind linked"),
        (new_file("keys", "../outside", "120000"), "link that leaves the folder"),
        (new_file("keys", "linked/id", "120000"), "link that leaves the folder"),
    ],
)
def test_a_patch_stays_inside_the_folder_and_out_of_git(hermes, folder, tmp_path, patch, cause):
    outside = plant(tmp_path / "outside", {"id": "mine"})
    (folder / "linked").symlink_to(outside)
    set_patch(hermes, "bottom", patch)

    assert cause in hermes.refused("runs", "apply", RUN, "--to", folder)
    assert sorted(path.name for path in folder.iterdir()) == ["lines.txt", "linked"]
    assert tree(outside) == {"id": b"mine"}
    assert (folder / "lines.txt").read_text() == LINES


def test_a_file_may_become_a_folder_and_a_folder_a_file(hermes, folder):
    def deleted(path):
        header = f"diff --git a/{path} b/{path}\ndeleted file mode 100644\n--- a/{path}\n+++ /dev/null\n"
        return f"{header}@@ -1 +0,0 @@\n-x\n"

    plant(folder, {"a": "x\n", "b/inner": "x\n"})
    set_patch(hermes, "top", deleted("a") + new_file("a/deep/inner") + new_file("b") + deleted("b/inner"))

    hermes.ok("runs", "apply", RUN, "top", "--to", folder)

    assert tree(folder) == {"a/deep/inner": b"x", "b": b"x", "lines.txt": LINES.encode()}


def test_an_agent_sees_no_run_but_its_own(hermes, folder):
    hermes.create("coder")

    for tool in ("read_results", "cancel_run", "wait_for_run"):
        reply = delegation.answer_call(
            hermes.store, hermes.runtime, "coder", {"tool": tool, "arguments": {"run": RUN}}
        )
        assert "you have no run" in reply["error"]


def test_prune_keeps_the_newest(hermes, folder):
    older = RUN.replace("1225", "1224")
    shutil.copytree(SAMPLE, hermes.root / "runs" / older)

    assert hermes.json("runs", "prune", "--keep", "1", "--dry-run")["removed"] == [older]
    hermes.refused("runs", "prune", "--keep", "1")
    hermes.ok("runs", "prune", "--keep", "1", "--yes")

    assert [run["run"] for run in hermes.json("runs", "list")] == [RUN]


def test_a_line_break_in_a_name_starts_no_line_of_output(hermes, folder):
    header = 'diff --git "a/x\\nFORGED" "b/x\\nFORGED"\nnew file mode 100644\n'
    set_patch(hermes, "top", f'{header}--- /dev/null\n+++ "b/x\\nFORGED"\n@@ -0,0 +1 @@\n+x\n')
    apply = ("runs", "apply", RUN, "top", "--to", folder)

    assert hermes.ok(*apply).stdout.splitlines()[1:] == ["  x\\nFORGED"]
    plant(folder, {"x\nFORGED": "mine\n"})
    assert "both sides: x\\nFORGED" in hermes.refused(*apply, "--again")
    assert "y\\nFORGED is not a folder" in hermes.refused("runs", "apply", RUN, "--to", "y\nFORGED")


def test_readers_of_a_lock_never_take_each_other_for_its_holder(hermes, folder):
    run = Run(hermes.root / "runs" / RUN)

    with ThreadPoolExecutor(8) as readers:
        assert not any(readers.map(lambda _: any(run.is_live for _ in range(1000)), range(8)))
    with run_locked(hermes.store, run):
        assert run.is_live
