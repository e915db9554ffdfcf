"""Lands a run's patches in the user's folder or on a branch."""

import logging
from dataclasses import dataclass

from orchestrator.machine import Machine
from orchestrator.runs.folder import find_run
from orchestrator.runs.landing.apply import apply_run
from orchestrator.runs.landing.in_files import Applied
from orchestrator.runs.landing.options import ApplyOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ApplyRequest(ApplyOptions):
    run: str


def apply_patches(machine: Machine, request: ApplyRequest) -> Applied:
    """Land all of the chosen patches, or none. A task that did not succeed is left out unless named."""
    applied = apply_run(machine, find_run(machine.store, request.run), request)
    if applied.left_out:
        log.warning(
            "left out, since they did not succeed: %s. Name a task to apply it", ", ".join(applied.left_out)
        )
    return applied
