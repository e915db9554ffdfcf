"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.git.patch import Line
from orchestrator.runs.diffs import Patch

__all__ = ["Line", "Patch"]
