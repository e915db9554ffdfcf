"""Saves each open incident, so that a new supervisor does not alert again.

An incident's subject is a profile's name, or a name that no profile can have, such as "_engine".
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.store.store import Store

FORMAT = 1
Fault = Literal["gone", "cut-off", "hung", "offline", "crashed", "engine", "manual"]
"""Only a person can fix a "manual" one. The engine itself restarts what "crashed"."""


@dataclass(frozen=True)
class Incident:
    """A subject's trouble, from its first fault until it has recovered. Times are Unix times."""

    began: float
    fault: Fault
    fault_since: float
    alerted: bool = False
    well_since: float | None = None
    restarts: int = 0
    last_restart: float = 0
    failure: str = ""
    """Why the last restart failed."""


def load_incident(store: Store, subject: str) -> Incident | None:
    """Return a subject's open incident. An unreadable one counts as none: at worst its alert comes twice."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(_path(store, subject).read_bytes())
        if saved["format"] == FORMAT:
            return Incident(**saved["incident"])
    return None


def save_incident(store: Store, subject: str, incident: Incident | None) -> None:
    """Save a subject's incident, or with None close it."""
    path = _path(store, subject)
    if incident is None:
        path.unlink(missing_ok=True)
    else:
        make_private_folder(path.parent)
        write_file(path, json.dumps({"format": FORMAT, "incident": asdict(incident)}))


def is_alerted(store: Store, subject: str) -> bool:
    """Return whether an alert is open for trouble that is simply there or not, such as a spent budget."""
    return load_incident(store, subject) is not None


def set_alerted(store: Store, subject: str, told: bool) -> None:
    """Save whether an alert is open for a subject. See `is_alerted`."""
    if told != is_alerted(store, subject):
        save_incident(store, subject, Incident(0, "manual", 0, alerted=True) if told else None)


def incident_subjects(store: Store) -> list[str]:
    """Return the subjects that have an open incident."""
    return [path.stem for path in store.incidents_dir.glob("*.json")]


def _path(store: Store, subject: str) -> Path:
    return store.incidents_dir / f"{subject}.json"
