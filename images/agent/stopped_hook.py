"""Written by hermesctl. While the profile is down, it keeps a gateway from starting any bot or scheduled job.

A newer agent's `chat` starts a whole gateway to talk to. A gateway loads its hooks before it connects
anything, which is not so of its provider plugins. Anywhere but in a stopped profile this does nothing.
"""

import os
import sys
from importlib import import_module
from threading import Event
from typing import Any

_LOCAL = ("api_server", "local")


def handle(event: str, context: object) -> None:
    """The agent requires this of a hook."""


def _hold_bots(runner: Any) -> None:
    create = runner._create_adapter

    def create_if_local(self: Any, platform: Any, *arguments: Any, **options: Any) -> Any:
        return create(self, platform, *arguments, **options) if platform.value in _LOCAL else None

    runner._create_adapter = create_if_local


def _hold_jobs(scheduler: Any) -> None:
    def wait(self: Any, stop_event: Event, *_: object, **__: object) -> None:
        stop_event.wait()

    scheduler.start = wait


if os.environ.get("HERMESCTL_STOPPED"):
    try:
        _hold_bots(import_module("gateway.run").GatewayRunner)
        _hold_jobs(import_module("cron.scheduler_provider").InProcessCronScheduler)
    except Exception as error:  # the agent would log it, and go on
        print(f"This agent needs its profile up: run `hermes up` first. ({error})", file=sys.stderr)
        os._exit(1)
