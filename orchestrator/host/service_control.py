"""Keeps the supervisor available: installs it as a service, reports on it, and opens its status page."""

import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import Conflict, HermesError, command
from orchestrator.files.text import listed
from orchestrator.host import variables
from orchestrator.host.page import Address, is_served, load_address, note_visit
from orchestrator.host.service import Kind, choose_service, installed_service, lingering_fix
from orchestrator.host.supervision import ensure_supervisor, log_file, supervisor_pid
from orchestrator.machine import Machine
from orchestrator.profiles.claims import port_listener

log = logging.getLogger(__name__)
_PAGE_START_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class UnitFile:
    path: Path
    text: str


@dataclass(frozen=True, kw_only=True)
class ServiceStatus:
    pid: int | None
    """The supervisor's, whether a service or a command started it. None if it does not run."""
    kind: Kind | None
    """None if no service is installed."""
    path: Path | None
    active: bool
    boot_fix: str | None
    """The command that would make the supervisor start at boot. None if it already does."""
    log: Path


def install_service(machine: Machine, *, system: bool = False, dry_run: bool = False) -> UnitFile:
    """Install and start the store's service, and return its unit. A dry run only returns the unit."""
    service = choose_service(machine, system=system)
    unit = UnitFile(path=service.path, text=service.text)
    if dry_run:
        return unit
    if (other := installed_service(machine)) and other != service:
        raise Conflict(
            f"the service is already installed as {other.path}",
            fix=f"Remove that first: {command('service uninstall')}",
        )
    _save_variables(machine)
    service.install()
    if service.needs_lingering:
        log.warning(
            "systemd runs a user's units only while that user is logged in.\n"
            "  To start it at boot and keep it after logout: %s",
            lingering_fix(),
        )
    return unit


def _save_variables(machine: Machine) -> None:
    """Add this shell's variables to the service's. Earlier ones stay, since another shell may lack them.

    It comes before a system unit's demand for root, as sudo drops the variables.
    """
    store = machine.store
    if store.root.exists() and store.root.stat().st_uid != os.getuid():
        if not variables.variables_file(store).exists():
            log.warning(
                "the service gets no proxy settings or restic credentials from a shell under sudo.\n"
                "  If it needs some, run this as the store's owner: %s",
                command("service install --system"),
            )
        return
    saved = variables.saved_variables(store) | variables.needed_variables(machine)
    variables.save_variables(store, saved)
    if saved:
        log.info("The service gets %s from %s", listed(saved, 50), variables.variables_file(store))
    if variables.SSH_AGENT in saved:
        log.warning(
            "your SSH agent may end when you log out, and scheduled snapshots would then fail.\n"
            "  To be safe, give the repository's host a key without a passphrase in ~/.ssh/config."
        )


def load_service_variables(machine: Machine) -> None:
    """Give this process the variables that were saved for the service, unless it has them already."""
    try:
        for name, value in variables.saved_variables(machine.store).items():
            os.environ.setdefault(name, value)
    except (HermesError, OSError) as error:  # profiles must be watched even so
        log.warning("the service runs without its variables: %s", error)


def uninstall_service(machine: Machine) -> Path | None:
    """Remove the service and its variables. Return the path of its unit, or None if there was none.

    If a profile is up, start a supervisor without a service, except after a system unit: it would be root's.
    """
    if service := installed_service(machine):
        service.uninstall()
    variables.variables_file(machine.store).unlink(missing_ok=True)
    if service is None:
        return None
    if service.kind != "systemd-system" and machine.store.is_any_wanted():
        ensure_supervisor(machine)
    return service.path


def service_status(machine: Machine) -> ServiceStatus:
    """Return whether the supervisor runs, and whether a service starts it at boot."""
    pid, log_path = supervisor_pid(machine.store), log_file(machine.store)
    if (service := installed_service(machine)) is None:
        install = command("service install")
        return ServiceStatus(pid=pid, kind=None, path=None, active=False, boot_fix=install, log=log_path)
    return ServiceStatus(
        pid=pid,
        kind=service.kind,
        path=service.path,
        active=service.is_active(),
        boot_fix=lingering_fix() if service.needs_lingering else None,
        log=log_path,
    )


def open_page(machine: Machine) -> Address:
    """Return the status page's address once it answers. Start the supervisor, which serves it, if needed."""
    port = machine.settings.supervisor.page_port
    if port and (listener := port_listener(port)) and not is_served(machine.runtime, port):
        raise Conflict(
            f"the status page cannot have port {port}, which is in use by {listener}",
            fix=f"Choose another [supervisor] page_port in {machine.store.settings_file}",
        )
    note_visit(machine.store)
    ensure_supervisor(machine)
    return _wait_for_page(machine, port)


def _wait_for_page(machine: Machine, port: int | None) -> Address:
    deadline = time.monotonic() + _PAGE_START_SECONDS
    while time.monotonic() < deadline:
        address = load_address(machine.store)
        if address and port in (None, address.port) and is_served(machine.runtime, address.port):
            return address
        time.sleep(0.1)
    raise HermesError("the status page does not answer", fix=f"The cause is in {log_file(machine.store)}")
