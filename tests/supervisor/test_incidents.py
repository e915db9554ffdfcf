"""The supervisor, with the real agent going wrong."""

import json
import shutil
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psutil
import pytest

from driver import bot_token, docker, has_ended
from orchestrator.host.supervision import supervisor_pid
from standins import eventually


def rows(live):
    return {row["name"]: row for row in live.json("ps")}


def signal_gateway(live, name, signal):
    docker("exec", live.container(name), "pkill", f"-{signal}", "-f", "bin/hermes gateway run", check=False)


def test_a_killed_container_alerts_once_recovers_alone_and_says_so_once(live, model, inbox):
    live.settings(supervisor={"alerts": inbox.url, "ping_url": inbox.ping_url})
    live.create("coder", model=model)
    live.ok("profile", "set", "coder", "--snapshot-every", "daily")
    live.ok("up")
    eventually(lambda: inbox.pings and live.json("snapshot", "list"), pause=1)

    docker("kill", live.container("coder"))

    assert rows(live)["coder"]["state"] == "stopped"
    eventually(lambda: len(inbox.alerts) == 2, 150)
    assert inbox.about("'coder'") == ["failure", "success"]
    assert rows(live)["coder"]["state"] == "healthy"

    supervisor = supervisor_pid(live.store)
    assert supervisor
    live.ok("down")
    eventually(lambda: has_ended(supervisor))
    assert live.containers() == []
    assert len(inbox.alerts) == 2


@pytest.mark.long
def test_each_kind_of_silent_failure_is_shown_and_alerts_once(live, model, telegram, inbox):
    live.settings(supervisor={"alerts": [inbox.url]})
    for name in ("revoked", "polled", "frozen", "killed", "crashed", "stopped", "unwatched"):
        live.create(name, "--timezone", "Asia/Shanghai", model=model)
    live.give_bot("revoked", bot_token(111), telegram)
    live.give_bot("polled", bot_token(222), telegram)
    live.append("unwatched", ".env", "GATEWAY_HEARTBEAT=false")
    live.ok("up", "--all")
    time.sleep(5)  # a round in which the supervisor sees them well

    began, shown = time.monotonic(), {}
    telegram.revoke(bot_token(111))
    telegram.conflict(bot_token(222))
    signal_gateway(live, "frozen", "STOP")
    signal_gateway(live, "crashed", "KILL")
    docker("kill", live.container("killed"), live.container("unwatched"))
    docker("stop", live.container("stopped"))
    reasons = {
        "revoked": "rejected",
        "polled": "another program",
        "frozen": "does not answer",
        "killed": "`down`",
    }

    def all_are_shown():
        for name, row in rows(live).items():
            if name in reasons and reasons[name] in row["reason"] and row["state"] != "healthy":
                shown.setdefault(name, round(time.monotonic() - began))
        return shown.keys() == reasons.keys()

    eventually(all_are_shown, 60, pause=1)
    eventually(lambda: all(inbox.about(f"'{name}'") for name in reasons))
    print(f"seconds until shown: {shown}; until all had alerted: {time.monotonic() - began:.0f}")
    print(f"supervisor: {psutil.Process(supervisor_pid(live.store)).memory_info().rss >> 20} MiB")
    eventually(
        lambda: all(len(inbox.about(f"'{name}'")) == 2 for name in ("frozen", "killed", "crashed")), 180
    )
    live.kill_supervisor()
    live.ok("page")  # its successor must not alert again for the open incidents
    time.sleep(25)

    assert {name: (row["state"], inbox.about(f"'{name}'")) for name, row in rows(live).items()} == {
        "revoked": ("degraded", ["failure"]),
        "polled": ("degraded", ["failure"]),
        "frozen": ("healthy", ["failure", "success"]),
        "killed": ("healthy", ["failure", "success"]),
        "crashed": ("healthy", ["failure", "success"]),
        "stopped": ("stopped", ["failure"]),
        "unwatched": ("stopped", []),
    }
    assert bot_token(111) not in json.dumps(inbox.alerts) + (live.root / "supervisor.log").read_text()


@pytest.mark.long
def test_starts_that_keep_failing_are_a_crash_loop_with_one_alert(live, model, inbox):
    live.settings(supervisor={"alerts": [inbox.url]})
    live.create("coder", model=model)
    live.create("removed", model=model)
    live.ok("up", "--all")
    shutil.rmtree(live.root / "profiles/removed")
    shutil.rmtree(live.workspace("coder"))
    live.workspace("coder").symlink_to(live.home)
    docker("kill", live.container("coder"))

    eventually(lambda: rows(live)["coder"]["state"] == "crash-looping", 120, pause=2)
    assert "workspace is a link" in rows(live)["coder"]["reason"]
    assert inbox.about("'coder'") == ["failure"]

    live.workspace("coder").unlink()
    eventually(lambda: inbox.about("'coder'") == ["failure", "success"], 180)
    eventually(lambda: not live.containers("hermesctl.profile=removed"))


@pytest.mark.long
def test_a_killed_relay_alerts_and_is_started_again(live, model, inbox):
    live.settings(supervisor={"alerts": [inbox.url]})
    live.create("coder", model=model)
    live.ok("keys", "move", "coder")
    model.script("Hello", "Relayed.")
    live.ok("up")

    docker("kill", *live.containers("hermesctl.role=relay"))

    eventually(lambda: inbox.about("The key relay") == ["failure", "success"], 120)
    assert live.ask("coder", "Hello") == "Relayed."


@pytest.mark.long
def test_a_job_for_a_time_of_day_in_shanghai_fires_then_and_once_on_a_utc_host(live, model):
    live.create("coder", "--timezone", "Asia/Shanghai", model=model)
    model.script("MORNING-DIGEST", "The digest.")
    live.ok("up")
    due = (datetime.now(ZoneInfo("Asia/Shanghai")) + timedelta(seconds=90)).replace(second=0, microsecond=0)

    live.ok(
        "-p",
        "coder",
        "cron",
        "create",
        f"{due.minute} {due.hour} * * *",
        "MORNING-DIGEST",
        "--name",
        "digest",
    )

    assert f"next runs at {due:%Y-%m-%d %H:%M} Asia/Shanghai" in live.run("doctor").stdout
    eventually(lambda: model.requests("MORNING-DIGEST"), 200, pause=1)
    time.sleep(70)  # past the gateway's next look at its jobs
    (call,) = model.requests("MORNING-DIGEST")
    late = datetime.fromtimestamp(call["started"], UTC) - due
    print(f"fired {late.total_seconds():.0f} s after its minute began")
    assert timedelta(0) <= late < timedelta(minutes=2)
    assert f"next runs at {due + timedelta(days=1):%Y-%m-%d %H:%M}" in live.run("doctor").stdout
