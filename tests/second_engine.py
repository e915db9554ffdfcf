"""A Docker engine of a test's own, which it may restart, in a network namespace with no route out."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from driver import Hermes
from orchestrator.images.build import helper_image
from orchestrator.images.recipe import Recipe
from standins import eventually

_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class SecondEngine:
    """`with SecondEngine() as second:` gives a running engine that has the agent image."""

    def __init__(self, settings=None):
        """`settings` are those of daemon.json."""
        self._settings = settings or {}

    def __enter__(self):
        if os.geteuid() != 0 or not shutil.which("dockerd", path=_PATH):
            pytest.skip("a second engine needs root and dockerd")
        # Not pytest's folder: a socket's path must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="engine-"))
        self.url = f"unix://{self.folder}/docker.sock"
        self._daemon, self._drivers, self._guests = None, [], []
        self._namespace = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        try:
            assert self._namespace.stdout.readline(), "this machine allows no network namespace"
            self.prefix = ["nsenter", f"--net=/proc/{self._namespace.pid}/ns/net"]
            self.run("ip", "link", "set", "lo", "up")
            (self.folder / "daemon.json").write_text(json.dumps(self._settings))
            self.start()
            with subprocess.Popen(
                ["docker", "save", Recipe().name, helper_image()], stdout=subprocess.PIPE
            ) as saved:
                subprocess.run(["docker", "-H", self.url, "load", "--quiet"], stdin=saved.stdout, check=True)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for driver in self._drivers:
            driver.kill_supervisor()
        for guest in self._guests:
            guest.kill()
            guest.wait()
        if self._daemon and (left := self.docker("ps", "--all", "--quiet", check=False).split()):
            self.docker("rm", "--force", *left)
        self.stop()
        self._namespace.communicate()
        # The daemon leaves the host's namespace mounted here.
        subprocess.run(["umount", self.folder / "run/netns/default"], capture_output=True)
        shutil.rmtree(self.folder)

    def start(self):
        options = {
            "host": self.url,
            "config-file": self.folder / "daemon.json",
            "data-root": self.folder / "data",
            "exec-root": self.folder / "run",
            "pidfile": self.folder / "pid",
            "containerd-namespace": self.folder.name.replace("_", "x"),
            "containerd-plugins-namespace": f"{self.folder.name.replace('_', 'x')}-plugins",
        }
        with (self.folder / "log").open("a") as log:
            flags = (f"--{name}={value}" for name, value in options.items())
            self._daemon = subprocess.Popen(
                [*self.prefix, "dockerd", *flags], env={"PATH": _PATH}, stdout=log, stderr=log
            )

        def answers():
            assert self._daemon.poll() is None, (self.folder / "log").read_text()[-2000:]
            return self.docker("version", "--format={{.Server.Version}}", check=False)

        eventually(answers, 120, pause=0.5)

    def stop(self):
        if self._daemon:
            self._daemon.terminate()
            self._daemon.wait(120)
            self._daemon = None

    def hermes(self, folder):
        """The real command, on this engine and inside its namespace."""
        driver = Hermes(folder, self.url)
        driver.prefix = self.prefix
        self._drivers.append(driver)
        return driver

    def docker(self, *arguments, check=True):
        return self.run("docker", "-H", self.url, *arguments, check=check)

    def run(self, *command, check=True):
        """What a command prints on this engine's host."""
        done = subprocess.run(
            [*self.prefix, *map(str, command)], env={"PATH": _PATH}, capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def serve(self, *command, **env):
        """Keeps a program running on this engine's host, and returns its pid."""
        self._guests.append(subprocess.Popen([*self.prefix, *map(str, command)], env={"PATH": _PATH, **env}))
        return self._guests[-1].pid
