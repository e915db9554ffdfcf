"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.landing.landed import applied_versions as applied_tasks
from orchestrator.runs.landing.landed import is_interrupted

__all__ = ["applied_tasks", "is_interrupted"]
