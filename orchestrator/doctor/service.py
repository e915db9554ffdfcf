"""Checks that the supervisor's service has the environment variables that it needs from this shell."""

from collections.abc import Iterator

from orchestrator.errors import command
from orchestrator.files.text import listed
from orchestrator.finding import Finding
from orchestrator.host.service import installed_service
from orchestrator.host.variables import SSH_AGENT, needed_variables, saved_variables
from orchestrator.machine import Machine


def check_variables(machine: Machine) -> Iterator[Finding]:
    """Check that the service has this shell's proxy settings and restic's credentials."""
    if installed_service(machine) is None:
        return
    saved, needed = saved_variables(machine.store), needed_variables(machine)
    if SSH_AGENT in saved:  # it differs with each login
        needed.pop(SSH_AGENT, None)
    if names := [name for name, value in needed.items() if saved.get(name) != value]:
        what = f"the service does not have this shell's {listed(names)}"
        yield Finding("warning", "boot.variables", what, f"Install it again: {command('service install')}")
