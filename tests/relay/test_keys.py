"""The `keys`, `budget` and `usage` commands where no engine answers."""

import json
import shutil
from pathlib import Path

import pytest

from driver import holds, plant
from images.relay.admission import Refusal, identify
from images.relay.ledger_writer import LedgerWriter
from orchestrator.files.atomic import make_private_folder
from orchestrator.host import alerts
from orchestrator.relay.keyring import config_dir, key_id, ledger_dir, route_of
from orchestrator.relay.ledger import Entry, Spender, Tokens
from orchestrator.relay.standings import today
from orchestrator.relay.usage import usage_by_day
from orchestrator.relay.virtual_keys import VirtualKey
from orchestrator.store.identity import id_of
from orchestrator.supervisor.jobs import watch_budgets

pytestmark = pytest.mark.slow

KEY, OTHER = "sk-real-key-0123456789", "sk-real-other-0123456789"
SAMPLE = Path(__file__).parents[1] / "samples" / "relay-format-1"


@pytest.fixture
def coder(hermes):
    hermes.create("coder", "--model", "claude-sonnet-4-5", "--api-key-stdin", stdin=KEY)
    return hermes


@pytest.fixture
def added(coder):
    """The relay has the key that the profile also still holds."""
    coder.ok("keys", "add", "anthropic", "--stdin", stdin=KEY)
    return coder


def test_a_key_is_listed_by_its_id_with_the_profiles_that_use_and_still_hold_it(added):
    added.create("elsewhere", "--model", "gpt-5")

    [listed] = added.json("keys", "list")

    assert listed["id"] == key_id(KEY)
    assert listed["used_by"] == ["coder"]
    assert listed["held_by"] == ["coder"]


def test_a_key_added_again_from_a_windows_file_is_the_same_key(added):
    added.ok("keys", "add", "anthropic", "--stdin", stdin=f"\ufeff{KEY}\r\n")

    assert [key["id"] for key in added.json("keys", "list")] == [key_id(KEY)]


def test_a_profile_that_still_holds_a_key_is_told_to_move_it(coder):
    assert "keys move coder" in coder.ok("keys", "add", "anthropic", stdin=KEY).stderr
    findings = json.loads(coder.run("doctor", "--json").stdout)["findings"]
    assert "relay.own-key" in [one["check"] for one in findings]


def test_only_its_owner_can_read_the_keyring(added):
    assert (config_dir(added.store) / "keys.json").stat().st_mode & 0o777 == 0o600


def test_a_key_is_not_removed_without_consent(added):
    assert "nothing was changed" in added.refused("keys", "remove", key_id(KEY))
    assert len(added.json("keys", "list")) == 1


def test_removing_a_key_names_the_profiles_that_still_hold_it(added):
    removal = added.ok("keys", "remove", key_id(KEY), "--yes")

    assert "still hold it themselves: coder" in removal.stderr
    assert added.json("keys", "list") == []


def test_no_command_prints_a_key(coder):
    for arguments in (["add", "anthropic"], ["list"], ["remove", key_id(KEY), "--yes"]):
        done = coder.ok("keys", *arguments, stdin=KEY)
        assert KEY not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "why"),
    [
        (["opnai"], KEY, "Did you mean 'openai'?"),
        ([f"{KEY}-0123456789"], "", "The key goes on stdin"),
        (["custom"], KEY, "--base-url"),
        (["custom", "--base-url", f"https://me:{KEY}@example.com"], KEY, "not a plain"),
        (["custom", "--base-url", "example.com/v1"], KEY, "not a plain"),
        (["openai"], "", "expected the API key"),
    ],
)
def test_a_key_that_cannot_be_used_is_refused_without_being_shown(hermes, arguments, stdin, why):
    said = hermes.refused("keys", "add", *arguments, stdin=stdin, code=2)
    assert why in said
    assert KEY not in said
    assert hermes.json("keys", "list") == []


