"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.comments import Comment, read_review

__all__ = ["Comment", "read_review"]
