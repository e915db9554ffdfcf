"""Packs a copy of the workspace as a commit or a change would leave it, and notes the commit that one is of.

It starts from the files on disk, so it holds what a task's copy does: the same part of a sparse checkout,
and LFS files only as far as they are fetched. Git converts only the files that differ.
"""

import io
import os
import tarfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import NotFound, Unsupported
from orchestrator.git.files import LINK, PROGRAM, SUBMODULE, Files, folders_above, moved, only
from orchestrator.runs import stored
from orchestrator.runs.folder import Run
from orchestrator.runs.inputs.checkout import Checkout, trusted_checkout
from orchestrator.runs.inputs.history import pack_history
from orchestrator.runs.inputs.secret_files import secrets_among
from orchestrator.runs.inputs.workspace import Workspace
from orchestrator.runs.landing.filters import checked_out
from orchestrator.runs.landing.merging import Change
from orchestrator.runs.landing.repository import Repository
from orchestrator.runs.results import WORKSPACE
from orchestrator.store.store import Store

_COMMIT = ".commit"


@dataclass(frozen=True)
class Overlay:
    """What turns a copy of the files on disk into another: which of its entries stay, and what is added."""

    keeps: Callable[[str], bool]
    files: Files

    @classmethod
    def of_change(cls, change: Change) -> "Overlay":
        paths = {*change.before, *change.after}
        replaced = paths.union(*map(folders_above, paths))
        return cls(lambda path: path not in replaced, change.after)

    @classmethod
    def of_commit(cls, repository: Repository, commit: str | None, change: Change, prefix: str) -> "Overlay":
        """Return what leads to a commit with a change made, for the files below `prefix` and from there."""
        tree, changed = repository.tree(commit), change.paths
        differing = repository.maybe_changed(commit) - repository.outside_sparse_checkout() - changed
        restored = checked_out(
            repository, repository.read(tree, (p for p in differing if p.startswith(prefix)))
        )
        secrets = secrets_among(repository.checkout, {path: blob.content for path, blob in restored.items()})
        files = {**only(restored, restored.keys() - secrets), **checked_out(repository, change.written)}
        same = tree.keys() - differing - changed
        submodules = {path for path in same if tree[path].mode == SUBMODULE}
        whole = cls(lambda path: path in same or not submodules.isdisjoint(folders_above(path)), files)
        return whole.moved(prefix, "")

    def moved(self, old: str, new: str) -> "Overlay":
        """Return the part below the prefix `old`, for a copy that has those files below `new`."""

        def keeps(path: str) -> bool:
            return not path.startswith(new) or self.keeps(old + path.removeprefix(new))

        return Overlay(keeps, moved(self.files, old, new))


def pack_copy(target: Path, workspace: Workspace, overlay: Overlay, named: Iterable[Path] = ()) -> set[str]:
    """Do `write_copy` on a copy of a workspace as it is now."""
    with (frozen := target.with_suffix(".frozen")).open("wb") as archive:
        workspace.pack(archive)
    return write_copy(target, frozen, overlay, named)


def write_copy(target: Path, copy: Path | None, overlay: Overlay, named: Iterable[Path] = ()) -> set[str]:
    """Write the archive `copy` anew with an overlay, and return the names of its files.

    The archives in `named` are added whole. They hold what tasks named, which a copy leaves out.
    """
    with tarfile.open(target, "w", format=tarfile.GNU_FORMAT) as combined:
        for archive in (*named, *([copy] if copy else [])):
            with stored.open_tar(archive) as tar:
                for member in tar:
                    if member.name not in overlay.files and (archive != copy or overlay.keeps(member.name)):
                        combined.addfile(member, tar.extractfile(member) if member.isfile() else None)
        for path, blob in overlay.files.items():
            member = tarfile.TarInfo(path)
            member.mtime = int(time.time())
            if blob.mode == LINK:
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(blob.content)
            else:
                member.mode, member.size = 0o755 if blob.mode == PROGRAM else 0o644, len(blob.content)
            combined.addfile(member, io.BytesIO(blob.content))
        return {member.name for member in combined.getmembers() if not member.isdir()}


class Branch(NamedTuple):
    checkout: Checkout
    commit: str


def record_base(store: Store, workspace: str | None, run: Run) -> None:
    """Note beside a new run's copy which commit its folder is on, if it is in a trusted checkout."""
    checkout = trusted_checkout(store, Path(workspace)) if workspace else None
    if commit := checkout and checkout.commit_of("HEAD"):
        (run.folder / WORKSPACE).with_suffix(_COMMIT).write_text(commit)


def base_of(run: Run, checkout: Checkout) -> str | None:
    """Return the commit that a run started on, if that is known and the checkout has it."""
    file = (run.folder / WORKSPACE).with_suffix(_COMMIT)
    return checkout.commit_of(file.read_text()) if file.exists() else None


def find_branch(store: Store, workspace: str | None, branch: str) -> Branch:
    """Return the checkout of a workspace, and the commit that one of its branches is on."""
    if not (checkout := trusted_checkout(store, Path(workspace)) if workspace else None):
        raise Unsupported("--onto needs a run on a git checkout of your own", fix="Retry without --onto.")
    if not (commit := checkout.commit_of(branch)):
        raise NotFound(f"there is no branch {branch!r} in {checkout.root}", fix="See them: git branch")
    return Branch(checkout, commit)


def move_copy(store: Store, branch: Branch, copy: Path, *, with_history: bool) -> None:
    """Turn a copy of the user's folder into a copy of a branch. The folder itself stays as it is."""
    checkout, commit = branch
    with store.staging() as scratch:
        overlay = Overlay.of_commit(Repository(checkout, scratch), commit, Change({}, {}), checkout.prefix)
        write_copy(scratch / copy.name, copy, overlay)
        (scratch / copy.name).replace(copy)
    if with_history:
        pack_history(checkout, copy.with_suffix(".ignore").read_text(), copy.with_suffix(".git.tar"), commit)
