"""The supervisor's smaller jobs. loop.py says how often each runs.

A job that returns a number runs next after that many seconds, in place of its usual pause.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from orchestrator.agent import Job, scheduled, timezone_of
from orchestrator.app import App
from orchestrator.engines import EngineUnavailable, capture
from orchestrator.errors import HermesError, command
from orchestrator.gateways import status_of
from orchestrator.host import (
    deliver_outbox,
    is_alerted,
    ping_switch,
    send_alert_now,
    set_alerted,
    waiting_alerts,
)
from orchestrator.images import probe_command
from orchestrator.relay import standings_of
from orchestrator.runs import remove_orphans
from orchestrator.snapshots import take_due_snapshots
from orchestrator.store import Profile
from orchestrator.supervisor.alarm import send_alert
from orchestrator.supervisor.heartbeat import Heartbeat

_SNAPSHOT_RETRY_SECONDS = 900
_ALERT_RETRY_SECONDS = 30
_PING_SECONDS = 60
# More than any change of clocks. A job that is due sooner runs so often that an hour does not matter.
_CLOCK_MARGIN = timedelta(hours=2)


def take_snapshots(app: App) -> float | None:
    """Take the due snapshots and prune old ones. Alert once per profile on failure, and on recovery."""
    outcomes = take_due_snapshots(app.store, app.runtime)
    for name, outcome in outcomes.items():
        subject, title = f"{name}.snapshots", f"The scheduled snapshot of '{name}'"
        failed_before = is_alerted(app.store, subject)
        if outcome.error and not failed_before:
            send_alert(app, f"{title} failed", str(outcome.error), good=False)
        elif failed_before and not outcome.error:
            send_alert(app, f"{title} has recovered", "A snapshot was taken.", good=True)
        set_alerted(app.store, subject, outcome.error is not None)
    return _SNAPSHOT_RETRY_SECONDS if any(outcome.error for outcome in outcomes.values()) else None


def sweep_orphans(app: App) -> None:
    """Remove the containers that no profile or run owns."""
    with suppress(EngineUnavailable):
        remove_orphans(app.store, app.runtime)


def deliver_alerts(app: App) -> float | None:
    """Send what waits in the outbox."""
    return None if not waiting_alerts(app.store) or deliver_outbox(app.store) else _ALERT_RETRY_SECONDS


def ping(heartbeat: Heartbeat, app: App) -> float | None:
    """Fetch `ping_url` while all is well, so that a monitor elsewhere notices when that stops."""
    if not heartbeat.all_is_well or not (url := app.store.settings.supervisor.ping_url):
        return None
    if not ping_switch(url):
        raise HermesError("[supervisor] ping_url did not take the ping", fix="Check it in settings.toml.")
    return _PING_SECONDS


def keep_own_values(app: App) -> None:
    """Put back the user's settings that each running agent has dropped in rewriting its files."""
    for profile in app.store.wanted_profiles():
        app.runtime.keep_own_values(profile)


def watch_budgets(app: App) -> None:
    """Alert once when a profile's budget reaches 80%, and once when it is spent."""
    for name, found in app.store.survey(lambda profile: standings_of(app.store, profile)).items():
        for standing in found:
            stages = {"low": standing.is_low, "spent": standing.is_spent}
            subjects = {
                f"{name}.budget-{standing.period}-{stage}": reached for stage, reached in stages.items()
            }
            if any(reached and not is_alerted(app.store, subject) for subject, reached in subjects.items()):
                fix = command(f"budget {name} --{standing.period} AMOUNT")
                title = (
                    f"The {standing.period} budget of '{name}' is {'spent' if standing.is_spent else 'low'}"
                )
                send_alert(app, title, f"It has used {standing.figures}. To raise it: {fix}", good=False)
            for subject, reached in subjects.items():
                set_alerted(app.store, subject, reached)


class SettingsWatch:
    """Alerts once when settings.toml stops parsing, using the last valid alert URLs."""

    def __init__(self) -> None:
        self._urls_to_alert: tuple[str, ...] = ()

    def check(self, app: App) -> None:
        try:
            self._urls_to_alert = app.store.settings.supervisor.alerts
        except HermesError as error:
            title, body = "No alert can be sent until settings.toml is corrected", str(error)
            self._urls_to_alert = tuple(
                url for url in self._urls_to_alert if not send_alert_now(url, title, body, good=False)
            )


class ClockChanges:
    """Keeps the agents' scheduled jobs at their time of day when the clocks change.

    Across a change the agent puts a job's next run an hour off, and in spring it then runs the job twice.
    """

    def __init__(self) -> None:
        self._retimed: dict[str, list[Job]] = {}

    def retime(self, app: App) -> None:
        app.store.survey(lambda profile: self._retime(app, profile))

    def _retime(self, app: App, profile: Profile) -> None:
        if not profile.wanted_marker.exists():
            return
        jobs = scheduled(profile.agent_config, zone := ZoneInfo(timezone_of(profile.agent_config)))
        crossing = [job for job in jobs if _crosses_a_change(job, zone, datetime.now(UTC))]
        if not crossing or crossing == self._retimed.get(profile.name):
            return
        if status_of(app.store, app.runtime, profile).is_running:
            container = app.runtime.container_name(profile.name)
            program = (*probe_command("retime_jobs"), *(job.id for job in crossing))
            if capture(app.runtime.engine, container, program, timeout=60).exit_code == 0:
                self._retimed[profile.name] = crossing


def _crosses_a_change(job: Job, zone: ZoneInfo, now: datetime) -> bool:
    if not (job.active and job.follows_the_clock and job.next_run and job.next_run - now > _CLOCK_MARGIN):
        return False
    return now.astimezone(zone).utcoffset() != (job.next_run + _CLOCK_MARGIN).astimezone(zone).utcoffset()
