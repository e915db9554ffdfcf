"""`run`, `runs diff`, `runs show RUN TASK`, and what a run's report says."""

import itertools
import json
import os
import pty
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from driver import MODEL_KEY, plant, tree
from fake.subagents import writing
from orchestrator.web.pages import render_page

pytestmark = pytest.mark.slow


def edit_app(work):
    work.files["app.py"] = "new\n"
    work.answer("I changed app.py.")


@pytest.fixture
def here(coder, project):
    """The command, run in the project's folder."""
    outside, coder.folder = coder.folder, project
    coder.engine.subagent = edit_app
    yield coder
    coder.folder = outside


@pytest.fixture
def patch(here):
    """The patch file of a finished task."""
    return Path(here.json("run", "Renew it")["tasks"][0]["patch"])


def on_terminal(hermes, *arguments, pager="cat"):
    ours, theirs = pty.openpty()
    env = hermes.env | {"PAGER": pager, "TERM": "xterm"}
    process = hermes.spawn(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):
        while piece := screen.read(65536):
            shown += piece
    assert process.wait() == 0, shown
    return shown.decode()


def piped(hermes, *arguments):
    return hermes.spawn("runs", "diff", *arguments, text=False).communicate()[0]


def test_a_goal_alone_runs_on_the_current_folder(here, project):
    said = here.ok("run", "Renew it").stdout
    assert tree(project) == {"app.py": b"old\n"}

    here.ok(*said.partition("To apply the changes: ")[2].split()[1:])

    assert tree(project) == {"app.py": b"new\n"}


def test_run_gives_the_json_of_fanout(here, tasks):
    one, many = here.json("run", "Renew it"), here.json("fanout", tasks("a"))

    assert one.keys() == many.keys()
    assert one["tasks"][0].keys() == many["tasks"][0].keys()


def test_a_dry_run_shows_the_flags_in_the_brief_and_what_the_task_gets(here, project):
    flags = ("--context", "CONTEXT", "--done-when", "DONE", "--check", "CHECK", "--file", project / "app.py")

    (task,) = here.json("run", "GOAL", *flags, "--dry-run")["tasks"]

    assert all(word in task["brief"] for word in ("GOAL", "CONTEXT", "DONE", "CHECK", "- app.py"))
    assert str(project) in task["inputs"][0]
    assert task["inputs"][0] in here.ok("run", "GOAL", "--dry-run").stdout


def test_a_thin_brief_gets_one_warning_for_all_attempts(here):
    said = here.ok("run", "Fix that error from before", "--attempts", 3, "--dry-run").stderr

    assert said.count("has seen no conversation") == 1


@pytest.mark.parametrize(
    "flag", ["--timeout=soon", "--file=gone.py", "--file=../x", "--check=", "--skill=no", "--mount=nowhere"]
)
def test_an_error_names_the_flag(here, flag):
    said = here.refused("run", "Renew it", flag, code=2)

    assert f"  {flag.partition('=')[0]}: " in said
    assert "task '" not in said


def test_a_folder_with_no_history_is_refused_in_terms_of_the_flag(here):
    assert "or go without history" in here.refused("run", "Renew it", "--history")


@pytest.mark.parametrize("name", ["run", "pair"])
def test_the_home_folder_is_no_project(coder, name):
    assert "is your home folder" in coder.refused(name, "Tidy up", cwd=coder.home, code=2)


def test_attempts_that_pass_come_first_and_one_is_enough(here):
    def subagent(work):
        work.files["app.py"] = "good\n" if next(turns) == 2 else "bad\n"
        work.answer("Done.")

    turns, here.engine.subagent = itertools.count(), subagent

    said = here.ok("run", "Renew it", "--attempts", 3, "--check", "grep -q good app.py").stdout

    report = here.json("runs", "show")
    assert [task["status"] for task in report["tasks"]] == ["succeeded", "check-failed", "check-failed"]
    assert f"runs apply {report['run']} {report['tasks'][0]['id']}" in said


def test_attempts_fail_if_none_passes(here):
    assert here.run("run", "Renew it", "--attempts", 2, "--check", "grep -q good app.py").returncode == 1


def test_attempts_are_not_piped_as_one_patch(here):
    here.ok("run", "Renew it", "--attempts", 2)

    assert "Name one" in here.refused("runs", "diff", code=2)


def test_a_success_that_changed_nothing_and_had_no_check_is_marked_once(here):
    here.engine.subagent = lambda work: work.answer("It was fine.")

    done = here.ok("run", "Renew it")

    assert "(changed nothing, no check)" in done.stdout
    assert "task-1: succeeded" not in done.stderr
    assert here.json("runs", "show")["tasks"][0]["changed"] is False


def test_every_report_says_how_to_answer_a_blocked_task(here, patch):
    patch.with_name("result.json").write_text(json.dumps({"status": "blocked", "reason": "Which file?"}))
    run = here.json("runs", "show")["run"]

    reports = here.ok("runs", "show").stdout, render_page(here.app, f"run-{run}")

    for text in reports:
        assert "Which file?" in text
        assert "0 of 1 succeeded, 1 blocked" in text
        assert f"runs continue {run} task-1" in text


