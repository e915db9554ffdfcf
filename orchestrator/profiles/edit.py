"""The changes that a profile can be asked for, and how they are saved. The user's comments are kept."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.agent import memory_identity, platforms
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import Key
from orchestrator.agent.cron import TIMEZONE_VARIABLE, check_timezone
from orchestrator.agent.memory_identity import first_files
from orchestrator.agent.providers import ModelChoice, with_model
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.engines.spec import Container
from orchestrator.errors import HermesError, UsageError, did_you_mean
from orchestrator.files.text import read_text
from orchestrator.files.toml_edit import edit_toml
from orchestrator.machine import Machine, Runtime
from orchestrator.profiles import external_memory, mounts
from orchestrator.profiles.capture import make_parents
from orchestrator.profiles.claims import with_port
from orchestrator.store import own_values
from orchestrator.store.profile import CONFIG_FILE, ExtraMount, Profile, ProfileConfig, parse_config_file
from orchestrator.store.store import Store

_HOME_CHANNEL = "TELEGRAM_HOME_CHANNEL"


@dataclass(frozen=True, kw_only=True)
class Changes:
    """The settings to change in a new or an existing profile. None leaves a setting as it is."""

    model: ModelChoice = field(default_factory=ModelChoice)
    key_in_profile: bool = False
    """Whether the model's key goes in the profile's .env, where its agent can read it."""
    bot_token: str | None = field(default=None, repr=False)
    """An empty one removes the Telegram bot."""
    allowed_users: str | None = None
    timezone: str | None = None
    port: int | None = None
    description: str | None = None
    image: str | None = None
    memory: str | None = None
    cpus: float | None = None
    pids: int | None = None
    egress: str | tuple[str, ...] | None = None
    services: tuple[str, ...] | None = None
    snapshot_every: str | None = None
    nudge_interval: int | None = None
    memory_provider: str | None = None
    """With "none", the profile has only the built-in memory."""
    share_memory_with: str | None = None
    own_memory: bool = False

    def config_keys(self) -> dict[str, object]:
        """Return the changes that belong in profile.toml, by dotted key."""
        values = {
            "port": self.port,
            "description": self.description,
            "image": self.image,
            "limits.memory": self.memory,
            "limits.cpus": self.cpus,
            "limits.pids": self.pids,
            "network.egress": self.egress,
            "network.services": self.services,
            "snapshot_every": self.snapshot_every,
        }
        return {key: value for key, value in values.items() if value is not None}

    def applied_to(self, agent_config: AgentConfig) -> AgentConfig:
        """Return the agent's settings with these changes. Nothing is written."""
        env: dict[str, str | None] = {}
        config: dict[Key, object] = {}
        if self.bot_token is not None:
            env[platforms.TELEGRAM_TOKEN] = _bot_token(self.bot_token) if self.bot_token else None
            config |= dict.fromkeys(platforms.token_keys(agent_config, "telegram"))
        if self.allowed_users is not None:
            env[platforms.TELEGRAM_USERS] = _user_ids(self.allowed_users)
            env |= _home_channel(agent_config, _user_ids(self.allowed_users).split(","))
        if self.nudge_interval is not None:
            config["memory", "nudge_interval"] = self.nudge_interval
        if self.memory_provider is not None:
            config["memory", "provider"] = _memory_provider(self.memory_provider)
        if self.timezone is not None:
            config["timezone",] = check_timezone(self.timezone)
            env[TIMEZONE_VARIABLE] = None
        if self.port is not None:
            agent_config = with_port(agent_config, self.port)
        return with_model(agent_config, self.model).edited(env, config)


class Edit(NamedTuple):
    """What to write to one profile. `save` describes the fields."""

    profile: Profile
    agent_config: AgentConfig | None
    profile_config: Mapping[str, object] | None
    more: Mapping[str, str] | None

    def files(self) -> dict[Path, str]:
        """Return the new text of each file that changes."""
        profile = self.profile
        files = {make_parents(profile.data_dir, name): text for name, text in (self.more or {}).items()}
        if self.agent_config is not None:
            before = profile.agent_config.files()
            files |= {
                profile.data_dir / name: text
                for name, text in self.agent_config.files().items()
                if text != before.get(name)
            }
        if self.profile_config:
            files[profile.folder / CONFIG_FILE] = edited_config_file(profile, self.profile_config)
            parse_config_file(files[profile.folder / CONFIG_FILE], Path("the request"))
        return files


def save(
    store: Store,
    profile: Profile,
    agent_config: AgentConfig | None = None,
    profile_config: Mapping[str, object] | None = None,
    more: Mapping[str, str] | None = None,
) -> Profile:
    """Write the agent's settings and dotted keys of profile.toml as one change, under the caller's lock.

    `more` has further files of the data directory, by path. To write one in a subfolder, the caller must be
    inside `paused_and_locked`.
    """
    save_together(store, [Edit(profile, agent_config, profile_config, more)])
    return store.profile(profile.name)


