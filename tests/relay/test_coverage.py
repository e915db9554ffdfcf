"""The real agent through the relay: with a fallback, a proxy, and the habits of real providers."""

import pytest

from driver import docker
from standins import call

KEY, SPARE = "sk-real-0123456789", "sk-spare-0123456789"


def test_a_gateway_falls_back_through_the_relay_and_the_hosts_proxy(relayed, provider):
    """The provider is also the proxy, and so the only way to spare.invalid."""
    provider.accept(KEY)
    provider.accept(SPARE)
    relayed.create(
        "coder", "--model", "gpt-4o", "--base-url", provider.base_url, "--api-key-stdin", stdin=KEY
    )
    relayed.ok("-p", "coder", "chat", "-Q", "-q", "hello")
    direct = len(provider.calls())
    relayed.append("coder", ".env", f"SPARE_KEY={SPARE}")
    fallback = "{provider: custom, model: spare, base_url: 'http://spare.invalid/v1', key_env: SPARE_KEY}"
    relayed.append("coder", "config.yaml", f"fallback_providers: [{fallback}]")
    relayed.env["HTTP_PROXY"] = f"http://me:pr0xy-passw0rd@{provider.name}:{provider.port}"
    relayed.ok("keys", "move", "coder")
    relayed.ok("up", "coder")
    relayed.ok("price", "spare", "--input", "100", "--output", "100")
    provider.accept(KEY, status=402)

    assert relayed.ask("coder", "FALL BACK").startswith("chat")

    [answered] = [one for one in provider.calls("FALL BACK") if one["status"] == 200]
    assert answered["key"] == SPARE
    assert "Proxy-Authorization" in answered["headers"]
    assert "pr0xy-passw0rd" not in docker("inspect", relayed.relay, relayed.container("coder"))
    by_source = {row["name"]: row for row in relayed.json("usage")["by_source"]}
    assert by_source["relay"]["dollars"] == 1
    assert by_source["agent"]["total_tokens"] == direct * provider.tokens_a_call


@pytest.mark.parametrize(
    "egress", ["none", pytest.param(["example.invalid"], marks=pytest.mark.long, id="allow-list")]
)
def test_through_the_relay_the_real_agent_sends_a_signed_thinking_block_back_in_a_tool_loop(
    live, model, egress
):
    live.settings(network={"egress": egress})
    live.create("coder", "--provider", "anthropic", "--model", "claude-sonnet-4-5")
    live.ok("keys", "add", "anthropic", "--base-url", model.base_url, stdin=KEY)
    model.script("PONDER", call("terminal", command="echo hi") | {"think": "First, a look."}, "All done.")

    said = live.run("-p", "coder", "chat", "-Q", "-q", "PONDER").stdout

    requests = [one for one in model.requests("PONDER") if one["body"]["tools"]]
    assert [one["status"] for one in requests] == [200, 200]
    assert requests[1]["body"]["messages"][2]["content"][0]["thinking"] == "First, a look."
    assert "All done." in said


def test_a_refusal_that_no_wait_clears_tries_each_key_once_and_only_a_bad_key_is_set_aside(relayed, model):
    relayed.join(model)
    relayed.create("coder", "--model", "gpt-4o", "--base-url", model.base_url)
    for key in (KEY, SPARE):
        relayed.ok("keys", "add", "custom", "--base-url", model.base_url, stdin=key)
    relayed.hold_open("coder")
    model.script("HUGE", {"refuse": "too-large"})
    model.script("BAD", {"refuse": "bad-key", "times": 1, "say": "Fine."})

    assert "Request too large" in relayed.post("coder", "HUGE")[1]
    assert len(model.requests("HUGE")) == 2
    assert [key["state"] for key in relayed.json("keys", "list")] == ["ready", "ready"]

    assert "Fine." in relayed.post("coder", "BAD")[1]
    assert [key["state"] for key in relayed.json("keys", "list")] == ["rejected", "ready"]
