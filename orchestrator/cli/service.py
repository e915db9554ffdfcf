"""The commands `service install`, `status`, `uninstall` and `run`, and `page`."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import note, say, say_fields, say_json
from orchestrator.host.service_control import (
    install_service,
    load_service_variables,
    open_page,
    service_status,
    uninstall_service,
)
from orchestrator.machine import Machine

# Keep this import at the top: supervisor/handover.py runs `service status` to detect a broken upgrade.
from orchestrator.supervisor.loop import serve


def install(
    machine: Machine,
    system: Annotated[bool, Option("--system", help="A system unit, in place of a user unit.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the unit and change nothing.")] = False,
) -> None:
    """One service looks after every profile of the store."""
    unit = install_service(machine, system=system, dry_run=dry_run)
    if dry_run:
        note(f"It would write {unit.path}")
        print(unit.text, end="")
    else:
        say(f"Installed and started {unit.path}")


def uninstall(machine: Machine) -> None:
    """Profiles run on, and are watched until the next reboot."""
    path = uninstall_service(machine)
    say(f"Removed {path}" if path else "No service is installed.")


def status(machine: Machine, as_json: options.AsJson = False) -> None:
    options.warn_if_settings_are_broken(machine)
    found = service_status(machine)
    if as_json:
        say_json(
            {
                "running": found.pid is not None,
                "pid": found.pid,
                "installed": found.kind is not None,
                "active": found.active,
                "kind": found.kind,
                "path": found.path,
                "at_boot": found.boot_fix is None,
                "log": found.log,
            }
        )
        return
    activity = "active" if found.active else "inactive"
    say_fields(
        {
            "Supervisor": f"running (pid {found.pid})" if found.pid else "not running",
            "Service": f"{found.path} ({activity})" if found.path else "not installed",
            "At boot": f"no; for that, run: {found.boot_fix}" if found.boot_fix else "yes",
            "Log": found.log,
        }
    )


def run_supervisor(machine: Machine) -> None:
    """It takes over from a supervisor that `up` started, and runs until it is stopped."""
    load_service_variables(machine)
    with suppress(KeyboardInterrupt):
        serve(machine.store)


def page(
    machine: Machine,
    metrics: Annotated[bool, Option("--metrics", help="Print the address for Prometheus.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """The address holds the page's token: whoever has it can read what subagents answered."""
    address = open_page(machine)
    if as_json:
        say_json({"url": address.url, "port": address.port, "metrics_url": address.metrics_url})
    else:
        say(address.metrics_url if metrics else address.url)
