"""The agent's own commands, for completion and for hints. A plugin or a later release may add others."""

COMMANDS = (
    "acp", "auth", "backup", "bundles", "chat", "checkpoints", "claw", "computer-use", "config", "console",
    "cron", "curator", "dashboard", "debug", "desktop", "dump", "fallback", "gateway", "gui", "hooks",
    "import", "insights", "journey", "kanban", "learning", "login", "logout", "logs", "lsp", "mcp", "memory",
    "memory-graph", "migrate", "moa", "model", "pairing", "pets", "plugins", "portal", "postinstall",
    "project", "prompt-size", "proxy", "secrets", "security", "send", "serve", "sessions", "setup", "skills",
    "slack", "status", "tools", "uninstall", "update", "version", "webhook", "whatsapp", "whatsapp-cloud",
)  # fmt: skip
