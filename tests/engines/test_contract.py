"""What every engine must do."""

import io
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import psutil
import pytest

from cluster.namespaces import Namespace
from driver import Hermes, docker, plant, tree
from fake.engine import FakeEngine
from orchestrator.engines.process import ChannelReader, capture
from orchestrator.engines.protocol import STDOUT, NameTaken
from orchestrator.engines.spec import PODMAN, STORE_LABEL, ContainerSpec, Mount, Network, Resources
from orchestrator.errors import HermesError
from orchestrator.images.recipe import Recipe
from standins import eventually

ENGINES = [
    pytest.param("fake", marks=pytest.mark.fake),
    pytest.param("docker", marks=pytest.mark.guarantee),  # or Podman, if that is what answers
    pytest.param("kubernetes", marks=pytest.mark.cluster),
]


@pytest.fixture(scope="module", params=ENGINES)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def app(kind, tmp_path_factory):
    driver = Hermes(tmp_path_factory.mktemp("contract"), "")
    if kind != "kubernetes":
        yield driver.app
        return
    with Namespace() as namespace, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(namespace.kubeconfig))
        driver.settings(engine=namespace.settings)
        yield driver.app


@pytest.fixture
def engine(kind, app, request):
    if kind == "fake":
        return FakeEngine()
    docker_engine = request.getfixturevalue("engine")  # it also builds the image that the cluster gets
    return app.runtime.engine if kind == "kubernetes" else docker_engine


@pytest.fixture
def spec(engine):
    name = f"hermesctl-test-{uuid.uuid4().hex[:8]}"
    labels = {STORE_LABEL: name}
    yield ContainerSpec(name, Recipe().name, ("sleep", "600"), "1026:1026", Resources(2**28, 1, 64), labels)
    for container in engine.containers(labels):
        engine.remove(container.id)
    engine.remove_networks(labels)
    engine.remove_volumes(labels)


def test_a_name_has_one_holder_and_is_free_once_that_is_gone(engine, spec):
    other = replace(spec, name=f"{spec.name}-other")
    engine.start(spec)
    engine.start(other)

    with pytest.raises(NameTaken):
        engine.start(spec)
    with pytest.raises(NameTaken):
        engine.rename(other.name, spec.name)
    engine.remove(spec.name)
    engine.rename(other.name, spec.name)

    assert [container.name for container in engine.containers(spec.labels)] == [spec.name]


def test_exec_carries_input_both_outputs_and_the_exit_code_as_the_containers_user(engine, spec):
    engine.start(spec)

    done = capture(
        engine, spec.name, ["sh", "-c", "cat; id -u; touch /x; exit 7"], timeout=60, stdin=b"x" * 10**6
    )

    assert done.exit_code == 7
    assert done.stdout == "x" * 10**6 + "1026\n"
    assert "Read-only file system" in done.stderr


def test_a_command_that_never_ends_is_killed_at_its_deadline_and_its_output_kept(engine, kind, spec):
    engine.start(spec)
    deadline = 0.5 if kind == "fake" else 5  # long enough for the first line

    done = capture(engine, spec.name, ["sh", "-c", "echo one line; sleep 999; exit 0"], timeout=deadline)

    assert done.exit_code is None
    assert done.stdout == "one line\n"
    assert capture(engine, spec.name, ["pgrep", "-fx", "sleep 999"], timeout=60).exit_code == 1


def test_an_attached_container_ends_when_its_caller_hangs_up(engine, spec):
    with closing(engine.attach(replace(spec, command=("cat",)))) as channel:
        channel.send(b"hello\n")
        assert io.BufferedReader(ChannelReader(channel)).readline() == b"hello\n"

    eventually(lambda: engine.find(spec.name) is None)


def test_a_paused_container_is_silent_until_it_is_resumed(engine, spec):
    with closing(engine.attach(replace(spec, command=("cat",)))) as channel, ThreadPoolExecutor() as pool:
        channel.send(b"before")
        assert channel.receive() == (STDOUT, b"before")
        with engine.pause(spec.name):
            channel.send(b"during")
            echo = pool.submit(channel.receive)
            was_paused = not wait([echo], timeout=0.3).done

        assert echo.result(60) == (STDOUT, b"during")
        assert was_paused


@pytest.mark.parametrize("pause", ["engine.pause(name)", "paused_by(engine.exec(name, PAUSE_COMMAND), name)"])
def test_a_paused_container_resumes_when_the_process_that_paused_it_is_killed(engine, kind, app, spec, pause):
    if kind == "fake":
        pytest.skip("the pauser is another process, and the fake engine lives in this one")
    program = (
        "import sys; from orchestrator.app import App\n"
        "from orchestrator.engines.process import PAUSE_COMMAND, paused_by\n"
        "engine, name = App(sys.argv[1]).runtime.engine, sys.argv[2]\n"
        f"with {pause}: print(flush=True); input()"
    )
    with closing(engine.attach(replace(spec, command=("cat",)))) as channel, ThreadPoolExecutor() as pool:
        channel.send(b"before")
        assert channel.receive() == (STDOUT, b"before")
        arguments = [sys.executable, "-c", program, app.store.root, spec.name]
        with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pauser:
            pauser.stdout.readline()
            channel.send(b"during")
            echo = pool.submit(channel.receive)
            was_paused = not wait([echo], timeout=1).done
            for helper in psutil.Process(pauser.pid).children():
                helper.terminate()  # as systemd does to every process of a unit
            pauser.kill()

        assert echo.result(60) == (STDOUT, b"during")
        assert was_paused


