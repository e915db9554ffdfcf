"""The scripted model, for scripts that try the installed command with no key and no route out."""

from orchestrator.gateways.rehearsal import Rehearsal, rehearsal

__all__ = ["Rehearsal", "rehearsal"]
