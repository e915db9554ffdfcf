"""Says which version of each task has landed. A run's applied.json records that, and so do commits' trailers.

A landing in the files drafts the next applied.json before it changes one, and ends when that is in place.
"""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path

from orchestrator.files import atomic
from orchestrator.runs.folder import Run
from orchestrator.runs.inputs.checkout import Checkout, trusted_checkout
from orchestrator.runs.landing.sites import sites_of
from orchestrator.store.store import Store

RECORD, DRAFT = "applied.json", "applied.draft"
_TRAILER = "Hermes-Task"


def landed_in(run: Run, folder: Path, checkout: Checkout | None, history: str = "HEAD") -> dict[str, int]:
    """Return each task's newest version that landed in a folder's files, or in its checkout's `history`."""
    committed = committed_versions(checkout, run, history) if checkout else {}
    return _newest(applied_versions(run).get(str(folder), {}), committed)


def landed_in_workspace(store: Store, run: Run, history: str = "HEAD") -> dict[str, int]:
    """Return `landed_in` for the run's workspace, with the folders that are mounted in it."""
    folders = (site.folder for site in sites_of(store, run))
    return _newest(*(landed_in(run, folder, trusted_checkout(store, folder), history) for folder in folders))


def landed_anywhere(store: Store, run: Run) -> dict[str, int]:
    """Return each task's newest version that is in any folder, or on any branch of the workspace."""
    return _newest(*applied_versions(run).values(), landed_in_workspace(store, run, "--branches"))


def trailer(run: Run, task: str, version: int) -> str:
    return f"{_TRAILER}: {run.id} {task} v{version}"


def committed_versions(checkout: Checkout, run: Run, history: str | None) -> dict[str, int]:
    """Return each task's last committed version. `history` is for `git log`, such as HEAD or --branches."""
    if history is None:
        return {}
    since, trailers = f"--since={run.created - timedelta(days=1):%F}", f"--format=%(trailers:key={_TRAILER})"
    values = checkout.ask("log", "--no-show-signature", "--reverse", since, trailers, history, "--")
    return run.by_owner(
        {task: int(version) for task, version in re.findall(rf"{run.id} (\S+) v(\d+)", values)}
    )


def applied_versions(run: Run, record: str = RECORD) -> dict[str, dict[str, int]]:
    """Return, for each folder, the version of each task that landed in its files."""
    saved = json.loads(file.read_bytes()) if (file := run.folder / record).exists() else {"folders": {}}
    return {
        folder: run.by_owner({name: saved.get("versions", {}).get(folder, {}).get(name, 1) for name in names})
        for folder, names in saved["folders"].items()
    }


def draft_record(run: Run, folder: Path, tasks: Iterable[str]) -> None:
    """Write what the record will be, once the present versions of these tasks are in a folder."""
    versions = applied_versions(run)
    versions.setdefault(str(folder), {}).update({name: run.result(name).version for name in tasks})
    folders = {path: list(names) for path, names in versions.items()}
    atomic.write_file(run.folder / DRAFT, json.dumps({"format": 1, "folders": folders, "versions": versions}))


def is_interrupted(run: Run) -> bool:
    """Return whether a landing in the files began and did not end."""
    return run.apply_journal.exists() and (run.folder / DRAFT).exists()


def _newest(*records: Mapping[str, int]) -> dict[str, int]:
    return {name: max(one.get(name, 0) for one in records) for record in records for name in record}
