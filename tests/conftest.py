import gc
import os
import signal
import subprocess
from contextlib import closing

import pytest
from hypothesis import settings

import forked
from driver import Hermes
from fake.command import FakeHermes
from inbox import inbox  # noqa: F401
from orchestrator.engines.docker.endpoint import find_endpoint
from orchestrator.engines.docker.engine import open_engine
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.images.build import ensure_helper_image, ensure_image
from orchestrator.images.recipe import Recipe
from standins import ModelServer, ReusableModelServer, TelegramServer

# A shell starts a background job with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "chromium" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
        if "engine" in item.fixturenames and not item.get_closest_marker("fake"):
            item.add_marker(pytest.mark.engine)
        if "gateway" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("gateway"))
    # The long tests go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: not item.get_closest_marker("engine"))


def pytest_collection_finish():
    forked.start_server()
    # Keep the collector off all that is loaded by now, as the command's own `main` does.
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def engine():
    try:
        found = open_engine()
    except EngineUnavailable as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(error.what)
    ensure_image(found, Recipe().name)
    ensure_helper_image(found)
    return found


@pytest.fixture
def hermes(tmp_path):
    """The command on a machine where no engine answers."""
    return Hermes(tmp_path, f"unix://{tmp_path}/no-engine.sock")


@pytest.fixture
def fake(tmp_path):
    """The command in this process, on an engine in memory and a clock that does not wait."""
    with closing(FakeHermes(tmp_path)) as driver:
        yield driver


@pytest.fixture(scope="session")
def reusable_model(engine):
    with ReusableModelServer() as server:
        yield server


@pytest.fixture
def model(reusable_model):
    """The scripted model, with no script and no calls yet."""
    reusable_model.forget()
    return reusable_model


@pytest.fixture
def live(tmp_path, engine, model):
    """The command on the real engine. Its agents reach the scripted model and nothing else."""
    driver = Hermes(tmp_path, find_endpoint().url)
    driver.join(model)
    yield driver
    driver.remove_containers()


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, engine):
    """The command, with the real agent of `coder` running. Tests share it, and leave it running as it was."""
    driver = Hermes(tmp_path_factory.mktemp("gateway"), find_endpoint().url)
    driver.env |= {"CALLERS_SECRET": "caller-canary", "TZ": "Asia/Tokyo"}
    with ModelServer() as server:
        try:
            driver.join(server)
            driver.create("coder", model=server)
            driver.ok("profile", "use", "coder")
            driver.ok("up")
            yield driver
        finally:
            driver.remove_containers()


@pytest.fixture
def telegram(live):
    with TelegramServer() as server:
        live.join(server)
        yield server


@pytest.fixture
def mount(tmp_path):
    """Mounts a file system for the length of a test: mount(folder, "-t", "tmpfs", "tmpfs")."""
    mounted = []

    def attach(folder, *arguments):
        folder.mkdir(parents=True, exist_ok=True)
        if subprocess.run(["mount", *map(str, arguments), folder], capture_output=True).returncode:
            pytest.skip("this user may not mount file systems")
        mounted.append(folder)
        return folder

    yield attach
    for folder in reversed(mounted):
        subprocess.run(["umount", "--lazy", folder], check=True)
