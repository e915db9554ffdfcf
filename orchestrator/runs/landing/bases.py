"""The commit that a copy of the workspace was made on: for `--from-base`, and for a retry on a branch."""

from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import NotFound, Unsupported
from orchestrator.runs.folder import WORKSPACE, Run
from orchestrator.runs.inputs.checkout import Checkout, trusted_checkout
from orchestrator.runs.inputs.history import pack_history
from orchestrator.runs.landing.copies import Overlay, write_copy
from orchestrator.runs.landing.merging import Change
from orchestrator.runs.landing.repository import Repository
from orchestrator.store.store import Store

_COMMIT = ".commit"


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
        write_copy(scratch / copy.name, copy, overlay.moved(checkout.prefix, ""))
        (scratch / copy.name).replace(copy)
    if with_history:
        pack_history(checkout, copy.with_suffix(".ignore").read_text(), copy.with_suffix(".git.tar"), commit)
