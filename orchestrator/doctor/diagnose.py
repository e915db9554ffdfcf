"""Finds out what is wrong: `doctor`, `mcp status` and `debug share`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from orchestrator.doctor.debug_report import render_report
from orchestrator.doctor.examine import examine, examine_engine
from orchestrator.doctor.repair import repair
from orchestrator.finding import Finding
from orchestrator.gateways.mcp import Server, probe_servers
from orchestrator.machine import Machine
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store, choose_profile


@dataclass(frozen=True, kw_only=True)
class DoctorRequest:
    name: str | None = None
    """The profile to check, or None for all."""
    fix: bool = False
    test_alerts: bool = False
    engine: bool = False
    """In place of the other checks, test in throw-away containers that the engine keeps the guarantees."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    findings: Mapping[str | None, list[Finding]]
    """By the profile's name. The machine's come first, under None."""
    fixed: tuple[str, ...]
    """What was repaired before the checks ran."""

    def count(self, level: str) -> int:
        """Return the number of findings of this level."""
        return sum(one.level == level for found in self.findings.values() for one in found)


@dataclass(frozen=True, kw_only=True)
class McpStatus:
    profile: str
    servers: tuple[Server, ...]

    @property
    def has_failures(self) -> bool:
        return any(server.state == "failed" for server in self.servers)


def diagnose(
    machine: Machine,
    request: DoctorRequest,
    on_checked: Callable[[str | None, list[Finding]], None] | None = None,
) -> Diagnosis:
    """Repair what is safe to repair, if asked, and then check the machine and the profiles.

    `on_checked` gets each one's findings as soon as they are complete, since a profile can take minutes.
    """
    fixed = repair(machine, _one_or_all(machine.store, request.name)) if request.fix else []
    # Read again: a repair may have rewritten files.
    profiles = [] if request.engine else _one_or_all(machine.store, request.name)
    findings: dict[str | None, list[Finding]] = {None: [], **{profile.name: [] for profile in profiles}}
    examined = (
        examine_engine(machine)
        if request.engine
        else examine(machine, profiles, test_alerts=request.test_alerts)
    )
    for name, found in examined:
        findings[name] = found
        if on_checked:
            on_checked(name, found)
    return Diagnosis(findings=findings, fixed=tuple(fixed))


def mcp_status(machine: Machine, name: str | None = None) -> McpStatus:
    """Connect to each MCP server of a profile, by default the active one, from inside its container."""
    profile = choose_profile(machine.store, name)
    return McpStatus(profile=profile.name, servers=tuple(probe_servers(machine, profile)))


def debug_report(machine: Machine, name: str | None = None) -> str:
    """Check one profile or all, and return a redacted Markdown report with their settings and logs."""
    profiles = _one_or_all(machine.store, name)
    findings = dict(examine(machine, profiles))
    return render_report(machine, profiles, findings)


def _one_or_all(store: Store, name: str | None) -> list[Profile]:
    return list(map(store.profile, [name] if name else store.names()))
