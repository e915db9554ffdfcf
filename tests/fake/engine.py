"""An engine in memory, held to tests/engines/test_contract.py. A container's programs are threads."""

import hashlib
import io
import json
import os
import queue
import re
import socket
import tarfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import PurePosixPath

from fake import programs
from orchestrator.agent.releases import default_installation
from orchestrator.engines.protocol import STDOUT, NameTaken, PullFailed
from orchestrator.engines.spec import (
    GUARD_LABEL,
    STORE_LABEL,
    Container,
    ContainerState,
    EngineInfo,
    Image,
    guard_name,
)
from orchestrator.errors import HermesError

AGENT = asdict(default_installation()) | {
    "sqlite_version": "3.51.3",
    "programs": ["bash", "git", "python3", "tar", "tirith"],
    "libraries": ["aiohttp", "mcp"],
}
"""What the probe finds in the default image."""
SETUP_BYTES = 2**20
"""What a `setup` adds to its image."""


class Process:
    """A program in a container. The first group of methods is the engine's protocol, the second its own."""

    def __init__(self, box, command, env=None):
        self.box, self.container, self.command = box, box.id, tuple(command)
        self.env = {**box.spec.env, **(env or {})}
        self.ended = threading.Event()
        self._input, self._output, self._code = queue.SimpleQueue(), queue.SimpleQueue(), None
        self.stdin = io.BufferedReader(_Input(self._input))
        box.processes.append(self)

    def send(self, data):
        if self.ended.is_set():
            raise BrokenPipeError
        self._input.put(data)

    def close_input(self):
        self._input.put(b"")

    def receive(self):
        if (piece := self._output.get()) is None:
            self._output.put(None)
        return piece

    def close(self):
        self.close_input()
        self._output.put(None)

    def resize(self, rows, columns):
        """No program here has a screen."""

    def signal(self, name):
        self.exit(137 if name == "KILL" else 143)

    def exit_code(self):
        self.ended.wait()
        return self._code

    def start(self, then=lambda: None):
        def run():
            try:
                self.exit(programs.run(self, self.command) or 0)
            finally:
                self.exit(1)
                then()

        threading.Thread(target=run, daemon=True).start()
        return self

    def write(self, data, stream=STDOUT):
        self.box.thawed.wait()
        if data and not self.ended.is_set():
            self._output.put((stream, data.encode() if isinstance(data, str) else data))

    def exit(self, code):
        if not self.ended.is_set():
            self._code = code
            self.ended.set()
            self.close()


class _Input(io.RawIOBase):
    def __init__(self, pieces):
        self._pieces, self._rest, self._is_open = pieces, b"", True

    def readable(self):
        return True

    def readinto(self, buffer):
        if not self._rest and self._is_open:
            self._rest = self._pieces.get()
            self._is_open = bool(self._rest)
        taken, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


class Box:
    """One container, as the engine has it."""

    def __init__(self, engine, spec, image):
        self.engine, self.spec, self.image = engine, spec, image
        self.id, self.name = uuid.uuid4().hex, spec.name
        self.state, self.exit_code, self.started = "running", 0, time.time()
        self.log, self.processes, self.restarts = "", [], 0
        self.workspace = engine.box(spec.reads_from).workspace if spec.reads_from else {}
        self.health = None
        """What its gateway says on its port. With None, nothing listens."""
        self.thawed = threading.Event()
        self.thawed.set()

    def host_path(self, path, *, to_write=False):
        """Where a path in the container is on the host."""
        for mount in self.spec.mounts:
            if PurePosixPath(path).is_relative_to(mount.target) and (mount.writable or not to_write):
                return mount.source / PurePosixPath(path).relative_to(mount.target)
        raise OSError(f"{path}: {'Read-only file system' if to_write else 'No such file or directory'}")

    def crash(self, last_words):
        self.state, self.exit_code, self.log, self.health = "restarting", 1, last_words, None

    def described(self):
        mounts = tuple(mount._replace(owned=False) for mount in self.spec.mounts)
        ports = (self.spec.port.host,) if self.spec.port else ()
        network, labels = self.spec.network, dict(self.spec.labels)
        if network and network.guard:
            labels[GUARD_LABEL] = guard_name(network.name)
        return Container(self.id, self.name, self.state, labels, self.image.id, mounts, ports)


