"""Says who conflicts with whom, and the ways out: those that cost nothing, and then one for every task."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.errors import Conflict, command
from orchestrator.files.text import escaped, listed
from orchestrator.git.files import Files
from orchestrator.runs.folder import Run
from orchestrator.runs.landing.merging import Merger, TaskChange, Unmerged, merge_in_turn, merges
from orchestrator.runs.landing.options import LandOptions
from orchestrator.runs.landing.sites import Site


@dataclass(frozen=True)
class Clash:
    """Changes that did not merge into some files."""

    run: Run
    options: LandOptions
    site: Site
    has_branch: bool
    """Whether the branch that the options name exists already."""
    files: Files
    changes: Sequence[TaskChange]
    merger: Merger

    def explained(
        self, conflict: Unmerged, *, with_markers: bool = False, from_base: bool = False
    ) -> Conflict:
        """The two flags say which of the ways that cost nothing would work."""
        name, run = conflict.task, self.run
        lineage = {name, *(task.id for task in run.spec.ancestors(run.task(name)))}
        rivals = [
            f"'{change.task.id}' (on {listed(shared)})"
            for change in self.changes
            if change.task.id not in lineage and (shared := change.whole.paths & conflict.paths)
        ]
        fix = "\n".join([*self._free_ways(with_markers, from_base), *self._paid_way(name)])
        own = [change for change in self.changes if change.task.id in lineage]
        if rivals and merges(self.files, own, self.merger):
            more = f" and {len(rivals) - 3} more" * (len(rivals) > 3)
            return Conflict(f"task '{name}' conflicts with {' and '.join(rivals[:3])}{more}", fix=fix)
        place = f"the branch {self.options.branch}" if self.has_branch else "the folder"
        what = f"the patch of task '{name}' does not fit {place} as it is now"
        return Conflict(what, f"Changed on both sides: {listed(conflict.paths)}", fix)

    def _free_ways(self, with_markers: bool, from_base: bool) -> Iterator[str]:
        options, tasks = self.options, self.options.tasks
        if with_markers:
            marking = LandOptions(
                to=options.to, again=options.again, allow_secrets=options.allow_secrets, conflict_markers=True
            )
            yield f"To resolve it by hand, in the files: {self._command(tasks, marking)}"
        if from_base:
            branch = options.branch if options.branch and not self.has_branch else f"agents/{self.run.id}"
            based = replace(options, commit=False, conflict_markers=False, branch=branch, from_base=True)
            yield f"To get a branch that you can rebase or merge: {self._command(tasks, based)}"

    def _paid_way(self, name: str) -> Iterator[str]:
        fitting, rounds = self._rounds()
        rounds, options = rounds or [[name]], self.options
        steps = [self._command(fitting, options)] if fitting else []
        if self.site.is_elsewhere or (self.site.prefix and options.branch):
            yield from (f"Land the others: {step}" for step in steps)
            rest = listed([f"'{name}'" for names in rounds for name in names])
            yield f"{'Then' if steps else 'Or'} start a new run for {rest} in {escaped(self.site.folder)}."
            return
        for names in rounds:
            has_branch = self.has_branch or bool(steps)
            onto = ["--onto", options.branch if has_branch else "HEAD"] if options.branch else []
            steps.append(command(shlex.join(["runs", "retry", self.run.id, *names, *onto])))
            steps.append(self._command(names, replace(options, from_base=False, again=False)))
        others = "Land the others, then have the rest" if fitting else "Have it"
        yield "\n  ".join([f"{others} done again on the result:", *steps])

    def _rounds(self) -> tuple[list[str], list[list[str]]]:
        """Return the tasks that can land now, and the others in groups that can be done again side by side.

        A task comes after those that it needs, and after those that change a file that it changes.
        """
        files, fitting = self.files, []
        rounds: list[list[TaskChange]] = []
        for change in self.changes:
            needed = {task.id for task in self.run.spec.ancestors(change.task)}
            after = [
                number
                for number, group in enumerate(rounds, 1)
                if any(one.task.id in needed for one in group)
            ]
            if not after and merges(files, [change], self.merger):
                files = merge_in_turn(files, [change], self.merger).whole.after
                fitting.append(change.task.id)
                continue
            later = rounds[max(after, default=0) :]
            free = (group for group in later if not any(one.paths & change.paths for one in group))
            if (group := next(free, None)) is None:
                rounds.append(group := [])
            group.append(change)
        return fitting, [[change.task.id for change in group] for group in rounds]

    def _command(self, tasks: Sequence[str], options: LandOptions) -> str:
        return command(shlex.join(["runs", "apply", self.run.id, *tasks, *options.as_arguments()]))
