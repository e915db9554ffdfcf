"""Exports profiles for Compose and Kubernetes, and checks a user's own Compose file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.deploy.compose_check import check_services, read_services
from orchestrator.deploy.compose_export import compose_file, prepare_service
from orchestrator.deploy.kubernetes import profile_manifests, role_manifests
from orchestrator.errors import HermesError, NotFound, Unsupported, command
from orchestrator.finding import Finding
from orchestrator.machine import Machine
from orchestrator.store.selection import Selection


@dataclass(frozen=True, kw_only=True)
class ComposeReport:
    service_count: int
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether there are no errors. There may be warnings."""
        return not any(finding.level == "error" for finding in self.findings)


def export_compose(machine: Machine, selection: Selection) -> str:
    """Return a Compose file for the profiles, and write the managed folders that it mounts.

    If one of them could not start, or uses the relay or an allow-list, nothing is exported.
    """
    names = selection.resolve(machine.store)
    if machine.runtime.is_remote:
        fix = f"For a cluster, use: {command('kubernetes export')}"
        raise Unsupported("Compose does not work on Kubernetes", fix=fix)
    if not names:
        raise NotFound("there is no profile to export", fix=f"Make one: {command('profile create NAME')}")
    specs = []
    for name in names:
        with _exporting(name):
            specs.append(prepare_service(machine, name))
    return compose_file(f"hermesctl-{machine.runtime.id}", specs, machine.runtime.engine.info())


def check_compose(file: Path) -> ComposeReport:
    """Find the folders, ports and bots that two services of a Compose file share. It needs no engine."""
    services = read_services(file)
    return ComposeReport(service_count=len(services), findings=tuple(check_services(services)))


def export_manifests(machine: Machine, selection: Selection | None) -> str:
    """Return the manifests of hermesctl's own role, and of any selected profiles. It needs no cluster."""
    names = selection.resolve(machine.store) if selection else []
    cluster = machine.settings.engine.as_cluster()
    parts = [role_manifests(cluster)]
    for name in names:
        with _exporting(name):
            parts.append(profile_manifests(machine, cluster, name))
    return "".join(parts)


@contextmanager
def _exporting(name: str) -> Iterator[None]:
    """Name the profile in any error from the block."""
    try:
        yield
    except HermesError as error:
        raise error.within(f"'{name}' cannot be exported") from None
