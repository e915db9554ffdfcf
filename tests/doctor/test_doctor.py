import json
import os
import shutil
import threading
from datetime import UTC, datetime, timedelta

import pytest

from driver import PROGRAM, bot_token, docker, plant
from orchestrator.agent.config import AgentConfig
from orchestrator.doctor import examine as examination
from orchestrator.doctor.examine import examine
from orchestrator.doctor.probes import read_report
from standins import eventually

pytestmark = pytest.mark.slow

CUSTOM = "model: {provider: custom, default: m, base_url: 'http://llm:8000/v1', %s}"
TELEGRAM = f"TELEGRAM_BOT_TOKEN={bot_token(111)}"


def troubles(hermes, *arguments, profile="coder"):
    """Run doctor, and return its warnings and errors as {check: "level: what fix"}."""
    done = hermes.run("doctor", *arguments, "--json")
    findings = [one for one in json.loads(done.stdout)["findings"] if one["level"] != "ok"]
    assert done.returncode == any(one["level"] == "error" for one in findings)
    assert all(one["fix"] for one in findings)
    return {
        one["check"]: f"{one['level']}: {one['what']} {one['fix']}"
        for one in findings
        if one["profile"] == profile
    }


def job(**fields):
    daily = {"id": "ab12", "name": "digest", "schedule": {"kind": "cron"}, "schedule_display": "0 18 * * *"}
    return {"cron/jobs.json": json.dumps({"jobs": [daily | fields]})}


@pytest.fixture
def coder(hermes):
    hermes.create("coder", "--model", "m", "--base-url", "http://llm:8000/v1", "--timezone", "Europe/Lisbon")
    return hermes


def test_with_no_engine_it_says_so_and_checks_the_rest(coder):
    assert troubles(coder) == {}
    assert troubles(coder, profile=None)["engine"].startswith("error: no container engine answers")
    assert "its approval mode is smart" in coder.run("doctor", "coder").stdout


@pytest.mark.parametrize(
    ("env", "config", "check", "text"),
    [
        ("", CUSTOM % "api_key: '${NOPE}'", "settings.variable", "error: model.api_key uses ${NOPE}"),
        ("", CUSTOM % "context_length: 32000", "settings.context-length", "below 64000"),
        ("", CUSTOM % "context_length: 128K", "settings.context-length", "not a plain number"),
        ("OPENAI_API_KEY=abcdefgh", CUSTOM % "", "settings.key", "does not send OPENAI_API_KEY to llm"),
        (
            "ANTHROPIC_API_KEY=abcdefgh",
            CUSTOM.replace("custom", "anthropic") % "",
            "settings.base-url",
            "api.anthropic.com",
        ),
        ("", CUSTOM % "api_key: abcdefghijkl", "keys", "secret at model.api_key"),
        ("", CUSTOM % "" + "\napprovals: {mode: off}", "approvals", "approvals are off"),
        ("", CUSTOM % "" + "\napprovals: {mode: auto}", "approvals", "'auto' as manual"),
        (
            "",
            CUSTOM % "" + "\ncommand_allowlist: [recursive delete]",
            "approvals.commands",
            "recursive delete",
        ),
        ("", CUSTOM % "" + "\ntimezone: Lisbon/Europe", "cron", "error: unknown time zone"),
        ("", "model:\n\tdefault: m", "files", "line 2"),
        ("GATEWAY_HEARTBEAT=false", None, "heartbeat", "heartbeat is off"),
        ("DISCORD_BOT_TOKEN=abc.def", None, "allow-list", "error: Discord has no allow-list"),
        (f"{TELEGRAM}\nTELEGRAM_ALLOWED_USERS=42,*", None, "allow-list", "lets anyone on Telegram"),
        (
            f"{TELEGRAM}\nTELEGRAM_ALLOWED_USERS=4\nTELEGRAM_ALLOW_ALL_USERS=1",
            None,
            "allow-list",
            "ALLOW_ALL",
        ),
        ("HERMES_TIMEZONE=Asia/Tokyo", None, "cron.timezone", "its jobs follow Asia/Tokyo"),
    ],
)
def test_each_faulty_setting_is_one_finding_with_a_fix(coder, env, config, check, text):
    coder.append("coder", ".env", env)
    if config:
        plant(coder.data("coder"), {"config.yaml": config})

    found = troubles(coder)

    assert list(found) == [check]
    assert text in found[check]


