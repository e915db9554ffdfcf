"""An agent's settings, read from its data directory."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from orchestrator.agent import layout
from orchestrator.agent.configfile import Key, edit_config, lookup, parse_config, with_changes
from orchestrator.agent.envfile import edit_env, parse_env
from orchestrator.files import text, untrusted

# For each setting of the model, the other places where the agent looks for it, in its order.
_OLDER_NAMES: dict[str, tuple[Key, ...]] = {
    "default": (("model", "model"), ("model", "name")),
    "provider": (("provider",),),
    "base_url": (("base_url",), ("api_base",), ("model", "api_base")),
    "context_length": (("context_length",),),
}


@dataclass(frozen=True)
class AgentConfig:
    """The text of .env and config.yaml. Edits give a new value; nothing here writes to disk."""

    folder: Path
    env_text: str = ""
    config_text: str = ""
    follow_links: bool = False
    """For the user's own folders, where dotfiles are often links. Never for a profile's."""
    auth_text: str | None = field(default=None, repr=False)
    """The text of auth.json, if an edit has changed it."""

    @classmethod
    def load(cls, folder: Path, *, follow_links: bool = False) -> Self:
        agent_config = cls(folder, follow_links=follow_links)
        return replace(
            agent_config,
            env_text=agent_config.read(layout.ENV) or "",
            config_text=agent_config.read(layout.CONFIG) or "",
        )

    def read(self, name: str) -> str | None:
        """Return the text of a file in the data directory, or None if it is missing."""
        if name == layout.AUTH and self.auth_text is not None:
            return self.auth_text
        if not self.follow_links:
            return untrusted.read_text(self.folder, name)
        return text.read_text(self.folder / name) if (self.folder / name).is_file() else None

    @cached_property
    def env(self) -> dict[str, str]:
        return parse_env(self.env_text, self.folder / layout.ENV)

    @cached_property
    def config(self) -> dict[str, Any]:
        """config.yaml, with the model's settings under the names that the agent moves them to."""
        renames = _model_renames(self._config_as_written)
        return with_changes(self._config_as_written, renames) if renames else self._config_as_written

    @cached_property
    def _config_as_written(self) -> dict[str, Any]:
        return parse_config(self.config_text, self.folder / layout.CONFIG)

    def checked(self) -> Self:
        """Return self, or raise if either file does not parse."""
        _ = self.env, self.config
        return self

    def setting(self, *key: str) -> str:
        """Return a single value of config.yaml as text, or an empty string."""
        return self.expanded(lookup(self.config, *key))

    def expanded(self, value: object) -> str:
        """Return a value as text, with ${NAME} replaced. A table or a list gives ""."""
        if value is None or isinstance(value, dict | list):
            return ""
        return re.sub(r"\$\{([^}]+)}", lambda name: self.env.get(name[1], name[0]), str(value)).strip()

    def edited(
        self, env: Mapping[str, str | None] | None = None, config: Mapping[Key, object] | None = None
    ) -> Self:
        """Return a copy with each variable and key set, or removed for None."""
        self.checked()
        if config and any(key[0] == "model" for key in config):
            # An older name that stayed would bring back a setting that this edit removes.
            config = {**_model_renames(self._config_as_written), **config}
        env_text = edit_env(self.env_text, env or {})
        config_text = edit_config(self.config_text, config or {}, self.folder / layout.CONFIG)
        if (env_text, config_text) == (self.env_text, self.config_text):
            return self
        return replace(self, env_text=env_text, config_text=config_text)

    def files(self) -> dict[str, str]:
        """Return the text of both files, and of an edited auth.json, by name."""
        auth = {} if self.auth_text is None else {layout.AUTH: self.auth_text}
        return {layout.ENV: self.env_text, layout.CONFIG: self.config_text, **auth}


def _model_renames(config: dict[str, Any]) -> dict[Key, object]:
    """Return the changes that move the model's settings from their older names to `model.*`."""
    changes: dict[Key, object] = {}
    for name, older_keys in _OLDER_NAMES.items():
        if found := [key for key in older_keys if lookup(config, *key)]:
            changes["model", name] = lookup(config, "model", name) or lookup(config, *found[0])
            changes |= dict.fromkeys(found)
    if changes and isinstance(model := config.get("model"), str) and model:
        return {("model", "default"): model} | changes
    return changes
