"""A provider gets the same request from the real agent with the relay as without, but for the credential."""

import base64
import json
import re
from pathlib import Path

import pytest
import yaml

from driver import holds, plant

OWN, KEPT = "sk-own-key-0123456789abcdef", "sk-kept-key-0123456789abcdef"
TRANSPORT = {"host", "connection", "accept-encoding", "content-length"}
CONVERSATION = {"messages", "input", "system", "instructions", "tools", "prompt_cache_key"}
SESSION = re.compile(r"\d{8}_\d{6}_[0-9a-f]+")
PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
CLAUDE, BLIND = "anthropic/claude-sonnet-4.5", "deepseek/deepseek-chat"
CATALOG = {
    provider: {"models": {model: {"modalities": {"input": ["text", "image"]}}}}
    for provider, model in {"openrouter": CLAUDE, "anthropic": "claude-opus-4-6"}.items()
}


@pytest.fixture
def provider(engine, provider_class):
    class Impostor(provider_class):
        def certificate(self):
            return self._ask("/the/certificate")

        def source(self):
            impostor = Path(__file__).with_name("impostor.py").read_text()
            return f"__name__ = 'provider'\n{super().source()}\n{impostor}\nasyncio.run(serve(application()))"

    with Impostor() as server:
        yield server


def set_up(relayed, provider, variable, config):
    """Make a profile with a key of its own, whose agent finds the provider at the real ones' addresses."""
    provider.accept(OWN)
    relayed.create("coder")
    env = {
        variable: OWN,
        "HTTPS_PROXY": f"http://{provider.name}:8001",
        "NO_PROXY": provider.name,
        "SSL_CERT_FILE": "/data/trusted.pem",
    }
    files = {
        ".env": "".join(f"{name}={value}\n" for name, value in env.items()),
        "config.yaml": yaml.safe_dump(config),
        "trusted.pem": provider.certificate(),
        "models_dev_cache.json": json.dumps(CATALOG),
    }
    plant(relayed.data("coder"), files)
    (relayed.data("coder") / "picture.png").write_bytes(base64.b64decode(PICTURE))


def join_relay(relayed, account, variable):
    env = relayed.data("coder") / ".env"
    env.write_text(env.read_text().replace(f"{variable}={OWN}\n", ""))
    relayed.add_key(KEPT, account)


def recorded(provider, key, run):
    """Return the calls that `run` causes, without what differs by right: the key, the hop and the session."""
    before = len(provider.calls())
    run()
    calls = provider.calls()[before:]
    assert {call["key"] for call in calls} == {key}
    return [
        {
            "path": call["path"].removeprefix("/api"),
            "headers": {
                name.lower(): SESSION.sub("SESSION", value.replace(key, "KEY"))
                for name, value in call["headers"].items()
                if name.lower() not in TRANSPORT
            },
            "body": json.loads(SESSION.sub("SESSION", call["body"])),
        }
        for call in calls
    ]


def chat(relayed, *options):
    return lambda: relayed.ok("-p", "coder", "chat", "-Q", "-q", "hello", *options)


def without_conversation(call):
    return call | {"body": {name: value for name, value in call["body"].items() if name not in CONVERSATION}}


def cases(url):
    """By account: the key's variable, config.yaml, and what the direct request must have."""
    fast = {"reasoning_effort": "high", "service_tier": "fast"}
    office = {"base_url": url, "key_env": "OFFICE_KEY", "extra_headers": {"X-Team": "payments"}}
    return {
        "openrouter": (
            "OPENROUTER_API_KEY",
            {
                "model": {"provider": "openrouter", "default": CLAUDE},
                "provider_routing": {"data_collection": "deny", "only": ["anthropic"], "sort": "price"},
                "agent": {"reasoning_effort": "high"},
            },
            ('"data_collection": "deny"', '"reasoning"', PICTURE, "x-anthropic-beta", "x-openrouter-cache"),
        ),
        "anthropic": (
            "ANTHROPIC_API_KEY",
            {"model": {"provider": "anthropic", "default": "claude-opus-4-6"}, "agent": fast},
            ('"thinking"', '"speed": "fast"', "cache_control", PICTURE, "anthropic-beta"),
        ),
        "openai": (
            "OPENAI_API_KEY",
            {
                "model": {
                    "provider": "openai-api",
                    "default": "gpt-5",
                    "supports_vision": True,
                    "default_headers": {"OpenAI-Project": "proj_1"},
                },
                "agent": fast,
            },
            ('"effort": "high"', '"service_tier": "priority"', PICTURE, "proj_1"),
        ),
        "custom": (
            "OFFICE_KEY",
            {
                "model": {"provider": "custom:office", "default": "in-house", "supports_vision": True},
                "providers": {"office": office | {"extra_body": {"cost_centre": 7}}},
            },
            ('"x-team": "payments"', '"cost_centre": 7', PICTURE),
        ),
    }


