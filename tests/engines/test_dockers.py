"""Dockers that we cannot run, from the replies that their sources and bug reports show."""

import io
import json
import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pytest

from driver import plant
from orchestrator.engines.docker.engine import info_from, open_engine
from orchestrator.engines.protocol import PullFailed
from orchestrator.engines.spec import ContainerSpec, Mount, Network, Resources
from orchestrator.errors import HermesError, Unsupported

pytestmark = pytest.mark.filterwarnings("ignore:docker-credential-not-installed")

SPEC = ContainerSpec("agent", "image", ("true",), "1:1", Resources(2**28, 1, 64), {})
NETWORK = Network("hermesctl-net", {}, "none", "10.213.0.0/16")
DESKTOP = {"OperatingSystem": "Docker Desktop"}


def test_a_closed_network_that_draws_a_warning_is_removed_and_refused(scripted):
    scripted.on("POST /networks/create", {"Id": "n1", "Warning": "option inhibit_ipv4 was ignored"})

    with pytest.raises(Unsupported, match="cannot close a network"):
        open_engine().prepare_network(NETWORK)

    assert scripted.sent("DELETE /networks/n1")


def test_a_limit_that_the_engine_discards_is_named_once(scripted, caplog):
    warning = "Your kernel does not support memory limit capabilities. Limitation discarded."
    scripted.on("POST /containers/create", {"Id": "c1", "Warnings": [warning]})
    engine = open_engine()

    engine.start(SPEC)
    engine.start(SPEC)

    assert caplog.text.count(warning) == 1


@pytest.mark.parametrize(
    "reply",
    [
        (500, "toomanyrequests: You have reached your pull rate limit."),
        {"errorDetail": {"message": "toomanyrequests: You have reached your pull rate limit."}},
    ],
)
def test_a_failed_pull_has_the_registrys_reason(scripted, reply):
    scripted.on("POST /images/create", reply)

    with pytest.raises(PullFailed, match=r"(?s)pull rate limit.*docker login"):
        open_engine().pull("python:3")


@pytest.fixture
def missing_login_helper(scripted):
    config = {"credsStore": "not-installed", "auths": {"https://index.docker.io/v1/": {}}}
    plant(Path(os.environ["DOCKER_CONFIG"]), {"config.json": json.dumps(config)})


@pytest.mark.usefixtures("missing_login_helper")
def test_a_pull_goes_on_without_a_login_whose_helper_is_missing(scripted, caplog):
    open_engine().pull("python:3")

    assert scripted.sent("POST /images/create")
    assert "without a login" in caplog.text


@pytest.mark.usefixtures("missing_login_helper")
def test_a_build_needs_no_login_helper_and_fails_by_the_newer_key_alone(scripted):
    scripted.on("POST /build", {"errorDetail": {"message": "exit code 100"}})

    with pytest.raises(HermesError, match=r"(?s)did not build.*exit code 100"):
        open_engine().build(io.BytesIO(b"context"), "image", arguments={}, labels={}, progress=print)


def test_docker_from_a_snap_is_refused_by_name(scripted):
    snap = {"DockerRootDir": "/var/snap/docker/common/var-lib-docker", "SecurityOptions": ["name=apparmor"]}
    scripted.on("GET /info", snap)

    with pytest.raises(Unsupported, match="from a snap"):
        open_engine().start(SPEC)

    assert not scripted.sent("POST /containers/create")


def test_a_mount_that_docker_desktop_reports_as_a_hash_has_its_host_path(scripted):
    mount = Mount(Path("/home/al/notes"), PurePosixPath("/mnt/notes"))
    scripted.on("GET /info", DESKTOP)
    scripted.on("POST /containers/create", {"Id": "c1"})
    open_engine().start(replace(SPEC, mounts=(mount,)))
    (request,) = scripted.sent("POST /containers/create")
    hashed = "/run/desktop/mnt/host/wsl/docker-desktop-bind-mounts/Ubuntu/3f9c"
    row = {"Id": "c1", "Names": ["/agent"], "State": "running", "ImageID": "i", "Labels": request["Labels"]}
    row["Mounts"] = [{"Type": "bind", "Source": hashed, "Destination": "/mnt/notes", "RW": False}]
    scripted.on("GET /containers/json", [row])

    assert open_engine().find("agent").mounts == (mount,)


@pytest.mark.parametrize(
    ("system", "kernel", "user"),
    [
        ("linux", "6.6.0-linuxkit", "0:0"),
        ("darwin", "6.6.0-linuxkit", "0:0"),
        ("linux", "5.15.0-microsoft-standard-WSL2", "1000:1000"),
    ],
)
def test_docker_desktop_maps_the_user_to_root_but_not_on_wsl2(monkeypatch, system, kernel, user):
    monkeypatch.setattr("sys.platform", system)
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    monkeypatch.setattr(os, "getgid", lambda: 1000)

    assert info_from({**DESKTOP, "KernelVersion": kernel}).user == user


def join_service(scripted, api_version):
    service = {"Id": "s1", "State": {"Running": True}, "Config": {"Labels": {}}}
    scripted.on("GET /version", {"ApiVersion": api_version})
    scripted.on("GET /containers/db/json", {**service, "NetworkSettings": {"Networks": {"shop": {}}}})
    scripted.on("POST /networks/create", {"Id": "n1"})
    open_engine().prepare_network(replace(NETWORK, egress="open", services=("db",)))
    return scripted.sent("POST /networks/n1/connect")[0]["EndpointConfig"]


def test_a_users_service_keeps_its_default_route(scripted, caplog):
    assert join_service(scripted, "1.48")["GwPriority"] < 0
    assert caplog.text == ""


def test_an_older_docker_that_moves_a_services_route_draws_a_warning(scripted, caplog):
    assert "GwPriority" not in join_service(scripted, "1.47")
    assert "'db' now reaches the outside through the network hermesctl-net" in caplog.text
