"""Runs the jobs, for as long as this process is the store's supervisor and is needed."""

import logging
import os
import threading
import time
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path

from orchestrator.app import App
from orchestrator.host import (
    MAX_LOG_BYTES,
    REPLY_SECONDS,
    SERVICE_COMMAND,
    has_visitors,
    is_leader,
    lock_file,
    log_file,
    service_lock_file,
    taking_over,
)
from orchestrator.store import Store
from orchestrator.supervisor.alarm import Alarm
from orchestrator.supervisor.delegation import Channels
from orchestrator.supervisor.handover import ReleaseWatch
from orchestrator.supervisor.heartbeat import Heartbeat
from orchestrator.supervisor.jobs import (
    ClockChanges,
    SettingsWatch,
    deliver_alerts,
    keep_own_values,
    ping,
    sweep_orphans,
    take_snapshots,
    watch_budgets,
)
from orchestrator.supervisor.periodic import Job, Periodic
from orchestrator.web.server import Page

log = logging.getLogger(__name__)
_TICK_SECONDS = 1


def supervise(root: Path, *, forever: bool = False) -> None:
    """Run the jobs until another supervisor takes over or, unless `forever`, until nothing needs them."""
    app = App(root)
    _log_to_file(app.store)
    page = Page()
    jobs = _jobs(Heartbeat(Alarm(app)), page)
    while _should_continue(app.store, forever):
        app = app.reopened()  # so that changed settings count
        for job in jobs:
            job.tick(app)
        time.sleep(_TICK_SECONDS)
    page.close()
    _finish_work()


def serve(store: Store) -> None:
    """Run in the foreground, as a service. After a handover, go on as the installed release.

    It keeps its pid: were it to exit, systemd would also kill the successor that it started.
    """
    with taking_over(store):
        supervise(store.root, forever=True)
    if service_lock_file(store).exists():  # or else the store was deleted
        os.execv(SERVICE_COMMAND[0], SERVICE_COMMAND)


def _jobs(heartbeat: Heartbeat, page: Page) -> list[Job]:
    """Return everything that the supervisor does. Times are in seconds."""
    return [
        Job("delegation", Channels().tick, pause=3),
        Job("status page", page.tick, pause=2),
        Periodic("heartbeat", heartbeat.check, pause=4),
        Periodic("alerts", deliver_alerts, pause=2, direct=True),
        Periodic("ping", partial(ping, heartbeat), pause=10, first=5),
        Periodic("snapshots", take_snapshots, pause=30, first=10),
        Periodic("agent settings", keep_own_values, pause=5),
        Periodic("settings", SettingsWatch().check, pause=10),
        Periodic("handover", ReleaseWatch().check, pause=20),
        Periodic("budgets", watch_budgets, pause=30, first=15),
        Periodic("clock changes", ClockChanges().retime, pause=600, first=20),
        Periodic("orphans", sweep_orphans, pause=300, first=60),
    ]


def _finish_work() -> None:
    """Wait for delegated runs and jobs. Python's own wait at exit closes their thread pools first."""
    while workers := list(filter(_is_worker, threading.enumerate())):
        for worker in workers:
            worker.join()
        time.sleep(REPLY_SECONDS)


def _is_worker(thread: threading.Thread) -> bool:
    """Tell whether a thread must be waited for.

    A pool's threads need not: ours end with the thread that made the pool, and Apprise's never end.
    """
    is_pooled = thread.name.startswith("ThreadPoolExecutor")
    return not (thread.daemon or is_pooled or thread is threading.current_thread())


def _should_continue(store: Store, forever: bool) -> bool:
    """Return whether to go on, and give up the lock file if nothing needs a supervisor.

    That is decided under the store's lock, so that an `up` is either seen or starts a new supervisor.
    """
    if not lock_file(store).exists():
        return False
    if is_leader(store) and (forever or _is_needed(store)):
        return True
    with store.locked():
        if not is_leader(store):
            return False
        if not (needed := _is_needed(store)):
            lock_file(store).unlink()
    return needed


def _is_needed(store: Store) -> bool:
    return has_visitors(store) or store.is_any_wanted()


def _log_to_file(store: Store) -> None:
    handler = RotatingFileHandler(log_file(store), maxBytes=MAX_LOG_BYTES, backupCount=1, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("orchestrator")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
