"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.landing.merging import Merger

__all__ = ["Merger"]
