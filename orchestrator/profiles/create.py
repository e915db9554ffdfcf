"""Build a new profile in a staging folder, for `change` to claim its name, port and bot.

It starts from a clone or a template. A template is a folder with any of SOUL.md, config.yaml, env (or .env),
description.txt, skills/, cron/ and a profile.toml, of which only the defaults for tasks are read.
"""

import logging
import os
from dataclasses import replace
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
from orchestrator.files.untrusted import make_parents
from orchestrator.profiles import external_memory
from orchestrator.profiles.change import change
from orchestrator.profiles.claims import PORT_VARIABLE, read_port, requested_port, with_new_api_key
from orchestrator.profiles.clone import LeftBehind, Source, cloned_settings, copy_state, find_source
from orchestrator.profiles.draft import Draft, OnClash
from orchestrator.profiles.edit import edited
from orchestrator.profiles.spec import ProfileSpec, Values
from orchestrator.runtime import Runtime
from orchestrator.store.profile import (
    CONFIG_FILE,
    DATA,
    Delegation,
    Profile,
    ProfileConfig,
)
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
_ENV_NAMES = (".env", "env", "dot.env")
_TEMPLATE_NOTE = "template"
_TEMPLATE_FILES = ("SOUL.md", "config.yaml", *_ENV_NAMES)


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


class Base(NamedTuple):
    """The settings that a new profile starts out with."""

    config: ProfileConfig
    agent_config: AgentConfig


class Created(NamedTuple):
    """A new profile, with where it came from in words, and what was not copied."""

    profile: Profile
    source: str
    cloned: bool
    left_behind: LeftBehind


def create_profile(
    store: Store,
    runtime: Runtime,
    name: str,
    spec: ProfileSpec | None = None,
    *,
    clone: Clone | None = None,
    template_skills: bool = True,
) -> Created:
    """Create a profile from a clone or a template. With no profile to clone, use the default template."""
    values = spec.values if spec else {}
    if (template := values.get(("template",))) and clone:
        raise UsageError("a profile comes from a template or from a clone, not both", fix="Drop one option.")
    store.require_free_name(name)
    left = LeftBehind()
    try:
        with store.staging() as staging:
            staged = blank_folder(staging, name)
            source = find_source(store, runtime, clone.source) if clone else None
            if clone and source:
                base = _from_source(store, runtime, source, clone, staged.folder, left)
            else:
                template = template or ("default" if clone else default_template(name))
                base = stage_template(staged, template, template_skills)
            profile = _add(store, runtime, staged, base, values)
    except HermesError as error:
        raise error.within(f"'{name}' was not created") from None
    return Created(profile, source.title if source else f"the template {template}", bool(source), left)


def create_for_role(store: Store, runtime: Runtime, role: str, partner: str) -> Created:
    """Create a profile from the role's template, with the model and keys of its partner.

    If the partner does not exist, they come from the profile that a clone would copy.
    """
    source = find_source(store, runtime, partner if store.exists(partner) else None)
    if source is None:
        return create_profile(store, runtime, role, ProfileSpec.given(template=role))
    with store.staging() as staging:
        staged, left = blank_folder(staging, role), LeftBehind()
        config, agent_config = _from_source(store, runtime, source, Clone(), staged.folder, left)
        of_role = stage_template(staged, role).config
        config = config.model_copy(
            update={"delegation": of_role.delegation, "description": of_role.description}
        )
        profile = _add(store, runtime, staged, Base(config, agent_config), {})
    return Created(profile, f"the template {role}, with the model and keys of {source.title}", True, left)


def new_draft(draft: Draft, base: Base, values: Values) -> Draft:
    """Return the draft of a staged folder as a new profile, with an API key and a memory identity of its own.

    It gets a free port, unless the `values` that will be set name one.
    """
    staged = replace(base.agent_config, folder=draft.data_dir, follow_links=False)
    agent_config, texts = external_memory.with_new_identity(draft.name, with_new_api_key(staged))
    return draft.as_new(base.config, agent_config, port_rule(base, values)).with_agent(agent_config, texts)


def port_rule(base: Base, values: Values) -> OnClash:
    """A port that was asked for is refused if it is taken. One in .env is only a wish."""
    if ("port",) in values:
        return OnClash()
    wish = read_port(str(values.get(("env", PORT_VARIABLE)))) or requested_port(base.agent_config)
    return OnClash(port="reassign", wished_port=wish)


def blank_folder(staging: Path, name: str) -> Profile:
    """Make the folder of a new profile in staging."""
    staged = Profile(name, staging / name)
    for folder in (staged.data_dir, staged.workspace_dir):
        make_private_folder(folder)
    return staged


def stage_template(staged: Profile, name_or_folder: str, with_skills: bool = True) -> Base:
    """Copy a template's files to a staged profile, and return its settings."""
    base = template_base(name_or_folder, with_skills)
    template = base.agent_config
    _note_template(staged.folder, staged.name, name_or_folder)
    _copy_soul(template, staged.folder)
    if with_skills:
        Mirror(template.folder, staged.data_dir, lambda path: layout.matches(path, layout.SKILLS)).sync()
    for file, text in memory_identity.copied_settings_files(template)[0].items():
        write_file(make_parents(staged.data_dir, file), text)
    if cron.jobs(template):
        write_file(make_parents(staged.data_dir, layout.JOBS), template.read(layout.JOBS) or "")
    return base


def blank_config() -> ProfileConfig:
    """Return the default profile.toml. Its port is a placeholder until `change` claims one."""
    return ProfileConfig(port=65535, image=layout.default_image(releases.DEFAULT_RELEASE))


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


def template_base(name_or_folder: str, with_skills: bool = True) -> Base:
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
    description = (agent_config.read("description.txt") or "").strip()
    given = {"description": description, "delegation": _task_defaults(agent_config, with_skills)}
    return Base(blank_config().model_copy(update=given), replace(agent_config, env_text=env_text).checked())


def _is_template(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _TEMPLATE_FILES)


def _add(store: Store, runtime: Runtime, staged: Profile, base: Base, values: Values) -> Profile:
    [draft] = change(store, runtime, {staged: lambda draft: edited(new_draft(draft, base, values), values)})
    for note in draft.notes:
        log.info("%s", note)
    return store.profile(staged.name)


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
    store: Store, runtime: Runtime, source: Source, clone: Clone, folder: Path, left: LeftBehind
) -> Base:
    agent_config = cloned_settings(source, folder / DATA, left)
    _copy_soul(source.agent_config, folder)
    copy_state(store, runtime, source, folder, clone.road, left, workspace=clone.everything)
    return Base(inherited_config(source.profile.config) if source.profile else blank_config(), agent_config)


def _copy_soul(source: AgentConfig, folder: Path) -> None:
    if (soul := source.read(layout.SOUL)) is not None:
        write_file(folder / DATA / layout.SOUL, soul)
