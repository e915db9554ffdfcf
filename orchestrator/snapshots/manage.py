"""Kept until its importers have changed."""

from dataclasses import dataclass

from orchestrator.machine import Machine
from orchestrator.snapshots import catalog
from orchestrator.snapshots.snapshot import Snapshot
from orchestrator.snapshots.take import create_snapshots

__all__ = ["create_snapshots", "list_snapshots"]


@dataclass(frozen=True)
class Listing:
    snapshots: list[Snapshot]


def list_snapshots(machine: Machine, name: str) -> Listing:
    return Listing(catalog.list_snapshots(machine, name, partial=True))