def test_moving_takes_every_key_of_the_model_and_names_the_copies_that_remain(coder):
    pool = [{"auth_type": "api_key", "access_token": OTHER}]
    auth = {"credential_pool": {"anthropic": pool, "deepseek": [{"access_token": "kept-key"}]}}
    plant(coder.data("coder"), {"auth.json": json.dumps(auth), ".env.bak": f"ANTHROPIC_API_KEY={KEY}"})

    assert ".env.bak" in coder.ok("keys", "move", "coder").stderr

    assert [key["id"] for key in coder.json("keys", "list")] == [key_id(KEY), key_id(OTHER)]
    assert holds(coder.data("coder"), KEY) == [".env.bak"]
    assert holds(coder.data("coder"), OTHER) == []
    assert holds(coder.data("coder"), "kept-key") == ["auth.json"]
    assert "already" in coder.ok("keys", "move", "coder").stdout


@pytest.mark.parametrize(
    "config",
    [
        "model: {provider: custom, base_url: 'http://llm/v1/', api_key: KEY}",
        "model: {provider: 'custom:mine'}\nproviders: {mine: {base_url: 'http://llm/v1', key_env: MINE}}",
        "model: {provider: mine}\nproviders: {mine: {api: 'http://llm/v1', api_key: '${MINE}'}}",
        "model: {provider: 'custom:my-llm'}\n"
        "custom_providers: [{name: My LLM, base_url: 'http://llm/v1', api_key: '${MINE}'}]",
    ],
)
def test_a_key_is_moved_from_wherever_the_settings_keep_it(hermes, config):
    hermes.create("coder")
    env = f"MINE={KEY}" * ("MINE" in config)
    plant(hermes.data("coder"), {"config.yaml": config.replace("KEY", KEY), ".env": env})
    hermes.ok("keys", "move", "coder")
    assert holds(hermes.root, KEY) == ["relay/config/keys.json"]
    [key] = hermes.json("keys", "list")
    assert key["base_url"] == "http://llm/v1"
    assert key["used_by"] == ["coder"]


def test_one_profiles_own_address_does_not_become_that_of_the_others(coder):
    coder.create("other", "--model", "claude-sonnet-4-5")
    coder.append("coder", ".env", "ANTHROPIC_BASE_URL=https://gateway.example/anthropic")
    assert "gateway.example" in coder.ok("keys", "move", "coder").stdout
    assert [key["used_by"] for key in coder.json("keys", "list")] == [["coder"]]


def test_a_budget_alerts_once_when_it_is_low_and_once_when_it_is_spent(coder):
    coder.settings(supervisor={"alerts": ["json://127.0.0.1:9/never-delivered"]})
    coder.ok("keys", "move", "coder")
    coder.ok("budget", "coder", "--monthly", 100)
    app, spender = coder.app, Spender(id_of(coder.store.profile("coder")), "coder")
    writer, queued = LedgerWriter(make_private_folder(ledger_dir(app.store))), []
    for number, tokens in enumerate((79, 1, 1, 19, 1)):
        writer.write(
            Entry(str(number), str(today()), spender, "a-model", Tokens(tokens), None, estimated=False)
        )
        watch_budgets(app)
        queued.append(len(alerts.waiting_alerts(app.store)))
    assert queued == [0, 1, 1, 2, 2]


def test_one_profile_without_a_key_does_not_stop_the_others_from_moving(coder):
    coder.create("blank")
    assert "'blank' has no model key" in coder.refused("keys", "move", "--all")
    assert holds(coder.root, KEY) == ["relay/config/keys.json"]


def test_a_budget_and_a_fallback_model_outside_the_relay_exclude_each_other(coder):
    coder.ok("keys", "move", "coder")
    coder.ok("budget", "coder", "--daily", "1m")
    coder.append("coder", "config.yaml", "fallback_model: {provider: openrouter, model: other}")

    assert "has a fallback model" in coder.refused("up")
    assert "has a fallback model" in coder.run("doctor").stdout
    coder.ok("budget", "coder", "--daily", "off")
    assert "has a fallback model" in coder.refused("budget", "coder", "--daily", "1m")


