"""Hands over to a newly installed release when the user runs no command."""

import os
import subprocess
import sys

from orchestrator.app import App
from orchestrator.errors import HermesError, command
from orchestrator.host import installed_release, is_leader, running_release
from orchestrator.store import Store

_COMMAND_SECONDS = 180
_SETTLE_SECONDS = 4


class ReleaseWatch:
    """The job that notices an upgrade of hermesctl."""

    def __init__(self) -> None:
        self._last_seen = ""

    def check(self, app: App) -> float | None:
        """Hand over once the installed files have changed, and an installer is no longer changing them."""
        before, self._last_seen = self._last_seen, installed_release()
        if self._last_seen == running_release(app.store):
            return None
        if before == self._last_seen and is_leader(app.store):
            _ask_for_successor(app.store)
        return _SETTLE_SECONDS


def _ask_for_successor(store: Store) -> None:
    """Run a command of the installed release, which replaces us.

    Only that release knows how its supervisor starts. `service status` imports the supervisor first, so a
    broken installation fails here, and we stay.
    """
    done = subprocess.run(
        [sys.executable, "-P", "-m", "orchestrator", "service", "status"],
        env={**os.environ, "HERMESCTL_HOME": str(store.root)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_COMMAND_SECONDS,
    )
    if is_leader(store):
        raise HermesError(
            "hermesctl's files have changed, but the installed release did not take over",
            done.stderr.strip()[-500:],
            f"The old supervisor goes on. Install hermesctl again, then check: {command('service status')}",
        )