def test_one_task_is_shown_whole(here):
    here.engine.subagent = lambda work: work.answer("word " * 1000 + "END")
    here.run("run", "Renew it", "--check", "grep -q good app.py")

    said = here.ok("runs", "show", "last", "task-1").stdout

    assert "END" in said
    assert "app.py lacks good" in said


def test_an_earlier_version_can_be_read(here, patch):
    first = shutil.copytree(patch.parent, patch.parent / "versions/1")
    patch.with_name("result.json").write_text(json.dumps({"status": "succeeded", "version": 2}))
    patch.unlink()

    assert piped(here, "--version", 1) == (first / patch.name).read_bytes()
    assert "--version 1" in here.ok("runs", "show", "last", "task-1").stdout
    assert "its latest is 2" in here.refused("runs", "diff", "--version", 3)


def test_a_diff_leaves_out_the_tasks_that_did_not_succeed(here, tasks):
    here.run("fanout", tasks("a", {"id": "b", "check": "grep -q good app.py"}))

    assert [task["id"] for task in here.json("runs", "diff")["tasks"]] == ["a"]
    assert [task["id"] for task in here.json("runs", "diff", "last", "b")["tasks"]] == ["b"]


@pytest.fixture
def odd_patch(patch, tmp_path):
    """What git writes for a rename, a deletion, a binary file, and text that is not plain."""
    repo = plant(tmp_path / "odd", {"old name": "kept\n", "gone": "-- dashes\n"})
    subprocess.run("git init -q && git add .", shell=True, cwd=repo, check=True)
    before = subprocess.check_output(["git", "write-tree"], cwd=repo).strip()
    (repo / "old name").rename(repo / "新 name")
    (repo / "gone").unlink()
    (repo / "image").write_bytes(bytes(range(256)))
    (repo / "text").write_bytes(b"caf\xe9\r\n\x1b]0;title\x07\xe2\x80\xae\n")
    subprocess.run(["git", "add", "."], cwd=repo, check=True)
    patch.write_bytes(
        subprocess.check_output(["git", "diff", "--cached", "--binary", "-M", before], cwd=repo)
    )
    return patch


def test_a_piped_diff_is_the_exact_patch(here, odd_patch):
    assert piped(here) == odd_patch.read_bytes()


def test_a_stat_names_each_kind_of_change(here, odd_patch):
    assert here.ok("runs", "diff", "--stat").stdout.splitlines() == [
        "task-1: 4 files, +2 -1",
        "  deleted   +0 -1   gone",
        "  added     binary  image",
        "  added     +2 -0   text",
        "  renamed   +0 -0   old name -> 新 name",
    ]


def test_a_terminal_gets_colours_in_a_pager_and_no_control_character_of_the_patch(here, odd_patch):
    shown = on_terminal(here, "runs", "diff", pager="sed s/^/paged:/")

    assert "paged:\x1b[92m+caf\\xe9\\r" in shown
    assert r"+\x1b]0;title\x07\u202e" in shown
    assert "literal" not in shown


def test_a_secret_is_masked_on_a_terminal_and_piped_only_when_allowed(here):
    def subagent(work):
        work.files["app.py"] = f"key = {MODEL_KEY}\n"
        work.answer("Done.")

    here.engine.subagent = subagent
    here.ok("run", "Renew it")

    assert "+key = [redacted]" in on_terminal(here, "runs", "diff")
    assert "--allow-secrets" in here.refused("runs", "diff")
    assert MODEL_KEY.encode() in piped(here, "--allow-secrets")


def test_a_key_that_moved_to_the_relay_is_still_a_tasks_secret(here):
    here.ok("keys", "move", "coder")
    here.engine.subagent = writing({"app.py": f"key = {MODEL_KEY}\n"}, f"I found {MODEL_KEY}.")

    [task] = here.json("run", "Renew it")["tasks"]

    assert task["answer"] == "I found [redacted]."
    assert "--allow-secrets" in here.refused("runs", "apply", "last")


def test_a_pair_works_on_the_current_folder_and_keeps_the_reviewers_words(here):
    review = 'Neat, though the name is odd.\n{"verdict": "approve"}'
    here.create("reviewer")
    here.engine.subagent = lambda work: work.answer(review) if work.is_read_only else edit_app(work)

    report = here.json("pair", "Renew it", "--coder", "coder")

    assert report["review"] == review
    assert review in Path(report["report"]).read_text()
    assert [task["id"] for task in here.json("runs", "diff")["tasks"]] == ["code-1"]


def test_the_diff_of_an_approved_pair_is_not_a_rejected_round(coder, project):
    verdicts = iter(("reject", "approve"))

    def take_turns(work):
        if work.is_read_only:
            return work.answer(f'{{"verdict": "{next(verdicts)}", "findings": ["It was right before."]}}')
        work.files["app.py"] = "old\n" if "Your earlier try" in work.brief else "wrong\n"
        return work.answer("Done.")

    coder.create("reviewer")
    coder.engine.subagent = take_turns
    assert coder.json("pair", "a", "--repo", project)["patch"] is None

    assert [task["id"] for task in coder.json("runs", "diff")["tasks"]] == []
