"""Runs the command's real entry point in a fork of a process that has its libraries loaded.

That saves most of the time of a command that needs no engine.
"""

import multiprocessing
import os
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

from orchestrator.cli.entry import main

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["preloaded"])


def start_server():
    with patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parent)):  # it preloads without our sys.path
        forkserver.ensure_running()


def run(argv, env, cwd, stdin):
    """The exit code, stdout and stderr."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_bytes(stdin.encode())
        child = SERVER.Process(target=_become_command, args=(argv, env, cwd, streams))
        child.start()
        child.join()
        return child.exitcode, streams[1].read_text(), streams[2].read_text()


def _become_command(argv, env, cwd, streams):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.stdin, sys.argv = os.fdopen(0), argv
    main()
