"""Runs on the fake engine, for the console to show."""

import pytest

from fake.conftest import coder, git, project, tasks  # noqa: F401
from orchestrator.runs.folder import find_run


@pytest.fixture
def ran(coder, tasks):  # noqa: F811
    """ran(subagent, "a", "b") runs these tasks to their end, by default one called a, and returns the run."""

    def run(subagent, *names):
        coder.engine.subagent = subagent
        coder.run("fanout", tasks(*names or ["a"]))
        return find_run(coder.store, "last")

    return run
