"""Creates, lists, verifies and prunes snapshots. Restoring one is in restore.py."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.agent.account import model_keys
from orchestrator.errors import HermesError, NotFound, UsageError, command
from orchestrator.machine import Machine
from orchestrator.relay.keyring import route_of
from orchestrator.snapshots import catalog, retention
from orchestrator.snapshots.encryption import NO_KEYS, Keys, check_recipients
from orchestrator.snapshots.retention import Policy
from orchestrator.snapshots.snapshot import Snapshot
from orchestrator.snapshots.take import Taken, take_snapshot
from orchestrator.snapshots.verify import verify_snapshot
from orchestrator.store.selection import Selection, attempt_each
from orchestrator.store.store import Store, choose_profile


@dataclass(frozen=True)
class Created:
    taken: Taken
    key_is_at_relay: bool
    """If so, the snapshot lacks the profile's model key."""


@dataclass(frozen=True)
class Listing:
    snapshots: tuple[Snapshot, ...]
    """Oldest first."""
    hint: str = ""
    """If the profile asked for has none, a sentence that names those which have some."""


@dataclass(frozen=True)
class Verified:
    snapshot: Snapshot
    problem: HermesError | None
    """None if the snapshot is good."""
    opened: bool = False
    """Whether it was unpacked and passed. An encrypted file with no key at hand gets only a checksum test."""


@dataclass(frozen=True, kw_only=True)
class PruneRequest:
    selection: Selection
    """It may name deleted profiles, since snapshots outlive their profile."""
    policy: Policy | None = None
    """The default is the one in settings.toml."""
    dry_run: bool = False
    """Make the plan without writing in the store."""


@dataclass(frozen=True)
class PrunePlan:
    expired: tuple[Snapshot, ...]
    failures: tuple[HermesError, ...]
    """One for each profile that cannot be pruned, and so keeps all its snapshots."""


def create_snapshots(
    machine: Machine, selection: Selection, *, as_file: bool = False, recipients: Sequence[str] = ()
) -> Iterator[tuple[str, Created | HermesError]]:
    """Take a snapshot of each profile, and yield each outcome. `as_file` bypasses restic."""
    check_recipients(recipients)

    def create(name: str) -> Created:
        taken = take_snapshot(machine, name, as_file=as_file, recipients=recipients)
        return Created(taken, _is_key_only_at_relay(machine.store, name))

    return attempt_each(selection.resolve(machine.store), create)


def list_snapshots(machine: Machine, name: str | None = None) -> Listing:
    """List one profile's snapshots, or all. If restic fails, warn and list the files."""
    found = tuple(catalog.list_snapshots(machine, name, partial=True))
    return Listing(found, catalog.who_has_snapshots(machine) if name and not found else "")


def verify_snapshots(
    machine: Machine, references: Sequence[str] = (), profile: str | None = None, keys: Keys = NO_KEYS
) -> Iterator[Verified]:
    """Check that snapshots would restore: those given, or else one profile's, or else all."""
    keys = keys.or_configured(machine)
    if references:
        chosen = [catalog.find_snapshot(machine, reference, keys) for reference in references]
    else:
        chosen = catalog.list_snapshots(machine, profile)
    if not chosen:
        raise NotFound("there is no snapshot to verify", fix=f"Take one: {command('snapshot create NAME')}")
    return (_verify(machine, snapshot, keys) for snapshot in chosen)


def plan_pruning(machine: Machine, request: PruneRequest) -> PrunePlan:
    """Work out which snapshots the policy does not keep. Nothing is removed until `prune_snapshots`."""
    expired: list[Snapshot] = []
    failures = []
    for name in _names_to_prune(machine, request.selection):
        try:
            expired += retention.plan_prune(machine, name, request.policy, dry_run=request.dry_run)
        except HermesError as error:
            failures.append(error)
    return PrunePlan(tuple(expired), tuple(failures))


def prune_snapshots(machine: Machine, plan: PrunePlan) -> None:
    """Delete the plan's expired snapshots for good."""
    retention.remove_snapshots(machine, plan.expired)


def _is_key_only_at_relay(store: Store, name: str) -> bool:
    try:
        profile = store.profile(name)
        return route_of(store, profile) is not None and not model_keys(profile.agent_config)
    except HermesError:  # a profile with a broken file gets its snapshot too
        return False


def _verify(machine: Machine, snapshot: Snapshot, keys: Keys) -> Verified:
    try:
        return Verified(snapshot, None, verify_snapshot(machine, snapshot, keys))
    except HermesError as error:
        return Verified(snapshot, error)


def _names_to_prune(machine: Machine, selection: Selection) -> list[str]:
    """Resolve a selection in which a name may be that of a deleted profile with snapshots."""
    if selection.names and selection.everyone:
        raise UsageError("both names and --all were given", fix="Give one or the other.")
    with_snapshots = sorted(catalog.by_profile(machine.store, catalog.list_snapshots(machine)))
    if selection.everyone:
        return with_snapshots
    names = dict.fromkeys(selection.names or [selection.default or choose_profile(machine.store).name])
    return [name if name in with_snapshots else machine.store.profile(name).name for name in names]
