"""The commands `service install`, `status`, `uninstall` and `run`, and `page`."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import note, say, say_fields, say_json
from orchestrator.errors import command
from orchestrator.host import (
    choose_service,
    install_service,
    installed_service,
    lingering_fix,
    load_service_variables,
    log_file,
    open_page,
    supervisor_pid,
    uninstall_service,
)

# Keep this import at the top: supervisor/handover.py runs `service status` to detect a broken upgrade.
from orchestrator.supervisor.loop import serve


def install(
    app: App,
    system: Annotated[bool, Option("--system", help="A system unit, in place of a user unit.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the unit and change nothing.")] = False,
) -> None:
    """One service looks after every profile of the store."""
    service = choose_service(app.store, app.runtime, system=system)
    unit = service.text  # a path that no unit can hold is refused before anything is saved
    if dry_run:
        note(f"It would write {service.path}")
        print(unit, end="")
    else:
        install_service(app.store, app.runtime, service)
        say(f"Installed and started {service.path}")


def uninstall(app: App) -> None:
    """Profiles run on, and are watched until the next reboot."""
    path = uninstall_service(app.store, app.runtime)
    say(f"Removed {path}" if path else "No service is installed.")


def status(app: App, as_json: options.AsJson = False) -> None:
    options.warn_if_settings_are_broken(app)
    pid, service, log = (
        supervisor_pid(app.store),
        installed_service(app.store, app.runtime),
        log_file(app.store),
    )
    active = service is not None and service.is_active()
    boot_fix = command("service install") if service is None else service.needs_lingering and lingering_fix()
    if as_json:
        say_json(
            {
                "running": pid is not None,
                "pid": pid,
                "installed": service is not None,
                "active": active,
                "kind": service and service.kind,
                "path": service and service.path,
                "at_boot": not boot_fix,
                "log": log,
            }
        )
        return
    say_fields(
        {
            "Supervisor": f"running (pid {pid})" if pid else "not running",
            "Service": f"{service.path} ({'active' if active else 'inactive'})"
            if service
            else "not installed",
            "At boot": f"no; for that, run: {boot_fix}" if boot_fix else "yes",
            "Log": log,
        }
    )


def run_supervisor(app: App) -> None:
    """It takes over from a supervisor that `up` started, and runs until it is stopped."""
    load_service_variables(app.store)
    with suppress(KeyboardInterrupt):
        serve(app.store)


def page(
    app: App,
    metrics: Annotated[bool, Option("--metrics", help="Print the address for Prometheus.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """The address holds the page's token: whoever has it can read what subagents answered."""
    address = open_page(app.store, app.runtime)
    if as_json:
        say_json({"url": address.url, "port": address.port, "metrics_url": address.metrics_url})
    else:
        say(address.metrics_url if metrics else address.url)
