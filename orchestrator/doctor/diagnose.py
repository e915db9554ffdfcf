"""Kept until its importers have changed."""

from dataclasses import dataclass

from orchestrator.doctor import examine
from orchestrator.machine import Machine


@dataclass(frozen=True, kw_only=True)
class DoctorRequest:
    name: str


def diagnose(machine: Machine, request: DoctorRequest) -> examine.Diagnosis:
    return examine.diagnose(machine, request.name)
