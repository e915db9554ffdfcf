"""Makes a landing's commits with git's plumbing, before any file of a patch is in the user's folder.

They start from a commit and never from the user's files or index, so no uncommitted edit gets into one.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.errors import Conflict, HermesError
from orchestrator.files.text import listed
from orchestrator.runs.folder import Run
from orchestrator.runs.landing.branches import WITHOUT_COMMITS
from orchestrator.runs.landing.drivers import Merger
from orchestrator.runs.landing.filters import Cleaner
from orchestrator.runs.landing.merging import (
    Change,
    Merged,
    TaskChange,
    both_file_and_folder,
    merge_in_turn,
)
from orchestrator.runs.landing.messages import task_message, with_trailers
from orchestrator.runs.landing.repository import Repository
from orchestrator.runs.plan import Task


@dataclass(frozen=True)
class Commit:
    task: str
    commit: str | None
    """None in a dry run."""
    subject: str


@dataclass(frozen=True, eq=False)
class Draft:
    """A commit that is still to be made."""

    of: Sequence[TaskChange]
    change: Change
    message: str

    @property
    def task(self) -> Task:
        return self.of[-1].task

    @property
    def subject(self) -> str:
        """What an error calls it."""
        return f"task '{self.task.id}'" if len(self.of) == 1 else listed([one.task.id for one in self.of])

    def as_rows(self, commit: str | None) -> list[Commit]:
        return [Commit(one.task.id, commit, self.message.partition("\n")[0]) for one in self.of]


class OnCommit:
    """Tasks' changes as git would store them on top of a commit. Paths are from the top of the repository."""

    def __init__(self, repository: Repository, parent: str | None, changes: Sequence[TaskChange]) -> None:
        changes = [change.moved("", repository.checkout.prefix) for change in changes]
        paths = {path for change in changes for path in change.paths}
        self._tree = repository.tree(parent)
        self.merger = Merger(repository.new_folder(), repository, paths, is_stored_form=True)
        self.clean = Cleaner(repository, parent, paths)
        """Converts files as it would after the last change."""
        self.files = self.clean.committed
        self.changes = []
        for change in changes:
            before, self.clean = self.clean, self.clean.after(change.whole.before, change.whole.after)
            self.changes.append(change.converted(before, self.clean))

    def merge(self) -> Merged:
        """Merge the changes into the commit's files. A conflict raises Unmerged."""
        merged = merge_in_turn(self.files, self.changes, self.merger)
        others = self._tree.keys() - self.files.keys()
        if blocked := both_file_and_folder({*others, *merged.whole.after}) | (others & merged.whole.paths):
            raise Conflict(
                f"the patches do not fit {listed(blocked)}, a submodule, file or folder in the last commit",
                fix=f"Land the other tasks by name. {WITHOUT_COMMITS}",
            )
        return merged


def draft_commits(repository: Repository, run: Run, merged: Merged, message: str | None) -> list[Draft]:
    """Return a commit for each task that changes something, or with a `message` one for them all."""
    if message is None:
        return [Draft([step.of], step.change, task_message(run, step.of)) for step in merged.steps]
    changes = [step.of for step in merged.steps]
    return [Draft(changes, merged.whole, with_trailers(repository, message, run, changes))] if changes else []


def make_commits(repository: Repository, parent: str | None, drafts: Sequence[Draft]) -> list[str]:
    """Make the commits, one on top of the other, with the user's identity and signing. No branch has them."""
    env = repository.new_index(repository.tree(parent), {"i18n.commitEncoding": "UTF-8"})
    signing, commits = ["--gpg-sign"] * repository.is_set("commit.gpgSign"), []
    for draft in drafts:
        repository.stage(env, repository.store(draft.change.written), draft.change.removed)
        tree, parents = (
            repository.text("write-tree", "--missing-ok", env=env),
            ["-p", parent] if parent else [],
        )
        try:
            parent = repository.text(
                "commit-tree", *signing, *parents, tree, stdin=os.fsencode(draft.message), env=env
            )
        except HermesError as error:
            fix = f"Fix what your signing program reports. {WITHOUT_COMMITS}"
            raise HermesError(f"git refused the commit of {draft.subject}", error.detail, fix) from None
        commits.append(parent)
    return commits
