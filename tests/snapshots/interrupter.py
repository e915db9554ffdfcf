"""Runs the real command and signals it just before its Nth change to the disk.

Each line of input is [N, signal, arguments], and perhaps a part of the paths whose changes do not count.
Each line of output is [exit code, whether the signal was sent].
Every run is a fork, so that the libraries are loaded once.
"""

import importlib
import itertools
import json
import mmap
import os
import sys
from pathlib import Path

from orchestrator.cli.entry import main

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.chmod")
GIT_CHANGES = {"update-index", "update-ref"}


def become_command(sent, step, signal, arguments, scratch=None):
    steps = itertools.count(1)

    def watch(event, details):
        needless = event == "os.mkdir" and os.access(details[0], os.F_OK)
        if scratch and event in CHANGES:  # a relative name is one of a folder that is being removed
            needless |= scratch in str(details[0]) or not str(details[0]).startswith("/")
        by_git = event == "subprocess.Popen" and GIT_CHANGES.intersection(details[1])
        if (by_git or (event in CHANGES and not needless)) and next(steps) == step:
            sent[0] = True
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
    sys.path.insert(0, str(Path(__file__).parents[1]))
    importlib.import_module("preloaded")
    for line in sys.stdin:
        sent = mmap.mmap(-1, 1)
        if not (child := os.fork()):
            become_command(sent, *json.loads(line))
        os.write(1, b"[%d, %d]\n" % (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), sent[0]))
