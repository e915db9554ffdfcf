"""Make the profiles match a fleet file."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.engines.spec import BOTS_LABEL, PROFILE_LABEL, SHARED_LABEL, Container
from orchestrator.errors import Conflict, HermesError
from orchestrator.files.places import Place
from orchestrator.fleetfile.edit import Editor
from orchestrator.fleetfile.plan import UNFINISHED, FleetPlan, ProfilePlan, plan_fleet, unfinished_marker
from orchestrator.fleetfile.read import Fleet, Problems, read_fleet
from orchestrator.fleetfile.report import Report, report_on
from orchestrator.fleetfile.secrets import Resolver, references_in
from orchestrator.gateways import lifecycle
from orchestrator.knowledge import vaults
from orchestrator.knowledge.manage import AttachRequest, attach_vault
from orchestrator.profiles.capture import paused_and_locked
from orchestrator.profiles.change import change
from orchestrator.profiles.claims import bot_fingerprints
from orchestrator.profiles.create import Base, blank_folder, new_draft, stage_template
from orchestrator.profiles.draft import Draft
from orchestrator.relay import keys
from orchestrator.relay.keyring import load_keyring
from orchestrator.relay.own_keys import drop_unused_keys
from orchestrator.relay.virtual_keys import publish_budget
from orchestrator.roster.remove import delete_profile
from orchestrator.runtime import Runtime
from orchestrator.store.selection import Selection, for_all_at_once, for_each_profile
from orchestrator.store.store import Store
from orchestrator.transfer.upgrade import upgrade_profiles

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Applied:
    report: Report
    failures: dict[str, HermesError]
    """By profile. The next apply tries each again."""


def apply_fleet(
    store: Store, runtime: Runtime, file: Path, confirm: Callable[[Report], None], *, prune: bool = False
) -> Applied:
    """Make the profiles match the file. `confirm` is shown the plan first, and raises to refuse.

    With `prune`, the profiles that the file lacks go to the trash.
    The file is read once, so nothing is run or mounted that was not in that plan.
    """
    fleet, resolver = read_fleet(file), Resolver(file.absolute().parent)

    def plan() -> FleetPlan:
        return plan_fleet(store, runtime, fleet, resolver, prune=prune)

    shown = report_on(plan(), resolver)
    if not shown.has_work:
        return Applied(report=shown, failures={})
    confirm(shown)
    with store.lock("fleet-file"):
        final = plan()
        _require_as_shown(report := report_on(final, resolver), shown)
        if report.commands:
            _run_commands(fleet, resolver)
            report = report_on(final := plan(), resolver)
        return Applied(report=report, failures=_converge(store, runtime, final, resolver))


def _require_as_shown(now: Report, shown: Report) -> None:
    """Refuse a plan that has grown. One that has shrunk is fine: another apply did part of the work."""
    seen = {(one.profile, one.action, one.key) for one in shown.changes}
    created = {one.profile for one in shown.changes if one.action == "create"}
    for one in now.changes:
        is_known = one.action == "finish" or one.profile in created
        if not is_known and (one.profile, one.action, one.key) not in seen:
            raise Conflict(
                f"'{one.profile}' has changed since the plan was made", fix="Run the command again."
            )


def _run_commands(fleet: Fleet, resolver: Resolver) -> None:
    problems = Problems(fleet.path)
    users = {
        reference: ("profiles", name, *key)
        for name, wanted in fleet.profiles.items()
        for key, value in wanted.items()
        for reference in references_in(value)
        if reference.command
    }
    for reference, key in users.items():
        with problems.at(*key):
            resolver.run(reference)
    problems.raise_any()


def _converge(store: Store, runtime: Runtime, plan: FleetPlan, resolver: Resolver) -> dict[str, HermesError]:
    """Carry a plan out, and return the failures by profile. Each step can be repeated.

    One profile gives up a port, bot or folder before another takes it.
    """
    work = {one.name: one for one in plan.profiles if one.has_work}
    for name in plan.unlisted if plan.prune else ():
        delete_profile(store, runtime, name, lambda question: None)
    _add_relay_keys(store, runtime, plan)
    for one in (one for one in work.values() if not one.template):
        runtime.synced_profile(one.name, layout.JOBS)
    _save(store, runtime, plan, resolver, work)
    _release_claims(store, runtime, list(work.values()))
    outcomes = dict(
        for_each_profile(work, lambda name: _complete(store, runtime, plan, resolver, work[name]))
    )
    ready = [name for name, outcome in outcomes.items() if outcome is None]
    outcomes |= for_all_at_once(ready, lambda name: _start_or_stop(store, runtime, work[name]))
    drop_unused_keys(store)
    return {name: outcome for name, outcome in outcomes.items() if outcome is not None}


def _add_relay_keys(store: Store, runtime: Runtime, plan: FleetPlan) -> None:
    """Give the relay its new keys before any profile loses one, so that a crash loses none."""
    present = load_keyring(store).accounts
    for account in (account for account in plan.keyring.accounts if account not in present):
        as_planned = [key.secret for key in account.keys]
        keys.add_keys(store, runtime, account.provider, account.base_url, as_planned, first=True)


def _save(
    store: Store, runtime: Runtime, plan: FleetPlan, resolver: Resolver, work: Mapping[str, ProfilePlan]
) -> None:
    """Create and edit the profiles as one change, so that no swap of ports, bots or folders is half done.

    Each is read anew, so what others wrote since the plan stays. `_complete` sets what is held back.
    """
    problems, bases = Problems(plan.fleet.path), dict[str, Base]()

    def edit(draft: Draft) -> Draft:
        wanted = work[draft.name].wanted
        if draft.name in bases:
            draft = new_draft(draft, bases[draft.name], wanted)
        else:  # its agent may be writing its jobs, and another image for its data takes an upgrade
            held_back = ("jobs", "image") if draft.has_run else ("jobs",)
            wanted = {key: value for key, value in wanted.items() if key[0] not in held_back}
        return Editor(draft.name, wanted, resolver, problems).edited(draft)

    with store.staging() as staging:
        edits = {}
        for name, one in work.items():
            profile = blank_folder(staging, name) if one.template else store.profile(name)
            if one.template:
                log.info("Creating '%s' ...", name)
                bases[name] = stage_template(profile, one.template)
            (profile.folder / UNFINISHED).touch(0o600)
            edits[profile] = edit
        change(store, runtime, edits, problems)


def _release_claims(store: Store, runtime: Runtime, work: Sequence[ProfilePlan]) -> None:
    """Remove each container that holds a port, bot or folder now another's. Its profile stays wanted."""
    names = {one.name for one in work}
    containers = runtime.engine.containers(runtime.labels()) if store.is_any_wanted() else []
    holders = {
        name
        for container in containers
        if (name := container.labels.get(PROFILE_LABEL)) in names
        and any(_holds_claim(container, one.after) for one in work if one.name != name)
    }
    for name in sorted(holders):
        with store.profile_locked(name), lifecycle.stopped(store, runtime, store.profile(name)):
            pass  # it is started again with the others


