"""`fleet export`: a file that rebuilds the fleet, and has no secret."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import jsonschema
import pytest

from driver import MODEL_KEY, bot_token, plant
from fake.command import MODEL_URL
from orchestrator.agent.account import OFFICIAL_URLS
from orchestrator.agent.providers import PROVIDERS
from orchestrator.fleetfile.schemas import render_schema

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[2]
SERVERS = """
mcp_servers:
  local:
    command: server
    args: [--token, swordfish, "--db=postgres://app:hunter22@db/app", --verbose, 8000]
    env: {SERVICE_PW: opensesame, OPAQUE: Zk39dLq0xW7, LOG_LEVEL: debug, FORWARDED: "${TOOL_KEY}"}
  remote:
    url: https://mcp.example.com/s/9f8e7d6c5b4a39281706/mcp
    headers: {X-Custom: Bearer letmein}
"""
SECRETS = {
    "FLEET_API_KEY": MODEL_KEY,
    "FLEET_BOT_BOT_TOKEN": bot_token(7001),
    "FLEET_CLAUDE_API_KEY": "sk-ant-0123456789abcdefghijklmn",
    "FLEET_RELAYED_API_KEY": "sk-or-0123456789abcdefghijklmno",
    "FLEET_TOOLS_TOOL_KEY": "tool-9d8c7b6a",
    "FLEET_TOOLS_LOCAL_ARGS": "swordfish",
    "FLEET_TOOLS_LOCAL_ARGS_2": "--db=postgres://app:hunter22@db/app",
    "FLEET_TOOLS_LOCAL_ENV_SERVICE_PW": "opensesame",
    "FLEET_TOOLS_LOCAL_ENV_OPAQUE": "Zk39dLq0xW7",
    "FLEET_TOOLS_REMOTE_URL": "https://mcp.example.com/s/9f8e7d6c5b4a39281706/mcp",
    "FLEET_TOOLS_REMOTE_HEADERS_X_CUSTOM": "Bearer letmein",
}


@pytest.fixture
def tools(fake):
    fake.create("tools")
    fake.append("tools", "config.yaml", SERVERS)
    fake.append("tools", ".env", "TOOL_KEY=tool-9d8c7b6a")
    return fake


def rebuild(fake, empty):
    """Apply the export of one machine, whose only profile is `a`, on the other. Return the file."""
    file = plant(fake.folder, {"fleet.toml": fake.ok("fleet", "export").stdout}) / "fleet.toml"
    empty.env["FLEET_A_API_KEY"] = MODEL_KEY
    empty.ok("fleet", "apply", file, "--yes")
    return file


def make_nine_more(fake):
    notes = plant(fake.home / "Notes", {"index.md": "# Index\n"})
    for name in ("coder", "bot", "limited", "reader"):
        fake.create(name)
    fake.create("morning", "--template", "briefing", "--timezone", "Asia/Shanghai")
    fake.ok("profile", "create", "blank", "--description", 'Says "hi" \\ 你好', "--agent-version", "0.18.2")
    for name, model in (("claude", "claude-sonnet-4-5"), ("relayed", "vendor/model")):
        key = SECRETS[f"FLEET_{name.upper()}_API_KEY"]
        fake.ok("profile", "create", name, "--model", model, "--api-key-stdin", stdin=key)
    fake.ok("profile", "create", "twin", "--clone-from", "coder", "--image", "example/agent:1")
    fake.ok("profile", "set", "bot", "--bot-token-stdin", "--allowed-users", "42,7", stdin=bot_token(7001))
    fake.ok("profile", "set", "limited", "--memory", "768m", "--egress", "github,example.com")
    fake.ok("profile", "set", "limited", "--snapshot-every", "6h", "--nudge-interval", 0)
    fake.run("keys", "move", "relayed")  # it moves the key, and then finds that this engine runs no relay
    fake.ok("budget", "relayed", "--daily", "500k")
    fake.ok("mount", "add", "reader", notes, "--shared")
    fake.ok("vault", "attach", "morning", notes, "--shared")
    (fake.data("reader") / "SOUL.md").write_text('Quote """ and \\ as they are.\n')
    fake.ok("up", "coder", "bot")


@pytest.mark.parametrize("options", [("-o", "fleet.toml"), ()], ids=["to a file", "to stdout"])
def test_ten_varied_profiles_are_rebuilt_in_an_empty_store(tools, empty, options):
    def export(machine):
        printed = machine.ok("fleet", "export", *options).stdout
        if not options:
            (machine.folder / "fleet.toml").write_text(printed)
        return (machine.folder / "fleet.toml").read_text()

    make_nine_more(tools)
    text, file = export(tools), tools.folder / "fleet.toml"
    assert tools.json("fleet", "plan", file)["changes"] == []
    assert set(re.findall(r"(?m)^#   (\w+):", text)) == set(SECRETS)
    jsonschema.validate(tomllib.loads(text), json.loads(render_schema("fleet")))
    empty.env |= SECRETS

    empty.ok("fleet", "apply", file, "--yes")

    assert len(empty.names()) == 10
    assert empty.json("fleet", "plan", file)["changes"] == []
    assert export(empty) == text
    assert (empty.data("reader") / "SOUL.md").read_text() == 'Quote """ and \\ as they are.\n'
    assert "OPENROUTER_API_KEY" not in empty.env_of("relayed")
    assert empty.gateway("bot")


