"""A store that an earlier release made, and still has at work, goes on under this one.

That release's code comes from the repository's history, so a shallow clone cannot run this.
"""

import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from driver import MODEL_KEY, plant, tree
from orchestrator.host.supervision import installed_release, running_release, supervisor_pid
from standins import call, eventually

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's"),
]
EARLIER = "b460a36"
REPOSITORY = Path(__file__).parents[2]


def install(hermes, code):
    """Put a release's files where commands and the service import them, as an installer does."""
    site = hermes.folder / "site"
    (link := site.with_suffix(".new")).symlink_to(code)
    link.replace(site)
    hermes.env["PYTHONPATH"] = str(site)
    hermes.prefix = ["env"]  # a process of its own, which imports those files


@pytest.fixture
def earlier(live):
    """The command of the earlier release, with a systemctl that does nothing."""
    (code := live.folder / EARLIER).mkdir()
    archive = ("git", "archive", EARLIER, "orchestrator", "images", "profile_templates")
    subprocess.run(["tar", "-xC", code], input=subprocess.check_output(archive, cwd=REPOSITORY), check=True)
    install(live, code)
    programs = plant(live.folder / "bin", {"systemctl": "#!/bin/sh\n"})
    (programs / "systemctl").chmod(0o755)
    live.env["PATH"] = f"{programs}:{live.env['PATH']}"
    return live


@contextmanager
def service_of(hermes, unit):
    """Run a unit's command as systemd would, and yield its pid once it is the supervisor."""
    words = shlex.split(re.search("^ExecStart=(.*)", unit.read_text(), re.M)[1])
    with subprocess.Popen(words, env=hermes.env, cwd="/") as service:
        try:
            eventually(lambda: supervisor_pid(hermes.store) == service.pid)
            yield service.pid
        finally:
            service.terminate()


def started(hermes):
    found = hermes.inspect("coder")
    return found["Id"], found["State"]["StartedAt"], found["State"]["Running"]


def test_a_running_profile_a_service_a_pair_a_continued_run_and_a_snapshot_outlast_an_upgrade(earlier, model):
    hermes, store = earlier, earlier.store
    repo = plant(hermes.folder / "repo", {"README": "Shop\n"})
    model.script("Are you there", "Here.")
    model.script("Write half", call("terminal", command="echo half >half.py"), "Written.")
    model.script("Review the patch", '{"verdict": "approve", "findings": []}')
    for message, word in (("Start the list", "one"), ("Add the second", "two"), ("Add the third", "three")):
        model.script(message, call("terminal", command=f"echo {word} >>list"), f"Added {word}.")
    for name in ("coder", "reviewer"):
        hermes.create(name, model=model, relayed=True)
    hermes.ok("keys", "move", "coder")
    plant(hermes.workspace("coder"), {"notes": "as snapshotted"})
    snapshot = hermes.json("snapshot", "create", "coder")["id"]
    hermes.ok("service", "install")
    unit = Path(hermes.json("service", "status")["path"])

    with service_of(hermes, unit) as service:
        hermes.ok("up", "coder")
        pair = hermes.json("pair", "Write half", "--repo", repo)["run"]
        report = hermes.json("-p", "coder", "run", "Start the list", "--repo", repo)
        run, task = report["run"], report["tasks"][0]["id"]
        hermes.ok("runs", "continue", run, task, "Add the second")
        gateway = started(hermes)
        assert running_release(store) != installed_release()

        install(hermes, REPOSITORY)

        assert hermes.json("ps", "coder")[0]["state"] == "healthy"
        eventually(lambda: (supervisor_pid(store), running_release(store)) == (service, installed_release()))
        status = hermes.json("service", "status")
        assert (status["path"], status["pid"]) == (str(unit), service)

        assert {one["run"] for one in hermes.json("runs", "list")} == {pair, run}
        assert [one["id"] for one in hermes.json("runs", "show", pair)["tasks"]] == ["code-1", "review-1"]
        assert "+two" not in hermes.ok("runs", "diff", run, task, "--version", 1).stdout
        hermes.ok("runs", "continue", run, task, "Add the third")
        assert "Added two." in str(model.requests("Add the third")[0]["body"])
        hermes.ok("runs", "apply", pair)
        hermes.ok("runs", "apply", run)
        assert tree(repo) == {"README": b"Shop\n", "half.py": b"half\n", "list": b"one\ntwo\nthree\n"}

        assert hermes.ok("shell", "coder", "--", "cat", "/workspace/notes").stdout == "as snapshotted"
        assert "Hermes Agent" in hermes.ok("-p", "coder", "version").stdout
        assert hermes.json("usage", "coder")["total"]["calls"] > 0
        hermes.ok("snapshot", "create", "coder")
        assert [one["opened"] for one in hermes.json("snapshot", "verify")] == [True, True]
        assert hermes.ask("coder", "Are you there") == "Here."
        assert started(hermes) == gateway

        # This release shapes the container differently, so `up` may replace it, but only once.
        hermes.ok("up", "coder")
        gateway = started(hermes)
        hermes.ok("up", "coder")
        assert started(hermes) == gateway
        assert hermes.ask("coder", "Are you there") == "Here."
        assert {one["authorization"] for one in model.requests("Are you there")} == {f"Bearer {MODEL_KEY}"}

        hermes.ok("down", "coder")
        plant(hermes.workspace("coder"), {"notes": "changed since"})
        hermes.ok("snapshot", "restore", snapshot, "--yes")
        assert tree(hermes.workspace("coder")) == {"notes": b"as snapshotted"}
