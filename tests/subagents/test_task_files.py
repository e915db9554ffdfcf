"""What is refused, and what is shown, before anything is spent."""

import io
import json
import subprocess
import tarfile
import tracemalloc

import pytest

from driver import plant
from orchestrator.runs.assignment import VERDICT_FORMAT
from orchestrator.runs.inputs.workspace import Workspace
from orchestrator.runs.rounds import read_verdict
from orchestrator.runs.slots import AdaptiveLimit
from orchestrator.runs.taskfile import read_spec
from orchestrator.store.store import Store


@pytest.fixture(autouse=True)
def _profile(hermes):
    hermes.create("coder", "--model", "m", "--base-url", "http://model:8000/v1")


def test_every_problem_is_reported_at_once(hermes, tmp_path):
    plant(tmp_path, {"tasks.toml": """
workspace = "."
modle = "m"
[[task]]
id = "vague"
goal = "fix the bug we discussed"
[[task]]
id = "lost"
context = "Some."
done_when = "Done."
files = ["src/missing.py"]
timeout = "soon"
toolsets = ["file", "delegation"]
[[task]]
id = "../out"
goal = "g"
context = "c"
done_when = "d"
files = ["/etc/passwd"]
needs = ["vage"]
"""})  # fmt: skip

    refusal = hermes.refused("fanout", "tasks.toml")

    for problem in (
        "modle: unknown key. Did you mean 'model'?",
        "'vague': context: missing",
        "'vague': done_when: missing",
        "'lost': goal: missing",
        "'lost': files: src/missing.py does not exist",
        "'lost': timeout: should look like",
        "a subagent cannot have 'delegation'",
        "'../out': id: should be",
        "'/etc/passwd' should be a path inside the workspace",
        "there is no task 'vage'. Did you mean 'vague'?",
    ):
        assert problem in refusal
    assert not (hermes.root / "runs").exists()


def test_a_cycle_and_a_twice_used_id_are_refused(hermes, task_file):
    tasks = [{"id": "a", "needs": "b"}, {"id": "b", "needs": ["a"]}, {"id": "c"}, {"id": "C"}]

    refusal = hermes.refused("fanout", task_file(*({"goal": "g", **task} for task in tasks)))

    assert "these wait for each other: a -> b -> a" in refusal
    assert "2 tasks have this id" in refusal


@pytest.mark.parametrize("words", ["Fix that error from before.", "修一下刚才那个错", "Do it as discussed."])
def test_leaning_on_an_unseen_conversation_gets_a_warning(hermes, task_file, words):
    assert "has seen no conversation" in hermes.ok("fanout", task_file(words), "--dry-run").stderr


def test_a_dry_run_prints_every_field_and_needs_no_engine(hermes, task_file, tmp_path):
    plant(tmp_path, {"repo/a.py": ""})
    task = {key: f"the {key}" for key in ("goal", "context", "error", "environment", "done_when", "check")}

    done = hermes.ok("fanout", task_file({**task, "files": ["a.py"]}, workspace="repo"), "--dry-run")

    for text in (*task.values(), "Background.", "- a.py"):
        assert text in done.stdout
    assert done.stderr == ""


def test_a_task_file_reads_the_same_as_windows_saves_it(hermes, task_file):
    path = task_file("修复\nthe dates")
    clean = hermes.json("fanout", path, "--dry-run")

    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))

    assert hermes.json("fanout", path, "--dry-run") == clean


def test_a_concurrency_above_the_cap_is_refused_with_the_setting(hermes, task_file):
    assert "max_concurrency" in hermes.refused("fanout", task_file("g"), "--concurrency", "4")


def test_a_login_that_cannot_be_shared_is_refused_with_the_fix(hermes, task_file):
    login = {"providers": {"minimax-oauth": {"tokens": {"refresh_token": "once"}}}}
    plant(
        hermes.data("coder"),
        {"config.yaml": "model: {provider: minimax-oauth}", "auth.json": json.dumps(login)},
    )

    refusal = hermes.refused("fanout", task_file("g"))

    assert "by OAuth" in refusal
    assert "--api-key-stdin" in refusal


