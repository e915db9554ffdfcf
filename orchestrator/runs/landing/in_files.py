"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.landing.steps import LandResult as Applied

__all__ = ["Applied"]
