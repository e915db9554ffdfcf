"""Change, describe, rename, delete and purge profiles."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agent.configfile import parse_config
from orchestrator.agent.providers import ModelChoice
from orchestrator.doctor.knowledge import check_memory_provider
from orchestrator.doctor.relay import check_profile_relay
from orchestrator.engines.process import capture
from orchestrator.engines.spec import is_live_gateway
from orchestrator.errors import Conflict, HermesError, UsageError, command
from orchestrator.finding import Finding
from orchestrator.gateways.lifecycle import down, require_no_session, up
from orchestrator.gateways.session import container_for
from orchestrator.gateways.status import redactor_for
from orchestrator.host.incidents import save_incident
from orchestrator.images.programs import agent_command
from orchestrator.machine import Machine
from orchestrator.profiles import trash
from orchestrator.profiles.capture import paused_and_locked
from orchestrator.profiles.claims import check_bots, check_port
from orchestrator.profiles.create import template_after_rename
from orchestrator.profiles.edit import Changes, edited_config_file, key_settings, save, with_memory_identity
from orchestrator.profiles.grants import grants_after_rename
from orchestrator.profiles.trash import Trashed
from orchestrator.relay.own_keys import drop_unused_keys, keep_key
from orchestrator.relay.virtual_keys import publish_budget
from orchestrator.runs.folder import require_no_live_run
from orchestrator.store import identity
from orchestrator.store.profile import Profile, parse_config_file
from orchestrator.store.selection import Selection
from orchestrator.store.store import Store, active_after_rename

log = logging.getLogger(__name__)

# Inside its container every profile is the agent's `default`.
_DESCRIBE = agent_command("profile", "describe", "default", "--auto", "--overwrite")
_DESCRIPTION_FILE = "profile.yaml"


@dataclass(frozen=True, kw_only=True)
class DescribeRequest:
    """The profiles to describe. With neither `text` nor `auto`, their descriptions are only read."""

    selection: Selection
    text: str | None = None
    auto: bool = False
    """Ask each profile's own model, unless it has a description and `overwrite` is off."""
    overwrite: bool = False


def set_profile(machine: Machine, name: str, changes: Changes) -> Profile:
    """Apply all of the changes or none, and warn of what the new settings still need."""
    if changes == Changes():
        fix = f"See what can be set: {command('profile set --help')}"
        raise UsageError("no change was asked for", fix=fix)
    profile = machine.runtime.synced_profile(name)
    new_identity = changes.own_memory or changes.share_memory_with
    with paused_and_locked(machine, profile) if new_identity else nullcontext(), machine.store.locked():
        profile = _check_and_save(machine, machine.store.profile(name), changes)
    if changes.memory_provider or new_identity:
        _warn(profile, check_memory_provider(machine, profile))
    if changes.model != ModelChoice():
        _warn(profile, check_profile_relay(machine, profile))
    return profile


def update_descriptions(machine: Machine, request: DescribeRequest) -> list[Profile]:
    """Set the descriptions that the request asks for, and return every selected profile."""
    if request.text is not None and (request.auto or request.selection.everyone):
        raise UsageError("--text goes with neither --auto nor --all", fix="Drop one option.")
    profiles = []
    for name in request.selection.resolve(machine.store):
        profile, text = machine.store.profile(name), request.text
        if request.auto and (request.overwrite or not profile.config.description):
            text = _ask_model_for_description(machine, profile)
        profiles.append(profile if text is None else set_profile(machine, name, Changes(description=text)))
    return profiles


def rename_profile(machine: Machine, name: str, new_name: str) -> Profile:
    """Rename a profile and every reference to it as one change. A running one is started again."""
    store = machine.store
    profile = store.profile(name)
    store.require_free_name(new_name)
    with store.profile_locked(name):
        require_no_session(profile, machine.runtime.container(profile))
        with _stopped_and_unused(machine, profile) as was_running:
            files = {profile.folder / identity.FILE: identity.identity_of(profile).renamed_from(name).text()}
            files |= grants_after_rename(trash.all_profiles(store), name, new_name)
            files |= template_after_rename(profile, new_name)
            files |= active_after_rename(store, name, new_name)
            incidents = trash.incident_moves(store.incidents_dir, name, store.incidents_dir, new_name)
            store.write(files, [*incidents, (profile.folder, store.require_free_name(new_name))])
    if was_running:
        up(machine, new_name)
    return store.profile(new_name)


