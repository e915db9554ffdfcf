"""Runs the real command and signals it just before its Nth change to the disk.

Each line of input is [N, signal, arguments]; each line of output is an exit code. Every run is a fork,
so that the libraries are loaded once.
"""

import importlib
import itertools
import json
import os
import sys

from orchestrator.cli.entry import main

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.chmod")
GIT_CHANGES = {"update-index", "update-ref"}
LOADED = ("tomlkit", *(f"orchestrator.cli.{name}" for name in ("parsing", "snapshot_restore", "landing")))


def become_command(step, signal, arguments):
    steps = itertools.count(1)

    def watch(event, details):
        needless = event == "os.mkdir" and os.access(details[0], os.F_OK)
        by_git = event == "subprocess.Popen" and GIT_CHANGES.intersection(details[1])
        if (by_git or (event in CHANGES and not needless)) and next(steps) == step:
            os.kill(os.getpid(), signal)

    for descriptor in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    sys.argv = ["hermes", *arguments]
    sys.addaudithook(watch)
    try:
        main()
    except SystemExit as stop:
        os._exit(stop.code)


if __name__ == "__main__":
    for module in LOADED:
        importlib.import_module(module)
    for line in sys.stdin:
        if not (child := os.fork()):
            become_command(*json.loads(line))
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
