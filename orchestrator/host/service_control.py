"""Kept until its importers have changed."""

from orchestrator.host.variables import load_service_variables

__all__ = ["load_service_variables"]