def _holds_claim(container: Container, draft: Draft) -> bool:
    bots = container.labels.get(BOTS_LABEL, "").split(",")
    shared = container.labels.get(SHARED_LABEL, "").split("\n")
    return (
        draft.config.port in container.ports
        or any(bot in bots for bot in bot_fingerprints(draft.agent_config))
        or any(
            not (wanted.shared and str(held.target) in shared)
            and Place.of(held.source).overlaps(Place.of(wanted.source))
            for held in container.mounts
            for wanted in draft.config.mounts
        )
    )


def _complete(
    store: Store, runtime: Runtime, fleet: FleetPlan, resolver: Resolver, plan: ProfilePlan
) -> None:
    """Make the changes that are more than a write to a profile's settings."""
    name = plan.name

    def set_again(group: str) -> None:
        problems = Problems(fleet.fleet.path)
        wanted = {key: value for key, value in plan.wanted.items() if key[0] == group}
        change(
            store, runtime, {store.profile(name): Editor(name, wanted, resolver, problems).edited}, problems
        )

    if plan.is_unfinished:
        publish_budget(store, store.profile(name))
    if ("vault",) in plan.wanted and (plan.changes("vault") or plan.is_unfinished):
        if vault := plan.wanted["vault",]:
            source = Path(vault.source)
            attach_vault(
                store,
                runtime,
                AttachRequest(name=name, path=source, writable=vault.writable, shared=vault.shared),
            )
            set_again("env")  # the file's own values win over the vault's variables
        else:
            vaults.unlink_context_files(store.profile(name))
    if not plan.template and plan.changes("jobs"):
        with paused_and_locked(store, runtime, store.profile(name)):
            set_again("jobs")
    if store.profile(name).config.image != plan.after.config.image:
        for _, outcome in upgrade_profiles(store, runtime, Selection((name,)), plan.after.config.image):
            if isinstance(outcome, HermesError):
                raise outcome


def _start_or_stop(store: Store, runtime: Runtime, plan: ProfilePlan) -> None:
    """Bring a profile's container in line. `up` replaces a running one only if its settings call for that."""
    is_wanted = store.profile(plan.name).wanted_marker.exists()
    may_be_behind = plan.is_unfinished or plan.changes("network")  # a new allow-list takes no restart
    if plan.step == "stop":
        lifecycle.down(store, runtime, plan.name)
    elif plan.step or (is_wanted and may_be_behind):
        lifecycle.up(store, runtime, plan.name)
    unfinished_marker(store, plan.name).unlink()
