"""Says which version of each task has landed. `runs apply` records that, and so does a commit's trailer."""

from collections.abc import Mapping
from pathlib import Path

from orchestrator.store.store import Store
from orchestrator.subagents.inputs.checkout import trusted_checkout
from orchestrator.subagents.landing.commits import committed_versions
from orchestrator.subagents.landing.recovery import applied_tasks, applied_versions
from orchestrator.subagents.runs import Run


def landed_in(store: Store, run: Run, folder: Path | str | None, history: str = "HEAD") -> dict[str, int]:
    """Return each task's newest version that was applied in a folder, or committed in that `history`."""
    if folder is None:
        return {}
    checkout = trusted_checkout(store, Path(folder))
    committed = committed_versions(checkout, run, history) if checkout else {}
    return _newest(applied_versions(run, Path(folder)), committed)


def landed_anywhere(store: Store, run: Run) -> dict[str, int]:
    """Return each task's newest version that is in any folder, or on any branch of the workspace."""
    applied = (applied_versions(run, Path(folder)) for folder in applied_tasks(run))
    return _newest(*applied, landed_in(store, run, run.plan.workspace, "--branches"))


def _newest(*records: Mapping[str, int]) -> dict[str, int]:
    return {name: max(one.get(name, 0) for one in records) for record in records for name in record}