class FakeEngine:
    def __init__(self):
        self.in_vm = False
        self.on_gateway_start = lambda box: None
        """Called with each new gateway, which answers unless this crashes or silences it."""
        self.subagent = lambda work: work.answer("Done.")
        """Does each task: see fake.runner.Work."""
        self.setup = lambda say: None
        """Stands for each `setup`. It may say lines, and raise a HermesError."""
        self.setups = []
        """The files that each `setup` saw."""
        self.working = set()
        self.most_working = 0
        self.agents = {}
        """By the image's id."""
        self.lock = threading.RLock()
        self._boxes, self._images, self._networks, self._volumes = {}, {}, {}, []

    # What a test does behind the product's back.

    def add_image(self, name, labels=None, **agent):
        image = Image(
            f"sha256:{hashlib.sha256(repr((name, agent)).encode()).hexdigest()}", labels or {}, (name,)
        )
        self._images[image.id], self.agents[image.id] = image, AGENT | agent
        return image

    def box(self, name):
        with self.lock:
            return self._boxes.get(name) or next((b for b in self._boxes.values() if b.name == name), None)

    def remove_from_outside(self, name):
        """As `docker rm --force` does, which leaves the container's volumes."""
        with self.lock:
            if box := self.box(name):
                self._volumes += [box.spec.labels] * len(box.spec.on_disk)
                self.remove(name)

    def leftovers(self):
        """Every container, network and volume, but for the relay's, which stays until `down --all`."""
        containers = [one for one in self.containers() if not one.name.endswith(".relay")]
        networks = [labels for labels in self.networks({}) if labels.get("hermesctl.role") != "relay"]
        return [*containers, *networks, *self.volumes({})]

    # The protocol.

    def info(self):
        return EngineInfo(f"{os.getuid()}:{os.getgid()}", self.in_vm, False, 2, "x86_64")

    def image(self, name):
        """Our own agent and helper images count as built."""
        with self.lock:
            found = (one for one in reversed(self._images.values()) if name in (one.id, *one.names))
            is_ours = re.match(r"hermesctl-(agent|helper):", name)
            return next(found, None) or (self.add_image(name) if is_ours else None)

    def images(self, labels):
        with self.lock:
            return [one for one in self._images.values() if _has(one.labels, labels)]

    def pull(self, name, progress=None):
        raise not_in_registry(name)

    def import_image(self, root_file_system, name):
        self.add_image(name)

    def build(self, context, name, *, arguments, labels, progress, network=None):
        """Only the image of a `setup`, whose first stage stays behind untagged, as on a real engine."""
        if not name.startswith("hermesctl-setup:"):
            raise HermesError(f"the fake engine cannot build {name}")
        given, base = _files_in(context), self.image(arguments["BASE"])
        rows = re.findall(r"^LABEL (.*)", given["Dockerfile"].decode(), re.M)
        first, last = (dict(pair.split("=") for pair in row.split()) for row in rows)
        with self.lock:
            stage = Image(f"sha256:{uuid.uuid4().hex}", first)
            self._images[stage.id] = stage
            self.setups.append(_files_in(io.BytesIO(given["workspace.tar"])))
        progress("@hermesctl begin ")
        self.setup(progress)
        progress("@hermesctl done ")
        with self.lock:
            image = Image(f"sha256:{uuid.uuid4().hex}", last, (name,), size=base.size + SETUP_BYTES)
            self._images[image.id], self.agents[image.id] = image, self.agents[base.id]

    def remove_image(self, name):
        with self.lock:
            if (image := self.image(name)) and all(box.image != image for box in self._boxes.values()):
                del self._images[image.id]

    def containers(self, labels=None):
        with self.lock:
            return [box.described() for box in self._boxes.values() if _has(box.spec.labels, labels or {})]

    def find(self, name):
        return next((one for one in self.containers() if one.name == name), None)

    def inspect(self, name):
        box = self.box(name)
        return box and ContainerState(box.state, box.restarts, box.exit_code, False, box.started)

    def logs(self, name, lines):
        if name.endswith(".relay") and self.box(name):
            return "ready"  # no relay runs here, but its container says that it listens
        return "\n".join(box.log.splitlines()[-lines:]) if (box := self.box(name)) else ""

    def check_network(self, network):
        for service in network.services:
            if (box := self.box(service)) is None or box.state != "running":
                raise HermesError(f"the service '{service}' is not a running container")
            if STORE_LABEL in box.spec.labels:
                raise HermesError(f"the service '{service}' is another agent's container")

    def prepare_network(self, network):
        self.check_network(network)
        with self.lock:
            self._networks.setdefault(network.name, network)

    def remove_networks(self, labels):
        with self.lock:
            used = {box.spec.network.name for box in self._boxes.values() if box.spec.network}
            self._networks = {
                name: one
                for name, one in self._networks.items()
                if name in used or not _has(one.labels, labels)
            }

    def networks(self, labels):
        with self.lock:
            return [one.labels for one in self._networks.values() if _has(one.labels, labels)]

    def volumes(self, labels):
        with self.lock:
            return [one for one in self._volumes if _has(one, labels)]

    def remove_volumes(self, labels):
        with self.lock:
            self._volumes = [one for one in self._volumes if not _has(one, labels)]

    def start(self, spec):
        box = self._create(spec)
        if spec.command[1:] == ("gateway", "run"):
            box.health = {"gateway_state": "running", "platforms": {}}
            self.on_gateway_start(box)

    def attach(self, spec):
        box = self._create(spec)
        return Process(box, spec.command).start(then=lambda: self.remove(box.id))

    def rename(self, name, new_name):
        with self.lock:
            box = self._running(name)
            self._require_free(new_name)
            box.name = new_name

    def remove(self, name, grace=0):
        with self.lock:
            if box := self.box(name):
                del self._boxes[box.id]
                self.working.discard(box.id)
                box.thawed.set()
                for process in box.processes:
                    process.signal("KILL")

    def exec(self, name, command, *, tty=False, env=None):
        with self.lock:
            return Process(self._running(name), command, env).start()

    @contextmanager
    def pause(self, name):
        (box := self._running(name)).thawed.clear()
        try:
            yield
        finally:
            box.thawed.set()

    def dial(self, name, port, timeout):
        if (box := self.box(name)) is None or box.health is None:
            raise ConnectionRefusedError
        ours, theirs = socket.socketpair()
        threading.Thread(target=_answer_request, args=(theirs, json.dumps(box.health)), daemon=True).start()
        return ours

    def sync(self, name, folder, only=()):
        return 0.0  # the container has the folders themselves

    def forget_copy(self, folder):
        """There is no copy."""

    def discard(self, name):
        """There is no copy."""

    def _create(self, spec):
        with self.lock:
            self._require_free(spec.name)
            needs = {
                f"image {spec.image}": self.image(spec.image),
                f"user {spec.user}": re.fullmatch(r"\d+:\d+", spec.user),
                "network": spec.network is None or spec.network.name in self._networks,
                "container to read from": spec.reads_from is None or self.box(spec.reads_from),
                **{f"folder {mount.source}": mount.source.exists() for mount in spec.mounts},
            }
            if missing := [name for name, found in needs.items() if not found]:
                raise HermesError(f"the engine could not start {spec.name}", f"No such {missing[0]}.")
            box = Box(self, spec, self.image(spec.image))
            self._boxes[box.id] = box
            return box

    def _require_free(self, name):
        if self.box(name):
            raise NameTaken(f"a container named {name} already exists")

    def _running(self, name):
        if (box := self.box(name)) is None or box.state != "running":
            raise HermesError(f"the container {name} is not running")
        return box


def not_in_registry(name):
    why = f"pull access denied for {name}, repository does not exist or may require 'docker login'"
    fix = f"Check the name, then build, load or pull it: docker pull {name}"
    return PullFailed(f"no registry gives {name}", why, fix)


def _files_in(file):
    with tarfile.open(fileobj=file) as archive:
        return {one.name: archive.extractfile(one).read() for one in archive if one.isfile()}


def _has(labels, wanted):
    return wanted.items() <= labels.items()


def _answer_request(connection, body):
    with connection, connection.makefile("rb") as request, suppress(OSError):
        while request.readline().strip():
            pass
        connection.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
