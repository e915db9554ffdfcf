"""Makes ~/.hermes the agent's data, as on a native install, where skills and scripts name it so.

There are two homes: the agent's own, and one inside its data that it gives to its shell.
"""

import os
from contextlib import suppress
from pathlib import Path


def link(place: Path, data: Path) -> None:
    """Link `place` to the data. A folder that is already there keeps its files, and gets what it lacks."""
    if place.is_dir() and data.is_dir() and not place.is_symlink():
        for entry in data.iterdir():
            if entry.name != "home":
                link(place / entry.name, entry)
    else:
        with suppress(OSError):  # it is there already, or this home does not exist
            place.symlink_to(os.path.relpath(data.resolve(), place.parent.resolve()))


_DATA = Path(os.environ["HERMES_HOME"])
for _home in (Path.home(), _DATA / "home"):
    with suppress(OSError):
        link(_home / ".hermes", _DATA)
