"""What cannot be tried on the machine's own engine: a restart of it, and a route out."""

import json
import sys

import pytest

from driver import NOWHERE
from orchestrator import bundled
from second_engine import SecondEngine
from standins import eventually

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("second-engine")]
PROBE = "import socket, sys; socket.create_connection((sys.argv[1], sys.argv[2]), 2); print('reached')"


@pytest.fixture(scope="module")
def second(engine):
    with SecondEngine() as started:
        yield started


def states(hermes):
    return {row["name"]: row["state"] for row in hermes.json("ps")}


def test_profiles_return_after_the_engine_restarts_and_a_stopped_one_does_not(second, tmp_path):
    hermes = second.hermes(tmp_path)
    for name in ("sealed", "open", "stopped"):
        hermes.create(name, *NOWHERE)
    hermes.ok("profile", "set", "open", "--egress", "open")
    hermes.ok("up", "--all")
    hermes.ok("down", "stopped")
    log = hermes.root / "supervisor.log"

    second.stop()

    assert states(hermes) == {"sealed": "unknown", "open": "unknown", "stopped": "stopped"}
    eventually(lambda: "The container engine is stopped" in log.read_text(), 120)
    second.start()
    expected = {"sealed": "healthy", "open": "healthy", "stopped": "stopped"}
    eventually(lambda: states(hermes) == expected, 180, pause=2)
    eventually(lambda: "The container engine has recovered" in log.read_text())
    assert log.read_text().count("The container engine is stopped") == 1

    hermes.kill_supervisor()  # as after a reboot with no service installed
    second.stop()
    second.start()
    eventually(lambda: states(hermes) == expected, 180, pause=2)
    hermes.ok("down", "--all")


@pytest.mark.parametrize(("egress", "holder"), [("open", ""), ("internet", ".guard")])
def test_with_a_route_out_an_agent_reaches_the_hosts_model_and_no_other_profile(
    second, tmp_path, egress, holder
):
    script = json.dumps([{"when": "Hello", "steps": [{"say": "From the host."}]}])
    second.serve(sys.executable, bundled.IMAGES / "rehearsal/model.py", REHEARSAL_SCRIPT=script)
    hermes = second.hermes(tmp_path)
    hermes.settings(network={"egress": egress})
    for name in ("coder", "reviewer"):
        hermes.create(name, "--model", "scripted", "--base-url", "http://localhost:8000/v1")
    coder, _ = hermes.json("up", "--all")

    assert "From the host." in hermes.ok("-p", "coder", "-z", "Hello").stdout

    def host_reaches(address, port):
        return second.run(sys.executable, "-c", PROBE, address, port, check=False) == "reached"

    def reviewer_reaches(address, port):
        probe = ("exec", hermes.container("reviewer"), "python3", "-c", PROBE, address, port)
        return second.docker(*probe, check=False) == "reached"

    (found,) = json.loads(second.docker("inspect", "--type=container", coder["container"] + holder))
    (network,) = found["NetworkSettings"]["Networks"].values()
    assert host_reaches("127.0.0.1", coder["port"])
    assert host_reaches(network["Gateway"], 8000)
    assert not host_reaches(network["Gateway"], coder["port"])
    assert reviewer_reaches("host.docker.internal", 8000)
    assert not reviewer_reaches(network["IPAddress"], 8642)
    for address in ("127.0.0.1", "host.docker.internal", network["Gateway"]):
        assert not reviewer_reaches(address, coder["port"])
    hermes.ok("down", "--all")
