"""What counts as landed: across resumes, follow-ups, the user's own git, and the three ways to land."""

import shlex

import pytest

from driver import plant, tree
from fake.subagents import add_a_line, by_id

pytestmark = pytest.mark.slow


def write_the_goal(work):
    work.files["app.py"] = f"{work.goal}\n"
    work.answer("Done.")


@pytest.fixture
def two_attempts(git, project, coder):
    numbers = iter("12")

    def add_a_file(work):
        work.files[f"try-{next(numbers)}.txt"] = "tried\n"
        work.answer("Done.")

    coder.engine.subagent = add_a_file
    coder.ok("run", "a", "--repo", project, "--attempts", 2)
    return coder


def test_a_resumed_task_lands_although_its_unfinished_work_was_applied(coder, tasks, project):
    def begin(work):
        work.files["a.txt"] = "begun\n"
        work.time_out()

    def finish(work):
        work.files |= {"a.txt": "begun\n", "rest.txt": "finished\n"}
        work.answer("Done.")

    coder.engine.subagent = begin
    coder.run("fanout", tasks("a"))
    coder.ok("runs", "apply", "last", "a")
    coder.engine.subagent = finish
    coder.ok("runs", "resume", "last", "--failed")

    said = coder.ok("runs", "apply", "last").stdout

    assert "rest.txt" in tree(project), said


def test_a_dependant_that_was_named_while_outdated_lands_once_it_has_run_again(chain, project):
    chain.run("runs", "continue", "last", "a", "two")
    chain.run("runs", "apply", "last", "b")
    chain.ok("runs", "resume", "last")

    said = chain.ok("runs", "apply", "last").stdout

    assert "b.txt" in tree(project), said


def test_a_retry_gets_the_patch_that_it_needs_after_the_user_has_undone_it(git, chain):
    chain.ok("runs", "apply", "last", "a")
    git("clean", "-fq")
    chain.engine.subagent = lambda work: work.answer(" ".join(work.files))

    retried = by_id(chain.json("runs", "retry", "last", "b"))["b"]

    assert "a.txt" in retried["answer"]


def test_a_retried_task_lands_after_a_needed_patch_was_undone(git, project, coder, tasks):
    coder.engine.subagent = write_the_goal
    coder.ok("fanout", tasks("a", {"id": "b", "needs": ["a"]}))
    coder.ok("runs", "apply", "last")
    git("checkout", ".")

    coder.ok("runs", "retry", "last", "b")
    coder.ok("runs", "apply", "last", "--again")

    assert (project / "app.py").read_text() == "b\n"


def test_a_second_attempt_is_not_committed_beside_one_that_was_applied(git, project, two_attempts):
    two_attempts.ok("runs", "apply", "last", "attempt-1")

    two_attempts.run("runs", "apply", "last", "attempt-2", "--commit")

    assert len(list(project.glob("try-*"))) == 1


def test_a_second_attempt_is_not_applied_beside_one_whose_branch_was_merged(git, project, two_attempts):
    two_attempts.ok("runs", "apply", "last", "attempt-1", "--branch", "work")
    git("merge", "-q", "work")

    two_attempts.run("runs", "apply", "last", "attempt-2")

    assert len(list(project.glob("try-*"))) == 1


def test_a_task_whose_branch_was_merged_does_not_land_again(git, project, coder, tasks):
    coder.engine.subagent = add_a_line
    coder.ok("fanout", tasks("a", "b"))
    coder.ok("runs", "apply", "last", "a", "--branch", "work")
    git("merge", "-q", "work")
    plant(project, {"a.txt": "polished\n"})

    assert coder.json("runs", "apply", "last")["tasks"] == ["b"]


def test_the_check_of_a_commit_includes_a_task_that_was_applied_and_committed_by_hand(git, coder, tasks):
    def work_on(work):
        work.files["app.py" if work.goal == "b" else "a.txt"] = "new\n"
        work.answer("Done.")

    coder.engine.subagent = work_on
    coder.ok("fanout", tasks({"id": "a", "check": "grep -q old app.py"}, "b"))
    coder.ok("runs", "apply", "last", "a")
    git("add", ".")
    git("commit", "-qm", "By hand")
    assert "lacks old" in coder.refused("runs", "apply", "last", "b", "--check")

    assert "lacks old" in coder.refused("runs", "apply", "last", "b", "--check", "--commit")


def test_a_version_that_takes_a_landed_one_back_is_offered(coder, project):
    def take_back(work):
        del work.files["a.txt"]
        work.answer("I took it back.")

    coder.engine.subagent = add_a_line
    coder.ok("run", "a", "--repo", project)
    coder.ok("runs", "apply", "last")
    coder.engine.subagent = take_back
    coder.ok("runs", "continue", "last", "task-1", "Take it back.")
    assert coder.json("runs", "apply", "last", "--dry-run")["files"] == ["a.txt"]

    assert "To apply" in coder.ok("runs", "show").stdout


def test_a_landed_dependant_of_a_retried_task_is_retried_before_it_is_continued(chain):
    chain.ok("runs", "apply", "last")
    chain.ok("runs", "retry", "last", "a")

    assert "runs retry" in chain.refused("runs", "continue", "last", "b", "two")
    chain.ok("runs", "apply", "last", "a")
    chain.ok("runs", "retry", "last", "b")
    chain.ok("runs", "continue", "last", "b", "two")


def test_a_conflict_in_another_folder_advises_a_new_run_since_a_retry_would_not_see_it(
    coder, tasks, tmp_path
):
    coder.engine.subagent = write_the_goal
    coder.ok("fanout", tasks("a", "b"))
    other = plant(tmp_path / "other", {"app.py": "old\n"})

    first, then = coder.refused("runs", "apply", "last", "--to", other).splitlines()[-2:]
    coder.ok(*shlex.split(first.partition("Land the others: ")[2])[1:])

    assert tree(other) == {"app.py": b"a\n"}
    assert then.strip() == f"Then start a new run for 'b' in {other}."
    assert "runs retry" not in coder.refused("runs", "apply", "last", "b", "--to", other)
