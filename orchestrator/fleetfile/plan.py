"""Compares a fleet file with the store, and checks the fleet as it will be. Nothing is changed or run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from orchestrator.agent.configfile import Key
from orchestrator.agent.providers import model_name
from orchestrator.engines.spec import PROFILE_LABEL, SPEC_LABEL, Container, is_live_gateway
from orchestrator.errors import NotFound, Unsupported, did_you_mean
from orchestrator.fleetfile.edit import Editor
from orchestrator.fleetfile.read import Fleet, Problems, Values
from orchestrator.fleetfile.secrets import Resolver
from orchestrator.fleetfile.state import State
from orchestrator.gateways.plan import plan_gateway
from orchestrator.gateways.preflight import inspect_unchecked
from orchestrator.images.build import agent_image
from orchestrator.knowledge.vaults import require_checkout
from orchestrator.machine import Machine
from orchestrator.profiles import claims, mounts
from orchestrator.profiles.create import default_template
from orchestrator.relay import usage
from orchestrator.relay.keyring import Keyring, load_keyring
from orchestrator.relay.virtual_keys import require_relayed_fallbacks, runs_on_relay
from orchestrator.store.profile import ExtraMount, Profile
from orchestrator.store.store import Store

Step = Literal["start", "restart", "stop"]


@dataclass(frozen=True, kw_only=True)
class ProfilePlan:
    """One profile as it is and as it will be. Both hold secrets."""

    name: str
    wanted: Values
    template: str | None
    """Set if the profile does not exist yet; `before` is then the template."""
    before: State
    after: State
    is_unfinished: bool
    """An earlier apply was changing it, and did not get to the end."""
    step: Step | None = None
    restarting: tuple[Key, ...] = ()
    """The changed keys that take a restart."""

    @cached_property
    def changed(self) -> list[Key]:
        return self.after.changed_since(self.before)

    @property
    def template_folder(self) -> Path | None:
        """The template's folder, unless it is one of ours."""
        return Path(self.template) if self.template and Path(self.template).is_absolute() else None

    def changes(self, *groups: str) -> bool:
        """Tell whether anything changes under one of these top-level keys."""
        return any(key[0] in groups for key in self.changed)

    @property
    def has_work(self) -> bool:
        return bool(self.template or self.changed or self.step or self.is_unfinished)


@dataclass(frozen=True, kw_only=True)
class FleetPlan:
    fleet: Fleet
    profiles: tuple[ProfilePlan, ...]
    unlisted: tuple[str, ...]
    """The profiles that the file lacks."""
    prune: bool
    keyring: Keyring
    """The relay's keys as they will be."""


def plan_fleet(machine: Machine, fleet: Fleet, resolver: Resolver, *, prune: bool) -> FleetPlan:
    """Plan the changes, or raise one error with every problem of the file."""
    problems, stored = Problems(fleet.path, list(fleet.problems)), load_keyring(machine.store)
    present = {profile.name: profile for profile in machine.store.profiles()}
    from_template = cache(lambda name: State.of_template(name, stored))
    keyring, plans = stored, []
    for name, wanted in fleet.profiles.items():
        template = None if name in present else wanted.get(("template",), default_template(name))
        with problems.at("profiles", name, *["template"] * bool(template)):
            before = State.of(present[name], stored) if template is None else from_template(template)
            start = before if keyring is stored else replace(before, keyring=keyring)
            after = Editor(name, wanted, resolver, problems, not machine.runtime.is_remote).edited(start)
            keyring, unfinished = after.keyring, unfinished_marker(machine.store, name).exists()
            plans.append(
                ProfilePlan(
                    name=name,
                    wanted=wanted,
                    template=template,
                    before=before,
                    after=after,
                    is_unfinished=unfinished,
                )
            )
    if keyring is not stored:  # a key that a later profile gives the relay also serves the earlier ones
        plans = [replace(plan, after=replace(plan.after, keyring=keyring)) for plan in plans]
    unlisted = tuple(name for name in present if name not in fleet.profiles)
    containers = (
        machine.runtime.engine.containers(machine.runtime.labels()) if machine.store.is_any_wanted() else []
    )
    _check_fleet(machine, plans, [] if prune else [present[name] for name in unlisted], containers, problems)
    problems.raise_any()
    live = {container.labels.get(PROFILE_LABEL) for container in containers if is_live_gateway(container)}
    planned = tuple(_with_step(machine, plan, is_live=plan.name in live) for plan in plans)
    return FleetPlan(fleet=fleet, profiles=planned, unlisted=unlisted, prune=prune, keyring=keyring)


def unfinished_marker(store: Store, name: str) -> Path:
    """Return the file that exists while an apply changes a profile.

    Once the settings are saved, nothing else tells the next apply that a restart is still due.
    """
    return store.profiles_dir / name / "applying"


