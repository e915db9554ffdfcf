"""The journal of an apply, and what a later apply makes of one that was interrupted.

Nothing is replayed. A file counts as the apply's own only while it holds exactly what the apply wrote;
any other is the user's. The originals are kept in the run's folder, which `git clean` does not reach.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.files import atomic
from orchestrator.files.schema import Model, load_json
from orchestrator.runs.folder import Run
from orchestrator.runs.landing.patches import apply_in, copy_file, fingerprint

_APPLIED = "applied.json"
ORIGINALS = "originals"
_DRAFT = "applied.draft"


class _StoredJournal(Model):
    format: int = 2
    folder: str = ""
    tasks: tuple[str, ...] = ()
    originals: str = ""
    """The name of the folder, in the run's ORIGINALS, that holds the files as they were."""
    written: Any = None
    moves: Any = None
    """Format 1 had only this: each rename's source, inode and target."""


@dataclass(frozen=True)
class Journal:
    """What an apply set out to change."""

    folder: Path
    tasks: Sequence[str]
    originals: Path
    written: Mapping[str, Sequence[str]]
    """For each path that it was to change, the fingerprints of what it may have put there."""

    def to_restore(self) -> set[str]:
        """Return the paths that are missing now, or hold what the apply wrote."""
        return {path for path, own in self.written.items() if fingerprint(self.folder, path) in (None, *own)}

    def edited(self) -> list[str]:
        """Return the paths that are known to hold neither their original nor what the apply wrote."""
        return [
            path
            for path, own in self.written.items()
            if (own or fingerprint(self.originals, path))
            and fingerprint(self.folder, path) not in (None, fingerprint(self.originals, path), *own)
        ]


def applied_tasks(run: Run) -> dict[str, list[str]]:
    """Return the ids of the tasks that were applied, by the folder that they landed in."""
    return _tasks_by_folder(run.folder / _APPLIED)


def applied_versions(run: Run, folder: Path) -> dict[str, int]:
    """Return the version of each task that was applied in a folder."""
    versions = _versions_by_folder(run).get(str(folder), {})
    return {name: versions.get(name, 1) for name in applied_tasks(run).get(str(folder), ())}


def scratch_in(folder: Path, run: Run) -> Path:
    """Return where new files wait. That is inside the folder, since a rename cannot cross file systems."""
    return folder / f".hermesctl-{run.id}"


def is_interrupted(run: Run) -> bool:
    """Return whether an apply began and did not end. It ends when its draft becomes applied.json."""
    return run.apply_journal.exists() and (run.folder / _DRAFT).exists()


def begin(run: Run, apply: Journal) -> None:
    """Record what a later apply needs to know, should this one be interrupted."""
    landed, folder = applied_tasks(run), str(apply.folder)
    landed[folder] = list(dict.fromkeys([*landed.get(folder, ()), *apply.tasks]))
    versions = _versions_by_folder(run)
    versions[folder] = versions.get(folder, {}) | {name: run.result(name).version for name in apply.tasks}
    journal = {"folder": folder, "tasks": apply.tasks, "originals": apply.originals.name}
    if not is_interrupted(run):
        run.apply_journal.unlink(missing_ok=True)
    atomic.write_file(run.folder / _DRAFT, json.dumps({"format": 1, "folders": landed, "versions": versions}))
    atomic.write_file(run.apply_journal, json.dumps({"format": 2, **journal, "written": apply.written}))


def commit(run: Run) -> None:
    """Mark the apply as complete."""
    (run.folder / _DRAFT).replace(run.folder / _APPLIED)


def abort(run: Run) -> None:
    """Mark the apply as undone."""
    (run.folder / _DRAFT).unlink(missing_ok=True)


def clean_up(run: Run, folder: Path) -> None:
    """Remove what an apply worked with, unless it is needed for recovery."""
    if not is_interrupted(run):
        atomic.remove_tree(scratch_in(folder, run))
        atomic.remove_tree(run.folder / ORIGINALS)
        run.apply_journal.unlink(missing_ok=True)


def interrupted_apply(run: Run, scratch: Path) -> Journal | None:
    """Read the journal, if an apply was interrupted. Only `scratch` is written to."""
    if not is_interrupted(run):
        return None
    journal = load_json(
        _StoredJournal, run.apply_journal, "Remove it, and undo what was applied in the folder."
    )
    if journal.format == 1:
        return _from_format_1(run, journal.moves, scratch)
    originals = run.folder / ORIGINALS / journal.originals
    return Journal(Path(journal.folder), journal.tasks, originals, journal.written)


def _from_format_1(run: Run, moves: Sequence[tuple[str, int, str]], scratch: Path) -> Journal | None:
    """Read a journal of format 1, which lists renames and no content.

    That format moved every old file out to `old-N`, then every new one in. So what it wrote is worked out
    again, from the originals. If some are lacking, it had written nothing yet, or `git clean` has removed
    them; then no file counts as its own.
    """
    renames = [(Path(source), Path(target)) for source, _, target in moves[:-1]]
    parents = (parent for rename in renames for path in rename for parent in path.parents)
    folder = next((parent.parent for parent in parents if parent == scratch_in(parent.parent, run)), None)
    if folder is None:
        return None
    before = applied_tasks(run).get(str(folder), ())
    drafted = _tasks_by_folder(run.folder / _DRAFT).get(str(folder), [])
    tasks = [name for name in drafted if name not in before] or drafted
    originals, patched = scratch / "moved-out", scratch / "moved-in"
    moved_out = {
        str(source.relative_to(folder)): target
        for source, target in renames
        if target.parent == scratch_in(folder, run)
    }
    for copy in (originals, patched):
        copy.mkdir()
        for path, original in moved_out.items():
            copy_file(original, copy / path)
    written: dict[str, list[str]] = {path: [] for path in moved_out}
    if all(apply_in(patched, run.files(name).patch) for name in tasks):
        paths = (str(file.relative_to(patched)) for file in patched.rglob("*"))
        written |= {path: [found] for path in paths if (found := fingerprint(patched, path))}
    return Journal(folder, tasks, originals, written)


def _versions_by_folder(run: Run) -> dict[str, dict[str, int]]:
    file = run.folder / _APPLIED
    return dict(json.loads(file.read_bytes()).get("versions", {})) if file.exists() else {}


def _tasks_by_folder(file: Path) -> dict[str, list[str]]:
    return dict(json.loads(file.read_bytes())["folders"]) if file.exists() else {}
