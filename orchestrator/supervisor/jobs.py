"""The supervisor's smaller jobs. loop.py says how often each runs.

A job that returns a number runs next after that many seconds, in place of its usual pause.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from orchestrator.agent.cron import Job, scheduled, timezone_of
from orchestrator.engines.process import capture
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError, command
from orchestrator.gateways.status import status_of
from orchestrator.host import alerts
from orchestrator.host.incidents import is_alerted, set_alerted
from orchestrator.images.programs import probe_command
from orchestrator.machine import Machine
from orchestrator.relay.standings import standings
from orchestrator.runs.orphans import remove_orphans
from orchestrator.snapshots.retention import take_due_snapshots
from orchestrator.store.profile import Profile
from orchestrator.supervisor.alarm import send_alert
from orchestrator.supervisor.heartbeat import Heartbeat

_SNAPSHOT_RETRY_SECONDS = 900
_ALERT_RETRY_SECONDS = 30
_PING_SECONDS = 60
# More than any change of clocks. A job that is due sooner runs so often that an hour does not matter.
_CLOCK_MARGIN = timedelta(hours=2)


def take_snapshots(machine: Machine) -> float | None:
    """Take the due snapshots and prune old ones. Alert once per profile on failure, and on recovery."""
    outcomes = take_due_snapshots(machine)
    for name, outcome in outcomes.items():
        subject, title = f"{name}.snapshots", f"The scheduled snapshot of '{name}'"
        failed_before = is_alerted(machine.store, subject)
        if outcome.error and not failed_before:
            send_alert(machine, f"{title} failed", str(outcome.error), good=False)
        elif failed_before and not outcome.error:
            send_alert(machine, f"{title} has recovered", "A snapshot was taken.", good=True)
        set_alerted(machine.store, subject, outcome.error is not None)
    return _SNAPSHOT_RETRY_SECONDS if any(outcome.error for outcome in outcomes.values()) else None


def sweep_orphans(machine: Machine) -> None:
    """Remove the containers that no profile or run owns."""
    with suppress(EngineUnavailable):
        remove_orphans(machine)


def deliver_alerts(machine: Machine) -> float | None:
    """Send what waits in the outbox."""
    return None if not alerts.waiting(machine.store) or alerts.deliver(machine) else _ALERT_RETRY_SECONDS


def ping(heartbeat: Heartbeat, machine: Machine) -> float | None:
    """Fetch `ping_url` while all is well, so that a monitor elsewhere notices when that stops."""
    if not heartbeat.all_is_well or not (url := machine.settings.supervisor.ping_url):
        return None
    if not alerts.ping(url):
        raise HermesError("[supervisor] ping_url did not take the ping", fix="Check it in settings.toml.")
    return _PING_SECONDS


def keep_own_values(machine: Machine) -> None:
    """Put back the user's settings that each running agent has dropped in rewriting its files."""
    for profile in machine.store.wanted_profiles():
        machine.runtime.keep_own_values(profile)


def watch_budgets(machine: Machine) -> None:
    """Alert once when a profile's budget reaches 80%, and once when it is spent."""
    for name, found in machine.store.survey(lambda profile: standings(machine.store, profile)).items():
        for standing in found:
            stages = {"low": standing.is_low, "spent": standing.is_spent}
            subjects = {
                f"{name}.budget-{standing.period}-{stage}": reached for stage, reached in stages.items()
            }
            if any(
                reached and not is_alerted(machine.store, subject) for subject, reached in subjects.items()
            ):
                fix = command(f"budget {name} --{standing.period} AMOUNT")
                title = (
                    f"The {standing.period} budget of '{name}' is {'spent' if standing.is_spent else 'low'}"
                )
                send_alert(machine, title, f"It has used {standing.figures}. To raise it: {fix}", good=False)
            for subject, reached in subjects.items():
                set_alerted(machine.store, subject, reached)


class SettingsWatch:
    """Alerts once when settings.toml stops parsing, using the last valid alert URLs."""

    def __init__(self) -> None:
        self._urls_to_alert: tuple[str, ...] = ()

    def check(self, machine: Machine) -> None:
        try:
            self._urls_to_alert = machine.settings.supervisor.alerts
        except HermesError as error:
            title, body = "No alert can be sent until settings.toml is corrected", str(error)
            self._urls_to_alert = tuple(
                url for url in self._urls_to_alert if not alerts.send(url, title, body, good=False)
            )


class ClockChanges:
    """Keeps the agents' scheduled jobs at their time of day when the clocks change.

    Across a change the agent puts a job's next run an hour off, and in spring it then runs the job twice.
    """

    def __init__(self) -> None:
        self._retimed: dict[str, list[Job]] = {}

    def retime(self, machine: Machine) -> None:
        machine.store.survey(lambda profile: self._retime(machine, profile))

    def _retime(self, machine: Machine, profile: Profile) -> None:
        if not profile.wanted_marker.exists():
            return
        jobs = scheduled(profile.agent_config, zone := ZoneInfo(timezone_of(profile.agent_config)))
        crossing = [job for job in jobs if _crosses_a_change(job, zone, datetime.now(UTC))]
        if not crossing or crossing == self._retimed.get(profile.name):
            return
        if status_of(machine, profile).is_running:
            container = machine.runtime.container_name(profile.name)
            program = (*probe_command("retime_jobs"), *(job.id for job in crossing))
            if capture(machine.runtime.engine, container, program, timeout=60).exit_code == 0:
                self._retimed[profile.name] = crossing


def _crosses_a_change(job: Job, zone: ZoneInfo, now: datetime) -> bool:
    if not (job.active and job.follows_the_clock and job.next_run and job.next_run - now > _CLOCK_MARGIN):
        return False
    return now.astimezone(zone).utcoffset() != (job.next_run + _CLOCK_MARGIN).astimezone(zone).utcoffset()
