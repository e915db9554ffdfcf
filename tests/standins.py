"""The scripted model and the stand-ins for Telegram and a login, each in a container of its own.

An agent reaches one at its `base_url` once its `name` is listed in `[network] services`.
"""

import json
import os
import time
import uuid
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote

from orchestrator import bundled
from orchestrator.engines.docker.endpoint import find_endpoint
from orchestrator.images.build import helper_image

# Ryuk, the clean-up container of testcontainers, would have to come from a registry.
os.environ["TESTCONTAINERS_RYUK_DISABLED"] = "true"


def say(text, **options):
    """Options of any step: delay (seconds) and tokens (reported prompt tokens)."""
    return {"say": text, **options}


def call(tool, /, **arguments):
    """Every keyword is an argument of the tool. For a slow call: `call(...) | {"delay": 2}`."""
    return {"call": tool, "arguments": arguments}


def fail(status, *, then=None, **options):
    """`fail(429, times=2, retry_after=1, then=say("done"))` fails twice and then answers."""
    return {**(then or {}), "status": status, **options}


def empty(**options):
    return {"empty": True, **options}


def eventually(probe, seconds=60, pause=0.1):
    """The first true value that the probe gives."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"nothing came within {seconds} s"
        time.sleep(pause)
    return value


class _StandIn:
    program: str
    port: int

    def __init__(self):
        self.name = f"hermesctl-test-{self.program}-{uuid.uuid4().hex[:8]}"

    def source(self):
        return (bundled.IMAGES / "rehearsal" / f"{self.program}.py").read_text()

    def __enter__(self):
        from testcontainers.core.container import DockerContainer

        self._container = DockerContainer(
            helper_image(),
            docker_client_kw={"environment": {"DOCKER_HOST": find_endpoint().url}},
            name=self.name,
            command=["python3", "-c", self.source()],
        ).with_kwargs(
            init=True, labels={"hermesctl.test": "1"}, user="65534", read_only=True, cap_drop=["ALL"]
        )
        self._container.ports[f"{self.port}/tcp"] = ("127.0.0.1", None)
        try:
            self._container.start()
            eventually(self._answers)
        except BaseException:
            self._container.stop()
            raise
        return self

    def __exit__(self, *_):
        self._container.stop()

    @property
    def host_port(self):
        """Looked up each time: the engine may publish another when the container joins a network."""
        container = self._container.get_wrapped_container()
        container.reload()
        assert container.status == "running", container.logs().decode()
        return int(container.ports[f"{self.port}/tcp"][0]["HostPort"])

    def _answers(self, path="/"):
        try:
            return self._exchange(path)
        except (OSError, HTTPException):
            return None

    def _exchange(self, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.host_port, timeout=30)
        try:
            method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    def _ask(self, path, body=None):
        # Rootless Podman resets a published port for a moment whenever its container joins a network.
        status, answer = (
            eventually(lambda: self._answers(path)) if body is None else self._exchange(path, body)
        )
        assert status == 200, answer
        return answer


class ModelServer(_StandIn):
    program = "model"
    port = 8000

    @property
    def base_url(self):
        return f"http://{self.name}:{self.port}/v1"

    def script(self, when, *steps, system=None):
        """A step is a dict, or text to say. images/rehearsal/model.py has the rules."""
        steps = [say(step) if isinstance(step, str) else step for step in steps]
        self.load([{"when": when, "system": system, "steps": steps}])

    def load(self, rules):
        self._ask("/script", rules)

    def requests(self, containing=None):
        """Chat calls with that text in some message: dicts of body, authorization, started, ended, status."""
        return self._ask(f"/requests?containing={quote(containing or '')}")

    def peak(self, containing=None):
        """The most chat calls that were open at once."""
        return self._ask(f"/stats?containing={quote(containing or '')}")["peak"]


class ReusableModelServer(ModelServer):
    """Serves one test after another, which saves each the start of a container."""

    _MAIN = """
class Forgetful(Handler):
    def do_GET(self):
        if self.path != "/forget":
            return super().do_GET()
        self.server.script, self.server.calls, self.server.thinking = Script(), [], {}
        self._json(200, {})

with Server(("0.0.0.0", PORT)) as server:
    server.RequestHandlerClass = Forgetful
    server.serve_forever()
"""

    def source(self):
        return f"__name__ = 'model'\n{super().source()}{self._MAIN}"

    def forget(self):
        """Drop the script and the calls."""
        self._ask("/forget")


class TelegramServer(_StandIn):
    program = "telegram"
    port = 8081

    @property
    def base_url(self):
        return f"http://{self.name}:{self.port}/bot"

    def send(self, token, user_id, text):
        self._ask(f"/control/{token}/send", {"user_id": user_id, "text": text})

    def sent(self, token):
        """The bot's messages in order, edits applied: dicts of chat_id and text."""
        return self._ask(f"/control/{token}/sent")["result"]

    def revoke(self, token, on=True):
        self._ask(f"/control/{token}/revoke", {"on": on})

    def conflict(self, token, on=True):
        self._ask(f"/control/{token}/conflict", {"on": on})


class LoginServer(_StandIn):
    program = "login"
    port = 8002

    @property
    def base_url(self):
        return f"http://{self.name}:{self.port}"

    def state(self, **changes):
        """Make the changes, and return the state. images/rehearsal/login.py has its keys."""
        return self._ask("/state", changes)
