"""What `profile create` and `profile set` can be asked to change, applied to text and not yet to disk."""

import re
from dataclasses import dataclass, field

from orchestrator.agent import memory_identity, platforms
from orchestrator.agent.configfile import Key
from orchestrator.agent.home import Home
from orchestrator.agent.providers import ModelChoice, with_model
from orchestrator.errors import UsageError, did_you_mean
from orchestrator.profiles import ports, timezones

_HOME_CHANNEL = "TELEGRAM_HOME_CHANNEL"


@dataclass(frozen=True, kw_only=True)
class Changes:
    """None leaves a setting as it is."""

    model: ModelChoice = field(default_factory=ModelChoice)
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

    def for_record(self) -> dict[str, object]:
        """Dotted keys of profile.toml."""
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

    def applied_to(self, home: Home) -> Home:
        env: dict[str, str | None] = {}
        config: dict[Key, object] = {}
        if self.bot_token is not None:
            env[platforms.TELEGRAM_TOKEN] = _bot_token(self.bot_token) if self.bot_token else None
            config |= dict.fromkeys(platforms.token_keys(home, "telegram"))
        if self.allowed_users is not None:
            env[platforms.TELEGRAM_USERS] = _user_ids(self.allowed_users)
            env |= _home_channel(home, _user_ids(self.allowed_users).split(","))
        if self.nudge_interval is not None:
            config["memory", "nudge_interval"] = self.nudge_interval
        if self.memory_provider is not None:
            config["memory", "provider"] = _memory_provider(self.memory_provider)
        if self.timezone is not None:
            config["timezone",] = timezones.check_timezone(self.timezone)
            env[timezones.VARIABLE] = None
        if self.port is not None:
            home = ports.with_port(home, self.port)
        return with_model(home, self.model).edited(env, config)


def _memory_provider(name: str) -> str | None:
    choices = (*memory_identity.PROVIDERS, "none")
    if name.lower() not in choices:
        raise UsageError(
            f"{name[:80]!r} is not a memory provider",
            fix=f"{did_you_mean(name, choices)}Choose one of {', '.join(choices)}.",
        )
    return None if name.lower() == "none" else name.lower()


def _home_channel(home: Home, users: list[str]) -> dict[str, str]:
    """Scheduled jobs deliver there. A blank one gets the first user, and a user who is dropped loses it."""
    dropped = set(re.findall(r"\d+", home.env.get(platforms.TELEGRAM_USERS, ""))) - set(users)
    return {_HOME_CHANNEL: users[0]} if home.env.get(_HOME_CHANNEL) in ("", *dropped) else {}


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
