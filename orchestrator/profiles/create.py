"""Build a new profile in a staging folder, then claim its name, port and bot in one step.

It starts from a clone or a template. A template is a folder with any of SOUL.md, config.yaml, env (or .env),
description.txt, skills/, cron/ and a profile.toml, of which only the defaults for tasks are read.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from orchestrator.agent import cron, layout, memory_identity, releases
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.fates import RoadName
from orchestrator.agent.roads import Road
from orchestrator.bundled import TEMPLATES
from orchestrator.errors import HermesError, NotFound, UsageError, did_you_mean
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.mirror import Mirror
from orchestrator.files.schema import parse_toml, validate
from orchestrator.files.text import expand_user
from orchestrator.files.toml_edit import edit_toml
from orchestrator.machine import Machine
from orchestrator.profiles import external_memory
from orchestrator.profiles.capture import make_parents
from orchestrator.profiles.claims import (
    allocate_port,
    check_bots,
    check_port,
    requested_port,
    with_new_api_key,
    with_port,
)
from orchestrator.profiles.clone import LeftBehind, Source, cloned_settings, copy_state, find_source
from orchestrator.profiles.edit import Changes
from orchestrator.profiles.replay import prevent_replay
from orchestrator.store.identity import id_for, save_id
from orchestrator.store.profile import (
    CONFIG_FILE,
    DATA,
    WORKSPACE,
    Delegation,
    Profile,
    ProfileConfig,
    parse_config_file,
    render_config_file,
)
from orchestrator.store.store import Store

_ENV_NAMES = (".env", "env", "dot.env")
_TEMPLATE_NOTE = "template"
_TEMPLATE_FILES = ("SOUL.md", "config.yaml", *_ENV_NAMES)
KeyKeeper = Callable[[ProfileConfig, AgentConfig, AgentConfig], tuple[ProfileConfig, AgentConfig]]
"""Given the settings before and after the user's changes, takes the model's key out of them."""


class Clone(NamedTuple):
    """Which profile to clone, and how much of its data to copy besides its settings."""

    source: str | None = None
    everything: bool = False
    with_memory: bool = False
    with_skills: bool = False

    @property
    def road(self) -> Road:
        name: RoadName = "clone-all" if self.everything else "clone"
        return Road(name, memory=self.with_memory, skills=self.with_skills)


class Created(NamedTuple):
    """A new profile, with where it came from in words, and what was not copied."""

    profile: Profile
    source: str
    cloned: bool
    left_behind: LeftBehind


def create_profile(
    machine: Machine,
    name: str,
    changes: Changes | None = None,
    *,
    clone: Clone | None = None,
    template: str | None = None,
    template_skills: bool = True,
    keep_key: KeyKeeper = lambda config, before, edited: (config, edited),
) -> Created:
    """Create a profile from a clone or a template. With no profile to clone, use the default template."""
    if clone and template:
        raise UsageError("a profile comes from a template or from a clone, not both", fix="Drop one option.")
    machine.store.require_free_name(name)
    left = LeftBehind()
    try:
        with machine.store.staging() as staging:
            folder = _blank_folder(staging)
            source = find_source(machine, clone.source) if clone else None
            if clone and source:
                agent_config, profile_config = _from_source(machine, source, clone, folder, left)
            else:
                template = template or ("default" if clone else default_template(name))
                _note_template(folder, name, template)
                agent_config, profile_config = _from_template(
                    load_template(template), folder, template_skills
                )
            agent_config = with_new_identity(agent_config, name)
            profile = register(
                machine, name, folder, agent_config, profile_config, changes or Changes(), keep_key
            )
    except HermesError as error:
        raise error.within(f"'{name}' was not created") from None
    return Created(profile, source.title if source else f"the template {template}", bool(source), left)


def create_for_role(machine: Machine, role: str, partner: str) -> Created:
    """Create a profile from the role's template, with the model and keys of its partner.

    If the partner does not exist, they come from the profile that a clone would copy.
    """
    template = load_template(role)
    source = find_source(machine, partner if machine.store.exists(partner) else None)
    if source is None:
        return create_profile(machine, role, template=role)
    with machine.store.staging() as staging:
        folder = _blank_folder(staging)
        left = LeftBehind()
        agent_config, profile_config = _from_source(machine, source, Clone(), folder, left)
        from_template = _from_template(template, folder, with_skills=True)[1]
        profile_config = profile_config.model_copy(update={"delegation": from_template.delegation})
        agent_config = with_new_identity(agent_config, role)
        profile = register(
            machine,
            role,
            folder,
            agent_config,
            profile_config,
            Changes(description=from_template.description),
        )
    return Created(profile, f"the template {role}, with the model and keys of {source.title}", True, left)


def register(
    machine: Machine,
    name: str,
    folder: Path,
    agent_config: AgentConfig,
    profile_config: ProfileConfig,
    changes: Changes,
    keep_key: KeyKeeper = lambda config, before, edited: (config, edited),
) -> Profile:
    """Turn a staged folder into the profile `name`, with `changes` applied and a port of its own.

    A name, bot or port that is taken is refused.
    """
    before, agent_config = agent_config, changes.applied_to(agent_config)
    if asked := changes.config_keys():
        profile_config = parse_config_file(
            edit_toml(render_config_file(profile_config), asked), Path("the request")
        )
    with machine.store.locked():
        machine.store.require_free_name(name)
        check_bots(machine.store, name, agent_config, adopted_from=profile_config.adopted_from)
        if changes.port is not None:
            check_port(machine, name, changes.port)
        port = changes.port or allocate_port(machine, requested_port(agent_config))
        profile_config, agent_config = keep_key(profile_config, before, agent_config)
        staged = replace(agent_config, folder=folder / DATA, follow_links=False)
        return commit(machine.store, name, staged, profile_config, port)


def commit(store: Store, name: str, staged: AgentConfig, profile_config: ProfileConfig, port: int) -> Profile:
    """Write a staged profile's settings and new id, and move it into the store.

    Pending turns in its data are marked as over. The caller holds the store's lock, and has checked that
    the port and bots are free.
    """
    folder = staged.folder.parent
    for file, content in external_memory.initial_files(store, name, with_port(staged, port)).items():
        write_file(make_parents(staged.folder, file), content)
    profile_config = profile_config.model_copy(update={"port": port, "created": datetime.now(UTC)})
    write_file(folder / CONFIG_FILE, render_config_file(profile_config))
    save_id(folder, id_for(profile_config.created))
    prevent_replay(staged.folder)
    folder.rename(store.require_free_name(name))
    return store.profile(name)


def with_new_identity(agent_config: AgentConfig, name: str) -> AgentConfig:
    """Return the settings with a new API key and a new identity at external memory providers.

    `commit` writes that identity to the providers' own files.
    """
    return memory_identity.with_new_memory_identity(with_new_api_key(agent_config), name)


def blank_config() -> ProfileConfig:
    """Return the default profile.toml. Its port is a placeholder until `register` claims one."""
    return ProfileConfig(port=65535, image=layout.default_image(releases.DEFAULT))


def inherited_config(source: ProfileConfig) -> ProfileConfig:
    """Return the profile.toml for a copy: its source's limits and model, and no claim or grant."""
    kept = ("image", "description", "limits", "budget", "network", "model_address", "relay_keys")
    return blank_config().model_copy(update={key: getattr(source, key) for key in kept})


