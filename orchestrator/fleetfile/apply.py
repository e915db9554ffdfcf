"""Make the profiles match a fleet file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agent import cron, layout
from orchestrator.agent.memory_identity import first_files
from orchestrator.engines.spec import BOTS_LABEL, PROFILE_LABEL, SHARED_LABEL, Container
from orchestrator.errors import Conflict, HermesError
from orchestrator.files.places import Place
from orchestrator.fleetfile.compare import FleetRequest
from orchestrator.fleetfile.edit import Editor
from orchestrator.fleetfile.plan import FleetPlan, ProfilePlan, plan_fleet, unfinished_marker
from orchestrator.fleetfile.read import Fleet, Problems, read_fleet
from orchestrator.fleetfile.report import Report, report_on
from orchestrator.fleetfile.secrets import Resolver, references_in
from orchestrator.fleetfile.state import CONFIG_KEYS, State
from orchestrator.gateways import lifecycle
from orchestrator.knowledge import vaults
from orchestrator.knowledge.manage import AttachRequest, attach_vault
from orchestrator.machine import Machine
from orchestrator.operations.profile_edit import delete_profile
from orchestrator.profiles.capture import paused_and_locked
from orchestrator.profiles.claims import bot_fingerprints
from orchestrator.profiles.create import create_profile
from orchestrator.profiles.edit import Changes, Edit, key_settings, save, save_together
from orchestrator.relay import keys
from orchestrator.relay.keyring import load_keyring, save_keyring
from orchestrator.relay.own_keys import drop_unused_keys
from orchestrator.relay.virtual_keys import publish_budget
from orchestrator.store.selection import Selection, attempt_at_once, attempt_each
from orchestrator.store.store import Store
from orchestrator.transfer.upgrade import UpgradeRequest, upgrade_profiles

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Applied:
    report: Report
    failures: dict[str, HermesError]
    """By profile. The next apply tries each again."""


def apply_fleet(machine: Machine, request: FleetRequest, confirm: Callable[[Report], None]) -> Applied:
    """Make the profiles match the file. `confirm` is shown the plan first, and raises to refuse.

    The file is read once, so nothing is run or mounted that was not in that plan.
    """
    fleet, resolver = read_fleet(request.file), Resolver(request.file.absolute().parent)

    def plan() -> FleetPlan:
        return plan_fleet(machine, fleet, resolver, prune=request.prune)

    shown = report_on(plan(), resolver)
    if not shown.has_work:
        return Applied(report=shown, failures={})
    confirm(shown)
    with machine.store.lock("fleet-file"):
        _require_as_shown(report_on(plan(), resolver), shown)
        _run_commands(fleet, resolver)
        final = plan()
        failures = _converge(machine, final, resolver)
    return Applied(report=report_on(final, resolver), failures=failures)


def _require_as_shown(now: Report, shown: Report) -> None:
    """Refuse a plan that has grown. One that has shrunk is fine: another apply did part of the work."""
    seen = {(change.profile, change.action, change.key) for change in shown.changes}
    created = {change.profile for change in shown.changes if change.action == "create"}
    for change in now.changes:
        is_known = change.action == "finish" or change.profile in created
        if not is_known and (change.profile, change.action, change.key) not in seen:
            raise Conflict(
                f"'{change.profile}' has changed since the plan was made", fix="Run the command again."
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


def _converge(machine: Machine, plan: FleetPlan, resolver: Resolver) -> dict[str, HermesError]:
    """Carry a plan out, and return the failures by profile. Each step can be repeated.

    One profile gives up a port, bot or folder before another takes it.
    """
    work = {one.name: one for one in plan.profiles if one.has_work}
    for name in plan.unlisted if plan.prune else ():
        delete_profile(machine, name, lambda question: None)
    _add_relay_keys(machine, plan)
    for one in (one for one in work.values() if not one.template):
        machine.runtime.synced_profile(one.name, layout.JOBS)
        unfinished_marker(machine.store, one.name).touch(0o600)
    editors = {
        name: Editor(name, one.wanted, resolver, Problems(plan.fleet.path), not machine.runtime.is_remote)
        for name, one in work.items()
    }
    _save_settings(machine.store, [editors[name] for name, one in work.items() if not one.template])
    _release_claims(machine, plan)
    # Those that name a port go first, so that no new profile is given it.
    in_order = sorted(work, key=lambda name: ("port",) not in work[name].wanted)
    outcomes = dict(attempt_each(in_order, lambda name: _complete(machine, work[name], editors[name])))
    ready = [name for name, outcome in outcomes.items() if outcome is None]
    outcomes |= attempt_at_once(ready, lambda name: _start_or_stop(machine, work[name]))
    drop_unused_keys(machine.store)
    return {name: outcome for name, outcome in outcomes.items() if outcome is not None}


def _add_relay_keys(machine: Machine, plan: FleetPlan) -> None:
    """Give the relay its new keys before any profile loses one, so that a crash loses none."""
    present = load_keyring(machine.store).accounts
    for account in (account for account in plan.keyring.accounts if account not in present):
        as_planned = [key.secret for key in account.keys]
        keys.add_keys(machine, account.provider, account.base_url, as_planned, first=True)


def _edited(store: Store, editor: Editor) -> tuple[State, State]:
    """Read a profile anew and edit it, so that what others wrote since the plan stays. Call under a lock."""
    before = State.of(store.profile(editor.name), load_keyring(store))
    after = editor.edited(before)
    editor.problems.raise_any()
    return before, after


def _save_settings(store: Store, editors: Sequence[Editor]) -> None:
    """Save the profiles as one change, so that no swap of ports, bots or folders is ever half done."""
    with store.locked():
        edits = []
        for editor in editors:
            profile, (before, after) = store.profile(editor.name), _edited(store, editor)
            changed = after.changed_since(before)
            config = {".".join(key): after.values.get(key) for key in changed if key[0] in CONFIG_KEYS}
            if profile.has_run:
                config.pop("image", None)  # its agent has data, so that takes an upgrade
            if after.config.mounts != before.config.mounts:
                config["mounts"] = [
                    one.model_dump(exclude_defaults=True) for one in after.config.mounts
                ] or None
            config |= key_settings(before.config, after.config)
            if after.keyring.kept != before.keyring.kept:  # before the profile loses the key
                save_keyring(store, before.keyring.model_copy(update={"kept": after.keyring.kept}))
            soul = {layout.SOUL: after.soul} if after.soul != before.soul else {}
            edits.append(Edit(profile, after.agent_config, dict(sorted(config.items())), soul))
        save_together(store, edits)


def _release_claims(machine: Machine, plan: FleetPlan) -> None:
    """Remove each container that holds a port, bot or folder now another's. Its profile stays wanted."""
    work = [one for one in plan.profiles if one.has_work]
    containers = (
        machine.runtime.engine.containers(machine.runtime.labels()) if machine.store.is_any_wanted() else []
    )
    holders = {
        name
        for container in containers
        if (name := container.labels.get(PROFILE_LABEL)) in {one.name for one in work}
        and any(_holds_claim(container, one.after) for one in work if one.name != name)
    }
    for name in sorted(holders):
        with machine.store.profile_locked(name), lifecycle.stopped(machine, machine.store.profile(name)):
            pass  # it is started again with the others


