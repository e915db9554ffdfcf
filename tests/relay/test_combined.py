"""The relay and the allow-list, together with what else a profile has."""

import json

import pytest
import yaml

from driver import docker
from standins import call, eventually

KEY = "sk-planted-real-key-0123456789abcdef"
FETCH = "import urllib.request as web; seen = web.urlopen('http://docs.example.test:8000/').read().decode()"
SERVER = f"""from mcp.server.fastmcp import FastMCP
server = FastMCP("docs")
@server.tool()
def fetch() -> str:
    {FETCH}
    return seen
server.run()
"""


@pytest.fixture
def coder(relayed, provider):
    """With a key of its own, for now."""
    provider.accept(KEY)
    relayed.create(
        "coder", "--model", "gpt-4o", "--base-url", provider.base_url, "--api-key-stdin", stdin=KEY
    )
    return relayed


def jobs_of(hermes):
    return json.loads((hermes.data("coder") / "cron/jobs.json").read_text())["jobs"]


@pytest.mark.long
def test_side_jobs_and_pinned_jobs_follow_the_key_there_and_back_and_no_setting_is_lost(coder, provider):
    side = {"model": "gpt-4o-mini", "base_url": provider.base_url, "api_key": "${LLM_API_KEY}"}
    config = coder.data("coder") / "config.yaml"
    settings = yaml.safe_load(config.read_text())
    config.write_text(yaml.safe_dump(settings | {"auxiliary": {"profile_describer": side}}))
    coder.ok("cron", "create", "0 9 * * *", "THE-DIGEST", "--name", "digest")
    pinned = [job | {"provider": "custom", "model": "gpt-4.1"} for job in jobs_of(coder)]
    (coder.data("coder") / "cron/jobs.json").write_text(json.dumps({"jobs": pinned}))
    coder.ok("keys", "move")
    coder.ok("up")

    coder.ok("memory", "off")  # the agent saves its settings
    coder.ok("restart")
    coder.ok("cron", "run", "digest")
    coder.run("profile", "describe", "--auto", "--overwrite")

    models = [row["name"] for row in coder.json("usage")["by_model"]]
    assert sorted(models) == ["gpt-4.1", "gpt-4o-mini"]
    assert {one["key"] for one in provider.calls()} == {KEY}

    coder.ok("keys", "remove", "custom", "--yes")
    coder.ok("profile", "set", "--api-key-stdin", stdin=KEY)
    coder.ok("restart")
    before = len(provider.calls("THE-DIGEST"))
    coder.ok("cron", "run", "digest")
    assert len(provider.calls("THE-DIGEST")) > before


def test_doctor_misses_no_key_in_a_profile_that_is_meant_to_have_none(relayed):
    relayed.create("coder", "--model", "claude-sonnet-4-5", "--context-length", 128_000)
    relayed.add_key(KEY, "anthropic")

    assert relayed.json("doctor")["ok"]


@pytest.mark.long
def test_the_agents_children_reach_an_allowed_host_and_a_lost_proxy_returns(live, model, provider):
    live.create("coder", model=model)
    live.ok("profile", "set", "--egress", "docs.example.test")
    (live.data("coder") / "docs.py").write_text(SERVER)
    live.append(
        "coder",
        "config.yaml",
        "mcp_servers: {docs: {command: /opt/hermes/bin/python, args: [/data/docs.py]}}",
    )
    live.append("coder", "config.yaml", "terminal: {env_passthrough: [http_proxy, https_proxy, no_proxy]}")
    live.ok("up")
    proxy, born = f"{live.container('coder')}.proxy", live.inspect("coder")["Id"]
    docker("network", "connect", "--alias=docs.example.test", proxy, provider.name)
    model.script("by server", call("mcp__docs__fetch"), "{tool_result}")
    model.script("by code", call("execute_code", code=f"{FETCH}; print(seen)"), "{tool_result}")

    assert "site" in live.ask("coder", "by server")
    assert "site" in live.ok("--yolo", "chat", "-Q", "-q", "by code").stdout

    docker("rm", "--force", proxy)
    assert "proxy" in live.json("ps")[0]["reason"]
    eventually(lambda: live.json("ps")[0]["state"] == "healthy", 120, 1)
    assert live.inspect("coder")["Id"] == born
