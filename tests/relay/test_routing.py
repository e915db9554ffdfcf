"""Which endpoints the relay serves, and what passes it."""

import json
import re

import pytest
import yaml
from multidict import CIMultiDict

from driver import plant
from images.relay import served
from images.relay.forwarding import for_agent, for_provider
from orchestrator.agent.account import endpoint_of
from orchestrator.agent.config import AgentConfig
from orchestrator.relay.routing import can_relay, jobs_with_own_provider

OFFICE = {"provider": "custom", "base_url": "https://llm.example/v1", "api_key": "${OFFICE_KEY}"}


def settings(folder, model, jobs=()):
    plant(
        folder,
        {"config.yaml": yaml.safe_dump({"model": model}), "cron/jobs.json": json.dumps({"jobs": jobs})},
    )
    return AgentConfig.load(folder)


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ({"provider": "openrouter"}, True),
        ({"provider": "anthropic"}, True),
        ({"provider": "openai-api"}, True),
        ({"provider": "deepseek", "base_url": "https://api.deepseek.com/v1"}, True),
        (OFFICE | {"default_headers": {"X-Team": "payments"}}, True),
        ({"provider": "deepseek"}, False),
        ({"provider": "bedrock", "base_url": "https://bedrock-runtime.us-east-1.amazonaws.com"}, False),
        ({"provider": "copilot", "base_url": "https://api.githubcopilot.com"}, False),
        (OFFICE | {"base_url": "https://generativelanguage.googleapis.com/v1beta"}, False),
        (OFFICE | {"base_url": "https://llm.example/v1?api-version=1"}, False),
        (OFFICE | {"api_mode": "bedrock_converse"}, False),
        (OFFICE | {"default_headers": {"api-key": "${OFFICE_KEY}"}}, False),
        (OFFICE | {"default_headers": {"Authorization": "Basic bWU6cHc="}}, False),
        (OFFICE | {"ssl_verify": False}, False),
    ],
)
def test_the_relay_serves_only_an_endpoint_that_would_notice_nothing(tmp_path, model, wanted):
    assert can_relay(endpoint_of(settings(tmp_path, model))) == wanted


@pytest.mark.parametrize(
    ("forced", "job", "wanted"),
    [
        ("custom:hermesctl-relay", {"provider_snapshot": "custom"}, {"provider_snapshot": "anthropic"}),
        ("custom:hermesctl-relay", {"provider": "custom:hermesctl-relay"}, {"provider": "anthropic"}),
        (None, {"provider_snapshot": "anthropic"}, {"provider_snapshot": "anthropic"}),
        (None, {"provider_snapshot": "custom"}, {"provider_snapshot": "custom"}),
    ],
)
def test_a_stored_job_that_has_the_relay_for_its_provider_gets_the_real_one(tmp_path, forced, job, wanted):
    own = settings(tmp_path / "data", {"provider": "anthropic"}, [job])

    after = jobs_with_own_provider(own, settings(tmp_path / "managed", {"provider": forced}))

    assert (json.loads(after)["jobs"] if after else [job]) == [wanted]


@pytest.mark.parametrize(
    ("given", "key", "wanted"),
    [
        (
            {"Authorization": "Bearer x", "x-api-key": "own"},
            "k",
            {"Authorization": "Bearer k", "x-api-key": "own"},
        ),
        ({"Authorization": "Bearer none"}, "", {"Authorization": "Bearer none"}),
        ({"Proxy-Authorization": "Basic x"}, "k", {}),
    ],
)
def test_the_real_key_goes_only_where_the_agent_put_one(given, key, wanted):
    sent = for_provider(CIMultiDict(given | {"Hermesctl-Key": "virtual"}), key, takes=("Authorization",))

    assert dict(sent) == wanted | {"Accept-Encoding": "identity"}


def test_an_answers_headers_pass_unless_they_quote_the_key():
    given = {"X-Cache": "HIT", "X-Echo": "Bearer sk-real", "Content-Length": "5"}

    assert dict(for_agent(200, given, "sk-real")) == {"X-Cache": "HIT"}


def test_a_models_name_leads_to_no_other_path():
    assert re.fullmatch(served.API_GETS, "models/meta/llama-3.1:8b")
    assert not re.fullmatch(served.API_GETS, "models/../files")