def _check_fleet(
    machine: Machine,
    plans: Sequence[ProfilePlan],
    others: Sequence[Profile],
    containers: Sequence[Container],
    problems: Problems,
) -> None:
    """Run the checks of `profile set` and `mount add` on a view of the store that has the future profiles."""
    future = machine.reading_once()
    profiles = {
        plan.name: plan.after.as_profile(plan.name, future.store.profiles_dir / plan.name) for plan in plans
    }
    future.store.once(Profile, lambda: [*profiles.values(), *others])
    names = {*profiles, *(other.name for other in others)}
    our_ports = {port for container in containers for port in container.ports}
    for plan in plans:
        name, profile = plan.name, profiles[plan.name]
        with problems.at("profiles", name, "delegation", "profiles"):
            for other in plan.wanted.get(("delegation", "profiles"), ()):
                if other not in names:
                    raise NotFound(f"there will be no profile {other!r}", fix=did_you_mean(other, names))
        if not (plan.template or plan.changed):
            continue
        with problems.at("profiles", name, "port"):
            if plan.changes("port"):
                claims.check_port(
                    future, name, profile.config.port, listening=profile.config.port in our_ports
                )
        with problems.at("profiles", name, "bot_token"):
            claims.check_bots(
                future.store, name, profile.agent_config, adopted_from=profile.config.adopted_from
            )
        with problems.at("profiles", name, "allowed_users"):
            if plan.wanted.get(("running",), profile.wanted_marker.exists()):
                claims.check_allowed_users(name, profile.agent_config)
        with problems.at("profiles", name, "budget"):
            _check_budget(future, plan, profile)
        if plan.changes("mounts", "vault"):
            _check_mounts(future, plan, problems)


def _check_mounts(future: Machine, plan: ProfilePlan, problems: Problems) -> None:
    accepted, vault = list[ExtraMount](), plan.after.values.get(("vault",))
    for mount in plan.after.config.mounts:
        with problems.at("profiles", plan.name, "vault" if mount == vault else "mounts"):
            mounts.check(future, plan.name, [*accepted, mount])
            accepted.append(mount)
            if mount == vault and mount.writable:
                require_checkout(Path(mount.source), "Without one, the agent's changes could not be undone.")


def _check_budget(future: Machine, plan: ProfilePlan, profile: Profile) -> None:
    if not (state := plan.after).config.budget.is_set:
        return
    if state.route is None:
        if plan.wanted.get(("relay",)):
            return  # the problem is with its key, and has been recorded
        raise Unsupported(
            "only the relay can hold an agent to a budget",
            fix="Give it an api_key, and take out relay = false. For a key that it has, add relay = true.",
        )
    require_relayed_fallbacks(profile, state.route)
    if any(isinstance(limit, str) for _, limit in state.config.budget) and model_name(state.agent_config):
        usage.require_price(future.store, state.route.account, model_name(state.agent_config))


def _with_step(machine: Machine, plan: ProfilePlan, *, is_live: bool) -> ProfilePlan:
    """Add what happens to the profile's container."""
    profile = Profile(plan.name, machine.store.profiles_dir / plan.name)
    is_wanted, running = profile.wanted_marker.exists(), plan.wanted.get(("running",))
    if running is False:
        return replace(plan, step="stop") if is_wanted or is_live else plan
    if not is_live:
        return replace(plan, step="start") if running or (is_wanted and plan.is_unfinished) else plan
    if plan.changed and _needs_new_container(machine, plan):
        return replace(plan, step="restart", restarting=tuple(_read_at_start(plan.changed)))
    if plan.changes("budget") and plan.after.config.budget.is_set and not runs_on_relay(profile):
        return replace(
            plan, step="restart", restarting=tuple(key for key in plan.changed if key[0] == "budget")
        )
    return plan


def _needs_new_container(machine: Machine, plan: ProfilePlan) -> bool:
    """Tell whether the changes alone make `up` plan another container."""
    if plan.changes("image"):
        return True
    engine, labels = machine.runtime.engine, set()
    image, info = agent_image(engine, plan.before.config.image), engine.info()
    for state in (plan.before, plan.after):
        profile = state.as_profile(plan.name, machine.store.profiles_dir / plan.name)
        inspected = replace(inspect_unchecked(machine, profile, image, info), route=state.route)
        labels.add(plan_gateway(inspected).spec.labels[SPEC_LABEL])
    return len(labels) > 1


def _read_at_start(keys: Sequence[Key]) -> Iterator[Key]:
    read_later = ("description", "snapshot_every", "budget", "delegation", "jobs", "soul")
    return (key for key in keys if key[0] not in read_later or key == ("delegation", "enabled"))
