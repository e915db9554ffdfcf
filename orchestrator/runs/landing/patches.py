"""Names that have moved. Delete this module once nothing imports it."""

from orchestrator.git.files import LINK, Files, fingerprint, read_files, require_reachable
from orchestrator.git.run import bare_environment as git_environment
from orchestrator.runs.landing.changes import touched_paths

__all__ = [
    "LINK",
    "Files",
    "fingerprint",
    "git_environment",
    "read_files",
    "require_reachable",
    "touched_paths",
]
