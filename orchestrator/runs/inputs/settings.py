"""The part of a profile's settings that its subagents get. No bot or memory provider is among them."""

import json
import re
from copy import deepcopy
from dataclasses import replace
from typing import Any

import yaml

from orchestrator.agent import fates, layout
from orchestrator.agent.account import SecondaryModel, model_keys, provider_name
from orchestrator.agent.auth import static_keys
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.configfile import lookup
from orchestrator.agent.envfile import edit_env
from orchestrator.agent.managed import Managed
from orchestrator.agent.platforms import without_platforms
from orchestrator.agent.providers import API_KEY_FIELDS, key_variables, variables_of
from orchestrator.agent.registry import BUILT_IN, URL_VARIABLES
from orchestrator.agent.roads import Road, kind_of

_ROAD = Road("subagent")
_KEY_NAME = re.compile(
    r"\w+_(API_KEY|BASE_URL|API_URL)|(ANTHROPIC|CLAUDE_CODE_OAUTH|COPILOT_GITHUB|HF)_TOKEN"
)
_MEMORY_PROVIDERS = ("MEM0_", "HONCHO_", "HINDSIGHT_", "SUPERMEMORY_", "RETAINDB_", "OPENVIKING_", "BRV_")
_MODEL_KEYS = {"LLM_API_KEY", *(name for provider in BUILT_IN.values() for name in provider.key_variables)}


def inheritable(agent_config: AgentConfig) -> AgentConfig:
    """Return the model settings and the keys for models and web tools, without the files' comments."""
    config: dict[str, Any] = {}
    for (section, *inner), value in _ROAD.sections(agent_config.config, "keep").items():
        config[section] = config.get(section, {}) | {inner[0]: value} if inner else value
    named = {*re.findall(r"\w+", _text(config)), *key_variables(agent_config), "HERMES_INFERENCE_PROVIDER"}
    env = {
        name: value
        for name, value in without_platforms(agent_config)[0].env.items()
        if name in named or (_KEY_NAME.fullmatch(name) and not name.startswith(_MEMORY_PROVIDERS))
    }
    return _with(agent_config, config, env)


def not_inherited(agent_config: AgentConfig) -> list[str]:
    """Name the settings and files that shape the profile's own work, and that its subagents lack."""
    files = [name for names in _ROAD.entries(agent_config.folder).values() for name in names]
    keys = [key for key in _ROAD.sections(agent_config.config, "name") if key[0] not in files]
    return [*files, *(".".join(map(str, key)) for key in keys)]


def without_models(agent_config: AgentConfig, models: list[SecondaryModel]) -> AgentConfig:
    """Return the settings without some fallback and auxiliary models."""
    config = deepcopy(agent_config.config)
    for *above, last in (model.key for model in reversed(models)):  # so that a list's numbers hold
        if (holder := lookup(config, *above)) is not None:
            del holder[int(last) if isinstance(holder, list) else last]
    return _with(agent_config, config, agent_config.env)


def without_spare_keys(agent_config: AgentConfig, *, relayed: bool, with_tools: bool) -> AgentConfig:
    """Remove from the result of `inheritable` every model key, but the main one if it is not `relayed`.

    Without `with_tools`, the settings and keys of the web tools go too.
    """
    config, needed = deepcopy(agent_config.config), () if relayed else model_keys(agent_config)
    spare = set(_MODEL_KEYS)
    for block in _tables(config):
        spare.update(variables_of(agent_config, block))
        for field in API_KEY_FIELDS:
            if field in block and agent_config.expanded(block[field]) not in needed:
                del block[field]
    if not with_tools:
        config = {key: value for key, value in config.items() if kind_of((key,)) is not fates.WEB_TOOLS}
    named = {
        *re.findall(r"\$\{(\w+)}", _text(config)),
        *URL_VARIABLES,
        "CUSTOM_BASE_URL",
        "HERMES_INFERENCE_PROVIDER",
    }
    own = () if relayed else key_variables(agent_config)
    env = {
        name: value
        for name, value in agent_config.env.items()
        if value in needed or name in own or (name not in spare and (with_tools or name in named))
    }
    return _with(agent_config, config, env)


def shorten_prompt(managed: Managed, agent_config: AgentConfig) -> None:
    """Turn off the parts of the agent's prompt that are written for a chat, unless the profile chose them."""
    managed.force("platform_hints.cli.replace", "You work alone on one task, and nobody reads along.")
    unwanted = ["tool_use_enforcement", "verify_on_stop"]
    if not lookup(agent_config.config, "agent", "coding_instructions"):  # they are shown only as part of it
        unwanted.append("coding_context")
    for key in unwanted:
        if lookup(agent_config.config, "agent", key) in (None, "auto"):
            managed.force(f"agent.{key}", False)


def inherited_files(agent_config: AgentConfig, *, relayed: bool = False) -> dict[str, str]:
    """Return the files of a subagent's data directory, given its settings."""
    files = {**agent_config.files(), layout.INSTALL_METHOD: "docker\n"}
    provider = provider_name(agent_config)
    if not relayed and (pool := lookup(static_keys(agent_config)[0], "credential_pool", provider)):
        files[layout.AUTH] = json.dumps({"version": 1, "credential_pool": {provider: pool}})
    if soul := agent_config.read(layout.SOUL):
        files[layout.SOUL] = soul
    return files


def _tables(node: object) -> list[dict[str, Any]]:
    inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [*([node] if isinstance(node, dict) else ()), *(table for one in inner for table in _tables(one))]


def _text(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, allow_unicode=True)


def _with(agent_config: AgentConfig, config: dict[str, Any], env: dict[str, str]) -> AgentConfig:
    return replace(agent_config, env_text=edit_env("", env), config_text=_text(config))
