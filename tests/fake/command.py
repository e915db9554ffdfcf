"""The real command line on the fake engine: in this process, or in one that a test can kill."""

import io
import os
import sys
import threading
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest.mock import patch

import forked
from driver import MODEL_KEY, PROGRAM, Hermes
from fake.engine import FakeEngine
from fake.remote import EngineServer, RemoteEngine
from orchestrator.app import App
from orchestrator.cli import entry
from orchestrator.clock import Clock
from orchestrator.errors import set_program_name
from orchestrator.runs.folder import Run
from orchestrator.runs.worker import work

MODEL_URL = "http://model.invalid/v1"


def run_command(arguments, engine, clock):
    """Run a command line with this engine and clock, and no supervisor. Return its exit code."""
    set_program_name(PROGRAM.name)
    return entry.run(list(arguments), app_on(engine, clock))


def app_on(engine, clock, root=None):
    """It starts no supervisor, and its workers are threads, since the engine is in this process."""

    def start_worker(folder, lock):
        threading.Thread(target=work_and_unlock, args=(folder, os.dup(lock)), daemon=True).start()

    def work_and_unlock(folder, lock):
        with os.fdopen(lock):
            reopened = app.reopened()
            work(reopened.store, reopened.runtime, Run(folder))

    app = App(root, engine, clock=clock, start_supervisor=lambda *_: 0, start_worker=start_worker)
    return app


class FakeClock(Clock):
    """Real time, plus all that was slept. A sleep takes no time, and a wait for another thread little."""

    def __init__(self):
        self.slept = 0

    def time(self):
        return time.time() + self.slept

    def monotonic(self):
        return time.monotonic() + self.slept

    def sleep(self, seconds):
        self.slept += seconds

    def wait(self, signal, seconds):
        signal.wait(min(seconds, 0.02))


class FakeHermes(Hermes):
    def __init__(self, folder):
        super().__init__(folder, f"unix://{folder}/no-engine.sock")
        self.env["XDG_CACHE_HOME"] = str(folder / "cache")
        self.engine, self.clock = FakeEngine(), FakeClock()
        self._server, self._children = None, []

    @property
    def app(self):
        return app_on(self.engine, self.clock, self.root)

    def create(self, name, *arguments, relayed=False):
        """With a model, which nothing calls."""
        model = ("--model", "scripted", "--base-url", MODEL_URL, "--api-key-stdin")
        return super().create(name, *model, *arguments, relayed=relayed, stdin=MODEL_KEY)

    def gateway(self, name):
        """The profile's container, or None."""
        return self.engine.box(self.container(name))

    def start(self, *arguments):
        """Run a command in a process of its own, on the same engine. Return that process."""
        self._server = self._server or EngineServer(self.engine)
        output = self.folder / f"command-{len(self._children)}.log"
        details = (list(map(str, arguments)), self.env, self.folder, self._server.address, output)
        self._children.append(child := forked.SERVER.Process(target=_become_command, args=details))
        child.start()
        return child

    def close(self):
        for child in self._children:
            child.kill()
            child.join()
        if self._server:
            self._server.close()
        for container in self.engine.containers():
            self.engine.remove(container.id)

    def _execute(self, arguments, stdin):
        stdout, stderr = io.StringIO(), io.StringIO()
        with (
            patch.dict(os.environ, self.env, clear=True),
            patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))),
            chdir(self.folder),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
        ):
            code = run_command(arguments, self.engine, self.clock)
        return code, stdout.getvalue(), stderr.getvalue()


def _become_command(arguments, env, folder, address, output):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    with output.open("w", buffering=1) as log, redirect_stdout(log), redirect_stderr(log):
        sys.exit(run_command(arguments, RemoteEngine(address), FakeClock()))
