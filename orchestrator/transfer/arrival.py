"""What adopting and importing have in common: a staged copy of an agent's data becomes a profile."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.agent import fates, layout, platforms
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.memory_identity import OWN, SHARES
from orchestrator.agent.roads import Road
from orchestrator.errors import command
from orchestrator.files.text import escaped
from orchestrator.gateways.agent_data import arrival_notes, would_refuse
from orchestrator.profiles.change import change
from orchestrator.profiles.claims import api_key_fault, read_port, requested_port, with_new_api_key
from orchestrator.profiles.draft import Draft, OnClash
from orchestrator.profiles.external_memory import with_own_identity
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile, ProfileConfig
from orchestrator.store.store import Store
from orchestrator.transfer.access import named_grants

_NATIVE_PORT = "API_SERVER_PORT"


@dataclass(frozen=True)
class Imported:
    """A profile that was adopted or imported, with notes on what had to change."""

    profile: Profile
    notes: tuple[str, ...]
    can_start: bool = True


def add_moved_profile(
    store: Store,
    runtime: Runtime,
    staged: Profile,
    config: ProfileConfig,
    agent_config: AgentConfig,
    notes: list[str],
) -> Imported:
    """Add a staged profile to the store, keeping its port, bot, API key and memory where those are free."""
    name = staged.name
    staged.data_dir.chmod(0o700)
    if (cwd := agent_config.setting("terminal", "cwd")).startswith(("/", "~")) and cwd != layout.WORKSPACE:
        add = command(f"mount add {name} PATH")
        notes.append(f"It now works in {layout.WORKSPACE}. To give it {escaped(cwd)}: {add}")
    # The port that its clients already know.
    wish = read_port(agent_config.env.get(_NATIVE_PORT, "").strip()) or requested_port(agent_config)

    def edit(draft: Draft) -> Draft:
        draft = draft.as_new(config, agent_config, OnClash(port="reassign", bots="drop", wished_port=wish))
        if fault := api_key_fault(store, name, agent_config):
            if platforms.API_KEY in agent_config.env:
                draft = draft.noting(f"Its {platforms.API_KEY} was {fault}; a new one is in its .env.")
            draft = draft.with_agent(with_new_api_key(agent_config))
        if agent_config.env.get(OWN) and not agent_config.env.get(SHARES):
            draft = draft.with_agent(*with_own_identity(store, name, draft.agent_config))
        return draft

    [draft] = change(store, runtime, {staged: edit})
    if wish not in (None, draft.config.port):
        draft = draft.noting(f"Its port {wish} is taken, so it has port {draft.config.port}.")
    return arrived(store, runtime, name, [*notes, *draft.notes])


def arrived(store: Store, runtime: Runtime, name: str, notes: list[str]) -> Imported:
    """Return the result for a new profile, with notes on its grants, and on what will not work here."""
    profile = store.profile(name)
    all_notes = (*notes, *named_grants(store, profile), *arrival_notes(store, runtime, profile))
    return Imported(profile, all_notes, can_start=not would_refuse(store, runtime, profile))


def left_behind(road: Road, home: Path, to_take_one: str) -> list[str]:
    """Name the entries of a home that the road leaves. `to_take_one` is said of those that we do not know."""
    named = road.entries(home)
    notes = [f"Left behind: {phrase}" for phrase in road.describe(named)]
    if fates.ENTRIES.unknown in named:  # the table's last row
        notes[-1] += f". {to_take_one}"
    return notes
