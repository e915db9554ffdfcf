"""Turns a staged copy of a Hermes Agent data directory into a profile.

A port, a bot, an API key or a login can belong to only one profile. Each step that takes one out of
the copy appends a sentence for the user to `notes`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agent import auth, cron, fates, layout, platforms
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.memory_identity import copied_settings_files
from orchestrator.agent.platforms import without_platforms
from orchestrator.agent.roads import Road
from orchestrator.errors import HermesError, command
from orchestrator.files import untrusted
from orchestrator.files.atomic import make_private_folder, remove_tree, write_file
from orchestrator.files.text import escaped
from orchestrator.gateways.agent_data import arrival_notes, would_refuse
from orchestrator.machine import Machine
from orchestrator.profiles.claims import (
    allocate_port,
    api_key_fault,
    check_bots,
    read_port,
    requested_port,
    with_new_api_key,
)
from orchestrator.profiles.clone import pause_jobs
from orchestrator.profiles.create import commit
from orchestrator.store.profile import WORKSPACE, Profile, ProfileConfig
from orchestrator.store.store import Store
from orchestrator.transfer.access import named_grants

_NATIVE_PORT = "API_SERVER_PORT"
_OF_THE_BOT = (fates.PAIRING, fates.CHATS)


@dataclass(frozen=True)
class Imported:
    """A profile that was adopted or imported, with notes on what had to change."""

    profile: Profile
    notes: tuple[str, ...]
    can_start: bool = True


def register_imported(
    machine: Machine, name: str, agent_config: AgentConfig, profile_config: ProfileConfig, notes: list[str]
) -> Imported:
    """Add a staged profile to the store, keeping its port, bot and API key where those are free.

    `agent_config` was loaded from the data directory of the staged profile folder.
    """
    folder = agent_config.folder.parent
    agent_config.folder.chmod(0o700)
    make_private_folder(folder / WORKSPACE)
    if (cwd := agent_config.setting("terminal", "cwd")).startswith(("/", "~")) and cwd != layout.WORKSPACE:
        add = command(f"mount add {name} PATH")
        notes.append(f"It now works in {layout.WORKSPACE}. To give it {escaped(cwd)}: {add}")
    # The port that its clients already know.
    requested = read_port(agent_config.env.get(_NATIVE_PORT, "").strip()) or requested_port(agent_config)
    with machine.store.locked():
        machine.store.require_free_name(name)
        if clash := _bot_clash(machine.store, name, agent_config, profile_config):
            notes.append(f"Its bot stays where it is: {clash}.")
            agent_config = drop_bots(agent_config, name, notes)
            pause_imported_jobs(agent_config, name, "its bot belongs to another profile", notes)
        if fault := api_key_fault(machine.store, name, agent_config):
            if platforms.API_KEY in agent_config.env:
                notes.append(f"Its {platforms.API_KEY} was {fault}; a new one is in its .env.")
            agent_config = with_new_api_key(agent_config)
        port = allocate_port(machine, requested)
        if requested not in (None, port):
            notes.append(f"Its port {requested} is taken, so it has port {port}.")
        profile = commit(machine.store, name, agent_config, profile_config, port)
    return with_arrival_notes(machine, profile, notes)


def with_arrival_notes(machine: Machine, profile: Profile, notes: list[str]) -> Imported:
    """Return the result for a new profile, with notes on its grants, and on what will not work here."""
    all_notes = (*notes, *named_grants(machine.store, profile), *arrival_notes(machine, profile))
    return Imported(profile, all_notes, can_start=not would_refuse(machine, profile))


def drop_bots(agent_config: AgentConfig, name: str, notes: list[str]) -> AgentConfig:
    """Delete the pairing data, and return the agent's settings without their bots."""
    agent_config, settings = without_platforms(agent_config)
    remove_matching(agent_config.folder, lambda path: fates.ENTRIES.find(path)[0] in _OF_THE_BOT)
    if settings:
        notes.append(f"Left behind: {escaped(', '.join(settings))}")
    notes.append(f"It has no bot. To give it one: {command(f'profile set {name} --bot-token-stdin')}")
    return agent_config


def left_behind(road: Road, home: Path, to_take_one: str) -> list[str]:
    """Name the entries of a home that the road leaves. `to_take_one` is said of those that we do not know."""
    named = road.entries(home)
    notes = [f"Left behind: {phrase}" for phrase in road.describe(named)]
    if fates.ENTRIES.unknown in named:  # the table's last row
        notes[-1] += f". {to_take_one}"
    return notes


def drop_logins(agent_config: AgentConfig, name: str, notes: list[str]) -> None:
    """Remove OAuth logins from the settings, since refreshing one here would log its original holder out."""
    keys, logins = auth.static_keys(agent_config)
    if logins:
        write_file(agent_config.folder / layout.AUTH, json.dumps(keys, indent=2))
    files, memory_logins = copied_settings_files(agent_config)
    for file, text in files.items() if memory_logins else ():
        write_file(agent_config.folder / file, text)
    if logins := logins + memory_logins:
        notes.append(
            f"Left behind: logins ({escaped(', '.join(logins))}), which only one holder can refresh. "
            f"To log in: {command(f'-p {name} auth add PROVIDER')}"
        )


def pause_imported_jobs(agent_config: AgentConfig, name: str, why: str, notes: list[str]) -> None:
    """Pause the cron jobs, so that none runs in two profiles."""
    if any(job.get("enabled", True) for job in cron.jobs(agent_config)):
        count = pause_jobs(agent_config.folder, why)
        notes.append(
            f"Cron jobs are paused ({count}): {why}. To resume one: {command(f'-p {name} cron resume ID')}"
        )


def remove_matching(folder: Path, matches: Callable[[str], bool]) -> None:
    """Delete what matches at any depth in the folder. No link is followed."""
    outermost = untrusted.walk(
        folder, lambda entry: "/" not in entry.path or not matches(entry.path.rpartition("/")[0])
    )
    found = [entry for entry in outermost if matches(entry.path)]
    for entry in found:
        if entry.is_dir:
            remove_tree(folder / entry.path)
        else:
            (folder / entry.path).unlink()


def _bot_clash(
    store: Store, name: str, agent_config: AgentConfig, profile_config: ProfileConfig
) -> str | None:
    """Say why the profile cannot keep its bot, or return None if it can.

    An adopted profile takes its bot over from the native one, so only our profiles can conflict with it.
    """
    if profile_config.adopted_from is None:
        try:
            check_bots(store, name, agent_config)
        except HermesError as error:
            return error.what
        return None
    bots = store.survey(lambda profile: platforms.bots(profile.agent_config))
    clashes = ((bot, other) for bot in platforms.bots(agent_config) for other in bots if bot in bots[other])
    return next((f"its {bot.label} already belongs to '{other}'" for bot, other in clashes), None)
