"""Renders a report to attach to a bug. It holds no value from .env, and all else is redacted."""

import os
import platform
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from textwrap import indent

from orchestrator.agent.health import ERROR_LOG
from orchestrator.doctor.examine import examine
from orchestrator.errors import HermesError
from orchestrator.files import untrusted
from orchestrator.files.text import read_text
from orchestrator.finding import Finding
from orchestrator.host.supervision import log_file
from orchestrator.relay.redaction import store_redactor
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

_LOG_LINES = 200
# An allow-list, since a secret can sit under any name and in any URL or argument.
_SHOWN_TEXT = (
    "provider",
    "default",
    "model",
    "mode",
    "cron_mode",
    "api_mode",
    "backend",
    "timezone",
    "command",
)


def make_debug_report(store: Store, runtime: Runtime, name: str | None = None) -> str:
    """Check one profile or all, and return a Markdown report with their settings and the end of each log.

    A section that cannot be read says so.
    """
    profiles = list(map(store.profile, [name] if name else store.names()))
    findings = dict(examine(store, runtime, profiles))
    sections: dict[str, Callable[[], str]] = {
        "Versions": _versions,
        "Doctor": partial(_findings, findings[None]),
        "settings.toml": lambda: store.settings.model_dump_json(
            exclude={"supervisor": {"alerts", "ping_url"}, "snapshots": {"restic_repository"}}, indent=2
        ),
        "supervisor.log": lambda: read_text(log_file(store)) if log_file(store).exists() else "",
    }
    for profile in profiles:
        sections |= {
            f"{profile.name}: doctor": partial(_findings, findings.get(profile.name, [])),
            f"{profile.name}: profile.toml": partial(_profile_config, profile),
            f"{profile.name}: names in .env": partial(_variables, profile),
            f"{profile.name}: config.yaml": partial(_config, profile),
            f"{profile.name}: {ERROR_LOG}": partial(_error_log, profile),
        }
    redact, parts = store_redactor(store), ["# hermesctl debug report"]
    for title, gather in sections.items():
        try:
            lines = redact(gather()).splitlines()
        except (HermesError, OSError) as error:
            lines = [redact(f"(not read: {error})")]
        shown = lines[-_LOG_LINES:] if title.endswith(".log") else lines
        parts += [f"## {title}", indent("\n".join(shown) or "(empty)", "    ")]
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "", "\n\n".join(parts)) + "\n"


def _versions() -> str:
    return (
        f"hermesctl {version('hermesctl')}, Python {platform.python_version()}\n"
        f"{platform.platform()}, {os.cpu_count()} CPUs\n{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    )


def _findings(findings: list[Finding]) -> str:
    return "\n".join(f"{one.level:8}{one.check}: {one.what}" for one in findings)


def _profile_config(profile: Profile) -> str:
    return profile.config.model_dump_json(indent=2)


def _variables(profile: Profile) -> str:
    return "\n".join(
        f"{name}{'' if value else ' (empty)'}" for name, value in profile.agent_config.env.items()
    )


def _config(profile: Profile) -> str:
    return "\n".join(_settings(profile.agent_config.config, ()))


def _settings(node: object, key: tuple[str, ...]) -> Iterator[str]:
    """Yield a line for each setting, with its value only where that cannot be a secret."""
    if isinstance(node, dict):
        for name, inner in node.items():
            yield from _settings(inner, (*key, str(name)))
        return
    is_plain = node is None or isinstance(node, bool) or (isinstance(node, int | float) and abs(node) < 10**7)
    is_shown = isinstance(node, str) and (key[-1] in _SHOWN_TEXT or re.fullmatch(r"\$\{\w+}", node))
    yield f"{'.'.join(key)}: {node if is_plain or is_shown else '(set)' if node else '(empty)'}"


def _error_log(profile: Profile) -> str:
    return (untrusted.read_bytes(profile.data_dir, ERROR_LOG) or b"").decode(errors="replace")
