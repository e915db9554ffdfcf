"""The names that other packages still import from here. Each forwards to `change`."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.agent.config import AgentConfig
from orchestrator.agent.providers import ModelChoice
from orchestrator.machine import Machine
from orchestrator.profiles.claims import running_besides as running_besides
from orchestrator.profiles.spec import ProfileSpec
from orchestrator.store.profile import ExtraMount, Profile
from orchestrator.store.store import Store


def _changes(model: ModelChoice, key_in_profile: bool = False, image: str | None = None) -> ProfileSpec:
    return ProfileSpec.given(**model._asdict(), relay=False if key_in_profile else None, image=image)


Changes: Any = _changes


def save(
    store: Store,
    profile: Profile,
    agent_config: AgentConfig | None = None,
    profile_config: Mapping[str, object] | None = None,
) -> Profile:
    from orchestrator.profiles.change import change_profile

    return change_profile(
        Machine(store.root),
        profile.name,
        lambda draft: (draft.with_agent(agent_config) if agent_config else draft).with_settings(
            profile_config or {}
        ),
    )


def with_model_address(store: Store, profile: Profile) -> Profile:
    """Record the model's address of a profile that has none on record, as its settings have it now."""
    if profile.config.model_address is not None:
        return profile
    return save(store, profile, profile_config={"model_address": profile.given_model_url})


def check_mounts(machine: Machine, name: str, wanted: Sequence[ExtraMount]) -> None:
    from orchestrator.profiles.change import change_profile

    change_profile(machine, name, lambda draft: draft.with_mounts(wanted), dry_run=True)


def save_mounts(
    store: Store, profile: Profile, wanted: Sequence[ExtraMount], agent_config: AgentConfig | None = None
) -> None:
    mounts = [one.model_dump(exclude_defaults=True) for one in wanted] or None
    save(store, profile, agent_config, {"mounts": mounts})
