"""The supervisor's decisions, on a clock that the test controls."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from driver import plant
from orchestrator.agent.health import Health, came_up_since, telegram_fault_in
from orchestrator.control.overview import CgroupReading, parse_reading
from orchestrator.engines.spec import ContainerState
from orchestrator.gateways.status import Status, judge
from orchestrator.host import alerts
from orchestrator.host.incidents import load_incident
from orchestrator.host.page import load_address
from orchestrator.supervisor.alarm import MAX_BACK_OFF_SECONDS, next_step
from orchestrator.supervisor.jobs import SettingsWatch, take_snapshots

SAMPLES = Path(__file__).parents[1] / "samples/supervisor-format-1"
WELL, STARTING = Status("healthy"), Status("starting")
GONE, HUNG = Status("stopped", "", "gone"), Status("degraded", "", "hung")
REJECTED, CRASHED = Status("degraded", "", "manual"), Status("degraded", "", "crashed")
ADAPTER = "WARNING hermes_plugins.telegram_platform.adapter: [Telegram] "
CONNECT = ADAPTER + "Connecting to Telegram (attempt 1/8)…"
CONFLICT = ADAPTER + "Telegram polling conflict (1/5) — previous session still held open"
RESUME = ADAPTER + "Telegram polling restarted after conflict retry 1/5"
REVOKED = "ERROR telegram.ext: Network Retry Loop (Polling Updates): Invalid token. Aborting retry loop."


def play(statuses):
    """Return the alerts and the times of the restarts, for one status every 5 s."""
    incident, sent, restarts, relapses = None, [], [], 0
    for turn, status in enumerate(statuses):
        step = next_step(incident, status, 5 * turn, relapses)
        incident, relapses = step.incident, relapses + (step.alert == "recovery")
        sent += [step.alert] * bool(step.alert)
        restarts += [5 * turn] * step.restart
    return sent, restarts


def log(*lines):
    """One line every 10 s."""
    times = (datetime(2026, 1, 1) + timedelta(seconds=10 * index) for index in range(len(lines)))
    return "".join(f"{at},123 {line}\n" for at, line in zip(times, lines, strict=True))


@given(st.lists(st.sampled_from([WELL, STARTING, GONE, HUNG, REJECTED, CRASHED]), max_size=60))
def test_every_alert_is_followed_by_exactly_one_recovery(statuses):
    sent, restarts = play([*statuses, *[WELL] * 400])
    assert sent == ["trouble", "recovery"] * (len(sent) // 2)
    assert sent or not restarts


def test_a_short_stall_is_no_incident():
    sent, restarts = play([WELL, HUNG, HUNG, WELL, WELL, WELL])
    assert sent == []
    assert restarts == []


def test_restarts_that_fail_back_off_and_never_stop():
    sent, restarts = play([GONE] * 2000)
    gaps = [later - earlier for earlier, later in pairwise(restarts)]
    assert sent == ["trouble"]
    assert gaps[:4] == [10, 20, 40, 80]
    assert gaps[-2:] == [MAX_BACK_OFF_SECONDS] * 2


def test_a_rejected_token_alerts_once_and_is_never_restarted():
    sent, restarts = play([REJECTED] * 1000)
    assert sent == ["trouble"]
    assert restarts == []


def test_a_gateway_that_crashes_every_minute_does_not_alert_every_minute():
    sent, _ = play([CRASHED, *[WELL] * 11] * 60)
    assert sent.count("trouble") == 4


def test_an_old_state_file_means_nothing_while_the_gateway_answers(tmp_path):
    then = datetime.now(UTC) - timedelta(hours=1)
    plant(tmp_path, {"gateway_state.json": json.dumps({"gateway_state": "running", "updated_at": str(then)})})
    now = datetime.now(UTC).timestamp()
    container_state = ContainerState("running", 0, 0, False, now - 5)
    came_up = came_up_since(tmp_path, container_state.started)

    assert judge(container_state, Health(True), wanted=True, now=now, came_up=came_up) == WELL
    assert judge(container_state, None, wanted=True, now=now, came_up=came_up) == STARTING
    assert judge(container_state, None, wanted=True, now=now, came_up=True).fault == "hung"


@pytest.mark.parametrize(
    ("lines", "idle", "error"),
    [
        ([CONNECT, *[CONFLICT, RESUME] * 20], 0, "another program polls"),
        ([CONNECT, *[CONFLICT, RESUME] * 20], 600, None),
        ([CONNECT, CONFLICT], 0, None),
        ([CONNECT, REVOKED], 90 * 86400, "rejected"),
        ([REVOKED, CONNECT], 0, None),
        ([CONNECT, ADAPTER + "Telegram network error (attempt 3/10), reconnecting"], 5, "cannot be reached"),
        ([CONNECT, f"WARNING gateway.run: somebody wrote {REVOKED}"], 0, None),
    ],
)
def test_the_log_tells_what_the_gateway_hides(lines, idle, error):
    trouble = telegram_fault_in(log(*lines), idle)
    assert error in trouble.error if error else trouble is None


def test_usage_is_read_from_either_kind_of_cgroup():
    two = "cpu.stat:usage_usec 2500000\nmemory.current:900\nmemory.stat:inactive_file 100\n"
    one = "a/cpuacct.usage:2500000000\nm/memory.usage_in_bytes:900\nm/memory.stat:total_inactive_file 100\n"
    assert parse_reading(two) == parse_reading(one) == CgroupReading(2.5, 800)
    assert parse_reading("") is None


def test_alerts_outlast_an_outage_and_arrive_once_and_in_order(hermes, inbox):
    hermes.settings(supervisor={"alerts": [inbox.url]})
    alerts.post_alert(hermes.store, "coder is down", "<b>text</b>", good=False)
    alerts.post_alert(hermes.store, "coder is back", "text", good=True)
    inbox.is_down = True
    assert not alerts.deliver_outbox(hermes.store)

    inbox.is_down = False
    assert alerts.deliver_outbox(hermes.store)
    assert alerts.deliver_outbox(hermes.store)
    assert inbox.about("coder") == ["failure", "success"]


@pytest.mark.slow
def test_a_failing_snapshot_schedule_alerts_once_and_again_on_recovery(hermes, inbox):
    hermes.settings(supervisor={"alerts": [inbox.url]})
    hermes.create("coder")
    hermes.ok("profile", "set", "coder", "--snapshot-every", "daily")
    obstacle = plant(hermes.root, {"snapshots": ""}) / "snapshots"

    take_snapshots(hermes.app)
    take_snapshots(hermes.app)
    obstacle.unlink()
    take_snapshots(hermes.app)

    alerts.deliver_outbox(hermes.store)
    assert inbox.about("snapshot of 'coder'") == ["failure", "success"]


def test_files_of_format_1_are_still_read(hermes, inbox):
    hermes.settings(supervisor={"alerts": [inbox.url]})
    shutil.copytree(SAMPLES, hermes.root / "supervisor")
    alerts.post_alert(hermes.store, "", "", good=True)
    (hermes.root / "supervisor/outbox/alert.json").replace(alerts.waiting_alerts(hermes.store)[0])
    alerts.waiting_alerts(hermes.store)[0].touch()

    assert load_incident(hermes.store, "coder").restarts == 3
    assert load_address(hermes.store).port == 41873
    assert alerts.deliver_outbox(hermes.store)
    assert inbox.about("coder is stopped") == ["failure"]


def test_broken_settings_alert_once_at_the_last_valid_addresses(hermes, inbox):
    hermes.settings(supervisor={"alerts": [inbox.url]})
    watch = SettingsWatch()
    watch.check(hermes.app)

    hermes.settings(supervisor={"ping": "https://monitor.example"})
    watch.check(hermes.app)
    watch.check(hermes.app)

    assert inbox.about("settings.toml") == ["failure"]
