import json

import pytest

from driver import needs_two_slots, plant
from orchestrator.runs import delegation
from standins import call, say

TOOL = "mcp__subagents__"
TASK = {"goal": "Count", "context": "The workspace holds a file named given.txt.", "done_when": "Counted."}


@needs_two_slots
def test_a_chat_message_fans_out_five_tasks_beside_a_command_within_one_cap(coder, model, task_file):
    plant(coder.workspace("coder"), {"given.txt": "GIVEN"})
    tasks = [{**TASK, "id": f"part{number}", "goal": f"Subtask {number}."} for number in range(5)]
    for number in range(4):
        model.script(f"Subtask {number}.", say(f"Result {number}.", delay=4))
    model.script("Subtask 4.", call("terminal", command="cp given.txt made.txt"), "Result 4.")
    model.script("Beside", say("Done.", delay=4))
    wait = call(f"{TOOL}wait_for_run", run="{match:(\\d{8}-\\d{6}-\\w+)}", seconds=300)
    apply = call("terminal", command="git apply {match:(/workspace/[\\w./-]+patch)} && cat made.txt")
    model.script("Split this", call(f"{TOOL}start_tasks", tasks=tasks), wait, apply, "{tool_result}")
    thin = [{**TASK, "goal": "Fix that error from before", "context": "See above."}]
    model.script("Hand it off", call(f"{TOOL}start_tasks", tasks=thin), "{tool_result}")
    coder.ok("up")

    beside = coder.spawn("fanout", task_file(*["Beside"] * 3, toolsets=[]))
    assert "GIVEN" in coder.ask("coder", "Split this among subagents")

    assert beside.wait() == 0
    last = model.requests("Split this")[-1]["body"]
    assert all(f"Result {number}." in json.dumps(last["messages"]) for number in range(5))
    assert "delegate_task" not in {tool["function"]["name"] for tool in last["tools"]}
    assert 2 <= model.peak("This brief is all that you know") <= 3
    assert sorted(run["total"] for run in coder.json("runs", "list")) == [3, 5]
    assert "write out what it refers to" in coder.ask("coder", "Hand it off")

    coder.kill_supervisor()
    assert "supervisor is not running" in coder.ask("coder", "Hand it off")
    coder.ok("up")
    assert "too thin" in coder.ask("coder", "Hand it off")


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"image": "other"}, "a task cannot set image"),
        ({"setup": "id"}, "a task cannot set setup"),
        ({"network": "profile"}, "more than the user gives"),
        ({"profile": "reviewer"}, "you may name only coder"),
        ({"files": ["../data/.env"]}, "should be a path inside the workspace"),
        ({"files": ["/workspace/none"]}, "none does not exist in /workspace"),
        ({"context": ""}, "context: missing"),
    ],
)
def test_a_caller_chooses_no_image_host_path_or_profile_of_its_own_accord(hermes, change, refusal):
    hermes.create("coder")
    hermes.create("reviewer")

    reply = delegation.answer_call(
        hermes.store,
        hermes.runtime,
        "coder",
        {"tool": "start_tasks", "arguments": {"tasks": [TASK | change]}},
    )

    assert refusal in reply["error"]
    assert str(hermes.root) not in reply["error"]


def test_a_profile_that_the_config_allows_may_be_named(hermes):
    hermes.create("coder")
    hermes.create("reviewer")
    hermes.append("coder", "../profile.toml", 'profiles = ["reviewer"]')  # in the template's [delegation]
    request = {"tool": "start_tasks", "arguments": {"tasks": [TASK | {"profile": "reviewer"}]}}

    assert (
        "'reviewer' has no model"
        in delegation.answer_call(hermes.store, hermes.runtime, "coder", request)["error"]
    )
