"""Fan-out and the cap."""

import threading
import time
from collections import Counter

import pytest

from driver import tree
from standins import eventually


def by_id(report):
    return {task["id"]: task for task in report["tasks"]}


def write_own_file(work):
    work.files[f"{work.goal}.txt"] = f"{work.goal}\n"
    work.answer(f"I wrote {work.goal}.")


def meeting_in_groups(size):
    """A subagent that ends only while `size` are at work together."""
    barrier = threading.Barrier(size, timeout=30)

    def subagent(work):
        barrier.wait()
        work.answer("Done.")

    return subagent


def test_patches_land_only_on_apply(coder, tasks, project):
    coder.engine.subagent = write_own_file

    report = coder.json("fanout", tasks("a", "b"))
    assert [task["answer"] for task in report["tasks"]] == ["I wrote a.", "I wrote b."]
    assert list(tree(project)) == ["app.py"]

    coder.ok("runs", "apply", report["run"])
    assert tree(project) == {"app.py": b"old\n", "a.txt": b"a\n", "b.txt": b"b\n"}
    assert coder.engine.leftovers() == []


def test_a_task_starts_from_the_patch_and_the_answer_of_one_that_it_needs(coder, tasks):
    def subagent(work):
        if work.goal == "a":
            write_own_file(work)
        else:
            work.answer(f"{work.files['a.txt'].strip()}, {'I wrote a.' in work.brief}")

    coder.engine.subagent = subagent

    report = coder.json("fanout", tasks({"id": "b", "needs": ["a"]}, "a"))

    assert by_id(report)["b"]["answer"] == "a, True"


@pytest.mark.parametrize(
    ("subagent", "status", "reason"),
    [
        (lambda work: work.fail("HTTP 500"), "failed", "HTTP 500"),
        (lambda work: work.answer(""), "failed", "empty reply"),
        (lambda work: work.time_out(), "timed-out", "passed its deadline"),
        (lambda work: work.lose_container(), "failed", "its container"),
        (lambda work: work.answer_and_lose_container("Done."), "failed", "container"),
    ],
    ids=["model-error", "empty", "timeout", "lost", "lost-before-its-patch"],
)
def test_a_task_that_goes_wrong_says_why_and_holds_back_those_that_need_it(
    coder, tasks, subagent, status, reason
):
    coder.engine.subagent = subagent

    results = by_id(coder.json("fanout", tasks("a", {"id": "b", "needs": ["a"]}), code=1))

    assert results["a"]["status"] == status
    assert reason in results["a"]["reason"]
    assert results["b"]["status"] == "skipped"
    assert coder.engine.leftovers() == []


def test_a_container_that_stops_answering_is_removed_after_its_deadline(coder, tasks):
    def hang(work):
        while not work.is_removed(within=0.02):
            coder.clock.sleep(600)

    coder.engine.subagent = hang

    [task] = coder.json("fanout", tasks("a"), code=1)["tasks"]

    assert "stopped answering" in task["reason"]
    assert coder.engine.leftovers() == []


def test_a_check_decides_on_the_patched_copy(coder, tasks):
    coder.engine.subagent = write_own_file
    checks = {"a": "grep -q a a.txt", "b": "grep -q a a.txt", "c": "sleep 9999"}

    report = coder.json("fanout", tasks(*({"id": name, "check": checks[name]} for name in checks)), code=1)

    assert [task["status"] for task in report["tasks"]] == ["succeeded", "check-failed", "check-failed"]


def test_a_429_slows_the_run_down(coder, tasks):
    def subagent(work):
        work.throttle()
        work.answer("Done.")

    coder.engine.subagent = subagent

    assert "slowing down to 1 at once" in coder.ok("fanout", tasks("a")).stderr


def test_a_run_works_up_to_the_cap_and_no_further(coder, tasks):
    coder.engine.subagent = meeting_in_groups(3)

    coder.ok("fanout", tasks(*"abcdefghi"), "--concurrency", 3)

    assert coder.engine.most_working == 3


def test_more_than_the_cap_is_refused(coder, tasks):
    assert "cap of 1 to 3" in coder.refused("fanout", tasks("a"), "--concurrency", 4)


def test_two_runs_share_one_cap(coder, tasks):
    go_on, engine = threading.Event(), coder.engine
    engine.subagent = lambda work: go_on.wait(60) and work.answer("Done.")
    commands = [coder.start("fanout", tasks(*"ab", name=name), "--concurrency", 2) for name in ("one", "two")]

    eventually(lambda: len(engine.containers()) == 4 and len(engine.working) >= 3, pause=0.01)
    time.sleep(0.2)  # in which a fourth would begin
    go_on.set()
    for command in commands:
        command.join()

    assert [command.exitcode for command in commands] == [0, 0]
    assert engine.most_working == 3


def test_what_a_killed_run_left_is_swept_and_a_resume_repeats_no_finished_task(coder, tasks):
    tries, engine = Counter(), coder.engine

    def subagent(work):
        tries[work.goal] += 1
        if tries == {"a": 1, "b": 1}:
            with engine.lock:  # so that the container does not end by itself first
                command.kill()
                work.lose_container()
        else:
            work.answer("Done.")

    engine.subagent = subagent
    command = coder.start("fanout", tasks("a", {"id": "b", "needs": ["a"]}))
    command.join()
    assert eventually(lambda: engine.volumes({}))

    coder.ok("runs", "resume", "last")

    assert tries == {"a": 1, "b": 2}
    assert engine.leftovers() == []