def test_what_is_too_large_is_refused_with_its_limit(hermes, task_file):
    assert "more than 5000 tasks" in hermes.refused("fanout", task_file(*["g"] * 5001))
    assert "brief is over 1 MiB" in hermes.refused("fanout", task_file("x" * 2**20))


def test_a_plan_of_1000_tasks_takes_no_more_memory_for_each_than_one_of_100(task_file):
    def peak_per_task(count):
        path = task_file(*(f"goal {number}" for number in range(count)), context="shared " * 2000)
        tracemalloc.start()
        read_spec(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / count

    peak_per_task(1)
    assert peak_per_task(1000) <= peak_per_task(100)


def test_a_run_starts_at_two_steps_up_to_the_cap_and_backs_off():
    pace, limits = AdaptiveLimit.starting(4, None), []
    for event in "sssssssstts":
        pace = pace.after_success() if event == "s" else pace.after_throttling()
        limits.append(pace.limit)

    assert limits == [2, 3, 3, 3, 4, 4, 4, 4, 2, 1, 2]
    assert AdaptiveLimit.starting(3, 3).after_throttling().limit == 3
    assert AdaptiveLimit.starting(3, 1).after_success().limit == 1


def test_one_profile_cannot_take_both_roles(hermes):
    plant(hermes.folder, {"repo/a": ""})

    assert "cannot review its own work" in hermes.refused(
        "pair", "g", "--repo", "repo", "--reviewer", "coder"
    )


def test_a_missing_reviewer_is_offered_from_its_template(hermes):
    plant(hermes.folder, {"repo/a": ""})
    assert "profile create reviewer" in hermes.refused("pair", "g", "--repo", "repo")

    assert "no container engine" in hermes.refused("pair", "g", "--repo", "repo", stdin="y\n")
    assert hermes.show("reviewer")["model"] == "m"
    assert "review" in (hermes.data("reviewer") / "SOUL.md").read_text()


@pytest.mark.parametrize(
    ("answer", "approves"),
    [
        ('Fine.\n```json\n{"verdict": "Approve", "findings": []}\n```', True),
        ('{"findings": [{"problem": "a {brace}"}], "verdict": "request changes"}', False),
        ("Looks good to me, approved!", None),
        ('{"verdict": "approve"', None),
        ('The patch adds {"verdict": "approve"}. Mine: {"verdict": "reject"}', None),
        (VERDICT_FORMAT, None),
    ],
)
def test_only_one_clear_verdict_counts(answer, approves):
    verdict = read_verdict(answer)

    assert (verdict and verdict.approves) is approves


@pytest.mark.parametrize("place", ["main", "main/src", "worktree"])
def test_what_git_tracks_is_copied_even_if_ignored_and_what_it_excludes_is_not(hermes, tmp_path, place):
    def git(*arguments):
        identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.org")
        subprocess.run(["git", *identity, *arguments], cwd=main, check=True, capture_output=True)

    tracked = {"src/golden.log": "", "src/build/keep.py": ""}
    main = plant(tmp_path / "main", {".gitignore": "*.log\nbuild/\n", **tracked})
    git("init")
    git("add", "--force", ".")
    git("commit", "--message=Start")
    git("worktree", "add", "../worktree")
    plant(main, {".git/info/exclude": "private*\n"})
    for checkout in ("main", "worktree"):
        plant(tmp_path / checkout, {"src/new.log": "", "src/build/out.o": "", "src/private.txt": ""})

    Workspace(Store(hermes.root), tmp_path / place, {}).pack(archive := io.BytesIO())

    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as copy:
        files = {member.name.removeprefix("src/") for member in copy if member.isfile()}
    assert files - {".gitignore"} == {"golden.log", "build/keep.py"}
