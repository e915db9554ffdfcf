"""The last step of a landing, and the only one that the user can see: files, index and branch change.

Git's locks are held throughout, and whatever was read before is compared with what is there now. Once the
first file has changed, no program is started, since any program may now be a subagent's.
"""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from orchestrator.errors import HermesError
from orchestrator.runs.folder import Run
from orchestrator.runs.landing.branches import (
    Destination,
    head_locked,
    move_branch,
    require_nothing_in_progress,
    require_same_head,
)
from orchestrator.runs.landing.commits import OnCommit
from orchestrator.runs.landing.index import NewIndex, index_locked, staged_after
from orchestrator.runs.landing.merging import Change
from orchestrator.runs.landing.patches import Files, moved, only
from orchestrator.runs.landing.repository import Head, Repository
from orchestrator.runs.landing.swapping import Found, swapped_in


@dataclass(frozen=True)
class NewFiles:
    """What some tasks make of the files that were found in the user's folder."""

    run: Run
    tasks: Sequence[str]
    found: Found
    after: Files


@dataclass(frozen=True)
class NewCommits:
    """Commits that no branch has yet."""

    on: Head
    stored: OnCommit
    change: Change
    tip: str
    subject: str


def publish_files(files: NewFiles, repository: Repository | None, head: Head) -> None:
    with index_locked(repository) if repository else nullcontext():
        if repository:
            require_same_head(repository, head)
        with swapped_in(files.run, files.tasks, files.found, files.after):
            pass


def publish_branch(repository: Repository, destination: Destination, tip: str) -> None:
    """An existing branch moves under the index's lock, so that nobody switches to it meanwhile."""
    with nullcontext() if destination.is_new else index_locked(repository):
        move_branch(repository, destination, tip)


def publish_commits(files: NewFiles, repository: Repository, commits: NewCommits) -> None:
    """Change the files, then the index, then HEAD. If one of them fails, the others go back."""
    on_disk = only(moved(files.after, "", repository.checkout.prefix), commits.change.paths)
    as_stored = commits.stored.clean(on_disk)
    with index_locked(repository), ExitStack() as stack:
        require_same_head(repository, commits.on)
        require_nothing_in_progress(repository)
        move_head = stack.enter_context(head_locked(repository, commits.on, commits.tip, commits.subject))
        staged = staged_after(repository, commits.change, commits.stored.merger)
        matching = {path: blob for path, blob in on_disk.items() if as_stored[path] == staged.after.get(path)}
        index = NewIndex(repository, staged, matching)
        with swapped_in(files.run, files.tasks, files.found, files.after):
            stack.enter_context(_too_late_for_ctrl_c())
            index.install()
            try:
                move_head()
            except HermesError:
                index.take_back()
                raise


@contextmanager
def _too_late_for_ctrl_c() -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield
