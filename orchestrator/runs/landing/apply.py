"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.runs.landing.land import land as apply_run

__all__ = ["apply_run"]
