"""Export the profiles as a fleet file, and compare them with one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.files.atomic import write_file
from orchestrator.files.text import listed
from orchestrator.fleetfile.export import Export, export_profiles
from orchestrator.fleetfile.plan import plan_fleet
from orchestrator.fleetfile.read import read_fleet
from orchestrator.fleetfile.report import Report, report_on
from orchestrator.fleetfile.schemas import render_schema, schema_name
from orchestrator.fleetfile.secrets import Resolver
from orchestrator.machine import Machine
from orchestrator.store.store import Store


@dataclass(frozen=True, kw_only=True)
class FleetRequest:
    file: Path
    prune: bool = False
    """Move the profiles that the file lacks to the trash."""


def export_fleet(store: Store, file: Path | None, confirm: Callable[[str], None]) -> Export:
    """Describe every profile. With a file, write it, and beside it each SOUL.md and the schema.

    `confirm` is asked before any file with other content is replaced, and raises to refuse.
    """
    export = export_profiles(store, souls_by_path=file is not None)
    if file is None:
        return export
    if file.exists() and not file.is_file():
        raise UsageError(f"{file} is not a plain file", fix="Name one, such as fleet.toml.")
    beside = {**export.souls, schema_name("fleet"): render_schema("fleet")}
    files = {file.parent / name: text for name, text in beside.items()}
    files[file] = f"#:schema ./{schema_name('fleet')}\n{export.text}"
    files = {
        path: text for path, text in files.items() if not path.exists() or path.read_bytes() != text.encode()
    }
    if replaced := [str(path) for path in files if path.exists()]:
        confirm(f"Replace {listed(replaced, 20)}? What is there now differs.")
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path.resolve(), text, 0o666)
    return export


def compare_fleet(machine: Machine, request: FleetRequest) -> Report:
    """Say what an apply would do. A secret's command is not run, so that secret counts as unchanged."""
    resolver = Resolver(request.file.absolute().parent)
    return report_on(plan_fleet(machine, read_fleet(request.file), resolver, prune=request.prune), resolver)