def template_names() -> list[str]:
    """List the bundled templates."""
    return sorted(folder.name for folder in TEMPLATES.iterdir() if _is_template(folder))


def default_template(name: str) -> str:
    """Name the template that a new profile of this name gets, unless it is given another."""
    return name if name in template_names() else "default"


def template_of(profile: Profile) -> str:
    """Return the name or the folder of the template that a profile was made from."""
    note = profile.folder / _TEMPLATE_NOTE
    return os.fsdecode(note.read_bytes()) if note.exists() else default_template(profile.name)


def template_after_rename(profile: Profile, new_name: str) -> dict[Path, str]:
    """Return the file that records a template which the old name implies, and the new one does not."""
    note, implied = profile.folder / _TEMPLATE_NOTE, default_template(profile.name)
    return {} if note.exists() or implied == default_template(new_name) else {note: implied}


def template_config(template: AgentConfig, with_skills: bool = True) -> ProfileConfig:
    """Return the profile.toml that a template gives."""
    description = (template.read("description.txt") or "").strip()
    delegation = _task_defaults(template, with_skills)
    return blank_config().model_copy(update={"description": description, "delegation": delegation})


def load_template(name_or_folder: str) -> AgentConfig:
    """Read the settings of a bundled template, or of a folder that is used as one."""
    bundled = name_or_folder in template_names()
    folder = TEMPLATES / name_or_folder if bundled else expand_user(name_or_folder)
    if not _is_template(folder):
        raise NotFound(
            f"there is no template {name_or_folder!r}",
            fix=f"{did_you_mean(name_or_folder, template_names())}Choose from {', '.join(template_names())}, "
            "or name a folder that holds a SOUL.md or a config.yaml.",
        )
    agent_config = AgentConfig.load(folder, follow_links=True)
    env_text = next(filter(None, map(agent_config.read, _ENV_NAMES)), "")
    return replace(agent_config, env_text=env_text).checked()


def _is_template(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _TEMPLATE_FILES)


def _blank_folder(staging: Path) -> Path:
    for part in (DATA, WORKSPACE):
        make_private_folder(staging / "profile" / part)
    return staging / "profile"


def _from_template(
    template: AgentConfig, folder: Path, with_skills: bool
) -> tuple[AgentConfig, ProfileConfig]:
    _copy_soul(template, folder)
    if with_skills:
        skills = Mirror(template.folder, folder / DATA, lambda path: layout.matches(path, layout.SKILLS))
        skills.sync()
    for file, text in memory_identity.copied_settings_files(template)[0].items():
        write_file(make_parents(folder / DATA, file), text)
    if cron.jobs(template):
        write_file(make_parents(folder / DATA, layout.JOBS), template.read(layout.JOBS) or "")
    return template, template_config(template, with_skills)


def _note_template(folder: Path, name: str, template: str) -> None:
    """Record a template that the profile's name does not imply, for `template_of`."""
    if template != default_template(name):
        place = template if template in template_names() else expand_user(template).resolve()
        write_file(folder / _TEMPLATE_NOTE, os.fsencode(place))


def _task_defaults(template: AgentConfig, with_skills: bool) -> Delegation:
    """Return what a template gives to tasks. It grants no other profile and no folder."""
    path = template.folder / CONFIG_FILE
    given = validate(
        Delegation, parse_toml(template.read(CONFIG_FILE) or "", path).get("delegation", {}), path
    )
    return Delegation(history=given.history, skills=given.skills if with_skills else (), mcp=given.mcp)


def _from_source(
    machine: Machine, source: Source, clone: Clone, folder: Path, left: LeftBehind
) -> tuple[AgentConfig, ProfileConfig]:
    agent_config = cloned_settings(source, folder / DATA, left)
    _copy_soul(source.agent_config, folder)
    copy_state(machine, source, folder, clone.road, left, workspace=clone.everything)
    if source.profile is None:
        return agent_config, blank_config()
    return agent_config, inherited_config(source.profile.config)


def _copy_soul(source: AgentConfig, folder: Path) -> None:
    if (soul := source.read(layout.SOUL)) is not None:
        write_file(folder / DATA / layout.SOUL, soul)
