"""Carries each running gateway's delegation calls to the host, and the replies back.

A call comes over the streams of an exec that we started, so the caller is known by the stream alone. That
needs no mounted socket, which would not work with an engine inside a VM.
"""

import io
import json
import logging
import threading
from contextlib import closing, suppress

from orchestrator import bundled
from orchestrator.agent import layout
from orchestrator.engines.process import ChannelReader
from orchestrator.engines.protocol import Process
from orchestrator.engines.spec import GATEWAY, PROFILE_LABEL, ROLE_LABEL, Container
from orchestrator.errors import HermesError
from orchestrator.host.supervision import is_leader
from orchestrator.images.programs import python_command
from orchestrator.machine import Machine
from orchestrator.runs.delegation import Reply, answer_call

log = logging.getLogger(__name__)

_AFTER_A_CALL = ("sh", "-c", 'sh "$0" && exec "$@"', f"{layout.MANAGED}/await-call.sh")
_LISTENER = (
    *_AFTER_A_CALL,
    *python_command("-I", "-S", "-c", (bundled.IMAGES / "delegation/listener.py").read_text()),
)
_MAX_REQUEST_BYTES = 4 * 2**20
_MAX_OPEN_CALLS = 16


class Channels:
    """Keeps one listening thread for each running gateway."""

    def __init__(self) -> None:
        self._serving: dict[str, threading.Thread] = {}

    def tick(self, machine: Machine) -> None:
        """Start listening to each gateway that has no thread yet."""
        self._serving = {
            container: thread for container, thread in self._serving.items() if thread.is_alive()
        }
        for container in machine.runtime.engine.containers({**machine.runtime.labels(), ROLE_LABEL: GATEWAY}):
            if container.state == "running" and container.id not in self._serving:
                thread = threading.Thread(target=_serve, args=(machine, container), daemon=True)
                self._serving[container.id] = thread
                thread.start()


def _serve(machine: Machine, container: Container) -> None:
    """Answer a gateway's calls until it stops, or sends something that is not a call."""
    open_calls = threading.Semaphore(_MAX_OPEN_CALLS)

    def finish(listener: Process, request: object) -> None:
        with closing(listener), suppress(OSError):
            listener.send(json.dumps(_reply(machine, container, request)).encode() + b"\n")
            while listener.receive():  # hanging up sooner could cut the reply short
                pass
        open_calls.release()

    with suppress(HermesError, OSError):
        while open_calls.acquire() and is_leader(machine.store):
            listener = machine.runtime.engine.exec(container.id, _LISTENER)
            try:
                request = json.loads(io.BufferedReader(ChannelReader(listener)).readline(_MAX_REQUEST_BYTES))
            except (ValueError, RecursionError):
                listener.close()
                return
            # No daemon, so that a supervisor that is replaced first answers the calls that it has taken.
            threading.Thread(target=finish, args=(listener, request), daemon=False).start()


def _reply(machine: Machine, container: Container, request: object) -> Reply:
    caller = container.labels[PROFILE_LABEL]
    try:
        return answer_call(machine.reopened(), caller, request)
    except Exception:
        log.exception("a call from '%s' failed", caller)
        return {"error": "hermesctl failed on the host. The user finds the cause in its supervisor.log."}
