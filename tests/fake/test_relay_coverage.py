"""What the relay covers beside the main model: fallbacks, auxiliary models, the host's proxy and CAs."""

import json
import shutil
import subprocess

import pytest
import yaml

from driver import MODEL_KEY, holds, plant
from fake.command import MODEL_URL
from images.relay.admission import Refusal, identify
from images.relay.outbound import proxy_for, tls_context
from orchestrator.relay.container import ensure_relay
from orchestrator.relay.keyring import config_dir
from orchestrator.relay.routing import PLACEHOLDER, started_routes

SPARE, VISION = "sk-spare-key-0123456789", "sk-vision-key-0123456789"
PROXY = "http://me:pr0xy-passw0rd@proxy.invalid:3128"


def managed(hermes, file="config.yaml"):
    return (hermes.data("coder").with_name("managed") / file).read_text()


def caller_for(hermes, address):
    """Who the relay takes the agent for, when it calls that address."""
    profile = hermes.store.profile("coder")
    key = profile.started_with()["HERMESCTL_RELAY_API_KEY"]
    return identify(config_dir(hermes.store), key, started_routes(profile.managed_dir)[address][1:])


def warnings(hermes, check):
    findings = json.loads(hermes.run("doctor", "--json").stdout)["findings"]
    return json.dumps([one for one in findings if one["check"] == check])


def test_a_fallbacks_key_moves_and_its_calls_go_to_its_own_account(coder):
    coder.append("coder", ".env", f"ANTHROPIC_API_KEY={SPARE}")
    coder.append(
        "coder", "config.yaml", "fallback_providers: [{provider: anthropic, model: claude-haiku-4-5}]"
    )

    coder.ok("keys", "move", "coder")
    coder.ok("budget", "coder", "--daily", "1m")
    coder.ok("up", "coder")

    assert "fallback_providers" not in yaml.safe_load(managed(coder))
    assert coder.store.profile("coder").started_with()["ANTHROPIC_API_KEY"] == PLACEHOLDER
    assert list(caller_for(coder, "https://api.anthropic.com").keys.values()) == [SPARE]
    assert holds(coder.root, SPARE) == ["relay/config/keys.json"]


def test_an_auxiliary_models_key_moves_and_its_calls_go_to_its_own_account(coder):
    vision = f"{{model: eyes, base_url: 'http://eyes.invalid/v1', api_key: {VISION}}}"
    coder.append("coder", "config.yaml", f"auxiliary: {{vision: {vision}}}")

    coder.ok("keys", "move", "coder")
    coder.ok("up", "coder")

    assert yaml.safe_load(managed(coder))["auxiliary"]["vision"] == {"api_key": PLACEHOLDER}
    caller = caller_for(coder, "http://eyes.invalid")
    assert caller.base_url == "http://eyes.invalid/v1"
    assert list(caller.keys.values()) == [VISION]
    assert holds(coder.root, VISION) == ["relay/config/keys.json"]


def test_a_fallbacks_pooled_key_leaves_auth_json(coder):
    pool = {"credential_pool": {"openrouter": [{"auth_type": "api_key", "access_token": SPARE}]}}
    plant(coder.data("coder"), {"auth.json": json.dumps(pool)})
    coder.append("coder", "config.yaml", "fallback_model: {provider: openrouter, model: a/b}")

    coder.ok("keys", "move", "coder")

    assert holds(coder.root, SPARE) == ["relay/config/keys.json"]


def test_a_budget_asks_for_a_restart_if_a_fallback_came_after_the_start(coder):
    coder.ok("keys", "move", "coder")
    coder.ok("up", "coder")
    coder.ok("keys", "add", "openrouter", stdin=SPARE)
    coder.append("coder", "config.yaml", "fallback_model: {provider: openrouter, model: smaller}")

    assert "restart coder" in coder.ok("budget", "coder", "--daily", "1m").stderr
    coder.ok("restart", "coder")
    assert coder.ok("budget", "coder", "--daily", "1m").stderr == ""


def test_the_main_key_is_not_given_to_a_fallback_at_another_address(coder):
    fallback = "{provider: custom, model: m, base_url: 'http://other.invalid/v1'}"
    coder.append("coder", "config.yaml", f"fallback_model: {fallback}")

    coder.ok("keys", "move", "coder")

    assert [key["base_url"] for key in coder.json("keys", "list")] == ["http://model.invalid/v1"]
    assert "keys add custom --base-url http://other.invalid/v1" in warnings(coder, "relay.coverage")
    coder.ok("keys", "add", "custom", "--base-url", "http://other.invalid/v1", stdin=SPARE)
    assert warnings(coder, "relay.coverage") == "[]"


