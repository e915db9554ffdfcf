"""Kept until its importers have changed."""

from orchestrator.deploy.kubernetes import export_manifests

__all__ = ["export_manifests"]
