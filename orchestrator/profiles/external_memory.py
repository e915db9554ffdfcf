"""Give each profile its own identity at its memory provider, unless the user asks two to share one."""

from orchestrator.agent import memory_identity
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.memory_identity import OWN, SHARES, identity_at, identity_files, provider_of
from orchestrator.errors import HermesError, command
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

Files = dict[str, str]
"""Text by path in the data directory."""


def with_own_identity(store: Store, name: str, agent_config: AgentConfig) -> tuple[AgentConfig, Files]:
    """Return the settings and files for an identity that no other profile has.

    The profile keeps the one that it was given, unless it has none or another has it too.
    """
    own = agent_config.env.get(OWN)
    if own and own not in store.survey(lambda other: other.agent_config.env.get(OWN), besides=name).values():
        agent_config = memory_identity.with_own_identity(agent_config, own)
        return agent_config, identity_files(agent_config, own)
    return with_new_identity(name, agent_config)


def with_new_identity(name: str, agent_config: AgentConfig) -> tuple[AgentConfig, Files]:
    """Return the settings and files for an identity that no profile has had."""
    agent_config = memory_identity.with_new_memory_identity(agent_config, name)
    return agent_config, identity_files(agent_config, agent_config.env[OWN])


def shared_with(other: Profile, name: str, agent_config: AgentConfig) -> tuple[AgentConfig, Files]:
    """Return the settings and files that put the profile `name` under the identity of `other`."""
    provider = provider_of(other.agent_config)
    if other.name == name:
        raise HermesError("it cannot share memory with itself", fix="Name another profile.")
    if not (identity := identity_at(other.agent_config, provider)):
        raise HermesError(
            f"'{other.name}' has no memory that can be shared",
            f"Its provider is {provider or 'the built-in one'}; sharing needs a memory service.",
            f"Choose one: {command(f'profile set {other.name} --memory-provider mem0')}",
        )
    if provider_of(agent_config) != provider:
        raise HermesError(
            f"'{other.name}' uses {provider}, and this profile does not",
            fix=f"Add --memory-provider {provider}",
        )
    agent_config = memory_identity.with_shared_identity(agent_config, provider, identity)
    return agent_config, identity_files(agent_config, identity, only=provider)


def sharers(store: Store, profile: Profile) -> dict[str, bool]:
    """Return the other profiles with the same memory identity, each with whether it is shared on purpose."""
    provider = provider_of(profile.agent_config)
    if not (identity := identity_at(profile.agent_config, provider)):
        return {}
    holders = store.holders(_identities)
    asked = holders.get((provider, identity, True), ())
    others = sorted({*asked, *holders.get((provider, identity, False), ())} - {profile.name})
    return {name: bool(profile.agent_config.env.get(SHARES)) or name in asked for name in others}


def _identities(profile: Profile) -> list[tuple[str, str | None, bool]]:
    """Return the profile's provider, its identity there, and whether the user asked to share it."""
    provider = provider_of(profile.agent_config)
    return [
        (provider, identity_at(profile.agent_config, provider), bool(profile.agent_config.env.get(SHARES)))
    ]
