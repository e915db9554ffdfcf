"""Measures how full the agent's two memory files are, and checks what its external provider needs."""

import os
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.agent import layout, releases
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.memory_identity import PROVIDERS, provider_of
from orchestrator.agent.releases import Installation
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError, command
from orchestrator.files import untrusted
from orchestrator.images.probe import agent_in
from orchestrator.images.recipe import recipe_named
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile

MEMORY_ADVICE = "Move fixed rules to SOUL.md, which the agent does not compact."
_DELIMITER = "\n§\n"
# The setting that holds each file's cap, its default, and the size from which we advise at that default.
_FILES = {"MEMORY.md": ("memory_char_limit", 2200, 1800), "USER.md": ("user_char_limit", 1375, 1100)}


@dataclass(frozen=True)
class Gauge:
    """How full one memory file is."""

    file: str
    characters: int
    cap: int
    nearly_full: bool
    fault: str = ""
    """Why the file could not be counted."""

    def __str__(self) -> str:
        return self.fault or f"{self.file} holds {self.characters:,} of {self.cap:,} characters"


def count(text: str) -> int:
    """Count characters as the agent does: those of the trimmed, distinct entries and their delimiters."""
    entries = (entry.strip() for entry in text.replace("\r\n", "\n").replace("\r", "\n").split(_DELIMITER))
    return len(_DELIMITER.join(dict.fromkeys(filter(None, entries))))


def gauges(agent_config: AgentConfig) -> list[Gauge]:
    """Measure MEMORY.md and USER.md."""
    return [_gauge(agent_config, file) for file in _FILES]


def nudge_interval(agent_config: AgentConfig) -> int:
    """Return after how many turns the agent reviews a conversation for things to remember."""
    return _number(agent_config, "nudge_interval", 10)


def image_gap(runtime: Runtime, profile: Profile) -> tuple[str, str] | None:
    """Return what the memory provider needs and the profile's image lacks, and how to get it."""
    provider, name = provider_of(profile.agent_config), profile.config.image
    if provider not in PROVIDERS:
        return None
    agent, recipe, needs = _agent_of(runtime, name), recipe_named(name), PROVIDERS[provider]
    then = f"then: {command(f'profile set {profile.name} --image IMAGE')}"
    installed = os.path.lexists(profile.data_dir / "plugins" / provider)
    if agent and provider not in agent.memory_providers and not installed:
        install = command(f"-p {profile.name} memory setup")
        return (
            f"Hermes Agent {agent.version} comes without {provider}, so it is off",
            f"Install it: {install}",
        )
    if provider == "byterover" and ("brv" not in agent.programs if agent else recipe):
        build = command("image build --base BASE")
        return (
            f"byterover needs the program brv, which {name} lacks",
            f"With a base that has it: {build}, {then}",
        )
    is_there = needs.library in agent.libraries if agent else recipe is None or needs.extra in recipe.extras
    if not needs.extra or is_there or installed:
        return None
    version = agent.version if agent else recipe.agent_version if recipe else releases.DEFAULT_RELEASE
    has = {one.extra for one in PROVIDERS.values() if agent and one.library in agent.libraries}
    wanted = ",".join(sorted({*has, needs.extra} - set(layout.AGENT_EXTRAS)) or [needs.extra])
    pinned = "" if version == releases.DEFAULT_RELEASE else f" --agent-version {version}"
    return (
        f"{provider} needs the agent's extra '{needs.extra}', which {name} lacks",
        f"Run: {command(f'image build --extras {wanted}{pinned}')}, {then}",
    )


def _agent_of(runtime: Runtime, name: str) -> Installation | None:
    """Return the agent in an image, if an engine answers and has that image."""
    with suppress(EngineUnavailable):
        if image := runtime.engine.image(name):
            return agent_in(runtime.engine, image, name)
    return None


def _gauge(agent_config: AgentConfig, file: str) -> Gauge:
    setting, default_cap, advised = _FILES[file]
    cap = _number(agent_config, setting, default_cap)
    try:
        characters = count((untrusted.read_bytes(agent_config.folder, f"memories/{file}") or b"").decode())
    except UnicodeDecodeError:
        return Gauge(file, 0, cap, False, f"{agent_config.folder / 'memories' / file} is not UTF-8 text")
    except HermesError as error:
        return Gauge(file, 0, cap, False, error.what)
    return Gauge(file, characters, cap, characters * default_cap >= advised * cap)


def _number(agent_config: AgentConfig, setting: str, default: int) -> int:
    value = agent_config.setting("memory", setting)
    return int(value) if value.isdecimal() else default
