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
from orchestrator.agent import MANAGED_DIR
from orchestrator.app import App
from orchestrator.engines import GATEWAY, PROFILE_LABEL, ROLE_LABEL, ChannelReader, Container, Process
from orchestrator.errors import HermesError
from orchestrator.host import is_leader
from orchestrator.images import python_command
from orchestrator.runs import Reply, answer_call

log = logging.getLogger(__name__)

_AFTER_A_CALL = ("sh", "-c", 'sh "$0" && exec "$@"', f"{MANAGED_DIR}/await-call.sh")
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

    def tick(self, app: App) -> None:
        """Start listening to each gateway that has no thread yet."""
        self._serving = {
            container: thread for container, thread in self._serving.items() if thread.is_alive()
        }
        for container in app.runtime.engine.containers({**app.runtime.labels(), ROLE_LABEL: GATEWAY}):
            if container.state == "running" and container.id not in self._serving:
                thread = threading.Thread(target=_serve, args=(app, container), daemon=True)
                self._serving[container.id] = thread
                thread.start()


def _serve(app: App, container: Container) -> None:
    """Answer a gateway's calls until it stops, or sends something that is not a call."""
    open_calls = threading.Semaphore(_MAX_OPEN_CALLS)

    def finish(listener: Process, request: object) -> None:
        with closing(listener), suppress(OSError):
            listener.send(json.dumps(_reply(app, container, request)).encode() + b"\n")
            while listener.receive():  # hanging up sooner could cut the reply short
                pass
        open_calls.release()

    with suppress(HermesError, OSError):
        while open_calls.acquire() and is_leader(app.store):
            listener = app.runtime.engine.exec(container.id, _LISTENER)
            try:
                request = json.loads(io.BufferedReader(ChannelReader(listener)).readline(_MAX_REQUEST_BYTES))
            except (ValueError, RecursionError):
                listener.close()
                return
            # No daemon, so that a supervisor that is replaced first answers the calls that it has taken.
            threading.Thread(target=finish, args=(listener, request), daemon=False).start()


def _reply(app: App, container: Container, request: object) -> Reply:
    caller = container.labels[PROFILE_LABEL]
    try:
        reopened = app.reopened()
        return answer_call(reopened.store, reopened.runtime, caller, request)
    except Exception:
        log.exception("a call from '%s' failed", caller)
        return {"error": "hermesctl failed on the host. The user finds the cause in its supervisor.log."}