def test_a_change_of_model_that_a_budget_in_dollars_cannot_follow_is_pointed_out(coder):
    coder.ok("keys", "move", "coder")
    coder.ok("budget", "coder", "--daily", "$5")

    assert "price of my-finetune is unknown" in coder.ok("profile", "set", "--model", "my-finetune").stderr


def test_a_restore_keeps_the_present_budget(coder):
    coder.ok("keys", "move", "coder")
    coder.ok("snapshot", "create")
    coder.ok("budget", "coder", "--daily", "1m")

    assert "present budget" in coder.ok("snapshot", "restore", "coder", "--yes").stdout
    assert coder.json("budget")["daily"]["limit"] == 10**6


def test_two_providers_cannot_be_one_account(hermes):
    hermes.ok("keys", "add", "anthropic", "--base-url", "http://gateway", stdin=KEY)

    refusal = hermes.refused("keys", "add", "openai", "--base-url", "http://gateway/v1", stdin=OTHER)

    assert "as an address of anthropic" in refusal


def test_a_virtual_key_runs_out_by_itself(coder):
    coder.ok("keys", "move", "coder")
    app, profile = coder.app, coder.store.profile("coder")
    virtual_key = VirtualKey(profile, route_of(app.store, profile), "a-run", "a-task")
    virtual_key.issue(app.store, expires=2**40)
    assert identify(config_dir(app.store), virtual_key.key).keys == {key_id(KEY): KEY}
    virtual_key.issue(app.store, expires=1)
    with pytest.raises(Refusal, match="revoked"):
        identify(config_dir(app.store), virtual_key.key)


def test_budgets_are_read_as_people_write_them(coder):
    coder.ok("keys", "move", "coder")
    written = {"50,000": 50_000, "1.5M": 1_500_000, "20k tokens": 20_000, "$2": 2, "0.125 USD": 0.125}
    for text, limit in written.items():
        assert coder.json("budget", "coder", "--daily", text)["daily"]["limit"] == limit


def test_an_unclear_amount_is_refused(coder):
    for text in ("", "0", "$0", "-5", "2.50", ".50", "$2,50", "50.000", "lots", "1e9"):
        assert "--daily should be tokens" in coder.refused("budget", "coder", "--daily", text, code=2)


def test_off_removes_a_budget(coder):
    coder.ok("keys", "move", "coder")
    coder.ok("budget", "coder", "--daily", "1m")

    assert coder.json("budget", "coder", "--daily", "off") == {
        "name": "coder",
        "daily": None,
        "monthly": None,
    }


def test_the_first_format_of_the_keys_and_budgets_is_still_read(hermes):
    shutil.copytree(SAMPLE, hermes.root / "relay")
    assert [key["provider"] for key in hermes.json("keys", "list")] == ["openai"]
    assert identify(config_dir(hermes.store), "sample").limits == {
        "daily": "$2.00",
        "monthly": None,
        "run": 9,
    }


def test_the_first_format_of_the_ledger_is_still_read(hermes):
    shutil.copytree(SAMPLE, hermes.root / "relay")
    total = hermes.json("usage", "--days", 36500)["total"]
    assert total["calls"] == 2
    assert total["total_tokens"] == 150
    assert total["estimated_tokens"] == 40
    assert total["dollars"] == 0.25
    assert total["unpriced_calls"] == 1
    assert [row["total_tokens"] for row in usage_by_day(hermes.store, 3)] == [0, 0, 0]


def test_the_first_format_of_the_egress_log_is_still_read(hermes):
    hermes.create("coder")
    shutil.copy(SAMPLE / "blocked.json", hermes.data("coder").parent)
    assert [one["host"] for one in hermes.json("egress", "log", "coder")] == ["example.com"]


def test_a_damaged_keyring_is_named_and_not_written_over(hermes):
    plant(hermes.root, {"relay/config/keys.json": f'{{"accounts": "{KEY}'})
    said = hermes.refused("keys", "add", "openai", stdin=OTHER)
    assert "keys.json is damaged" in said
    assert KEY not in said
    assert holds(hermes.root, KEY) == ["relay/config/keys.json"]
