"""volume.json: it exists while a profile's volume, and not its folder, is the truth.

It lists the local files as the last exchange left them. So a file that the user has changed since
can be told from one that is merely old, and is kept.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from orchestrator.engines.kubernetes.ferry import Arrival, Listing, Stamp, is_within, listing, stamp_of
from orchestrator.errors import HermesError
from orchestrator.files.atomic import make_private_folder, write_file

log = logging.getLogger(__name__)
FILE = "volume.json"
_FORMAT = 1
# Merely opening a database changes its files, and they make sense only together.
_DATABASES = tuple(
    kind + part for kind in (".db", ".sqlite", ".sqlite3") for part in ("", "-wal", "-shm", "-journal")
)


@dataclass(frozen=True)
class Ledger:
    volume: str
    """The claim's uid, which tells it from one of the same name on another cluster."""
    image: str
    labels: dict[str, str]
    folders: dict[str, str]
    """Where the agent sees each folder of the profile's."""
    known: dict[str, list[Stamp | None]]
    """The forms in which each path is our own work. None stands for its absence."""

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        try:
            fields = json.loads((folder / FILE).read_bytes())
            if fields.pop("format") == _FORMAT:
                return cls(**fields)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise HermesError(
            f"{folder / FILE} is damaged, or was written by a newer hermesctl",
            "The profile's latest data is on its volume, which is untouched.",
            "Upgrade hermesctl, or bring that file back from a backup.",
        )

    def save(self, folder: Path) -> None:
        write_file(folder / FILE, json.dumps({"format": _FORMAT, **vars(self)}))

    def edits(self, local: Listing, only: Sequence[str]) -> set[str]:
        """What the user has changed, added or removed."""
        paths = {
            path for path in {*local, *self.known} if is_within(path, only) and not path.endswith(_DATABASES)
        }
        return {path for path in paths if local.get(path) not in self.known.get(path, [None])}

    def expecting(self, changes: dict[str, Stamp | None]) -> Self:
        """Saved before they are made, so that a kill halfway leaves nothing that looks like an edit."""
        both = {path: [*self.known.get(path, []), None, stamp] for path, stamp in changes.items()}
        return replace(self, known=self.known | both)

    def after(self, changes: dict[str, Stamp | None]) -> Self:
        known = self.known | {path: [stamp] for path, stamp in changes.items()}
        return replace(self, known={path: forms for path, forms in known.items() if forms != [None]})


def settle(arrival: Arrival, folder: Path) -> None:
    """Apply what came from the volume, around the user's edits, even those made while it came."""
    ledger = Ledger.load(folder)
    assert ledger is not None
    now = listing(arrival.roots, arrival.only)
    edits = ledger.edits(arrival.before, arrival.only) | ledger.edits(now, arrival.only)
    for path in edits & arrival.contents.keys():
        if arrival.wanted[path] not in ledger.known.get(path, ()):
            aside = make_private_folder(folder / "conflicts") / path.replace("/", "%")[-60:]
            arrival.contents[path].replace(aside)
            log.warning("%r was changed here and by the agent. Yours stays; its own is %r", path, str(aside))
    changes = {
        path: stamp_of(arrival.contents[path]) if path in arrival.contents else arrival.wanted.get(path)
        for path in {*arrival.before, *arrival.wanted} - edits
        if path in arrival.contents or arrival.before.get(path) != arrival.wanted.get(path)
    }
    if changes:
        ledger.expecting(changes).save(folder)
        arrival.apply(edits)
        ledger.after(changes).save(folder)
