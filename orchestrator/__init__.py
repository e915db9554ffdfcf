"""Isolated Hermes Agent profiles in containers.

The names in `__all__` are the whole Python API. Every module below this package is private.
"""

TYPE_CHECKING = False  # importing `typing` for it would slow the command's start
if TYPE_CHECKING:
    from orchestrator.api import (
        ProfileInfo,
        RunInfo,
        SnapshotInfo,
        TaskInfo,
        clone,
        create,
        down,
        fan_out,
        snapshot,
        up,
    )
    from orchestrator.errors import HermesError

__all__ = [
    "HermesError",
    "ProfileInfo",
    "RunInfo",
    "SnapshotInfo",
    "TaskInfo",
    "clone",
    "create",
    "down",
    "fan_out",
    "snapshot",
    "up",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(
            import_module("orchestrator.errors" if name == "HermesError" else "orchestrator.api"), name
        )