def test_claims_that_were_broken_by_hand_are_found(coder):
    coder.create("twin")
    coder.append("coder", ".env", f"{TELEGRAM}\nTELEGRAM_ALLOWED_USERS=42")
    for file in ("data/.env", "profile.toml"):
        shutil.copy(coder.root / "profiles/coder" / file, coder.root / "profiles/twin" / file)

    found = troubles(coder)

    assert list(found) == ["claims.port", "claims.bot", "claims.api-key"]
    assert all("'twin'" in text for text in found.values())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_of_another_owner_is_named(coder):
    os.chown(plant(coder.data("coder"), {"auth.json": "{}"}) / "auth.json", 1026, 1026)
    assert "auth.json (uid 1026)" in troubles(coder)["files.owners"]


def test_fix_closes_files_and_moves_keys_and_follows_no_link(coder):
    outside = plant(coder.folder, {"outside.json": "{}"}) / "outside.json"
    (coder.data("coder") / "auth.json").symlink_to(outside)
    plant(coder.data("coder"), {"config.yaml": "# mine\n" + CUSTOM % "api_key: abcdefghijkl"})
    for path in (outside, coder.data("coder") / ".env"):
        path.chmod(0o644)
    assert list(troubles(coder)) == ["files.modes", "keys", "portability.link"]

    assert list(troubles(coder, "--fix")) == ["portability.link"]

    assert coder.store.profile("coder").agent_config.setting("model", "api_key") == "abcdefghijkl"
    assert (coder.data("coder") / "config.yaml").read_text().startswith("# mine")
    assert outside.stat().st_mode & 0o777 == 0o644


def test_a_job_of_a_stopped_profile_is_overdue_in_doctor_and_in_ps(coder):
    plant(coder.data("coder"), job(next_run_at=(datetime.now(UTC) - timedelta(days=2)).isoformat()))

    found = troubles(coder)

    assert list(found) == ["cron.gateway", "cron.overdue"]
    assert "hermes -p coder cron run ab12" in found["cron.overdue"]
    assert "overdue jobs: digest" in coder.ok("ps").stdout


def test_a_key_that_a_job_would_misread_is_found(coder):
    plant(coder.data("coder"), job(next_run_at="2999-01-01T09:00:00+00:00"))
    coder.append("coder", ".env", 'export A_API_KEY="fine"\nB_API_KEY=abc  # the old one')

    assert "B_API_KEY=" in troubles(coder)["cron.keys"]
    assert "A_API_KEY" not in coder.run("doctor").stdout


def test_a_job_from_another_zone_or_model_is_found(coder):
    plant(coder.data("coder"), job(next_run_at="2999-01-01T18:00:00+09:00", model_snapshot="older"))

    found = troubles(coder)

    assert "2999-01-01 09:00 Europe/Lisbon" in found["cron.next"]
    assert "will be skipped" in found["cron.model"]


def test_it_says_which_hermes_is_on_the_path(hermes):
    other = plant(hermes.folder / "bin", {"hermes": "#!/bin/sh\n"})
    (other / "hermes").chmod(0o755)
    hermes.env["PATH"] = f"{other}:{PROGRAM.parent}"
    assert "another program" in troubles(hermes, profile=None)["path"]
    hermes.env["PATH"] = f"{PROGRAM.parent}:{other}"
    assert "path" not in troubles(hermes, profile=None)


def test_alert_addresses_are_tried_and_never_shown(hermes, inbox):
    hermes.settings(supervisor={"alerts": [inbox.url, "nonsense://hunter2hunter2"]})

    found = troubles(hermes, "--test-alerts", profile=None)

    assert "address 2 (nonsense://...) is not an apprise URL" in found["alerts"]
    assert "address 2" in found["alerts.test"]
    assert inbox.about("A test") == ["success"]


def test_the_agents_doctor_is_reported_without_its_warnings_about_unused_features():
    report = "◆ Python\n ✓ 3.11\n ✗ No SSL\n◆ Tool Availability\n ⚠ spotify\n◆ Memory\n ⚠ mem0 is down\n"
    assert [one.level for one in read_report(report, "")] == ["error", "warning", "ok"]


