import subprocess

import pytest
import tomli_w

from driver import plant
from fake.subagents import add_a_line


@pytest.fixture
def project(tmp_path):
    return plant(tmp_path / "project", {"app.py": "old\n"})


@pytest.fixture
def tasks(tmp_path, project):
    """tasks("a", {"id": "b", "check": ...}) writes a task file. Each task's goal is its id."""

    def write(*tasks, name="tasks.toml"):
        tables = [{"id": task} if isinstance(task, str) else task for task in tasks]
        complete = [{"goal": table["id"], "done_when": "It is done.", **table} for table in tables]
        content = {"context": "Background.", "profile": "coder", "workspace": str(project), "task": complete}
        (tmp_path / name).write_text(tomli_w.dumps(content))
        return tmp_path / name

    return write


@pytest.fixture
def coder(fake):
    fake.create("coder")
    return fake


@pytest.fixture
def chain(coder, tasks):
    """A run in which `a`, and `b` that needs it, have succeeded."""
    coder.engine.subagent = add_a_line
    coder.ok("fanout", tasks("a", {"id": "b", "needs": ["a"]}))
    return coder


@pytest.fixture
def git(project):
    """Makes the project a checkout. git("log") is what that prints there."""

    def run(*arguments):
        return subprocess.run(
            ["git", *arguments], cwd=project, check=True, capture_output=True, text=True
        ).stdout

    run("init", "-b", "main")
    run("config", "user.name", "Ada")
    run("config", "user.email", "ada@example.org")
    run("add", ".")
    run("commit", "-m", "Start")
    return run
