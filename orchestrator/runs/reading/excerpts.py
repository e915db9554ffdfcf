"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.excerpts import EXCERPT_BYTES, Excerpt, excerpt_after, excerpt_before

__all__ = ["EXCERPT_BYTES", "Excerpt", "excerpt_after", "excerpt_before"]
