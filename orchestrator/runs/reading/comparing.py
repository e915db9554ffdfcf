"""Makes the patch that leads from one result to another: two versions of a task, two rounds, or two attempts.

The files are rebuilt from the run's copy of the workspace, which takes a while. So the patch is kept in the
run's folder, under a name made of the two patches that it stands between.
"""

import hashlib
import tempfile
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import HermesError, Unsupported
from orchestrator.files import atomic
from orchestrator.runs.folder import Run, TaskFiles
from orchestrator.runs.landing.changes import Patches
from orchestrator.runs.landing.merging import Change, Unmerged
from orchestrator.runs.landing.patches import bare_git, write_files
from orchestrator.runs.plan import Task

_DIFF = ("diff", "--no-index", "--no-prefix", "--no-renames", "--binary", "a", "b")


class Version(NamedTuple):
    """One version of a task."""

    task: Task
    number: int
    files: TaskFiles


def patch_between(run: Run, old: Version, new: Version) -> Path:
    """Return the path of a patch from `old`'s files to `new`'s. It is cached in the run's folder."""
    path = run.folder / "compared" / f"{_digest(old)}-{_digest(new)}.patch"
    if not path.exists():
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary).resolve()
            patches = Patches(run, scratch)
            first, second = _change(patches, old), _change(patches, new)
            for name, own, other in (("a", first, second), ("b", second, first)):
                untouched = {path: blob for path, blob in other.before.items() if path not in own.before}
                write_files(scratch / name, {**untouched, **own.after})
            done = bare_git(scratch, *_DIFF)
        if done.returncode > 1:
            raise HermesError("git could not compare the two", done.stderr.decode(errors="replace")[-500:])
        atomic.make_private_folder(path.parent)
        atomic.write_file(path, done.stdout)
    return path


def _change(patches: Patches, version: Version) -> Change:
    try:
        change = patches.change(version.task, {}, None)
        return Change(change.whole.before, change.results[version.number])
    except (Unmerged, KeyError):
        raise Unsupported(
            f"version {version.number} of '{version.task.id}' cannot be compared",
            "It started from other files than the task has now, as it does before a retry.",
            "Read each version by itself.",
        ) from None


def _digest(version: Version) -> str:
    if not version.files.patch.exists():
        return "none"
    with version.files.patch.open("rb") as patch:
        return hashlib.file_digest(patch, "sha256").hexdigest()[:16]
