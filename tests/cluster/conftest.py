import pytest
import tomli_w

from cluster.namespaces import ModelPod, Namespace
from driver import Hermes


@pytest.fixture
def namespace():
    with Namespace() as made:
        yield made


@pytest.fixture
def scripted(namespace):
    with ModelPod(namespace) as server:
        yield server


@pytest.fixture
def operator(tmp_path, namespace, scripted):
    """operator("ann") is the command on that person's machine, which has a kubeconfig and no Docker."""
    drivers = []

    def make(name):
        drivers.append(driver := Hermes(tmp_path / name, f"unix://{tmp_path}/no-engine.sock"))
        driver.env["KUBECONFIG"] = str(namespace.kubeconfig)
        driver.settings(engine=namespace.settings)
        driver.join(scripted)
        return driver

    yield make
    for driver in drivers:
        driver.kill_supervisor()


@pytest.fixture
def ann(operator):
    return operator("ann")


@pytest.fixture
def tasks(tmp_path):
    def write(name, goals, each=(), **top):
        tables = [{"goal": goal, "done_when": "It is done.", **dict(each)} for goal in goals]
        (tmp_path / name).write_text(tomli_w.dumps({"context": "Background.", **top, "task": tables}))
        return tmp_path / name

    return write
