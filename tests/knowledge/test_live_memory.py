import json
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from driver import AGENT_PYTHON, docker, holds, plant
from orchestrator.agent.memory_identity import PROVIDERS, identity_at
from orchestrator.images.recipe import Recipe
from standins import call

SKILL = "---\nname: brew-tea\ndescription: Brew tea the house way.\n---\n1. Boil water.\n"
ASK_THE_PLUGINS = """
import json
from hermes_cli.env_loader import load_hermes_dotenv
load_hermes_dotenv()
from plugins.memory import hindsight, mem0, openviking, retaindb, supermemory
from plugins.memory.honcho.client import HonchoClientConfig
import plugins.memory, pathlib
banks, retain = hindsight.HindsightMemoryProvider(), retaindb.RetainDBMemoryProvider()
banks.initialize("s", agent_identity="default")
retain.initialize("s", hermes_home="/tmp")
folder = pathlib.Path(plugins.memory.__path__[0])
print(json.dumps({
    "all": sorted(path.parent.name for path in folder.glob("*/plugin.yaml")),
    "hindsight": banks._bank_id,
    "honcho": HonchoClientConfig.from_global_config().workspace_id,
    "mem0": mem0._load_config()["user_id"],
    "openviking": openviking._resolve_connection_settings()["user"],
    "retaindb": retain._client.project,
    "supermemory": supermemory._resolve_container_tag_for_setup("/data"),
}))
"""


@pytest.fixture
def mem0(live):
    """The name of a container that answers as a self-hosted Mem0 does."""
    name, source = f"hermesctl-test-mem0-{uuid.uuid4().hex[:8]}", Path(__file__).with_name("mem0_server.py")
    options = ("--detach", "--init", f"--name={name}", "--label=hermesctl.test=1", "--user=65534")
    docker("run", *options, Recipe().name, AGENT_PYTHON, "-c", source.read_text())
    live.join(SimpleNamespace(name=name))
    yield name
    docker("rm", "--force", name)


def result_of(live, model, name, tool, /, **arguments):
    """What the profile's running agent gets back from one tool call."""
    cue = uuid.uuid4().hex
    model.script(cue, call(tool, **arguments), "{tool_result}")
    return live.ask(name, cue)


def skills_prompt(live, model, name):
    cue = uuid.uuid4().hex
    live.ask(name, cue)
    return model.requests(cue)[0]["body"]["messages"][0]["content"]


def test_what_an_agent_remembers_and_learns_lasts_and_stays_its_own(live, model):
    for name in "ab":
        live.create(name, model=model)
        live.ok("profile", "set", name, "--memory-provider", "holographic")
    file = (
        plant(live.data("a"), {"memories/MEMORY.md": "记" * 2000 + " \n§\nx\n§\nx\n"}) / "memories/MEMORY.md"
    )
    live.ok("up", "--all")

    def use(name, tool, /, **arguments):
        return result_of(live, model, name, tool, **arguments)

    refusal = use("a", "memory", action="add", target="memory", content="y" * 300)
    assert json.loads(refusal)["success"] is False
    assert f"{live.show('a')['memory']['files'][0]['characters']:,}/2,200" in refusal
    assert file.read_text() == "记" * 2000 + " \n§\nx\n§\nx\n"

    model.script("下周二", "好的")
    live.ask("a", "下周二去杭州西湖开会, booking PLOVER")
    use("a", "fact_store", action="add", content="The gate code is WREN9")
    use("a", "skill_manage", action="create", name="brew-tea", content=SKILL)
    live.ok("restart", "a")

    for query in ("杭州西湖", "西湖", "booking"):
        assert "PLOVER" in use("a", "session_search", query=query)
    assert "PLOVER" not in use("b", "session_search", query="杭州西湖")
    assert "WREN9" in use("a", "fact_store", action="search", query="gate")
    assert json.loads(use("b", "fact_store", action="search", query="gate"))["results"] == []
    assert not holds(live.data("b"), "WREN9")

    assert "brew-tea" in skills_prompt(live, model, "a")
    assert "brew-tea" not in skills_prompt(live, model, "b")
    live.ok("profile", "share-skill", "brew-tea", "--from", "a", "--to", "b")
    assert "brew-tea" in skills_prompt(live, model, "b")


def test_a_full_clone_reads_none_of_its_sources_mem0_memories_until_told_to_share(live, model, mem0):
    live.create("a", model=model)
    live.ok("profile", "set", "a", "--memory-provider", "mem0")
    live.append("a", ".env", "MEM0_API_KEY=one-account")
    overrides = {
        "mem0.json": {"host": f"http://{mem0}:8888", "user_id": "ada", "agent_id": "ada"},
        "honcho.json": {"hosts": {"hermes": {"workspace": "ada"}}},
        "hindsight/config.json": {"bank_id_template": "ada-{profile}"},
        "supermemory.json": {"container_tag": "ada"},
    }
    plant(live.data("a"), {name: json.dumps(content) for name, content in overrides.items()})
    live.create("b", "--clone-all", "--clone-from", "a")
    live.ok("up", "--all")

    result_of(live, model, "a", "mem0_add", content="The gate code is WREN9")
    assert "WREN9" in result_of(live, model, "a", "mem0_search", query="gate")
    assert "WREN9" not in result_of(live, model, "b", "mem0_search", query="gate")
    own = live.env_of("b")["HERMESCTL_MEMORY_ID"]
    assert set(json.loads(docker("exec", mem0, "curl", "-s", "--noproxy", "*", "localhost:8888"))) == {
        "ada",
        own,
    }

    # Every other provider of the pinned agent arrives at the identity that we work out for it.
    told = json.loads(docker("exec", live.container("b"), AGENT_PYTHON, "-c", ASK_THE_PLUGINS))
    assert told.pop("all") == sorted(PROVIDERS)
    for provider, identity in told.items():
        assert (
            identity.replace("_", "-") == identity_at(live.store.profile("b").agent_config, provider) == own
        )

    live.ok("profile", "set", "b", "--share-memory-with", "a")
    live.ok("restart", "b")
    assert "WREN9" in result_of(live, model, "b", "mem0_search", query="gate")