def save_together(store: Store, edits: Sequence[Edit]) -> None:
    """Do what `save` does for several profiles, as one change."""
    store.write({path: text for edit in edits for path, text in edit.files().items()})
    for edit in edits:
        if edit.agent_config is not None:
            own_values.note_edit(edit.profile, edit.agent_config)


def with_model_address(store: Store, profile: Profile) -> Profile:
    """Record the model's address of a profile that has none on record, as its settings have it now."""
    if profile.config.model_address is not None:
        return profile
    with store.locked():
        return save(
            store, store.profile(profile.name), profile_config={"model_address": profile.given_model_url}
        )


def key_settings(before: ProfileConfig, after: ProfileConfig) -> dict[str, object]:
    """Return the keys of profile.toml that have changed with the model's key or address."""
    values = {"model_address": after.model_address, "relay_keys": after.relay_keys or None}
    return {key: value for key, value in values.items() if getattr(before, key) != getattr(after, key)}


def check_mounts(machine: Machine, name: str, wanted: Sequence[ExtraMount]) -> None:
    """Refuse a profile's new list of mounts if it breaks a rule or overlaps another's."""
    try:
        mounts.check(machine, name, wanted, _running_besides_if_known(machine.runtime, name))
    except HermesError as error:
        raise error.within(f"'{name}' was not changed") from None


def save_mounts(
    store: Store, profile: Profile, wanted: Sequence[ExtraMount], agent_config: AgentConfig | None = None
) -> None:
    """Replace a profile's list of mounts, and the agent's settings too if they are given."""
    save(
        store,
        profile,
        agent_config,
        {"mounts": [one.model_dump(exclude_defaults=True) for one in wanted] or None},
    )


def running_besides(runtime: Runtime, name: str) -> list[Container]:
    """Return every live container on the engine but this profile's own."""
    own = runtime.container_name(name)
    return [
        container for container in runtime.engine.containers() if container.is_live and container.name != own
    ]


def with_memory_identity(
    store: Store, name: str, agent_config: AgentConfig, changes: Changes
) -> tuple[AgentConfig, external_memory.Files]:
    """Return the settings and files for the external memory identity that the changes ask for."""
    if changes.share_memory_with:
        return external_memory.shared_with(store.profile(changes.share_memory_with), name, agent_config)
    if changes.own_memory:
        return external_memory.with_own_identity(store, name, agent_config)
    return agent_config, first_files(agent_config) if changes.memory_provider else {}


def edited_config_file(profile: Profile, changes: Mapping[str, object]) -> str:
    """Return the text of a profile's profile.toml with these dotted keys changed."""
    _ = profile.config  # a broken file is refused with its line, not by the editor
    return edit_toml(read_text(profile.folder / CONFIG_FILE), changes)


def _memory_provider(name: str) -> str | None:
    choices = (*memory_identity.PROVIDERS, "none")
    if name.lower() not in choices:
        raise UsageError(
            f"{name[:80]!r} is not a memory provider",
            fix=f"{did_you_mean(name, choices)}Choose one of {', '.join(choices)}.",
        )
    return None if name.lower() == "none" else name.lower()


def _home_channel(agent_config: AgentConfig, users: list[str]) -> dict[str, str]:
    """Point the channel for scheduled jobs at the first user, if it is blank or its user was removed."""
    dropped = set(re.findall(r"\d+", agent_config.env.get(platforms.TELEGRAM_USERS, ""))) - set(users)
    return {_HOME_CHANNEL: users[0]} if agent_config.env.get(_HOME_CHANNEL) in ("", *dropped) else {}


def _bot_token(token: str) -> str:
    if not re.fullmatch(r"\d{1,20}:[\w-]+", token, re.ASCII):
        raise UsageError(
            "that is not a Telegram bot token",
            fix="Paste the whole line from @BotFather, like 123456:ABC-xyz.",
        )
    return token


def _user_ids(listed: str) -> str:
    ids = re.split(r"[\s,，;]+", listed.strip(" ,"))
    if not all(re.fullmatch(r"\d+", one, re.ASCII) for one in ids):
        raise UsageError(
            "allowed users are numeric Telegram ids, not names",
            fix="Write them like 42,1007. @userinfobot tells you yours.",
        )
    return ",".join(ids)


def _running_besides_if_known(runtime: Runtime, name: str) -> list[Container]:
    try:
        return running_besides(runtime, name)
    except EngineUnavailable:
        return []  # they are checked again at every start
