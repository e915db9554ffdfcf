"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.landing.copies import find_branch, move_copy, record_base

__all__ = ["find_branch", "move_copy", "record_base"]
