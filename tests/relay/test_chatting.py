"""The real agent talks to its model through the relay, and never has the key."""

import json
import subprocess

import pytest

from driver import docker, holds
from standins import eventually

KEY = "sk-planted-real-key-0123456789abcdef"
SEARCH = "cat /proc/*/environ /proc/*/cmdline; find /data /workspace /etc/hermes /tmp -type f -exec cat {} +"


@pytest.mark.guarantee(7)
def test_a_moved_key_is_nowhere_in_the_container_and_a_clone_starts_afresh(relayed, provider):
    provider.accept(KEY)
    relayed.create(
        "coder", "--model", "gpt-4o", "--base-url", provider.base_url, "--api-key-stdin", stdin=KEY
    )
    relayed.ok("keys", "move", "coder")
    assert relayed.containers("hermesctl.role=relay") == [relayed.relay]
    relayed.ok("up", "coder")

    assert relayed.ask("coder", "hello").startswith("chat")

    virtual_key, container = relayed.virtual_key("coder"), relayed.container("coder")
    assert {call["key"] for call in provider.calls()} == {KEY}
    assert virtual_key not in json.dumps(provider.calls())
    seen = subprocess.run(["docker", "exec", container, "sh", "-c", SEARCH], capture_output=True).stdout
    assert virtual_key.encode() in seen
    assert KEY.encode() not in seen
    assert KEY not in docker("inspect", container, relayed.relay) + docker("logs", relayed.relay)
    assert holds(relayed.root, KEY) == ["relay/config/keys.json"]
    assert holds(relayed.root, virtual_key) == ["profiles/coder/managed/.env"]
    assert holds(relayed.root / "relay" / "ledger", "hello") == []
    mounts = json.loads(docker("inspect", relayed.relay))[0]["Mounts"]
    assert {mount["Destination"] for mount in mounts} == {"/relay/config", "/relay/ledger"}

    relayed.create("twin", "--clone-all", "--clone-from", "coder")
    assert holds(relayed.root / "profiles" / "twin", virtual_key) == []
    assert relayed.json("usage", "-p", "twin")["total"]["calls"] == 0

    relayed.ok("keys", "revoke", "coder")
    assert relayed.post("coder", key=virtual_key)[0] == 401
    assert relayed.post("coder")[0] == 200

    relayed.ok("down", "coder")
    assert list((relayed.root / "relay" / "config" / "grants").iterdir()) == []
    relayed.ok("profile", "rename", "coder", "writer")
    calls = len(provider.calls())
    assert [(row["name"], row["calls"]) for row in relayed.json("usage")["by_profile"]] == [("writer", calls)]
    relayed.ok("profile", "delete", "writer", "--yes")
    relayed.keyless("coder")
    assert [row["name"] for row in relayed.json("usage")["by_profile"]] == ["coder (deleted)"]

    relayed.ok("keys", "remove", "custom", "--yes")
    assert relayed.containers() == []
    assert relayed.networks() == []


@pytest.mark.parametrize(
    ("name", "model", "path", "word"),
    [
        ("anthropic", "claude-sonnet-4-5", "/v1/messages", "messages"),
        pytest.param("openai", "gpt-5", "/v1/responses", "responses", marks=pytest.mark.long),
        pytest.param(
            "openrouter",
            "anthropic/claude-sonnet-4.5",
            "/v1/chat/completions",
            "chat",
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_stopped_profile_chats_in_its_providers_protocol_with_caching(
    relayed, provider, name, model, path, word
):
    relayed.create("coder", "--provider", name, "--model", model)
    relayed.add_key(KEY, name)

    assert word in relayed.ok("-p", "coder", "chat", "-Q", "-q", "hello").stdout

    [call] = provider.calls()
    assert call["path"] == path
    assert call["key"] == KEY
    assert json.loads(call["body"])["model"] == model
    assert ("prompt_cache_key" if name == "openai" else "cache_control") in call["body"]
    assert ("anthropic-version" in call["headers"]) == (name == "anthropic")
    total = relayed.json("usage")["total"]
    assert total["total_tokens"] == 10_000
    assert total["cache_read_tokens"] == 5000
    assert total["estimated_calls"] == 0
    assert total["dollars"] > 0
    assert (relayed.containers(), relayed.containers("hermesctl.role=relay")) == ([], [relayed.relay])


def test_a_cron_job_goes_through_the_relay_and_leaves_no_virtual_key_in_the_data(relayed, provider):
    relayed.keyless("coder")
    relayed.add_key(KEY)
    relayed.ok("up")
    relayed.ok("cron", "create", "0 9 * * *", "THE-MORNING-DIGEST", "--name", "digest")

    relayed.ok("cron", "run", "digest")

    assert {call["key"] for call in provider.calls("THE-MORNING-DIGEST")} == {KEY}
    assert relayed.json("usage")["total"]["calls"] == len(provider.calls())
    relayed.ok("config", "set", "display.compact", "true")
    assert holds(relayed.data("coder"), relayed.virtual_key("coder")) == []

    assert "no key for 'coder'" in relayed.refused("keys", "remove", "custom")
    relayed.ok("keys", "remove", "custom", "--yes")
    assert relayed.json("ps")[0]["reason"] == "the relay no longer has a key for it"


@pytest.mark.long
def test_a_job_from_before_the_move_is_run_by_the_clock_through_the_relay(relayed, provider):
    provider.accept(KEY)
    relayed.create(
        "coder", "--model", "gpt-4o", "--base-url", provider.base_url, "--api-key-stdin", stdin=KEY
    )
    relayed.ok("cron", "create", "* * * * *", "THE-MORNING-DIGEST")
    relayed.ok("keys", "move")
    relayed.ok("up")

    eventually(lambda: provider.calls("THE-MORNING-DIGEST"), 200)

    assert eventually(lambda: relayed.json("usage")["total"]["calls"])
    assert holds(relayed.data("coder"), relayed.virtual_key("coder")) == []
