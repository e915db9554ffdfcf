"""What a front end works on: a store, and the runtime that has its containers.

An entry point builds one App. The code below the front ends takes the store, the runtime, or both.
"""

from pathlib import Path

from orchestrator.clock import Clock
from orchestrator.engines.protocol import Engine
from orchestrator.runtime import Runtime, Starter, WorkerStarter
from orchestrator.store.store import Store


class App:
    """A store with its runtime. The settings are read, and the engine is opened, at first use."""

    def __init__(
        self,
        root: Path | str | None = None,
        engine: Engine | None = None,
        *,
        clock: Clock | None = None,
        start_supervisor: Starter | None = None,
        start_worker: WorkerStarter | None = None,
    ) -> None:
        self.store = Store(root)
        self.runtime = Runtime(
            self.store, engine, clock=clock, start_supervisor=start_supervisor, start_worker=start_worker
        )

    def reopened(self) -> "App":
        """Return an app that reads the settings anew, and keeps this one's engine."""
        app = App(self.store.root)
        app.runtime = self.runtime.for_store(app.store)
        return app
