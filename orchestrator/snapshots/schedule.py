"""Takes the snapshots that profiles' schedules call for. The supervisor calls this every so often."""

from dataclasses import dataclass
from datetime import UTC, datetime

from orchestrator.errors import HermesError
from orchestrator.profiles.store import Store
from orchestrator.snapshots.snapshot import Snapshot, latest_snapshot_time


@dataclass(frozen=True)
class Outcome:
    """A snapshot with an error was taken, and the pruning after it failed."""

    snapshot: Snapshot | None
    error: HermesError | None = None


def is_due(every: int, latest: datetime | None, now: datetime) -> bool:
    return latest is None or (now - latest).total_seconds() >= every


def take_due_snapshots(store: Store, now: datetime | None = None) -> dict[str, Outcome]:
    """One outcome for each profile that was due. One that failed is due again at the next call."""
    return {
        name: _take_and_prune(store, name)
        for name, every in store.survey(lambda profile: profile.record.snapshot_every).items()
        if every and is_due(every, latest_snapshot_time(store, name), now or datetime.now(UTC))
    }


def _take_and_prune(store: Store, name: str) -> Outcome:
    # Imported here because nearly every call finds nothing due.
    from orchestrator.snapshots.retention import plan_prune, remove_snapshots
    from orchestrator.snapshots.take import take_snapshot

    snapshot = None
    try:
        snapshot = take_snapshot(store, name, "scheduled").snapshot
        remove_snapshots(store, plan_prune(store, name))
    except HermesError as error:
        return Outcome(snapshot, error)
    except OSError as error:
        what = f"the scheduled backup of '{name}' failed: {error.strerror}"
        return Outcome(
            snapshot, HermesError(what, str(error.filename or ""), "Check the disk and that path.")
        )
    return Outcome(snapshot)