def _holds_claim(container: Container, state: State) -> bool:
    bots = container.labels.get(BOTS_LABEL, "").split(",")
    shared = container.labels.get(SHARED_LABEL, "").split("\n")
    return (
        state.config.port in container.ports
        or any(bot in bots for bot in bot_fingerprints(state.agent_config))
        or any(
            not (wanted.shared and str(held.target) in shared)
            and Place.of(held.source).overlaps(Place.of(wanted.source))
            for held in container.mounts
            for wanted in state.config.mounts
        )
    )


def _create(machine: Machine, plan: ProfilePlan, editor: Editor) -> None:
    log.info("Creating '%s' ...", plan.name)
    create_profile(machine, plan.name, Changes(port=plan.wanted.get(("port",))), template=plan.template)
    unfinished_marker(machine.store, plan.name).touch(0o600)
    _save_settings(machine.store, [editor])


def _complete(machine: Machine, plan: ProfilePlan, editor: Editor) -> None:
    """Create a profile if it is new, and make the changes that are more than a write to its settings."""
    if plan.template:
        _create(machine, plan, editor)
    store, profile = machine.store, machine.store.profile(plan.name)
    if plan.changes("budget", "api_key", "relay", "base_url") or plan.is_unfinished:
        publish_budget(store, profile)
    if ("vault",) in plan.wanted and (plan.changes("vault") or plan.is_unfinished):
        if vault := plan.wanted["vault",]:
            source = Path(vault.source)
            attach_vault(
                machine,
                AttachRequest(name=plan.name, path=source, writable=vault.writable, shared=vault.shared),
            )
            _save_settings(store, [editor])  # the file's own values win over the vault's variables
            profile = store.profile(plan.name)
        else:
            vaults.unlink_context_files(profile)
    if plan.changes("jobs", "memory_provider") or plan.is_unfinished:
        with paused_and_locked(machine, profile):
            before, after = _edited(store, editor)
            files = first_files(after.agent_config) if ("memory_provider",) in plan.wanted else {}
            if after.jobs != before.jobs:
                files[layout.JOBS] = cron.jobs_text(before.agent_config, after.jobs)
            save(store, profile, more=files)
    if profile.config.image != plan.after.config.image:
        request = UpgradeRequest(selection=Selection((plan.name,)), image=plan.after.config.image)
        for _, outcome in upgrade_profiles(machine, request):
            if isinstance(outcome, HermesError):
                raise outcome


def _start_or_stop(machine: Machine, plan: ProfilePlan) -> None:
    """Bring a profile's container in line. `up` replaces a running one only if its settings call for that."""
    is_wanted = machine.store.profile(plan.name).wanted_marker.exists()
    may_be_behind = plan.is_unfinished or plan.changes("network")  # a new allow-list takes no restart
    if plan.step == "stop":
        lifecycle.down(machine, plan.name)
    elif plan.step or (is_wanted and may_be_behind):
        lifecycle.up(machine, plan.name)
    unfinished_marker(machine.store, plan.name).unlink()
