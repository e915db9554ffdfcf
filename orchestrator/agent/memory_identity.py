"""Who a profile is at its external memory provider.

Inside a container every profile looks like `default` to the agent, so two profiles on one
account would otherwise read each other's memories. Each provider takes its identity from .env,
from a file of its own that wins over .env, or from both.
"""

import json
import os
from typing import Any, NamedTuple

from orchestrator.agent.auth import read_json
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import lookup

OWN = "HERMESCTL_MEMORY_ID"
"""The profile's own identity. It is kept while the profile shares another's, so that it can go back."""
SHARES = "HERMESCTL_MEMORY_SHARED"

_MEM0, _HONCHO, _HINDSIGHT = "mem0.json", "honcho.json", "hindsight/config.json"
SETTINGS_FILES = (_MEM0, _HONCHO, _HINDSIGHT, "supermemory.json")


class MemoryProvider(NamedTuple):
    variables: tuple[str, ...] = ()
    """The .env variables that hold the identity. The first decides whose memories are recalled."""
    default: str = ""
    """The identity of an agent that was given none. Empty where the memory lies in the data directory."""
    extra: str = ""
    library: str = ""
    """The module that the agent's optional dependency `extra` installs."""


PROVIDERS = {
    "byterover": MemoryProvider(),
    "hindsight": MemoryProvider(("HINDSIGHT_BANK_ID",), "hermes", "hindsight", "hindsight_client"),
    "holographic": MemoryProvider(),
    "honcho": MemoryProvider((), "hermes", "honcho", "honcho"),
    "mem0": MemoryProvider(("MEM0_USER_ID", "MEM0_AGENT_ID"), "hermes-user", "mem0", "mem0"),
    "openviking": MemoryProvider(("OPENVIKING_USER", "OPENVIKING_AGENT"), "default"),
    "retaindb": MemoryProvider(("RETAINDB_PROJECT",), "hermes-data"),
    "supermemory": MemoryProvider(("SUPERMEMORY_CONTAINER_TAG",), "hermes", "supermemory", "supermemory"),
}


def provider_of(agent_config: AgentConfig) -> str:
    """Return the external memory provider, or "" if the profile has the built-in memory alone."""
    return agent_config.setting("memory", "provider")


def with_new_memory_identity(agent_config: AgentConfig, profile: str) -> AgentConfig:
    """Give the settings a new identity. Its random part separates profiles of one name."""
    return with_own_identity(agent_config, f"hermes-{profile}-{os.urandom(4).hex()}")


def with_own_identity(agent_config: AgentConfig, identity: str) -> AgentConfig:
    """Set the profile's own identity in .env. The caller must also write `identity_files`."""
    variables = [name for provider in PROVIDERS.values() for name in provider.variables]
    return agent_config.edited({OWN: identity, SHARES: None, **dict.fromkeys(variables, identity)})


def with_shared_identity(agent_config: AgentConfig, provider: str, identity: str) -> AgentConfig:
    """Set another profile's identity in .env, for one provider. The caller must write `identity_files`."""
    return agent_config.edited({SHARES: "true", **dict.fromkeys(PROVIDERS[provider].variables, identity)})


def identity_files(agent_config: AgentConfig, identity: str, only: str | None = None) -> dict[str, str]:
    """Return the providers' own files, rewritten so that none overrides `identity`."""
    files: dict[str, dict[str, Any]] = {}
    if only in (None, "mem0") and (mem0 := read_json(agent_config, _MEM0)):
        files[_MEM0] = mem0 | {"user_id": identity, "agent_id": identity}
    if only in (None, "hindsight") and agent_config.read(_HINDSIGHT):
        files[_HINDSIGHT] = read_json(agent_config, _HINDSIGHT) | {
            "bank_id": identity,
            "bank_id_template": "",
        }
    if only in (None, "honcho") and (agent_config.read(_HONCHO) or provider_of(agent_config) == "honcho"):
        # No variable names Honcho's workspace, so this file is needed even where there was none.
        honcho = read_json(agent_config, _HONCHO)
        for block in (honcho, *_host_blocks(honcho)):
            block["workspace"] = identity
        files[_HONCHO] = honcho
    return {name: _json_text(content) for name, content in files.items()}


def first_files(agent_config: AgentConfig) -> dict[str, str]:
    """Return the missing files that a newly chosen provider needs to use the profile's identity."""
    own = agent_config.env.get(OWN)
    return identity_files(agent_config, own, only="honcho") if own and not agent_config.read(_HONCHO) else {}


def copied_settings_files(agent_config: AgentConfig) -> tuple[dict[str, str], list[str]]:
    """Return the providers' files for a clone, and the logins that were left out of them."""
    files = {name: read_json(agent_config, name) for name in SETTINGS_FILES if agent_config.read(name)}
    logins = [block for block in _host_blocks(files.get(_HONCHO, {})) if block.pop("oauth", None)]
    for block in logins:
        block.pop("apiKey", None)  # after a login it is the access token
    return {name: _json_text(content) for name, content in files.items()}, ["honcho"] if logins else []


def identity_at(agent_config: AgentConfig, provider: str) -> str:
    """Return the identity that the agent sends to a provider, or "" for a local or unknown one."""
    known = PROVIDERS.get(provider, MemoryProvider())
    from_env = agent_config.env.get(known.variables[0]) if known.variables else None
    found: object = from_env
    if provider == "mem0":
        found = read_json(agent_config, _MEM0).get("user_id") or from_env
    elif provider == "supermemory":
        found = from_env or read_json(agent_config, "supermemory.json").get("container_tag")
    elif provider == "hindsight" and agent_config.read(_HINDSIGHT):
        file = read_json(agent_config, _HINDSIGHT)
        found = (
            file.get("bank_id_template") or file.get("bank_id") or lookup(file, "banks", "hermes", "bankId")
        )
    elif provider == "honcho" and agent_config.read(_HONCHO):
        file = read_json(agent_config, _HONCHO)
        host = str(agent_config.env.get("HERMES_HONCHO_HOST") or file.get("defaultHost") or "hermes")
        found = lookup(file, "hosts", host, "workspace") or file.get("workspace") or host
    return str(found or known.default)


def separation_gap(agent_config: AgentConfig, provider: str) -> tuple[str, str] | None:
    """Return what profiles still share at this provider despite their identities, and the fix."""
    if provider not in PROVIDERS:
        return "hermesctl does not know how this provider tells profiles apart", "Give each its own account."
    if provider == "openviking" and agent_config.env.get("OPENVIKING_API_KEY"):
        return "profiles with one OPENVIKING_API_KEY are one user there", "Give each its own user key."
    if provider == "openviking":
        return "viking://resources is common to an account", "Give each its own OPENVIKING_ACCOUNT."
    if provider == "retaindb":
        return "its file store is not scoped by project", "Give each profile its own account."
    if provider == "byterover" and agent_config.env.get("BRV_API_KEY"):
        return "its cloud sync is set up in brv, where hermesctl cannot see", "Give each its own space."
    if provider == "supermemory" and read_json(agent_config, "supermemory.json").get(
        "enable_custom_container_tags"
    ):
        return "any profile on the account can list the same custom_containers", "Give each its own tags."
    return None


def _host_blocks(honcho: dict[str, Any]) -> list[dict[str, Any]]:
    hosts = honcho.get("hosts")
    return [block for block in hosts.values() if isinstance(block, dict)] if isinstance(hosts, dict) else []


def _json_text(content: dict[str, Any]) -> str:
    return f"{json.dumps(content, indent=2)}\n"
