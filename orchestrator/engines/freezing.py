"""Holds a container's processes still with signals, where the engine cannot freeze them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from orchestrator.engines.protocol import STDOUT, Process
from orchestrator.errors import HermesError

_MAX_SECONDS = 600
# In a container, -1 is every process but its init and the caller. The input ends however we die.
HOLDER = (
    "sh",
    "-c",
    f"trap 'kill -CONT -1' EXIT; kill -STOP -1 && echo held && timeout {_MAX_SECONDS} cat >/dev/null",
)
_FIX = "Try again, or stop the profile first."


@contextmanager
def held_by(holder: Process, name: str) -> Iterator[None]:
    """`holder` runs HOLDER in the container `name`."""
    with closing(holder):
        if (answer := holder.receive()) is None or answer[0] != STDOUT:
            raise HermesError(f"{name} could not be paused", fix=_FIX)
        yield
        with suppress(OSError):
            holder.close_input()
        while holder.receive():
            pass
        if holder.exit_code() != 0:
            raise HermesError(f"{name} did not stay paused", fix=_FIX)
