"""Keeps a stream open into each running gateway, and answers the delegation calls that come over it."""

import io
import json
import logging
import threading
from contextlib import closing, suppress

from orchestrator import bundled
from orchestrator.agent import layout
from orchestrator.engines.protocol import Process
from orchestrator.engines.reader import ChannelReader
from orchestrator.engines.spec import PROFILE_LABEL, ROLE_LABEL
from orchestrator.errors import HermesError
from orchestrator.fleet.roles import GATEWAY
from orchestrator.profiles.store import Store
from orchestrator.subagents import delegation

log = logging.getLogger(__name__)
_MAX_LINE_BYTES = 32 * 2**20
_MAX_OPEN_CALLS = 16


class Channels:
    def __init__(self) -> None:
        self._bridge = (
            layout.PYTHON,
            "-I",
            "-S",
            "-c",
            (bundled.IMAGES / "delegation/bridge.py").read_text(),
        )
        self._serving: dict[str, threading.Thread] = {}

    def take_turn(self, store: Store) -> None:
        self._serving = {
            container: thread for container, thread in self._serving.items() if thread.is_alive()
        }
        for container in store.engine.containers({**store.labels(), ROLE_LABEL: GATEWAY}):
            if container.state == "running" and container.id not in self._serving:
                with suppress(HermesError):  # it has stopped meanwhile
                    bridge = store.engine.exec(container.id, self._bridge)
                    channel = _Channel(store, container.labels[PROFILE_LABEL], bridge)
                    self._serving[container.id] = threading.Thread(target=channel.serve, daemon=True)
                    self._serving[container.id].start()


class _Channel:
    def __init__(self, store: Store, caller: str, bridge: Process) -> None:
        self._store = store
        self._caller = caller
        self._bridge = bridge
        self._sending = threading.Lock()
        self._open_calls = threading.Semaphore(_MAX_OPEN_CALLS)

    def serve(self) -> None:
        lines = io.BufferedReader(ChannelReader(self._bridge))
        with closing(self._bridge), suppress(ValueError, KeyError, TypeError, RecursionError):
            while line := lines.readline(_MAX_LINE_BYTES):
                call = json.loads(line)
                self._open_calls.acquire()
                threading.Thread(target=self._answer, args=(call["id"], call["request"]), daemon=True).start()

    def _answer(self, number: object, request: object) -> None:
        try:
            reply = delegation.answer(Store(self._store.root, self._store.engine), self._caller, request)
        except Exception:
            log.exception("a call from '%s' failed", self._caller)
            reply = {"error": "hermesctl failed on the host. The user finds the cause in its supervisor.log."}
        finally:
            self._open_calls.release()
        with self._sending, suppress(OSError):
            self._bridge.send(json.dumps({"id": number, **reply}).encode() + b"\n")
