"""Says which version of each task has landed. `runs apply` records that, and so does a commit's trailer."""

import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from orchestrator.runs.folder import Run
from orchestrator.runs.inputs.checkout import Checkout, trusted_checkout
from orchestrator.runs.landing.messages import TRAILER
from orchestrator.runs.landing.recovery import applied_tasks, applied_versions
from orchestrator.runs.landing.sites import sites_of
from orchestrator.store.store import Store


def committed_versions(checkout: Checkout, run: Run, history: str | None) -> dict[str, int]:
    """Return each task's last committed version. `history` is for `git log`, such as HEAD or --branches."""
    if history is None:
        return {}
    since, trailers = f"--since={run.created - timedelta(days=1):%F}", f"--format=%(trailers:key={TRAILER})"
    values = checkout.ask("log", "--no-show-signature", "--reverse", since, trailers, history, "--")
    return {task: int(version) for task, version in re.findall(rf"{run.id} (\S+) v(\d+)", values)}


def landed_in(store: Store, run: Run, folder: Path, history: str = "HEAD") -> dict[str, int]:
    """Return each task's newest version that was applied in a folder, or committed in that `history`."""
    checkout = trusted_checkout(store, folder)
    committed = committed_versions(checkout, run, history) if checkout else {}
    return _newest(applied_versions(run, folder), committed)


def landed_in_workspace(store: Store, run: Run, history: str = "HEAD") -> dict[str, int]:
    """Return `landed_in` for the run's workspace, with the folders that are mounted in it."""
    return _newest(*(landed_in(store, run, site.folder, history) for site in sites_of(store, run)))


def landed_anywhere(store: Store, run: Run) -> dict[str, int]:
    """Return each task's newest version that is in any folder, or on any branch of the workspace."""
    applied = (applied_versions(run, Path(folder)) for folder in applied_tasks(run))
    return _newest(*applied, landed_in_workspace(store, run, "--branches"))


def _newest(*records: Mapping[str, int]) -> dict[str, int]:
    return {name: max(one.get(name, 0) for one in records) for record in records for name in record}
