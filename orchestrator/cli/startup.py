"""The steps that come before every command."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.app import App
from orchestrator.cli.prompts import require_utf8
from orchestrator.errors import HermesError
from orchestrator.files.text import expand_user
from orchestrator.host import replace_outdated_supervisor

log = logging.getLogger(__name__)


def prepare_and_call(function: Callable[..., int | None], options: dict[str, Any], app: App | None) -> int:
    """Call a command's function, and return its exit code.

    First it refuses options that are not UTF-8, expands ~ in paths, and replaces a supervisor of another
    release, except for a dry run or `service run`.
    """
    app = app or App()
    if "arguments" not in options:  # those are the agent's
        require_utf8(options)
    if function.__name__ != "run_supervisor" and not options.get("dry_run"):
        try:
            replace_outdated_supervisor(app.store, app.runtime)
        except (HermesError, OSError) as error:  # such as a full disk, which must not stop the command
            log.warning("the supervisor may be of another release, and was not replaced: %s", error)
    # The shell leaves the ~ of --to=~/work alone.
    paths = {key: expand_user(value) for key, value in options.items() if isinstance(value, Path)}
    return function(app, **options | paths) or 0
