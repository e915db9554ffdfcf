"""The relay of one run and profile, on a cluster, where no pod can read the store's folders.

Its program and its keys come over its input and are kept in memory, so no object of the cluster holds a key.
It ends when that input does. Its ledger ends with it, so it keeps no budget.
"""

import io
import json
import queue
import threading
from contextlib import closing, suppress

from orchestrator.engines.process import ChannelReader
from orchestrator.engines.protocol import Channel
from orchestrator.engines.spec import RELAY, ROLE_LABEL, RUN_LABEL, ContainerSpec, Resources
from orchestrator.errors import HermesError
from orchestrator.gateways.egress import private_network
from orchestrator.gateways.plan import network_settings
from orchestrator.images.probe import AgentImage
from orchestrator.images.programs import zipped
from orchestrator.relay.container import relay_name, relay_sources
from orchestrator.relay.routing import RELAY_HOST, RELAY_PORT
from orchestrator.relay.virtual_keys import issued_keys
from orchestrator.runtime import Runtime
from orchestrator.store.identity import id_of
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

_BOOTSTRAP = """
import sys
with open("/tmp/program.zip", "wb") as file:
    file.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
sys.path.insert(0, file.name)
from images.relay.piped import main
main()
"""
_ANSWER_SECONDS = 120


def relay_of(runtime: Runtime, run_id: str, profile: Profile) -> str:
    """Return the name of the relay that serves a profile's subagents in a run."""
    return f"hermesctl-{run_id}.{profile.name}.relay" if runtime.is_remote else relay_name(runtime)


class RunRelay:
    """Starts the relay, and keeps its virtual keys the same as the store's. It has the run's labels."""

    def __init__(self, store: Store, runtime: Runtime, run_id: str, profile: Profile) -> None:
        self._store, self._runtime, self._run_id, self._profile = store, runtime, run_id, profile
        self._link: _Link | None = None
        self._lock = threading.Lock()

    def ensure(self, image: AgentImage) -> None:
        """Start the relay unless it runs, and wait until it takes calls. A lost one is replaced."""
        with self._lock:
            if self._link and self._link.is_open:
                return
            engine, spec = self._runtime.engine, self._spec(image)
            assert spec.network is not None
            engine.remove(spec.name)
            engine.prepare_network(spec.network)
            self._link, program = _Link(engine.attach(spec)), zipped(relay_sources())
            if not (self._link.tell(f"{len(program)}\n".encode() + program) and self._send_keys()):
                raise HermesError(
                    f"the relay for the subagents of '{self._profile.name}' did not start",
                    self._link.last_words,
                    f"It runs in {image.name}, whose Python needs aiohttp and pydantic.",
                )

    def publish(self) -> None:
        """Give the relay, if it runs, the virtual keys that are valid now, and take the others away."""
        with self._lock:
            self._send_keys()

    def _send_keys(self) -> bool:
        issued = issued_keys(self._store, run=self._run_id, owner=id_of(self._profile))
        line = json.dumps({path.name: content for path, content in issued.items()}) + "\n"
        return self._link is not None and self._link.tell(line.encode())

    def _spec(self, image: AgentImage) -> ContainerSpec:
        """Describe the relay. It reaches what its profile does, whose agent may have chosen the address."""
        store, runtime, profile = self._store, self._runtime, self._profile
        name = relay_of(runtime, self._run_id, profile)
        labels = {**runtime.labels(), RUN_LABEL: self._run_id}
        settings, at_once = (
            network_settings(store.settings, profile),
            store.settings.relay.max_concurrency,
        )
        arguments = ("/tmp/config", "/tmp/ledger", str(RELAY_PORT), str(at_once))
        return ContainerSpec(
            name=name,
            image=image.name,
            command=(image.agent.python, "-P", "-c", _BOOTSTRAP, *arguments),
            user=runtime.engine.info().user,
            resources=Resources(memory=2**30, cpus=1, pids=64),
            labels={**labels, ROLE_LABEL: RELAY},
            network=private_network(name, labels, settings, None, profile.given_model_url),
            aliases=(RELAY_HOST,),
        )


class _Link:
    """The relay's streams. It answers its program, and then each line, with a line."""

    def __init__(self, channel: Channel) -> None:
        self.is_open = True
        self._channel, self._reader = channel, ChannelReader(channel)
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def last_words(self) -> str:
        return self._reader.stderr_tail

    def tell(self, data: bytes) -> bool:
        """Send something, and return whether it was answered. If not, hang up, which ends the relay."""
        with suppress(OSError):  # the listener then sees the end, and why
            self._channel.send(data)
        with suppress(queue.Empty):
            if self.is_open and self._answers.get(timeout=_ANSWER_SECONDS):
                return True
        self.is_open = False
        self._channel.close()
        return False

    def _listen(self) -> None:
        with closing(self._channel):
            for line in io.BufferedReader(self._reader):
                self._answers.put(line)
        self.is_open = False
        self._answers.put(b"")
