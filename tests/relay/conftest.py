import json
import subprocess
from pathlib import Path

import pytest
from dotenv import dotenv_values

from driver import Hermes
from orchestrator.engines.docker.endpoint import find_endpoint
from standins import _StandIn


class Provider(_StandIn):
    """provider.py says what it does."""

    program = "provider"
    port = 8000
    tokens_a_call = 10_000

    def source(self):
        return Path(__file__).with_name("provider.py").read_text()

    @property
    def base_url(self):
        return f"http://{self.name}:{self.port}/v1"

    def accept(self, key, **rule):
        self._ask("/keys", {key: rule})

    def calls(self, containing=""):
        return [call for call in self._ask("/calls") if containing in call["body"]]


class Relayed(Hermes):
    def __init__(self, folder, provider):
        super().__init__(folder, find_endpoint().url)
        self.provider = provider
        self.join(provider)
        self._shells = []

    @property
    def relay(self):
        return f"hermesctl-{self.runtime.id}.relay"

    def add_key(self, key, name="custom", **rule):
        self.provider.accept(key, **rule)
        return self.ok("keys", "add", name, "--base-url", self.provider.base_url, "--stdin", stdin=key)

    def keyless(self, name, model="gpt-4o"):
        self.create(name, "--model", model, "--base-url", self.provider.base_url)

    def hold_open(self, *names):
        """Keep a shell in each profile, for `post`. It has the network and the key, but no agent."""
        for name in names:
            self._shells.append(shell := self.spawn("shell", name, "--", "sh", "-c", "echo open; exec cat"))
            assert shell.stdout.readline() == "open\n", shell.stderr.read()

    def remove_containers(self):
        for shell in self._shells:
            shell.communicate()
        super().remove_containers()

    def virtual_key(self, name):
        return dotenv_values(self.data(name).with_name("managed") / ".env")["HERMESCTL_RELAY_API_KEY"]

    def curl(self, name, *arguments):
        """From inside the profile's container."""
        command = ["docker", "exec", self.container(name), "curl", "-s", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True)

    def post(self, name, text="hello", path="chat/completions", *, key=None, seconds=60, **fields):
        """A call to the relay as the agent's shell could make it. The status, text and curl's exit code."""
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}], **fields}
        done = self.curl(
            *(name, f"http://hermesctl-relay:8790/v1/{path}", "-d", json.dumps(body), "-m", seconds),
            *("-H", f"Authorization: Bearer {key or self.virtual_key(name)}", "-i", "-w", "%{http_code}"),
        )
        return int(done.stdout[-3:]), done.stdout[:-3], done.returncode

    def tasks(self, *goals, head=""):
        listed = "".join(f"[[task]]\ngoal = {json.dumps(goal)}\ndone_when = 'Done.'\n" for goal in goals)
        (self.folder / "tasks.toml").write_text(
            f"context = 'A test.'\ntoolsets = ['terminal']\n{head}\n{listed}"
        )
        return self.folder / "tasks.toml"


@pytest.fixture
def provider_class():
    return Provider


@pytest.fixture
def provider(engine):
    with Provider() as server:
        yield server


@pytest.fixture
def relayed(tmp_path, provider):
    """The command on the real engine. Its agents reach the provider and nothing else."""
    driver = Relayed(tmp_path, provider)
    yield driver
    driver.remove_containers()
