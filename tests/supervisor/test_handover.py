"""Upgrades of hermesctl under a running supervisor. Each test has its own copy of the package."""

import shutil
import subprocess
import sys

import psutil
import pytest

from driver import has_ended
from orchestrator import bundled
from orchestrator.app import App
from orchestrator.host.page import note_visit
from orchestrator.host.supervision import ensure_supervisor, lock_file, running_release, supervisor_pid
from standins import eventually

pytestmark = pytest.mark.slow

# All that a handover relies on in another release: its locks, and that it ends at another pid.
OTHER_RELEASE = """
import fcntl, os, pathlib, sys, time
locks = [pathlib.Path(sys.argv[1], name) for name in sys.argv[2:]]
held = [path.open("w") for path in locks]
for file in held:
    fcntl.flock(file, fcntl.LOCK_SH)
    print(os.getpid(), end="", file=file, flush=True)
print("ready", flush=True)
while locks[0].exists() and locks[0].read_text() == str(os.getpid()):
    time.sleep(0.1)
"""
# Work that needs a thread pool after the handover, as a delegated run does.
SLOW_JOB = """
import time
from concurrent.futures import ThreadPoolExecutor
def keep_own_values(app):
    store = app.store
    (store.root / "begun").touch()
    while not (store.root / "go-on").exists():
        time.sleep(0.1)
    with ThreadPoolExecutor() as pool:
        pool.submit((store.root / "finished").touch)
"""


@pytest.fixture
def package(hermes):
    """The installed package, which the test may overwrite."""
    site = hermes.folder / "site"
    hermes.env["PYTHONPATH"] = str(site)
    hermes.prefix = ["env"]  # a process of its own, which imports the copy
    shutil.copytree(bundled.TEMPLATES, site / "profile_templates")
    (site / "images").symlink_to(bundled.IMAGES)
    return shutil.copytree(bundled.PACKAGE, site / "orchestrator")


@pytest.fixture(autouse=True)
def needed(hermes):
    note_visit(hermes.store)
    yield
    hermes.kill_supervisor()


@pytest.fixture
def other_release(hermes):
    """Starts a supervisor of another release, which holds these files of the store."""
    started = []

    def start(*files):
        hermes.store.locks_dir.mkdir(exist_ok=True)
        lock_file(hermes.store).unlink(missing_ok=True)
        program = [sys.executable, "-c", OTHER_RELEASE, hermes.root, "locks/supervisor", *files]
        env = {**hermes.env, "RESTIC_PASSWORD": "theirs"}
        started.append(subprocess.Popen(program, env=env, stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def upgrade(package, code="# a later release"):
    with (package / "supervisor/jobs.py").open("a") as file:
        file.write(f"\n{code}\n")


@pytest.mark.parametrize("words", ["ps", "doctor", "service status", "profile list", "chat"])
def test_any_command_replaces_a_supervisor_of_another_release(hermes, other_release, words):
    old = other_release()

    hermes.run(*words.split())

    assert supervisor_pid(hermes.store) not in (None, old.pid)
    assert old.wait(30) == 0


def test_the_successor_keeps_the_environment_of_the_supervisor(hermes, other_release):
    other_release()

    successor = psutil.Process(hermes.json("service", "status")["pid"])

    assert successor.environ()["RESTIC_PASSWORD"] == "theirs"


def test_a_dry_run_replaces_nothing(hermes, other_release):
    old = other_release()

    hermes.ok("runs", "prune", "--dry-run")

    assert supervisor_pid(hermes.store) == old.pid


def test_a_stale_lock_file_starts_nothing_and_harms_no_process(hermes):
    hermes.store.locks_dir.mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        lock_file(hermes.store).write_text(str(stranger.pid))

        assert not hermes.json("service", "status")["running"]
        assert stranger.poll() is None


def test_a_service_that_comes_back_as_another_installation_is_named_and_left(hermes, other_release):
    old = other_release("locks/service")
    successor = hermes.json("service", "status")["pid"]
    old.wait(30)
    again = other_release("locks/service")

    assert "service install" in hermes.ok("ps").stderr
    assert supervisor_pid(hermes.store) == again.pid
    eventually(lambda: has_ended(successor))


def test_a_supervisor_of_the_installed_release_stays(hermes):
    hermes.ok("page")
    pid = supervisor_pid(hermes.store)

    assert hermes.json("service", "status")["pid"] == pid


def test_a_supervisor_hands_over_by_itself_and_finishes_its_work(hermes, package):
    upgrade(package, SLOW_JOB)
    address = hermes.json("page")
    old = supervisor_pid(hermes.store)
    eventually((hermes.root / "begun").exists)

    shutil.copy(bundled.PACKAGE / "supervisor/jobs.py", package / "supervisor")
    eventually(lambda: supervisor_pid(hermes.store) != old)
    eventually(lambda: not psutil.Process(old).net_connections("tcp"))
    assert hermes.json("page") == address

    (hermes.root / "go-on").touch()
    eventually(lambda: has_ended(old))
    assert (hermes.root / "finished").exists()


def test_a_service_becomes_the_installed_release_and_keeps_its_pid(hermes, package):
    with hermes.spawn("service", "run") as service:
        try:
            old = eventually(lambda: running_release(hermes.store))
            upgrade(package)

            eventually(lambda: running_release(hermes.store) not in (None, old))
            eventually(lambda: supervisor_pid(hermes.store) == service.pid)
            assert hermes.ok("service", "status").stderr == ""
        finally:
            service.terminate()


def test_a_broken_upgrade_leaves_the_supervisor_at_work(hermes, package):
    hermes.create("coder")
    hermes.ok("profile", "set", "coder", "--snapshot-every", "daily")
    hermes.ok("page")
    old = supervisor_pid(hermes.store)

    shutil.rmtree(package / "snapshots")

    eventually(lambda: "did not take over" in (hermes.root / "supervisor.log").read_text())
    eventually(lambda: list(hermes.store.snapshots_dir.glob("coder-*.tar.zst")))
    assert supervisor_pid(hermes.store) == old


def test_the_starter_can_be_passed_in(hermes):
    started = []

    def start(store, lock, env):
        started.append(store.root)
        return 4242

    app = App(hermes.root, start_supervisor=start)
    ensure_supervisor(app.store, app.runtime)

    assert started == [hermes.root]
    assert lock_file(hermes.store).read_text() == "4242"