def delete_profile(machine: Machine, name: str, confirm: Callable[[str], None]) -> Path:
    """Stop a profile, move it to the trash, and return its folder there. `confirm` raises to refuse."""
    profile = machine.store.profile(name)
    confirmed_id = identity.id_of(profile)
    require_no_live_run(machine.store, name)  # so as not to ask in vain; it is checked again under the lock
    confirm(f"Stop '{name}' and move it to the trash?")
    with machine.store.profile_locked(name):
        profile = machine.store.profile(name)
        if identity.id_of(profile) != confirmed_id:
            raise Conflict(f"'{name}' has become another profile meanwhile", fix="Run the command again.")
        with _stopped_and_unused(machine, profile):
            return trash.move_in(machine.store, profile)


def list_trash(store: Store) -> list[Trashed]:
    """Return the deleted profiles, oldest first."""
    return trash.trashed(store)


def purge_trash(store: Store, name: str | None, confirm: Callable[[str], None]) -> list[Trashed]:
    """Erase the deleted profiles of this name, or all, and return them. `confirm` raises to refuse."""
    items = trash.trashed(store, name)
    if items:
        confirm(f"Erase {', '.join(item.name for item in items)} for good?")
    for item in items:
        with store.staging() as doomed:  # one rename, so that no half-erased profile stays in the trash
            item.folder.rename(doomed / item.name)
    drop_unused_keys(store)
    return items


def _check_and_save(machine: Machine, profile: Profile, changes: Changes) -> Profile:
    """Check the bot and the port that the changes claim, and save. The caller holds the store's lock."""
    store, name = machine.store, profile.name
    try:
        agent_config = changes.applied_to(profile.agent_config)
        agent_config, files = with_memory_identity(store, name, agent_config, changes)
        if changes.bot_token:
            check_bots(store, name, agent_config, adopted_from=profile.config.adopted_from)
        if changes.port not in (None, profile.config.port):
            edited = edited_config_file(profile, changes.config_keys())
            check_port(machine, name, parse_config_file(edited, Path("the request")).port)
        config, agent_config = keep_key(machine, changes, profile.config, profile.agent_config, agent_config)
        about_key = key_settings(profile.config, config)
        saved = save(store, profile, agent_config, changes.config_keys() | about_key, files)
        if "relay_keys" in about_key:
            publish_budget(store, saved)
            drop_unused_keys(store)
        return saved
    except HermesError as error:
        raise error.within(f"'{name}' was not changed") from None


def _warn(profile: Profile, findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.level != "ok":
            log.warning("%s", HermesError(f"'{profile.name}': {finding.what}", fix=finding.fix))


def _ask_model_for_description(machine: Machine, profile: Profile) -> str:
    with container_for(machine, profile) as container:
        result = capture(machine.runtime.engine, container, _DESCRIBE, timeout=180)
        machine.runtime.sync(profile, _DESCRIPTION_FILE)
    text = profile.agent_config.read(_DESCRIPTION_FILE) or ""
    written = parse_config(text, profile.data_dir / _DESCRIPTION_FILE).get("description")
    if result.exit_code != 0 or not written:
        raise HermesError(
            f"the model of '{profile.name}' gave no description",
            redactor_for(profile)(result.stderr[-1000:]),
            f"Write one yourself: {command(f'profile describe {profile.name} --text TEXT')}",
        )
    return str(written)


@contextmanager
def _stopped_and_unused(machine: Machine, profile: Profile) -> Iterator[bool]:
    """Stop a profile, delete its remote volume, and yield whether it ran, holding the store's lock.

    A profile that a live run uses is refused. After a refusal, one that was running is started again.
    A run starts under the same lock, so none can begin between the second check and the move.
    """
    require_no_live_run(machine.store, profile.name)
    was_running = is_live_gateway(machine.runtime.container(profile))
    _remove_from_engine(machine, profile.name)
    try:
        with machine.store.locked():
            require_no_live_run(machine.store, profile.name)
            save_incident(machine.store, profile.name, None)  # stopping a gateway ends its own incident
            yield was_running
    except HermesError:
        if was_running:
            up(machine, profile.name)
        raise


def _remove_from_engine(machine: Machine, name: str) -> None:
    """Stop a profile and delete its remote volume, which would otherwise keep a copy of its keys."""
    down(machine, name)
    if machine.runtime.has_engine:
        machine.runtime.engine.discard(machine.runtime.container_name(name))
