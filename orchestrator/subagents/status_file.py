"""TASK_STATUS.md: a run's state for a person, or an agent, who comes to it later."""

import threading

from orchestrator.errors import command
from orchestrator.files.atomic import write_file
from orchestrator.subagents.journal import Run
from orchestrator.subagents.result import Result


class StatusFile:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._goals = {task.id: _cell(task.goal) for task in run.plan.tasks}
        self._writing = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        with self._writing:
            self._rows = {name: self._row(name, result) for name, result in self._run.results().items()}
            self._write()

    def update(self, name: str, result: Result) -> None:
        with self._writing:
            if self._rows.get(name) != (row := self._row(name, result)):
                self._rows[name] = row
                self._write()

    def _row(self, name: str, result: Result) -> str:
        return f"| {name} | {result.status} | {self._goals[name]} | {_cell(result.reason)} |"

    def _write(self) -> None:
        run = self._run
        lines = [
            f"# Run {run.id}: {_cell(run.plan.title)}\n",
            "| Task | Status | Goal | Why not |\n|---|---|---|---|",
            *self._rows.values(),
            "\nEach task's brief, answer, patch and log are in tasks/ID/.",
            f"If the run was cut short, go on with `{command(f'runs resume {run.id}')}`.\n",
        ]
        write_file(run.folder / "TASK_STATUS.md", "\n".join(lines))


def _cell(text: str) -> str:
    line = "".join(filter(str.isprintable, " ".join(text[:400].split())))[:120]
    return "".join(f"\\{mark}" if mark in "\\|<[`" else mark for mark in line)
