"""Runs the real command on a store and a home folder of its own."""

import json
import os
import random
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import tomli_w
from dotenv import dotenv_values
from platformdirs import user_cache_path

import forked
from orchestrator.app import App
from orchestrator.host.supervision import supervisor_pid
from orchestrator.runs.folder import list_runs
from standins import eventually

PROGRAM = Path(sys.executable).with_name("hermes")
AGENT_PYTHON = "/opt/hermes/bin/python"
"""In our default image."""
MODEL_KEY = "sk-test-model-key-0123456789abcdef"
PRINT_KEY = f"printf 'LLM_API_KEY=%s%s\\n' {MODEL_KEY[:9]} {MODEL_KEY[9:]}"
"""A command by which a subagent, which is given no key, has come by its profile's all the same."""
NOWHERE = ("--model", "any", "--base-url", "http://model.invalid/v1")
"""For a profile that must count as healthy, and is asked nothing."""
needs_two_slots = pytest.mark.xdist_group("two-slots")
"""All tests share the engine's three slots. Those whose subagents must work at once take turns."""


def bot_token(bot_id):
    return f"{bot_id}:AAH{'t0ken' * 6}{bot_id}"


def docker(*arguments, check=True):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout.strip()


def has_ended(pid):
    """A process shows as a zombie once its first thread has ended, while the others still hold its locks."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    return True


def kill(pid):
    """Return only when the process has let go of its locks and ports."""
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).kill()
    eventually(lambda: has_ended(pid), pause=0.01)


class Hermes:
    def __init__(self, folder, docker_host):
        self.folder = folder
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        self.root = folder / "store"
        self.prefix = []
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "HERMESCTL_HOME": str(self.root),
            "DOCKER_HOST": docker_host,
            "TZ": "UTC",
            "XDG_CACHE_HOME": str(user_cache_path()),  # so that each image is probed once, not once a test
        }
        self._settings = {}
        # Below the ephemeral range, and apart from the tests that run beside this one.
        self.first_port = random.SystemRandom().randrange(10_000, 32_000)
        self.settings(network={"first_port": self.first_port, "egress": "none"})

    @property
    def app(self):
        return App(self.root)

    @property
    def store(self):
        return self.app.store

    @property
    def runtime(self):
        return self.app.runtime

    def settings(self, **tables):
        for name, table in tables.items():
            self._settings.setdefault(name, {}).update(table)
        self.root.mkdir(mode=0o700, exist_ok=True)
        (self.root / "settings.toml").write_text(tomli_w.dumps(self._settings))

    def join(self, service):
        self.settings(network={"services": [*self._settings["network"].get("services", ()), service.name]})

    def spawn(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"env": self.env, "cwd": self.folder, "text": True, **pipes, **options}
        return subprocess.Popen([*self.prefix, PROGRAM, *map(str, arguments)], **options)

    def run(self, *arguments, stdin="", **options):
        if self.prefix or options:
            process = self.spawn(*arguments, **options)
            stdout, stderr = process.communicate(stdin)
            code = process.returncode
        else:
            code, stdout, stderr = self._execute(list(map(str, arguments)), stdin)
        assert not stderr.startswith("Traceback") and "\nTraceback" not in stderr, stderr  # noqa: PT018
        assert "error: unexpected" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def _execute(self, arguments, stdin):
        return forked.run([str(PROGRAM), *arguments], self.env, self.folder, stdin)

    def ok(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def refused(self, *arguments, code=1, **options):
        """What it said on stderr."""
        done = self.run(*arguments, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr

    def json(self, *arguments, code=0, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    def create(self, name, *arguments, model=None, relayed=False, **options):
        """With a model server, the profile uses it. A key stays in its .env, unless `relayed`."""
        if model:
            arguments += ("--model", "scripted", "--base-url", model.base_url, "--api-key-stdin")
            options["stdin"] = f"{MODEL_KEY}\n"
        if "--api-key-stdin" in arguments and not relayed:
            arguments += ("--key-in-profile",)
        return self.ok("profile", "create", name, *arguments, **options)

    def give_bot(self, name, token, telegram, user=42):
        self.ok("profile", "set", name, "--bot-token-stdin", "--allowed-users", user, stdin=token)
        self.append(
            name, "config.yaml", f"platforms:\n  telegram:\n    extra: {{base_url: '{telegram.base_url}'}}"
        )
        self.append(name, ".env", "HERMES_TELEGRAM_DISABLE_FALLBACK_IPS=1")

    def show(self, name):
        return self.json("profile", "show", name)

    def names(self):
        return [row["name"] for row in self.json("profile", "list")]

    def data(self, name):
        return self.root / "profiles" / name / "data"

    def workspace(self, name):
        return self.root / "profiles" / name / "workspace"

    def env_of(self, name):
        return dotenv_values(self.data(name) / ".env")

    def append(self, name, file, text):
        with (self.data(name) / file).open("a") as opened:
            opened.write(f"\n{text}\n")

    def container(self, name):
        return self.runtime.container_name(name)

    def containers(self, *filters):
        """The names of this store's containers, in any state. The relay stays, so only a filter finds it."""
        labels = (f"--filter=label={label}" for label in (f"hermesctl.store={self.runtime.id}", *filters))
        names = docker("ps", "--all", "--format={{.Names}}", *labels).split()
        return [name for name in names if filters or not name.endswith(".relay")]

    def networks(self):
        """The names of this store's networks, but for the relay's."""
        ours = f"--filter=label=hermesctl.store={self.runtime.id}"
        names = docker("network", "ls", "--format={{.Name}}", ours).split()
        return [name for name in names if not name.endswith(".relay")]

    def inspect(self, name):
        return json.loads(docker("inspect", "--type=container", self.container(name)))[0]

    def ask(self, name, text):
        """One message to the running agent, through its port."""
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.store.profile(name).config.port}/v1/chat/completions",
            json.dumps({"messages": [{"role": "user", "content": text}]}).encode(),
            {
                "Authorization": f"Bearer {self.env_of(name)['API_SERVER_KEY']}",
                "Content-Type": "application/json",
            },
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=300) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    def kill_supervisor(self):
        if pid := supervisor_pid(self.store):
            kill(pid)

    def kill_workers(self):
        """kill -9 the worker of each run that is going. They outlive the commands that started them."""
        for run in (run for run in list_runs(self.store) if run.events.exists()):
            eventually(lambda run=run: not run.is_live or '"pid"' in run.events.read_text())
            if run.is_live:
                events = map(json.loads, run.events.read_text().splitlines())
                kill(next(event["pid"] for event in events if "pid" in event))

    def remove_containers(self):
        self.kill_workers()
        app = self.app
        self.kill_supervisor()
        for container in app.runtime.engine.containers(app.runtime.labels()):
            app.runtime.engine.remove(container.id)
        app.runtime.engine.remove_networks(app.runtime.labels())
        app.runtime.engine.remove_volumes(app.runtime.labels())
        for image in app.runtime.engine.images(app.runtime.labels()):
            app.runtime.engine.remove_image(image.id)


def plant(root, files):
    """Write {relative path: text or bytes} below a folder."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def tree(root):
    """{relative path: bytes} of every file below a folder."""
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def holds(root, text):
    return [name for name, content in tree(root).items() if text.encode() in content]