@pytest.fixture
def app(coder, monkeypatch):
    """A store of four profiles that share a folder, for calls in this process."""
    for name in ("HOME", "DOCKER_HOST"):
        monkeypatch.setenv(name, coder.env[name])
    coder.ok("mount", "add", "coder", plant(coder.folder / "notes", {"a.md": "a"}), "--shared")
    coder.append("coder", ".env", TELEGRAM)
    for name in "xyz":
        shutil.copytree(coder.root / "profiles/coder", coder.root / "profiles" / name)
    return coder.app


def test_each_profiles_settings_are_read_once_however_many_it_is_compared_with(app, monkeypatch):
    loaded, load = [], AgentConfig.load
    monkeypatch.setattr(
        AgentConfig, "load", lambda folder, **how: loaded.append(folder) or load(folder, **how)
    )

    list(examine(app.store, app.runtime, app.store.profiles()))

    assert sorted(loaded) == [profile.data_dir for profile in app.store.profiles()]


def test_a_slow_profile_is_announced_and_holds_no_other_back(app, monkeypatch, caplog):
    go_on = threading.Event()

    def check(profile):
        assert profile.name != "coder" or go_on.wait(60)
        return []

    monkeypatch.setattr(examination, "profile_checks", lambda *given: {"slow": lambda: check(given[-1])})
    monkeypatch.setattr(examination, "_QUIET_SECONDS", 0.01)
    caplog.set_level("INFO", "orchestrator")
    shown = []
    reader = threading.Thread(target=lambda: [shown.append(name) for name, _ in report])
    report = examine(app.store, app.runtime, app.store.profiles())
    reader.start()
    eventually(lambda: len(shown) == 4 and caplog.messages[-1:] == ["Still checking coder ..."])
    go_on.set()
    reader.join()

    assert shown[-1] == "coder"


def test_a_model_host_that_its_container_cannot_reach_is_an_error(live):
    live.create("coder", "--model", "m", "--base-url", "http://stopped-model:8000/v1")

    found = troubles(live)

    assert found["model.host"].startswith(
        "error: its model's host, http://stopped-model:8000, cannot be reached"
    )
    assert "was not run" in found["agent"]


def test_a_running_profile_is_compared_with_its_settings_and_its_mcp_servers_are_tried(live, model):
    live.create("coder", model=model)
    live.ok("up")
    assert not troubles(live)
    with live.spawn("ps", "--watch", "--json") as watching:
        _, (row,) = (json.loads(watching.stdout.readline()) for _ in range(2))
        watching.terminate()
    assert row["state"] == "healthy"
    assert row["subagents"] == 0
    assert row["last_snapshot"] is None
    assert row["memory_bytes"] > 2**20
    assert row["cpu_percent"] >= 0
    assert row["uptime_seconds"] > 0

    live.kill_supervisor()
    live.ok("profile", "set", "coder", "--timezone", "Asia/Tokyo")
    live.ok("mount", "add", "coder", plant(live.folder / "notes", {"a.md": "a"}))
    servers = {
        "files": {"command": "npx", "args": ["server"]},
        "dead": {"url": "http://127.0.0.1:9/mcp?key=urlSecret0123456789", "connect_timeout": 2},
        "off": {"command": "npx", "enabled": False},
    }
    live.append("coder", "config.yaml", f"mcp_servers: {json.dumps(servers)}")
    labels = (
        f"--label=hermesctl.store={live.runtime.id}",
        "--label=hermesctl.run=20260101-000000-dead",
    )
    docker(
        "create",
        f"--name=orphan-{live.runtime.id}",
        "--network=none",
        *labels,
        live.show("coder")["image"],
    )

    report = live.json("doctor", "--fix", code=1)

    assert report["fixed"] == [
        f"removed the container orphan-{live.runtime.id}",
        "started the supervisor",
    ]
    text = {one["check"]: one["what"] for one in report["findings"] if one["profile"]}
    assert text["spec"] == "its container is out of date: its mounts changed since the start"
    assert text["cron.timezone"].startswith("its settings say Asia/Tokyo, but its container runs on")
    assert text["model.host"].startswith("its container reaches http://")
    assert text["agent"].endswith("checks of the agent's own doctor pass")

    found = {server["name"]: server for server in live.json("mcp", "status", code=1)}

    states = {"files": "failed", "dead": "failed", "off": "disabled", "subagents": "connected"}
    assert {name: server["state"] for name, server in found.items()} == states
    assert found["subagents"]["tools"]
    assert "'npx' is not in the image" in found["files"]["error"]
    assert "image build --node" in found["files"]["fix"]
    assert "urlSecret" not in json.dumps(found)
