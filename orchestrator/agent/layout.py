"""The agent's paths in a container, the files in its data directory, its commands and its toolsets."""

import re
from functools import cache

AGENT_EXTRAS = ("anthropic", "mcp", "mem0", "messaging")

DATA = "/data"
WORKSPACE = "/workspace"
VAULT = "/vault"
MANAGED_DIR = "/etc/hermes"
API_PORT = 8642

ENV = ".env"
CONFIG = "config.yaml"
SOUL = "SOUL.md"
AUTH = "auth.json"
STATE_DATABASE = "state.db"
JOBS = "cron/jobs.json"
SHELL_HOME = "home"
INSTALL_METHOD = ".install_method"
"""Holding "docker", it stops the agent's check for updates."""
GATEWAY_STATE = ("gateway.pid", "gateway.lock", "gateway_state.json")
VAULT_VARIABLES = ("OBSIDIAN_VAULT_PATH", "WIKI_PATH")
CONTEXT_FILES = (
    ".hermes.md",
    "HERMES.md",
    "AGENTS.md",
    "agents.md",
    "CLAUDE.md",
    "claude.md",
    ".cursorrules",
)
"""The project context files that we know of, strongest first. `context` asks the agent which it loads."""
PROGRAM_FOLDERS = ("bin", "node/bin", f"{SHELL_HOME}/.local/bin")
"""Where the agent keeps programs that it installed itself."""

SKILLS = ("skills",)
MEMORY = ("memories", "memory_store.db", "memory_store.db-*")

CACHE = (
    "cache", "audio_cache", "image_cache", "sandboxes", "bin", "lsp",
    ".skills_prompt_snapshot.json", ".update_check", ".tirith-install-failed",
)  # fmt: skip
# Only one holder can refresh these.
LOGINS = (
    ".anthropic_oauth.json", "auth", "shared/nous_auth*", "mcp-tokens", "google_*.json", "google_chat_user_*",
)  # fmt: skip

# For completion and hints. A plugin or a later release may add others.
AGENT_COMMANDS = (
    "acp", "auth", "backup", "bundles", "chat", "checkpoints", "claw", "computer-use", "config", "console",
    "cron", "curator", "dashboard", "debug", "desktop", "dump", "fallback", "gateway", "gui", "hooks",
    "import", "insights", "journey", "kanban", "learning", "login", "logout", "logs", "lsp", "mcp", "memory",
    "memory-graph", "migrate", "moa", "model", "pairing", "pets", "plugins", "portal", "postinstall",
    "project", "prompt-size", "proxy", "secrets", "security", "send", "serve", "sessions", "setup", "skills",
    "slack", "status", "tools", "uninstall", "update", "version", "webhook", "whatsapp", "whatsapp-cloud",
)  # fmt: skip
LOG_NAMES = ("agent", "errors", "gateway", "gui", "desktop", "mcp", "update", "handoff", "list")
"""What the agent's own `logs` command takes."""

TOOLSETS = (
    "file", "terminal", "web", "search", "x_search", "browser", "vision", "video", "image_gen", "video_gen",
    "tts", "code_execution", "skills", "todo",
)  # fmt: skip
"""The agent's toolsets that a subagent may have."""
DEFAULT_TOOLSETS = ("file", "terminal", "web")


def default_image(version: str) -> str:
    return f"hermesctl-agent:{version}"


def matches(path: str, patterns: tuple[str, ...]) -> bool:
    """Tell whether a path in the data directory is, or lies below, one of the patterns."""
    return _compiled(patterns).match(path) is not None


def expression(patterns: tuple[str, ...]) -> str:
    """Return the patterns as one regular expression. A star stands for any part of one name."""
    alternatives = (re.escape(pattern).replace(r"\*", "[^/]*") for pattern in patterns)
    return f"(?:{'|'.join(alternatives) or '(?!)'})(?:/|\\Z)"


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(expression(patterns))
