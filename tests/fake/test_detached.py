"""Runs that nobody watches: --detach, `runs wait`, `runs attach` and alerts."""

import threading

import pytest

from driver import MODEL_KEY
from fake.subagents import add_a_line
from inbox import inbox  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def gate(coder):
    """Subagents work only once this is set."""
    opened = threading.Event()
    coder.engine.subagent = lambda work: opened.wait(30) and add_a_line(work)
    return opened


@pytest.mark.parametrize("back", ["wait", "attach"])
def test_a_detached_run_is_found_again(coder, tasks, gate, back):
    run = coder.json("fanout", tasks("a"), "--detach")["run"]
    assert "is still going" in coder.refused("runs", "wait", run, "--timeout", 0)

    gate.set()

    assert coder.json("runs", back, run)["tasks"][0]["answer"] == "I added a."


def test_a_wait_exits_as_the_command_that_was_detached_would_have(coder, tasks):
    coder.engine.subagent = lambda work: work.fail("HTTP 500") if work.goal == "b" else add_a_line(work)
    coder.ok("fanout", tasks("a", "b"), "--detach")
    assert coder.run("runs", "wait").returncode == 1

    coder.ok("runs", "continue", "last", "a", "More.", "--detach")

    assert coder.json("runs", "wait")["tasks"][0]["version"] == 2


def test_a_follow_up_is_refused_before_it_detaches(chain):
    assert "no task 'c'" in chain.refused("runs", "retry", "last", "c", "--detach")
    assert "checkout" in chain.refused("runs", "retry", "last", "a", "--onto", "main", "--detach")


def test_a_wait_gives_the_failure_of_a_run_that_could_not_begin(coder, tasks):
    coder.ok("fanout", tasks({"id": "a", "image": "nowhere:1"}), "--detach")

    assert "nowhere:1" in coder.refused("runs", "wait")
    assert "nowhere:1" in coder.refused("runs", "wait")


@pytest.mark.parametrize("is_on", [True, False])
def test_alerts_tell_of_a_question_and_of_the_end_if_asked_to(coder, tasks, inbox, is_on):  # noqa: F811
    coder.settings(supervisor={"alerts": [inbox.url], "alert_runs": is_on})
    coder.engine.subagent = lambda work: work.answer(f"BLOCKED: Which port? I have {MODEL_KEY}.")

    run = coder.json("fanout", tasks("a"), code=1)["run"]

    titles = [f"Run {run}: task 'a' has a question", f"Run {run}: 0 of 1 succeeded"]
    assert [alert["title"] for alert in inbox.alerts] == titles * is_on
    assert all(MODEL_KEY not in alert["message"] for alert in inbox.alerts)
