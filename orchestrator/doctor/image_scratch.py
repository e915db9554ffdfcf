"""The scratch store of `image check`: one profile on the image, and the script of its model."""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.files import atomic, locks
from orchestrator.gateways import lifecycle
from orchestrator.gateways.rehearsal import MODEL, rehearsal
from orchestrator.host.supervision import supervisor_pid
from orchestrator.profiles.create import create_profile
from orchestrator.profiles.spec import ProfileSpec
from orchestrator.relay.container import remove_relay
from orchestrator.relay.keys import add_keys
from orchestrator.runs.context import sweep
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

PROFILE = "check"
_PORTS = range(20_000, 32_000)  # apart from the user's profiles, and below the ephemeral ports
SECONDS = 90
TOKENS = 1234
_KEY = "opens-the-scripted-model-only"
ANSWER = "It works."
RULE = "Every answer names the project."
_DELEGATED = {
    "goal": "[delegated]",
    "context": "This is a check of an image.",
    "done_when": "You have answered.",
}
_FILE = {"path": "/workspace/made.txt", "content": ANSWER}
_SCRIPT: dict[str, list[dict[str, Any]]] = {
    "[chat]": [{"say": ANSWER}],
    "[cron]": [{"say": ANSWER}],
    "[write]": [
        {"call": "write_file", "arguments": _FILE, "tokens": TOKENS},
        {"say": ANSWER, "tokens": TOKENS},
    ],
    "[fallback]": [{"status": 400, "times": 1, "say": ANSWER}],
    "[refused]": [{"status": 401}],
    "[throttled]": [{"refuse": "too-large", "times": 1, "say": ANSWER}],  # the relay waits out other 429s
    "[delegated]": [{"say": ANSWER}],
    "[delegate]": [
        {"call": "*start_tasks", "arguments": {"tasks": [_DELEGATED]}},
        {"call": "*wait_for_run", "arguments": {"run": r"{match:(\d{8}-\d{6}-\w+)}", "seconds": SECONDS}},
        {"say": "{tool_result}"},
    ],
}  # fmt: skip


def eventually(has_happened: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + SECONDS
    while not has_happened() and time.monotonic() < deadline:
        time.sleep(0.2)
    return has_happened()


@contextmanager
def scratch_store(store: Store, runtime: Runtime, image: str) -> Iterator[tuple[Store, Runtime]]:
    """Make a store with one profile on the image. It has a fixed place, so a killed check is cleared up."""
    root = store.root / "image-check"
    rules: list[dict[str, Any]] = [{"when": when, "steps": steps} for when, steps in _SCRIPT.items()]
    rules.append({"when": "[context]", "system": RULE, "steps": [{"say": ANSWER}]})
    with locks.holding(atomic.make_private_folder(store.locks_dir) / root.name):
        _clear(root, runtime)
        atomic.make_private_folder(root)
        network = {"pool": store.settings.network.pool, "first_port": random.choice(_PORTS)}
        try:
            with rehearsal(root, json.dumps(rules), _KEY, **network) as model:
                scratch = Store(root)
                scratch_runtime = runtime.for_store(scratch)
                # Only the relay has the key, so an agent whose calls go around it gets no answer.
                add_keys(scratch, scratch_runtime, "custom", model.base_url, [_KEY])
                spec = ProfileSpec.given(model=MODEL, base_url=model.base_url, image=image)
                create_profile(scratch, scratch_runtime, PROFILE, spec)
                yield scratch, scratch_runtime
        finally:
            _clear(root, runtime)


def _clear(root: Path, runtime: Runtime) -> None:
    scratch = Store(root)
    runtime = runtime.for_store(scratch)
    if scratch.exists(PROFILE):
        scratch.profile(PROFILE).wanted_marker.unlink(missing_ok=True)
        lifecycle.remove_container(scratch, runtime, PROFILE, None)
        eventually(lambda: supervisor_pid(scratch) is None)
        sweep(scratch, runtime)
        remove_relay(runtime)
    atomic.remove_tree(scratch.root)