@pytest.mark.parametrize("account", ["openrouter", "anthropic", "openai", "custom"])
def test_a_provider_gets_the_same_request_from_a_profile_and_its_subagent(relayed, provider, account):
    variable, config, marks = cases(provider.base_url)[account]
    set_up(relayed, provider, variable, config)
    with_picture = chat(relayed, "--image", "/data/picture.png")
    [direct] = recorded(provider, OWN, with_picture)
    assert [mark for mark in marks if mark not in json.dumps(direct)] == []
    join_relay(relayed, account, variable)

    [through_relay] = recorded(provider, KEPT, with_picture)
    [of_subagent] = recorded(provider, KEPT, lambda: relayed.ok("fanout", relayed.tasks("Say hello.")))

    assert through_relay == direct
    assert without_conversation(of_subagent) == without_conversation(direct)
    by_source = {row["name"]: row["calls"] for row in relayed.json("usage")["by_source"]}
    assert by_source == {"agent": 1, "relay": 2}


def test_an_auxiliary_call_that_knows_only_the_providers_own_address_is_relayed_unchanged(relayed, provider):
    config = {"model": {"provider": "openrouter", "default": BLIND}}
    set_up(
        relayed,
        provider,
        "OPENROUTER_API_KEY",
        config | {"auxiliary": {"vision": {"provider": "openrouter"}}},
    )
    with_picture = chat(relayed, "--image", "/data/picture.png")
    direct = recorded(provider, OWN, with_picture)
    assert [PICTURE in json.dumps(call) for call in direct] == [True, False]
    join_relay(relayed, "openrouter", "OPENROUTER_API_KEY")

    assert recorded(provider, KEPT, with_picture) == direct


def test_a_server_without_a_key_gets_none_and_is_still_asked_about_its_model(relayed, provider):
    provider.accept("no-key-required")
    relayed.create("coder")
    model = {"provider": "custom", "default": "llama", "base_url": provider.base_url}
    plant(relayed.data("coder"), {"config.yaml": yaml.safe_dump({"model": model})})
    [direct] = recorded(provider, "no-key-required", chat(relayed))
    assert direct["body"]["options"] == {"num_ctx": 77_000}

    [of_subagent] = recorded(provider, "no-key-required", lambda: relayed.ok("fanout", relayed.tasks("Hi.")))

    assert without_conversation(of_subagent) == without_conversation(direct)
    assert {row["name"]: row["calls"] for row in relayed.json("usage")["by_source"]}["relay"] == 1


def test_a_job_on_a_built_in_provider_is_stopped_by_the_billed_cost_and_goes_on_with_a_raised_budget(
    relayed, provider
):
    relayed.create("coder", "--provider", "openrouter", "--model", "anthropic/claude-sonnet-4.5")
    relayed.add_key(KEPT, "openrouter")
    relayed.ok("budget", "coder", "--daily", "$1")
    relayed.ok("up", "coder")
    relayed.ok("cron", "create", "0 9 * * *", "DIGEST USAGE<{'cost': 1.5}>", "--name", "digest")

    relayed.ok("cron", "run", "digest")
    assert relayed.json("usage")["total"]["dollars"] == 1.5
    relayed.run("cron", "run", "digest")
    assert len(provider.calls("DIGEST")) == 1
    assert "budget" in (relayed.data("coder") / "cron" / "jobs.json").read_text()

    relayed.ok("budget", "coder", "--daily", "$5")
    relayed.ok("cron", "run", "digest")

    assert [call["key"] for call in provider.calls("DIGEST")] == [KEPT, KEPT]
    assert holds(relayed.data("coder"), relayed.virtual_key("coder")) == []