@pytest.mark.parametrize("provider", OFFICIAL_URLS)
def test_a_provider_with_its_own_address_written_out_is_rebuilt_as_that_provider(fake, empty, provider):
    name, variable = PROVIDERS[provider]
    model = f"model: {{default: m, provider: {name}, base_url: '{OFFICIAL_URLS[provider]}'}}"
    plant(fake.folder / "native", {"config.yaml": model, ".env": f"{variable}={MODEL_KEY}"})
    fake.ok("profile", "adopt", fake.folder / "native", "--name", "a")

    file = rebuild(fake, empty)

    assert f"provider: {name}" in (empty.data("a") / "config.yaml").read_text()
    assert empty.env_of("a")[variable] == MODEL_KEY
    assert [machine.json("fleet", "plan", file)["changes"] for machine in (fake, empty)] == [[], []]


def test_a_budget_on_a_key_that_was_added_and_not_moved_is_rebuilt(fake, empty):
    fake.create("a")
    fake.ok("keys", "add", "custom", "--base-url", MODEL_URL, "--stdin", stdin=MODEL_KEY)
    fake.ok("budget", "a", "--daily", "1m")

    rebuild(fake, empty)

    assert "1,000,000" in empty.ok("budget", "a").stdout
    assert "gets relay = true" in fake.ok("fleet", "export").stderr


def test_no_secret_is_in_an_export_or_in_a_plan(tools, empty):
    (tools.data("tools") / "SOUL.md").write_text(f"Your key is {MODEL_KEY}.")
    exported = tools.ok("fleet", "export")
    file = plant(tools.folder, {"all.toml": exported.stdout}) / "all.toml"
    removal = plant(
        tools.folder, {"none.toml": "[profiles.tools.mcp_servers]\nlocal = false\nremote = false"}
    )
    empty.env |= SECRETS | {"FLEET_TOOLS_API_KEY": MODEL_KEY}

    shown = exported.stdout + exported.stderr
    for options in ((), ("--json",)):
        shown += empty.ok("fleet", "plan", file, *options).stdout
        shown += tools.ok("fleet", "plan", removal / "none.toml", *options).stdout

    assert [
        secret for secret in (*SECRETS.values(), "hunter22", "letmein", "9f8e7d") if secret in shown
    ] == []
    assert 'env.LOG_LEVEL = "debug"' in exported.stdout
    assert "soul of 'tools' is left out: it holds a secret" in exported.stderr


def test_no_key_of_another_account_at_the_relay_is_in_an_export(fake):
    fake.create("a")
    fake.ok("keys", "add", "anthropic", "--stdin", stdin="spare-9d8c7b6a")
    (fake.data("a") / "SOUL.md").write_text("Fall back on spare-9d8c7b6a.")

    assert "spare-9d8c7b6a" not in fake.ok("fleet", "export").stdout


@pytest.mark.parametrize("text", ['\nends in a quote"', "a\x1b[0m\x7f\tb", "one\r\ntwo", "back\\\nslash \n"])
def test_any_text_survives_an_export(fake, text):
    fake.create("a", "--description", text)

    assert tomllib.loads(fake.ok("fleet", "export").stdout)["profiles"]["a"]["description"] == text


@pytest.mark.parametrize(("old", "new", "template"), [("coder", "a", "coder"), ("a", "coder", "default")])
def test_a_renamed_profile_is_exported_with_the_template_that_it_was_made_from(fake, old, new, template):
    fake.create(old)
    fake.ok("profile", "rename", old, new)

    assert tomllib.loads(fake.ok("fleet", "export").stdout)["profiles"][new]["template"] == template


def test_an_export_warns_of_a_second_job_with_one_name(fake):
    fake.create("a")
    schedules = [{"kind": "cron", "expr": f"0 {hour} * * *"} for hour in (8, 20)]
    jobs = [{"name": "Pills", "prompt": "Remind me.", "schedule": schedule} for schedule in schedules]
    plant(fake.data("a"), {"cron/jobs.json": json.dumps({"jobs": jobs})})

    exported = fake.ok("fleet", "export")

    assert "0 8 * * *" in exported.stdout
    assert "several jobs named 'Pills'" in exported.stderr


def test_what_profiles_share_is_written_once(fake):
    for name in ("a", "b", "c"):
        fake.create(name)

    assert fake.ok("fleet", "export").stdout.count('model = "scripted"') == 1


def test_an_export_asks_before_it_replaces_an_edited_file(fake):
    fake.create("coder")
    fake.ok("fleet", "export", "-o", "fleet.toml")
    fake.ok("fleet", "export", "-o", "fleet.toml")
    (fake.folder / "souls/coder.md").write_text("My edit.")

    assert "souls/coder.md" in fake.refused("fleet", "export", "-o", "fleet.toml")
    assert (fake.folder / "souls/coder.md").read_text() == "My edit."


def test_a_file_of_format_1_is_applied_whole(fake):
    folder = shutil.copytree(CHECKOUT / "tests/samples/fleet-format-1", fake.folder / "sample")
    fake.env |= {"MODEL_KEY": MODEL_KEY, "WRITER_BOT": bot_token(7001), "TRACKER_AUTH": "Bearer abc"}

    fake.ok("fleet", "apply", folder / "fleet.toml", "--yes")

    assert fake.show("writer")["vault"] == str(folder / "notes")
    assert fake.show("helper")["limits"] == {"memory": 2**30, "cpus": 1.5, "pids": 256}
    assert fake.env_of("writer")["TELEGRAM_BOT_TOKEN"] == bot_token(7001)
    assert "500,000" in fake.ok("budget", "writer").stdout
    assert fake.json("fleet", "plan", folder / "fleet.toml")["changes"] == []


def test_the_example_has_no_problem(fake):
    fake.env |= {"OPENROUTER_API_KEY": MODEL_KEY, "ASSISTANT_BOT_TOKEN": bot_token(7001)}

    changes = fake.json("fleet", "plan", CHECKOUT / "examples/fleet/fleet.toml")["changes"]

    assert [one["profile"] for one in changes if one["action"] == "start"] == [
        "coder",
        "reviewer",
        "assistant",
    ]
