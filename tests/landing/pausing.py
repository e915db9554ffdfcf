"""Runs the real command in a fork that can stop before one of its steps, and then go on.

A step is an audit event that starts a program, or that names a path in a watched folder.
"""

import itertools
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import forked
from driver import PROGRAM
from orchestrator.cli.entry import main

OWN_INDEX = "GIT_INDEX_FILE"
"""The last word of a program that is given another index than the user's."""
_FILE_EVENTS = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.chmod")


class Command:
    def __init__(self, hermes, arguments, watched=None, stop_at=None):
        """It stops before the step with the number `stop_at`, counted from 0."""
        descriptor, name = tempfile.mkstemp(dir=hermes.folder, suffix=".log")
        os.close(descriptor)
        self._log, self.steps, self.is_finished = Path(name), [], False
        self._line, theirs = forked.SERVER.Pipe()
        details = (list(map(str, arguments)), hermes.env, hermes.folder, name, watched, stop_at, theirs)
        self._process = forked.SERVER.Process(target=_become_command, args=details, daemon=True)
        self._process.start()
        theirs.close()

    def has_stopped(self):
        """Wait until it has stopped or ended."""
        with suppress(EOFError):
            while step := self._line.recv():
                self.steps.append(step)
            return True
        return False

    def go_on(self, stop_at):
        self._line.send(stop_at)

    def wait_until_idle(self):
        """Wait until it has ended, or does nothing, as when it waits for a lock."""
        with suppress(psutil.NoSuchProcess):
            process, quiet = psutil.Process(self._process.pid), 0
            while quiet < 5 and self._process.is_alive():
                time.sleep(0.005)
                is_busy = any(
                    one.status() != psutil.STATUS_SLEEPING for one in (process, *process.children(True))
                )
                quiet = 0 if is_busy else quiet + 1

    def finish(self):
        """Let it go on. Return its exit code and its output."""
        self.is_finished = True
        with suppress(OSError):
            self.go_on(None)
        with suppress(ConnectionResetError):
            self.has_stopped()
        self._process.join()
        self._line.close()
        return self._process.exitcode, self._log.read_text()


def _become_command(arguments, env, cwd, log, watched, stop_at, line):
    numbers = itertools.count()

    def watch(event, details):
        nonlocal stop_at
        if step := _step(event, details, watched):
            if next(numbers) == stop_at:
                line.send(None)
                stop_at = line.recv()
            line.send(step)

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = [str(PROGRAM), *arguments]
    if watched:
        sys.addaudithook(watch)
    main()


def _step(event, details, watched):
    """The event and its words: a program's arguments, or paths from the watched folder."""
    if event == "subprocess.Popen":
        _, arguments, _, env = details
        return event, *map(os.fsdecode, arguments), *[OWN_INDEX] * (OWN_INDEX in (env or {}))
    if event not in _FILE_EVENTS:
        return None
    paths = [os.fsdecode(one) for one in details[:2] if isinstance(one, str | bytes | os.PathLike)]
    inside = [path.removeprefix(f"{watched}/") for path in paths if path.startswith(f"{watched}/")]
    return (event, *inside) if inside else None
