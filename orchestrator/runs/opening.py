"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.review import OpenRun, OpenTask, TaskRequest, open_run, open_task

__all__ = ["OpenRun", "OpenTask", "TaskRequest", "open_run", "open_task"]
