"""A task key is one field. These show that on `network`, and hold every front end to the fields."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import bundled
from orchestrator.cli.parsing import build_command
from orchestrator.runs.delegation import answer_call, tool_list
from orchestrator.runs.folder import find_run
from orchestrator.runs.spec import Task
from scripts.reference import TOOLS, render_tools

pytestmark = pytest.mark.slow
BRIEF = {"goal": "Fetch it", "context": "All that a stranger needs.", "done_when": "It is done."}


@pytest.fixture
def coder(coder):
    coder.settings(network={"egress": ["a.test", "b.test"]})
    coder.filters = []

    def note(work):
        proxy = coder.engine.box(f"{work.box.spec.network.name}.proxy")
        coder.filters.append(proxy and proxy.spec.env["FILTER"].split())
        work.answer("Done.")

    coder.engine.subagent = note
    return coder


def delegate(hermes, **keys):
    call = {"tool": "start_tasks", "arguments": {"tasks": [BRIEF | keys]}}
    if "result" in (reply := answer_call(hermes.store, hermes.runtime, "coder", call)):
        assert find_run(hermes.store, reply["result"]["run"]).wait(30)
    return reply


def test_a_key_works_in_a_task_file_as_a_flag_and_in_delegation(coder, tasks, project):
    """tests/web/runs/test_new_work.py has the form."""
    coder.settings(subagents={"network": ["a.test", "b.test"]})

    coder.ok("fanout", tasks({"id": "a", "network": ["a.test"]}))
    coder.ok("run", "Fetch it", "--repo", project, "--network", "a.test")
    delegate(coder, network=["a.test"])

    assert coder.filters == [[r"^a\.test$"]] * 3


@pytest.mark.parametrize(
    ("given", "asked", "is_allowed"),
    [
        ("model", ["model"], True),
        ("model", ["a.test"], False),
        ("model", "profile", False),
        (["a.test"], ["a.test", "b.test"], False),
        (["a.test"], "profile", False),
        (["a.test"], "model", True),
        ("profile", ["a.test"], True),
        ("profile", ["c.test"], False),
        ("profile", ["internet"], False),
    ],
)
def test_an_agent_may_narrow_a_subagents_network_but_never_widen_it(coder, given, asked, is_allowed):
    coder.settings(subagents={"network": given})

    reply = delegate(coder, network=asked)

    assert ("more than the user gives" not in reply.get("error", "")) == is_allowed
    assert len(coder.filters) == is_allowed


@pytest.mark.parametrize("command", ["run", "pair"])
def test_every_key_has_a_flag(command):
    names = {parameter.name for parameter in build_command(command).params}

    assert set(Task.model_fields) - names <= {"id", "needs", "profile"}


def test_opening_a_key_to_agents_is_a_decision():
    """A new key is offered to them by default. One that spends or grants something must say otherwise."""
    keys = tool_list()["tools"][0]["inputSchema"]["properties"]["tasks"]["items"]["properties"]

    assert (
        " ".join(keys)
        == "id goal context files error environment done_when check needs profile network skills mcp mounts"
    )


def test_the_tools_that_gateways_get_are_current():
    assert json.loads(Path(TOOLS).read_text()) == json.loads(render_tools()), "Run: make reference"


def test_a_new_key_restarts_no_profile_and_reaches_it_at_its_next_start(coder, monkeypatch, tmp_path):
    coder.ok("up")
    first = coder.gateway("coder").id
    newer = shutil.copytree(bundled.IMAGES, tmp_path / "images")
    (newer / "delegation/mcp-server.json").write_text('{"tools": []}')
    monkeypatch.setattr(bundled, "IMAGES", newer)

    coder.ok("up")
    assert coder.gateway("coder").id == first
    coder.ok("restart")
    assert (coder.root / "profiles/coder/managed/mcp-server.json").read_text() == '{"tools": []}'
