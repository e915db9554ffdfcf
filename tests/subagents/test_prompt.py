"""What the real agent tells a subagent's model, and whether that is true."""

import json

import pytest

from driver import plant
from images.subagent.prompt import shorten
from standins import call

PROJECT = {"pyproject.toml": "", "a.py": "x = 1\n"}
CODING_TOOLS = {"patch", "process", "read_file", "search_files", "skill_view", "terminal", "write_file"}
UNTRUE = ("skill_manage", "as a skill", "cron", "profile", "no canonical test", "`todo`", "`hermes-agent`")


@pytest.mark.parametrize("name", ["scripted", "gpt-4.1"])  # the agent has more advice for some models
def test_a_coders_request_is_short_and_speaks_only_of_what_it_has(live, model, task_file, tmp_path, name):
    live.create("coder", "--template", "coder", model=model)
    plant(tmp_path / "repo", PROJECT)
    model.script("Raise x", call("write_file", path="a.py", content="x = 2\n"), "Raised.")

    live.ok("fanout", task_file({"goal": "Raise x", "check": "grep 2 a.py"}, workspace="repo", model=name))

    first, last = (request["body"] for request in model.requests("Raise x"))
    system, brief = (message["content"] for message in first["messages"])
    assert len(system) + len(json.dumps(first["tools"])) <= 18_000
    assert {tool["function"]["name"] for tool in first["tools"]} >= CODING_TOOLS
    assert [words for words in UNTRUE if words in json.dumps(last).lower()] == []
    for words in ("# Coder", "fix-a-bug", "/workspace is a git repository"):
        assert words in system
    assert "grep 2 a.py" in brief


def test_the_agents_shells_and_the_check_have_the_same_tools_and_repository(
    coder, model, task_file, tmp_path
):
    plant(tmp_path / "repo", PROJECT)
    look = 'echo "$PATH" >{0}.path; git log --format=%s >{0}.log'.format
    wait = "until test -s behind.log; do sleep 0.1; done"
    model.script(
        "Look",
        call("terminal", command=look("behind"), background=True),
        call("terminal", command=f"{wait}; {look('front')}; git add .; git commit -qm Mine"),
        "Looked.",
    )
    same = 'grep "^$PATH:" $one.path && git log --format=%s | cmp - $one.log'
    check = f"set -e; for one in front behind; do {same} || exit 1; done; git status --short | grep front.log"

    (task,) = coder.json("fanout", task_file({"goal": "Look", "check": check}, workspace="repo"))["tasks"]
    coder.ok("runs", "apply", "last")

    assert task["status"] == "succeeded"
    assert (tmp_path / "repo/front.log").read_text() == "The project as it was given\n"


def test_a_reviewer_sees_the_patch_with_git(coder, model, tmp_path):
    coder.create("reviewer", model=model)
    repo = plant(tmp_path / "repo", PROJECT)
    model.script("Raise x", call("write_file", path="a.py", content="x = 2\n"), "Raised.")
    model.script("Review the patch", call("terminal", command="git diff --stat"), '{"verdict": "approve"}')

    coder.ok("pair", "Raise x", "--repo", repo)

    assert "a.py | 2 +-" in model.requests("Review the patch")[-1]["body"]["messages"][-1]["content"]


def test_a_check_that_cannot_start_fails_its_task_before_any_model_call(coder, model, task_file):
    (task,) = coder.json("fanout", task_file({"goal": "Work", "check": "python3 -m pytest -q"}), code=1)[
        "tasks"
    ]

    assert (task["status"], model.requests()) == ("failed", [])
    assert "`python3` has no module `pytest`. Install it with `setup`" in task["reason"]


@pytest.mark.parametrize(
    "holding",
    [
        lambda text: {"system": [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]},
        lambda text: {"instructions": text},
        lambda text: {"messages": [{"role": "developer", "content": text}]},
    ],
    ids=["anthropic", "responses", "chat"],
)
def test_only_the_system_prompt_is_shortened_in_each_protocol(holding):
    text = "Soul.\n\nActive Hermes profile: default. Others.\n\nModel: m"
    brief = {"messages": [{"role": "user", "content": text}]}

    assert shorten(brief | holding(text)) == {"request": brief | holding("Soul.\n\nModel: m")}
