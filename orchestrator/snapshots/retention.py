"""When snapshots are taken on a schedule, and which ones pruning keeps.

A profile's newest good snapshot always stays. Each reason has its own counts, so that frequent
snapshots never crowd out those taken for another purpose.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from orchestrator.errors import HermesError, UsageError, command
from orchestrator.runtime import Runtime
from orchestrator.snapshots.archive import summary_path
from orchestrator.snapshots.catalog import by_profile, latest_snapshot_times, list_snapshots
from orchestrator.snapshots.encryption import KeyMissing
from orchestrator.snapshots.restic import Repository
from orchestrator.snapshots.snapshot import Damaged, Reason, Snapshot
from orchestrator.snapshots.take import take_snapshot
from orchestrator.snapshots.verify import verify_snapshot
from orchestrator.store.selection import Selection
from orchestrator.store.store import Store, choose_profile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Policy:
    """Which snapshots stay: the `last` newest, and the newest of each of `daily` days and `weekly` weeks."""

    last: int = 0
    daily: int = 0
    weekly: int = 0


@dataclass(frozen=True)
class ScheduledSnapshot:
    """The outcome of a scheduled backup. With both fields set, only the pruning after it failed."""

    snapshot: Snapshot | None
    error: HermesError | None = None


def retained(snapshots: Sequence[Snapshot], policy: Policy) -> set[Snapshot]:
    """Return the snapshots that a policy keeps.

    Days and weeks are in local time, and those with no snapshot do not count, as in restic.
    """
    oldest_first = sorted(snapshots, key=lambda snapshot: snapshot.created)

    def newest_of_each(period: Callable[[datetime], Hashable], count: int) -> list[Snapshot]:
        newest = {period(snapshot.created.astimezone()): snapshot for snapshot in oldest_first}
        return list(reversed(newest.values()))[:count]

    return {
        *oldest_first[::-1][: policy.last],
        *newest_of_each(datetime.date, policy.daily),
        *newest_of_each(lambda time: time.isocalendar()[:2], policy.weekly),
    }


def names_to_prune(store: Store, runtime: Runtime, selection: Selection) -> list[str]:
    """Resolve a selection in which a name may be that of a deleted profile with snapshots."""
    if selection.names and selection.everyone:
        raise UsageError("both names and --all were given", fix="Give one or the other.")
    with_snapshots = sorted(by_profile(store, list_snapshots(store, runtime)))
    if selection.everyone:
        return with_snapshots
    names = dict.fromkeys(selection.names or [selection.default or choose_profile(store).name])
    return [name if name in with_snapshots else store.profile(name).name for name in names]


def plan_prune(
    store: Store,
    runtime: Runtime,
    name: str,
    policy: Policy | None = None,
    *,
    only: Reason | None = None,
    dry_run: bool = False,
) -> list[Snapshot]:
    """Return one profile's snapshots that may be removed. With `only`, other reasons are ignored.

    Before any may go, the newest are verified until a good one is found, which stays. It fails if none is.
    Files and restic each keep the full counts, as does each deleted profile that had this name.
    """
    settings = store.settings.snapshots
    policy = policy or Policy(settings.keep_last, settings.keep_daily, settings.keep_weekly)
    own = [one for one in list_snapshots(store, runtime, name) if one.own and only in (None, one.reason)]
    groups: dict[Hashable, list[Snapshot]] = {}
    for one in own:
        groups.setdefault((one.owner or one.profile_id, one.path is None), []).append(one)
    expired = []
    try:
        for group in groups.values():
            if len(kept := _retained_by_reason(group, policy)) < len(group):
                kept.update(_newest_good(store, runtime, group, dry_run))
                expired += [snapshot for snapshot in group if snapshot not in kept]
    except HermesError as error:
        raise error.within(f"no snapshot of '{name}' was removed") from None
    return expired


def remove_snapshots(store: Store, runtime: Runtime, snapshots: Sequence[Snapshot]) -> None:
    """Delete snapshots for good, from the store or from restic."""
    for snapshot in snapshots:
        if snapshot.path:
            snapshot.path.unlink(missing_ok=True)
            summary_path(snapshot.path).unlink(missing_ok=True)
    if in_restic := [snapshot for snapshot in snapshots if not snapshot.path]:
        Repository(store, runtime).remove(in_restic)


def take_due_snapshots(
    store: Store, runtime: Runtime, now: datetime | None = None
) -> dict[str, ScheduledSnapshot]:
    """Take and prune the scheduled snapshots that are due, and return each outcome by profile.

    A profile whose snapshot failed is due again at the next call.
    """
    outcomes, latest = {}, latest_snapshot_times(store, runtime)
    for profile in store.profiles():
        name = profile.name
        try:
            every = profile.config.snapshot_every
        except HermesError as error:
            if name in latest:  # it has had backups, which may have stopped now
                outcomes[name] = ScheduledSnapshot(
                    None, error.within(f"the schedule of '{name}' cannot be read")
                )
            continue
        if every and _is_due(every, latest.get(name), now or datetime.now(UTC)):
            outcomes[name] = _take_and_prune(store, runtime, name)
    return outcomes


def _retained_by_reason(snapshots: Sequence[Snapshot], policy: Policy) -> set[Snapshot]:
    return {
        kept
        for reason in {snapshot.reason for snapshot in snapshots}
        for kept in retained([one for one in snapshots if one.reason == reason], policy)
    }


def _newest_good(
    store: Store, runtime: Runtime, oldest_first: Sequence[Snapshot], dry_run: bool
) -> list[Snapshot]:
    """Return the newest snapshot that passes `verify_snapshot`, or fail if none does.

    If it is a `before-restore` one, add the newest that passes and has another reason.
    """
    good: list[Snapshot] = []
    for snapshot in reversed(oldest_first):
        if not (good and snapshot.was_replaced) and _is_good(store, runtime, snapshot, dry_run):
            good.append(snapshot)
            if not snapshot.was_replaced:
                break
    if not good:
        again = command(f"snapshot create {oldest_first[-1].owner or oldest_first[-1].profile}")
        raise HermesError("none of them is good", fix=f"Take a new one first: {again}")
    return good


def _is_good(store: Store, runtime: Runtime, snapshot: Snapshot, dry_run: bool) -> bool:
    try:
        verify_snapshot(store, runtime, snapshot, dry_run=dry_run)
    except (Damaged, KeyMissing) as error:
        log.warning("%s is not good: %s", snapshot.id, error.what)
        return False
    return True


def _take_and_prune(store: Store, runtime: Runtime, name: str) -> ScheduledSnapshot:
    """Take a scheduled snapshot and prune earlier ones. It never raises: other profiles are waiting."""
    snapshot = None
    try:
        snapshot = take_snapshot(store, runtime, name, "scheduled").snapshot
        remove_snapshots(store, runtime, plan_prune(store, runtime, name, only="scheduled"))
    except HermesError as error:
        return ScheduledSnapshot(snapshot, error)
    except OSError as error:
        what = f"the scheduled backup of '{name}' failed: {error.strerror}"
        return ScheduledSnapshot(
            snapshot, HermesError(what, str(error.filename or ""), "Check the disk and that path.")
        )
    except Exception as error:
        log.exception("the scheduled backup of '%s' failed", name)
        what = f"the scheduled backup of '{name}' failed: unexpected {type(error).__name__}"
        return ScheduledSnapshot(snapshot, HermesError(what, str(error), "Report this, with supervisor.log."))
    return ScheduledSnapshot(snapshot)


def _is_due(every: int, latest: datetime | None, now: datetime) -> bool:
    return latest is None or (now - latest).total_seconds() >= every
