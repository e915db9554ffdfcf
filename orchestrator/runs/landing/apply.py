"""Lands a run's patches in the user's folder or on a branch, whole or not at all.

A landing merges the touched files aside, runs the checks and hooks, and makes its commits. All of that
happens while the folder holds only the user's own files. Then it publishes the result.
"""

import logging
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import Conflict, HermesError, command
from orchestrator.files import locks
from orchestrator.files.text import escaped, listed
from orchestrator.machine import Machine
from orchestrator.runs.folder import Run, require_ended, run_locked
from orchestrator.runs.inputs.checkout import trusted_checkout
from orchestrator.runs.landing import recovery
from orchestrator.runs.landing.as_commits import LandingAsCommits
from orchestrator.runs.landing.branches import no_repository
from orchestrator.runs.landing.changes import Patches
from orchestrator.runs.landing.choosing import choose_tasks
from orchestrator.runs.landing.containers import Containers
from orchestrator.runs.landing.in_files import Applied, Given, Landing
from orchestrator.runs.landing.options import ApplyOptions
from orchestrator.runs.landing.recovery import Journal
from orchestrator.runs.landing.repository import Repository
from orchestrator.runs.landing.sites import choose_site

log = logging.getLogger(__name__)


def apply_run(
    machine: Machine, run: Run, options: ApplyOptions, git_settings: Mapping[str, str] | None = None
) -> Applied:
    """Land all of a run's chosen patches, or none. `git_settings` override the user's."""
    with ExitStack() as stack:
        if options.dry_run and not options.check:
            require_ended(run)
        else:
            stack.enter_context(run_locked(machine.store, run))
        scratch = stack.enter_context(machine.store.staging()).resolve()
        patches = Patches(run, scratch)
        delegated = choose_tasks(run, options.tasks, ())[0] if run.plan.caller else ()
        site = choose_site(machine, run, options.to, {task.id: patches.paths(task) for task in delegated})
        checkout = trusted_checkout(machine.store, site.folder)
        if not options.dry_run:
            top = checkout.root if checkout else site.folder
            stack.enter_context(locks.taking_turns(top, lambda: _say_waiting(top)))
        earlier = None if options.branch is not None else _interrupted_in(run, site.folder, scratch)
        overrides = tuple((git_settings or {}).items())
        try:
            repository = Repository(replace(checkout, settings=overrides), scratch) if checkout else None
            containers = Containers(machine, run, scratch, stack)
            given = Given(machine.store, run, options, site, patches, containers, scratch, earlier)
            if not options.makes_commits:
                return Landing(given, repository).perform()
            if repository is None:
                raise no_repository(site.folder)
            return LandingAsCommits(given, repository).perform()
        except HermesError as error:
            raise _refusal(error, run, options, earlier) from None


def _say_waiting(folder: Path) -> None:
    log.info("Waiting for another landing in %s", escaped(folder))


def _interrupted_in(run: Run, folder: Path, scratch: Path) -> Journal | None:
    earlier = recovery.interrupted_apply(run, scratch)
    if earlier is None or earlier.folder == folder:
        return earlier
    if not earlier.folder.is_dir():
        return None
    finish = f"runs apply {run.id} {' '.join(earlier.tasks)} --to {shlex.quote(str(earlier.folder))}"
    raise Conflict(
        f"an apply of run {run.id} in {earlier.folder} was interrupted",
        fix=f"Finish that first: {command(finish)}",
    )


def _refusal(error: HermesError, run: Run, options: ApplyOptions, earlier: Journal | None) -> HermesError:
    if earlier is None:
        is_half_done = options.branch is None and recovery.is_interrupted(run)
        return error.within("the apply stopped half-way" if is_half_done else "nothing was applied")
    edited = earlier.edited()
    advice = f"Changed since then: {listed(edited)}. Move those out of the folder, and apply again."
    refusal = type(error)(error.what, error.detail, f"{error.fix}\n{advice}" if edited else error.fix)
    return refusal.within("an earlier apply was interrupted, and nothing more was applied")
