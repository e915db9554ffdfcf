from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from driver import AGENT_PYTHON, docker
from orchestrator.agent.cron import scheduled
from orchestrator.images.programs import probe_source
from orchestrator.supervisor.jobs import ClockChanges

pytestmark = pytest.mark.long
# The agent's own scheduler, on a clock that the test controls.
WEEK = """
import os, sys, tempfile; os.environ["HERMES_HOME"] = tempfile.mkdtemp()
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo
from cron import jobs
ours = {"__name__": "ours"}; exec(sys.argv[2], ours)
now, zone = datetime.fromisoformat(sys.argv[1]), "Asia/Tokyo"
import hermes_time
hermes_time.now = jobs._hermes_now = lambda: now.astimezone(ZoneInfo(zone))
jobs.create_job("digest", "0 18 * * *")
for step in range(6 * 48):
    now += timedelta(minutes=30)
    zone = "Asia/Tokyo" if step < 48 else "Europe/Lisbon"
    for job in jobs.get_due_jobs():
        print(f"{jobs._hermes_now():%H:%M}")
        jobs.mark_job_run(job["id"], True)
        ours["retime"](job["id"])
"""


def test_a_daily_job_runs_once_a_day_across_a_move_and_a_change_of_clocks(live):
    live.create("coder", "--timezone", "Europe/Lisbon")
    noon = "0 12 15 1 *" if datetime.now(ZoneInfo("Europe/Lisbon")).dst() else "0 12 15 7 *"
    made = live.ok("-p", "coder", "cron", "create", noon, "digest")
    assert "Gateway is not running" in made.stdout + made.stderr
    live.ok("up")
    source = probe_source("retime_jobs")

    for start in ("2027-03-24T20:00Z", "2027-10-27T20:00Z"):
        fired = docker("exec", live.container("coder"), AGENT_PYTHON, "-c", WEEK, start, source)
        assert fired.split() == ["18:00"] * 6

    ClockChanges().retime(live.app)

    (job,) = scheduled(live.store.profile("coder").agent_config)
    assert f"{job.next_run.astimezone(ZoneInfo('Europe/Lisbon')):%d %H:%M}" == "15 12:00"
