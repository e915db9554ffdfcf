"""A scratch folder with a store for us and a home for Hermes Agent, and the commands of both."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.comparison import timed
from orchestrator.app import App
from orchestrator.engines.docker.endpoint import find_endpoint
from orchestrator.files.atomic import make_private_folder

PEERS = Path(__file__).resolve().parents[1] / ".cache/bench"
_FETCHED_COMPOSE = Path(sys.prefix, "compose/bin/docker-compose")
COMPOSE = (_FETCHED_COMPOSE,) if _FETCHED_COMPOSE.exists() else ("docker", "compose")
_OURS = Path(sys.executable).with_name("hermes")
# The agent calls outside hosts when it can, so it runs in a network namespace with nothing in it.
_AGENT = ("unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), PEERS / "agent/bin/hermes")


class Stage:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.app = App(make_private_folder(folder / "store"))
        self.store, self.runtime = self.app.store, self.app.runtime
        self.agent_home = make_private_folder(folder / "agent/.hermes")
        self.output = ""
        """What the last command printed."""
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder), "DOCKER_HOST": find_endpoint().url}

    def ours(self, *arguments: object) -> float:
        return self.run(_OURS, *arguments, env={"HERMESCTL_HOME": str(self.store.root)})

    def agent(self, *arguments: object) -> float:
        return self.run(*_AGENT, *arguments, env={"HOME": str(self.agent_home.parent)})

    def run(self, *command: object, env: Mapping[str, str] | None = None, stdin: str = "") -> float:
        """Returns the seconds that it took. A failure ends the benchmark."""

        def call() -> None:
            words = list(map(str, command))
            done = subprocess.run(
                words, env={**self._env, **(env or {})}, input=stdin, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"{' '.join(words)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
            self.output = done.stdout

        return timed(call)


@contextmanager
def staged() -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="hermesctl-bench-", ignore_cleanup_errors=True) as folder:
        yield Stage(Path(folder))


@contextmanager
def stopping(stage: Stage) -> Iterator[None]:
    try:
        yield
    finally:
        stage.ours("down", "--all")


def discard(folder: Path) -> None:
    """Remove what a turn wrote, so that the other side does not pay for writing it to disk."""
    shutil.rmtree(folder)
    os.sync()
