"""The steps of a landing in the files: choose, merge, check, publish."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import Conflict, HermesError
from orchestrator.files.text import listed
from orchestrator.runs.folder import Run
from orchestrator.runs.landing import recovery
from orchestrator.runs.landing.bases import base_of
from orchestrator.runs.landing.changes import Patches
from orchestrator.runs.landing.checks import check_together
from orchestrator.runs.landing.choosing import choose_tasks, require_no_secret
from orchestrator.runs.landing.commits import Commit, OnCommit
from orchestrator.runs.landing.conflicts import Clash
from orchestrator.runs.landing.containers import Containers
from orchestrator.runs.landing.copies import Overlay
from orchestrator.runs.landing.drivers import Merger
from orchestrator.runs.landing.landed import landed_in
from orchestrator.runs.landing.merging import Change, TaskChange, Unmerged, merge_in_turn, merges
from orchestrator.runs.landing.options import ApplyOptions
from orchestrator.runs.landing.patches import Files, moved, require_reachable
from orchestrator.runs.landing.publishing import (
    NewFiles,
    publish_files,
)
from orchestrator.runs.landing.recovery import Journal
from orchestrator.runs.landing.repository import Head, Repository
from orchestrator.runs.landing.sites import Site, sites_of
from orchestrator.runs.landing.swapping import Found, require_links_inside
from orchestrator.runs.plan import Task
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Applied:
    """What an apply changed, or would change."""

    folder: Path
    tasks: list[str]
    files: list[str]
    left_out: list[str]
    """Tasks that have a patch and did not succeed."""
    applied_before: list[str]
    checked: list[str]
    """Tasks whose checks passed on the combined result."""
    branch: str | None = None
    is_new_branch: bool = False
    commits: list[Commit] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    """Files that now have conflict markers."""


class Given(NamedTuple):
    """What a landing works with."""

    store: Store
    run: Run
    options: ApplyOptions
    site: Site
    patches: Patches
    containers: Containers
    scratch: Path
    earlier: Journal | None
    """The apply that was interrupted here."""


class Landing:
    """A landing in the files, step by step. Until it publishes, nothing of the user's changes."""

    def __init__(self, given: Given, repository: Repository | None) -> None:
        self._given = given
        self._run, self._options, self._site = given.run, given.options, given.site
        self._repository = repository
        self._head = repository.head() if repository else Head(None, None)
        self._in_folder = {} if given.options.again else landed_in(given.store, given.run, given.site.folder)
        self._landed = self._in_folder
        self._has_branch = False

    def perform(self) -> Applied:
        on_disk = self._merge_on_disk()
        checked = self._check(self._landed, lambda: Overlay.of_change(on_disk).moved("", self._site.prefix))
        self._publish_files(on_disk)
        return replace(self._applied(on_disk.paths, checked), conflicts=sorted(self._merger.marked))

    @cached_property
    def _choice(self) -> tuple[list[Task], list[str]]:
        return choose_tasks(
            self._run, self._options.tasks, self._landed if self._options.branch else self._in_folder
        )

    @cached_property
    def _tasks(self) -> list[Task]:
        """The chosen tasks whose present versions have not landed here, or only in part."""
        run, redo = self._run, self._given.earlier.tasks if self._given.earlier else ()
        tasks = [
            one
            for one in self._choice[0]
            if self._landed.get(one.id) != run.result(one).version or one.id in redo
        ]
        if not self._options.allow_secrets:
            require_no_secret(run, [task.id for task in tasks])
        return tasks

    @cached_property
    def _found(self) -> Found:
        folder, touched = self._site.folder, map(self._given.patches.paths, self._tasks)
        paths = {path.removeprefix(self._site.prefix) for paths in touched for path in paths}
        found = Found.read(folder, paths, self._given.earlier)
        for path in () if self._options.branch else paths:
            require_reachable(folder, path, found.paths)
        return found

    @cached_property
    def _changes(self) -> list[TaskChange]:
        prefix, landed = self._site.prefix, {**self._in_folder, **self._landed}
        files = moved(self._found.originals, "", prefix)
        try:
            changes = [self._given.patches.change(task, files, landed.get(task.id)) for task in self._tasks]
        except Unmerged as conflict:
            raise self._clash({}, [], self._merger).explained(
                conflict, with_markers=False, from_base=False
            ) from None
        return [change.moved(prefix, "") for change in changes]

    @cached_property
    def _merger(self) -> Merger:
        """For the files on disk."""
        prefix = self._repository.checkout.prefix if self._repository else ""
        marks = self._options.conflict_markers
        return Merger(self._given.scratch, self._repository, self._found.paths, prefix, leaves_markers=marks)

    def _merge_on_disk(self, absent: Collection[str] = ()) -> Change:
        """Return what the tasks make of the user's files. The `absent` paths are not checked out."""
        files, changes = self._found.originals, [change.without(absent) for change in self._changes]
        try:
            on_disk = merge_in_turn(files, changes, self._merger).whole
        except Unmerged as conflict:
            raise self._explained(conflict, self._clash(files, changes, self._merger)) from None
        require_links_inside(self._site.folder, on_disk, self._given.scratch / "links")
        self._found.require_room(on_disk.after)
        return on_disk

    def _clash(self, files: Files, changes: Sequence[TaskChange], merger: Merger) -> Clash:
        own = (site.folder.resolve() for site in sites_of(self._given.store, self._run))
        return Clash(
            run=self._run,
            options=self._options,
            files=files,
            changes=changes,
            merger=merger,
            site=self._site,
            is_elsewhere=self._site.folder not in own,
            has_branch=self._has_branch,
        )

    def _explained(self, conflict: Unmerged, clash: Clash) -> Conflict:
        """Try the ways out that cost nothing, so that only those that work are advised."""
        marking, from_base = replace(self._merger, leaves_markers=True), False
        with_markers = not self._has_branch and merges(self._found.originals, self._changes, marking)
        with suppress(Unmerged, HermesError):
            if self._repository and (base := base_of(self._run, self._repository.checkout)):
                from_base = bool(OnCommit(self._repository, base, self._changes).merge().steps)
        return clash.explained(conflict, with_markers=with_markers, from_base=from_base)

    def _check(
        self, landed: Collection[str], overlay: Callable[[], Overlay], history: str | None = None
    ) -> list[str]:
        """If that was asked for, run the checks of these tasks and of the `landed` ones."""
        if not (self._options.check and self._tasks):
            return []
        given, names = self._given, {*landed, *(task.id for task in self._tasks)}
        tasks = [task for task in self._run.plan.in_order() if task.id in names]
        return check_together(
            given.store,
            given.run,
            tasks,
            given.containers,
            given.scratch,
            site=given.site,
            overlay=overlay(),
            history=history,
        )

    def _publish_files(self, on_disk: Change) -> None:
        if self._options.dry_run:
            return
        if self._tasks or self._given.earlier:
            publish_files(self._new_files(on_disk), self._repository, self._head)
        else:
            recovery.clean_up(self._run, self._site.folder)  # after an apply that was killed as it ended

    def _new_files(self, on_disk: Change) -> NewFiles:
        self._require_not_cancelled()
        names, earlier = [task.id for task in self._tasks], self._given.earlier
        if earlier and (dropped := set(earlier.tasks) - set(names)):
            log.warning("this undoes the interrupted apply of %s", listed(dropped))
        return NewFiles(self._run, names, self._found, on_disk.after)

    def _require_not_cancelled(self) -> None:
        if self._run.cancel_marker.exists():
            raise HermesError("it was cancelled")

    def _applied(self, files: Collection[str], checked: list[str]) -> Applied:
        names = [task.id for task in self._tasks]
        return Applied(self._site.folder, names, sorted(files), self._choice[1], list(self._landed), checked)
