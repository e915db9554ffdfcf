"""A failed check goes back to its subagent, and a stopped task goes on where it was."""

from pathlib import Path

import pytest

from driver import MODEL_KEY, plant, tree
from fake.subagents import hang, wait_until_running, writing
from standins import eventually

pytestmark = pytest.mark.slow
CHECKED = {"id": "a", "check": "grep -q right app.py"}


@pytest.fixture
def turns(coder):
    """turns(*subagents) has each take one turn. It returns a list of what each was told and found."""
    seen = []

    def script(*subagents):
        left = iter(subagents)

        def subagent(work):
            seen.append((work.brief, len(work.conversation), dict(work.files)))
            next(left)(work)

        coder.engine.subagent = subagent
        return seen

    return script


WRONG, RIGHT = writing({"app.py": "wrong\n"}), writing({"app.py": "right\n"})


def test_a_failed_check_goes_back_with_its_output_to_the_same_conversation_and_files(coder, tasks, turns):
    seen = turns(writing({"app.py": "wrong\n", "new.txt": "kept\n"}), RIGHT)

    [task] = coder.json("fanout", tasks(CHECKED))["tasks"]

    told, messages, files = seen[1]
    assert "app.py lacks right" in told
    assert (messages, files) == (3, {"app.py": "wrong\n", "new.txt": "kept\n"})
    assert (task["repairs"], task["version"], task["usage"]["total_tokens"]) == (1, 1, 200)
    assert "+kept" in Path(task["patch"]).read_text()
    assert Path(task["brief"]).read_text() == seen[0][0]
    assert Path(task["check_log"]).read_text() == ""
    assert "after 1 repair" in coder.ok("runs", "show").stdout


@pytest.mark.parametrize(("keys", "tries"), [({}, 3), ({"repairs": 0}, 1), ({"repairs": 1}, 2)])
def test_repairs_are_limited(coder, tasks, turns, keys, tries):
    seen = turns(*[WRONG] * 5)

    [task] = coder.json("fanout", tasks(CHECKED | keys), code=1)["tasks"]

    assert (task["status"], len(seen)) == ("check-failed", tries)


def test_no_repair_begins_once_the_deadline_is_used_up(coder, tasks, turns):
    seen = turns(WRONG, RIGHT)

    [task] = coder.json("fanout", tasks(CHECKED | {"timeout": 1}), code=1)["tasks"]

    assert (task["status"], len(seen)) == ("check-failed", 1)


def test_a_repair_that_takes_everything_back_leaves_no_patch_and_no_secret(coder, tasks, turns, project):
    plant(project, {"app.py": "right\n"})
    turns(writing({"app.py": f"{MODEL_KEY}\n"}), RIGHT)

    [task] = coder.json("fanout", tasks(CHECKED))["tasks"]

    assert (task["patch"], task["secret_files"]) == (None, [])


def test_a_continued_task_gets_the_output_of_its_failed_check(coder, tasks, turns):
    seen = turns(WRONG, RIGHT)
    coder.run("fanout", tasks(CHECKED | {"repairs": 0}))

    coder.ok("runs", "continue", "last", "a", "Look again.")

    assert seen[1][0].startswith("Look again.\n")
    assert "app.py lacks right" in seen[1][0]


@pytest.mark.parametrize(
    ("files", "marked"),
    [
        ({"tests/test_app.py": "weaker\n"}, ["tests/test_app.py"]),
        ({"expected.txt": "right, now\n"}, ["expected.txt"]),
        ({"src/conftest.py": "skip everything\n"}, ["src/conftest.py"]),
        ({"tests/test_new.py": "more\n", "app.py": "new\n"}, []),
    ],
)
def test_a_success_that_changes_what_its_check_runs_is_marked(coder, tasks, turns, project, files, marked):
    plant(project, {"tests/test_app.py": "strict\n", "expected.txt": "right\n"})
    turns(writing(files))

    done = coder.ok("fanout", tasks({"id": "a", "check": "grep -q right expected.txt"}))

    assert coder.json("runs", "show")["tasks"][0]["check_files"] == marked
    assert ("changed what its check runs" in done.stdout) == bool(marked)


def test_a_resume_goes_on_with_the_conversation_and_the_files(coder, tasks, turns, project):
    seen = turns(WRONG, writing({"app.py": "right\n", "more.txt": "more\n"}))
    coder.run("fanout", tasks(CHECKED | {"repairs": 0}))

    [task] = coder.json("runs", "resume", "last", "--failed")["tasks"]
    coder.ok("runs", "apply", "last")

    told, messages, files = seen[1]
    assert "app.py lacks right" in told
    assert (messages, files) == (3, {"app.py": "wrong\n"})
    assert Path(task["brief"]).read_text() == seen[0][0]
    assert tree(project) == {"app.py": b"right\n", "more.txt": b"more\n"}


def test_a_resume_that_is_killed_loses_nothing_of_the_try_before_it(coder, tasks, turns):
    seen = turns(WRONG, hang, RIGHT)
    coder.run("fanout", tasks(CHECKED | {"repairs": 0}))
    command = coder.start("runs", "resume", "last", "--failed")
    wait_until_running(coder, "a")
    eventually(lambda: len(seen) == 2)
    command.kill()
    command.join()

    coder.ok("runs", "resume", "last")

    assert seen[2][1:] == (3, {"app.py": "wrong\n"})


def test_a_task_whose_container_was_lost_starts_from_its_brief(coder, tasks, turns):
    seen = turns(lambda work: work.answer_and_lose_container("Done."), RIGHT)
    coder.run("fanout", tasks("a"))

    coder.ok("runs", "resume", "last", "--failed")

    assert seen[1] == seen[0]
