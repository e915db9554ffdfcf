"""Runs tasks' checks on their combined result, since patches that pass alone can fail together."""

import logging
from collections.abc import Sequence
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.errors import HermesError, command
from orchestrator.runs.folder import Run
from orchestrator.runs.inputs.history import pack_history, require_history
from orchestrator.runs.landing.containers import Containers, last_lines, tools_of
from orchestrator.runs.landing.copies import Overlay, write_copy
from orchestrator.runs.landing.sites import Site
from orchestrator.runs.plan import Task
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


def check_together(
    store: Store,
    run: Run,
    tasks: Sequence[Task],
    containers: Containers,
    scratch: Path,
    *,
    site: Site,
    overlay: Overlay,
    history: str | None,
) -> list[str]:
    """Run each distinct check on a copy of the site with an overlay, and with all that it had in its run.

    `history` is the commit whose history a task gets. Raise at the first check that fails. Otherwise return
    the ids of the tasks that have one.
    """
    if not (checked := [task for task in tasks if task.check]):
        log.warning("none of these tasks has a check, so nothing was checked")
        return []
    frozen, tree, git_dir = scratch / "frozen.tar", scratch / "tree.tar", scratch / "history.tar"
    workspace = site.workspace(store, run)
    with frozen.open("wb") as archive:
        workspace.pack(archive)
    named = [run.files(task).named for task in tasks if run.files(task).named.exists()]
    present = write_copy(tree, frozen, overlay, named)
    if any(task.history for task in checked):
        pack_history(require_history(store, site.folder), workspace.outer_rules, git_dir, history or "HEAD")
    for task in {(*tools_of(one), one.check, one.history, one.mounts): one for one in checked}.values():
        log.info("Running the check of %s on the combined result", task.id)
        archives = [(archive, layout.WORKSPACE) for archive in ((tree, git_dir) if task.history else (tree,))]
        if failure := containers.run(task, task.check or "", archives, present):
            fix = command(f'runs continue {run.id} {task.id} "MESSAGE"')
            raise HermesError(
                f"on the combined result, the check of task '{task.id}' {failure.how}",
                last_lines(failure.output),
                f"Land fewer tasks by name, or tell one what to change: {fix}",
            )
    return [task.id for task in checked]
