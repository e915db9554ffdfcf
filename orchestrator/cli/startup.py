"""The steps that come before every command."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.cli.prompts import require_utf8
from orchestrator.errors import HermesError
from orchestrator.files.text import expand_user
from orchestrator.host.supervision import replace_outdated_supervisor
from orchestrator.machine import Machine

log = logging.getLogger(__name__)


def prepare_and_call(
    function: Callable[..., int | None], options: dict[str, Any], machine: Machine | None
) -> int:
    """Call a command's function, and return its exit code.

    First it refuses options that are not UTF-8, expands ~ in paths, and replaces a supervisor of another
    release, except for a dry run or `service run`.
    """
    machine = machine or Machine()
    if "arguments" not in options:  # those are the agent's
        require_utf8(options)
    if function.__name__ != "run_supervisor" and not options.get("dry_run"):
        try:
            replace_outdated_supervisor(machine)
        except (HermesError, OSError) as error:  # such as a full disk, which must not stop the command
            log.warning("the supervisor may be of another release, and was not replaced: %s", error)
    # The shell leaves the ~ of --to=~/work alone.
    paths = {key: expand_user(value) for key, value in options.items() if isinstance(value, Path)}
    return function(machine, **options | paths) or 0