def test_the_agent_keeps_the_address_of_deepseeks_anthropic_route(coder):
    coder.settings(network={"egress": ["example.invalid"]})
    coder.ok("profile", "set", "coder", "--base-url", "https://api.deepseek.com/anthropic")
    coder.ok("keys", "move", "coder")

    coder.ok("up", "coder")

    assert "model" not in yaml.safe_load(managed(coder))
    assert caller_for(coder, "https://api.deepseek.com/anthropic").base_url.endswith("/anthropic")


def test_a_virtual_key_opens_no_account_that_its_profile_does_not_use(coder):
    coder.ok("keys", "move", "coder")
    coder.ok("up", "coder")
    key = coder.store.profile("coder").started_with()["HERMESCTL_RELAY_API_KEY"]

    with pytest.raises(Refusal, match="not for that account"):
        identify(config_dir(coder.store), key, "0123abcd")


def test_a_snapshot_says_that_it_lacks_the_key_only_once_that_has_moved(coder):
    coder.ok("keys", "add", "custom", "--base-url", MODEL_URL, "--stdin", stdin=MODEL_KEY)
    coder.ok("up", "coder")
    assert "not in the snapshot" not in coder.ok("snapshot", "create", "coder").stdout

    coder.ok("keys", "move", "coder")

    assert "not in the snapshot" in coder.ok("snapshot", "create", "coder").stdout


def test_doctor_says_once_that_a_budget_has_no_relay(coder):
    coder.append("coder", "../profile.toml", "[budget]\ndaily = 5000")

    findings = coder.json("doctor", "coder", code=1)["findings"]

    assert [one["check"] for one in findings if "has a budget" in json.dumps(one)] == ["budget.enforced"]


def test_doctor_names_the_models_and_jobs_that_the_relay_cannot_cover(coder):
    coder.ok("keys", "move", "coder")
    coder.append("coder", "config.yaml", "fallback_model: {provider: openai-codex, model: gpt-5}")
    plant(
        coder.data("coder"), {"cron/jobs.json": json.dumps({"jobs": [{"name": "news", "provider": "xai"}]})}
    )

    said = warnings(coder, "relay.coverage")

    assert "its fallback_model does not go through the relay" in said
    assert "its job 'news' names another provider" in said


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("https://api.openai.com/v1", PROXY),
        ("https://llm.corp.example/v1", None),
        ("https://ollama:11434/v1", None),
        ("https://host.docker.internal:11434/v1", None),
        ("http://api.example.com/v1", None),
    ],
)
def test_the_relay_follows_the_hosts_proxy_variables(coder, url, wanted):
    coder.env |= {"HTTPS_PROXY": PROXY, "no_proxy": "localhost, .corp.example"}
    coder.ok("keys", "move", "coder")

    assert proxy_for(config_dir(coder.store), url) == wanted


def test_up_gives_the_relay_a_changed_proxy_and_doctor_says_so_before(coder):
    coder.ok("keys", "move", "coder")
    coder.env["ALL_PROXY"] = "me:secret@localhost:3128"
    assert "other proxy settings" in warnings(coder, "relay.outbound")

    coder.ok("up", "coder")

    found = proxy_for(config_dir(coder.store), "https://api.openai.com/v1")
    assert found == "http://me:secret@host.docker.internal:3128"


def test_a_relay_that_a_fleet_file_starts_gets_the_proxy(coder):
    coder.env["HTTPS_PROXY"] = PROXY
    plant(coder.folder, {"fleet.toml": "[profiles.coder]\nrelay = true\nrunning = true\n"})

    coder.ok("fleet", "apply", "fleet.toml", "--yes")

    assert proxy_for(config_dir(coder.store), "https://api.openai.com/v1") == PROXY


def test_a_relay_that_comes_back_keeps_its_proxy(coder):
    coder.env["HTTPS_PROXY"] = PROXY
    coder.ok("keys", "move", "coder")

    ensure_relay(coder.store, coder.runtime)  # as the supervisor does, without the shell's variables

    assert proxy_for(config_dir(coder.store), "https://api.openai.com/v1") == PROXY


def test_doctor_names_a_proxy_and_a_bundle_that_the_relay_cannot_use(coder):
    coder.env |= {"HTTPS_PROXY": "socks5://me:s3cret@proxy.invalid:1080", "SSL_CERT_FILE": "/no/such/file"}
    coder.ok("keys", "move", "coder")

    said = warnings(coder, "relay.outbound")

    assert "the proxy for https is not an http or https address" in said
    assert "ignores SSL_CERT_FILE" in said
    assert "s3cret" not in said


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_the_relay_trusts_the_hosts_certificate_authority(coder, tmp_path):
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=our-company -keyout key.pem -out ca.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    coder.env["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")

    coder.ok("keys", "move", "coder")

    assert "our-company" in str(tls_context(config_dir(coder.store)).get_ca_certs())
