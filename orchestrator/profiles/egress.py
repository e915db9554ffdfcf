"""What agents may reach outside: everything, nothing, or a list of hosts and presets."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import BeforeValidator

from orchestrator.errors import did_you_mean

MAX_ENTRIES = 500
PRESETS = {
    "openai": ("api.openai.com",),
    "anthropic": ("api.anthropic.com",),
    "openrouter": ("openrouter.ai",),
    "gemini": ("generativelanguage.googleapis.com",),
    "deepseek": ("api.deepseek.com",),
    "xai": ("api.x.ai",),
    "nous": ("*.nousresearch.com",),
    "telegram": ("api.telegram.org",),
    "discord": ("discord.com", "*.discord.gg", "cdn.discordapp.com", "media.discordapp.net"),
    "slack": ("slack.com", "*.slack.com"),
    "whatsapp-cloud": ("graph.facebook.com", "lookaside.fbsbx.com"),
    "feishu": ("*.feishu.cn", "*.larksuite.com"),
    "dingtalk": ("*.dingtalk.com",),
    "line": ("api.line.me", "api-data.line.me"),
    "sms": ("api.twilio.com",),
    "github": ("github.com", "*.github.com", "*.githubusercontent.com"),
}
_HOST = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)+[a-z0-9-]{1,63}")
_THIS_MACHINE = re.compile(r"(.*\.)?(localhost|docker\.internal|containers\.internal)")


def allowed_hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for entry in entries for host in PRESETS.get(entry, (entry,))))


def _egress(value: object) -> object:
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
        raise ValueError('should be "open", "none" or a list of hosts')
    if len(entries) > MAX_ENTRIES:
        raise ValueError(f"should have up to {MAX_ENTRIES} entries; *.example.com covers many hosts")
    words = [entry.strip().lower().removesuffix(".") for entry in entries]
    if words in (["open"], ["none"]):
        return words[0]
    return tuple(_entry(word, number) for number, word in enumerate(words, 1))


def _entry(word: str, number: int) -> str:
    """An entry is named by its place, since a pasted URL may hold a token."""
    if word in PRESETS:
        return word
    with suppress(UnicodeError):
        word = word.encode("idna").decode()
    if _is_this_machine(word):
        raise ValueError(f"entry {number} names this machine, where the other profiles have their ports")
    if word in ("open", "none"):
        raise ValueError(f'entry {number} is "{word}", which cannot stand in a list of hosts')
    if len(word) > 253 or not _HOST.fullmatch(word):
        hint = did_you_mean(word[:80], [*PRESETS, "open", "none"]) or (
            'The whole setting may also be "open" or "none"; a container of yours goes in services.'
        )
        raise ValueError(
            f'entry {number} should be a preset, or a host such as "api.example.com" or "*.example.com" with '
            f"no scheme, port or path. {hint}".rstrip()
        )
    return word


def _is_this_machine(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return bool(_THIS_MACHINE.fullmatch(host))


Egress = Annotated[Literal["open", "none"] | tuple[str, ...], BeforeValidator(_egress)]