def test_owned_folders_come_back_as_the_container_left_them(engine, spec, tmp_path):
    plant(tmp_path, {"data/kept": "kept", "data/gone/file": "gone", "given/note": "$(HOME) $$"})
    mounts = (
        Mount(tmp_path / "data", PurePosixPath("/data"), writable=True, owned=True),
        Mount(tmp_path / "given", PurePosixPath("/given"), owned=True),
    )
    engine.start(replace(spec, mounts=mounts, user=engine.info().user, env={"WORD": "$(HOME) $$"}))
    for line in ("rm -r /data/gone", "cp /given/note /data/new", "ln -s /nowhere /data/link"):
        assert capture(engine, spec.name, line.split(), timeout=60).exit_code == 0
    assert capture(engine, spec.name, ["printenv", "WORD"], timeout=60).stdout == "$(HOME) $$\n"

    engine.sync(spec.name, tmp_path)
    assert tree(tmp_path / "data") == {"kept": b"kept", "new": b"$(HOME) $$"}
    capture(engine, spec.name, ["fallocate", "-l", "30000000", "/data/last"], timeout=60)
    engine.remove(spec.name)
    engine.sync(spec.name, tmp_path)
    engine.discard(spec.name)

    assert (tmp_path / "data/last").read_bytes() == bytes(30_000_000)
    assert (tmp_path / "data/link").readlink() == Path("/nowhere")


def test_a_container_that_cannot_start_leaves_nothing(engine, spec):
    with pytest.raises(HermesError):
        engine.start(replace(spec, user="nobody-of-this-name"))

    assert engine.find(spec.name) is None


def test_there_is_room_for_more_networks_than_the_engines_own_pools_hold(engine, spec):
    for number in range(40):
        engine.prepare_network(Network(f"{spec.name}-{number}", spec.labels, "none", "10.213.0.0/16"))
    assert len(engine.networks(spec.labels)) == 40

    engine.remove_networks(spec.labels)
    assert engine.networks(spec.labels) == []


def test_checking_a_network_names_a_missing_service_and_makes_nothing(engine, spec):
    network = Network(spec.name, spec.labels, "none", "10.213.0.0/16")
    engine.check_network(network)

    with pytest.raises(HermesError, match="no-such-service"):
        engine.check_network(replace(network, services=("no-such-service",)))

    assert engine.networks(spec.labels) == []


def test_a_full_pool_fails_the_check_of_a_new_network_but_not_of_an_existing_one(engine, kind, spec):
    if kind != "docker":
        pytest.skip("only Docker takes subnets from the pool")
    existing = Network(spec.name, spec.labels, "none", "10.213.0.0/16")
    engine.prepare_network(existing)
    taken = docker("network", "inspect", "--format", "{{(index .IPAM.Config 0).Subnet}}", spec.name)

    engine.check_network(replace(existing, pool=taken))

    with pytest.raises(HermesError, match=f"no subnet is free in {taken}"):
        engine.check_network(replace(existing, name=f"{spec.name}-new", pool=taken))


def test_folders_on_disk_are_no_leftovers_while_their_container_runs_and_end_with_it(engine, spec):
    with closing(engine.attach(replace(spec, command=("cat",), on_disk=("/scratch",)))):
        assert engine.volumes(spec.labels) == []
        engine.remove_volumes(spec.labels)
        assert engine.find(spec.name).state == "running"
        engine.remove(spec.name)

    assert engine.volumes(spec.labels) == []


def test_folders_that_outlive_their_container_are_found_and_removed_by_label(engine, kind, spec):
    if kind == "kubernetes":
        pytest.skip("a pod's folders cannot outlive it")
    if engine.info().product == PODMAN:
        pytest.skip("Podman gives an anonymous volume no labels")
    engine.start(replace(spec, on_disk=("/scratch",), restart=True))
    remove_from_outside = engine.remove_from_outside if kind == "fake" else partial(docker, "rm", "--force")
    remove_from_outside(spec.name)

    engine.remove_volumes({STORE_LABEL: f"{spec.name}-other"})
    assert [labels[STORE_LABEL] for labels in engine.volumes(spec.labels)] == [spec.name]

    engine.remove_volumes(spec.labels)
    assert engine.volumes(spec.labels) == []
