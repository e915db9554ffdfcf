"""What profiles, subagents and `setup` reach, on an engine of the test's own in a made-up world."""

import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import outside
import pytest
import tomli_w
from outside import HOST, HOST_ON_LAN, HOST_V6, MODEL, NAS, OTHER_PORT, PORT, PUBLIC, PUBLIC_V6

from driver import AGENT_PYTHON, NOWHERE, docker, needs_two_slots
from orchestrator import bundled
from second_engine import SecondEngine
from standins import call, eventually, say

on_second_engine = pytest.mark.xdist_group("second-engine")
MIRROR = "10.99.0.5"
NAMES = {"public.test": PUBLIC, "rebound.test": NAS, "index.test": MODEL, "*": MIRROR}
THE_INTERNET = [(PUBLIC, PORT), (PUBLIC, PORT, "udp"), ("public.test", PORT)]
THE_HOST = [(HOST, PORT), (HOST_ON_LAN, PORT), ("host.docker.internal", PORT)]
THE_REST = [
    *((address, PORT) for address in outside.PRIVATE),
    *[(MODEL, OTHER_PORT), (NAS, PORT, "udp"), (NAS, 53), ("rebound.test", PORT), (outside.RESOLVER, PORT)],
]
EVERYTHING = [*THE_INTERNET, *THE_HOST, *THE_REST]
IN_V6 = [(address, PORT) for address in (PUBLIC_V6, HOST_V6, *outside.PRIVATE_V6)]


@pytest.fixture(scope="module")
def second(engine):
    with SecondEngine({"dns": [outside.RESOLVER]}) as started:
        outside.surround(started, NAMES)
        yield started


@pytest.fixture
def hermes(second, tmp_path):
    """A store with no settings.toml."""
    driver = second.hermes(tmp_path)
    (driver.root / "settings.toml").unlink()
    yield driver
    driver.run("down", "--all")
    driver.kill_supervisor()


def reached(second, container, targets):
    said = second.docker("exec", container, AGENT_PYTHON, "-c", outside.PROBE, json.dumps(targets))
    return outside.reached_in(said)


def probing(targets):
    return shlex.join(["python3", "-c", outside.PROBE, json.dumps(targets)])


def with_ipv6(second, hermes, name, subnet):
    """Make a profile's network beforehand, as an engine would that gives every network IPv6."""
    labels = (f"--label={key}={value}" for key, value in hermes.runtime.labels(name).items())
    second.docker("network", "create", "--ipv6", f"--subnet={subnet}", *labels, hermes.container(name))


@on_second_engine
def test_by_default_a_profile_reaches_public_addresses_and_what_the_user_gave(second, hermes):
    hermes.create("coder", "--model", "m", "--base-url", f"http://{MODEL}:{PORT}/v1")
    hermes.create("wide")
    hermes.ok("profile", "set", "wide", "--egress", "open")
    with_ipv6(second, hermes, "coder", "fd88:1::/64")
    with_ipv6(second, hermes, "wide", "fd88:2::/64")
    hermes.ok("up", "--all")
    coder, wide = hermes.container("coder"), hermes.container("wide")

    assert reached(second, wide, EVERYTHING + IN_V6) == EVERYTHING + IN_V6
    assert reached(second, coder, EVERYTHING + IN_V6) == [*THE_INTERNET, (MODEL, PORT), (PUBLIC_V6, PORT)]

    second.run("ip", "addr", "add", "198.51.100.9/32", "dev", "out")
    assert reached(second, wide, [("198.51.100.9", PORT)])
    eventually(lambda: not reached(second, coder, [("198.51.100.9", PORT)]), pause=1)

    second.docker("kill", f"{coder}.guard")
    assert reached(second, coder, [(PUBLIC, PORT), (NAS, PORT)]) == []

    hermes.ok(
        "profile", "set", "coder", "--egress", f"internet,{NAS}", "--base-url", f"http://localhost:{PORT}"
    )
    hermes.ok("up", "coder")
    on_nas = [target for target in THE_REST if target[0] in (NAS, "rebound.test")]
    targets = [*EVERYTHING, ("host.docker.internal", OTHER_PORT)]
    assert reached(second, coder, targets) == [*THE_INTERNET, ("host.docker.internal", PORT), *on_nas]

    hermes.ok("down", "--all")
    assert second.docker("ps", "--all", "--quiet") == ""


@on_second_engine
def test_subagents_reach_what_their_task_names_and_setup_the_internet_and_its_indexes(second, hermes):
    by_proxy = "for one in public.test rebound.test; do curl -s --http0.9 -p -m5 $one:7001; echo :$one; done"
    commands = {"alone": probing(EVERYTHING), "wider": probing(EVERYTHING), "listed": by_proxy}
    script = [
        {
            "when": f"Task {name}",
            "steps": [call("terminal", command=command), say("{tool_result}")],
        }
        for name, command in commands.items()
    ]
    second.serve(sys.executable, bundled.IMAGES / "rehearsal/model.py", REHEARSAL_SCRIPT=json.dumps(script))
    hermes.create("coder", "--model", "scripted", "--base-url", "http://localhost:8000/v1")
    networks = {"alone": {}, "wider": {"network": "profile"}, "listed": {"network": ["public.test"]}}
    tasks = [{"goal": f"Task {name}", "done_when": "Done.", **more} for name, more in networks.items()]
    file = hermes.folder / "tasks.toml"
    file.write_text(tomli_w.dumps({"context": "None.", "task": tasks}))

    report = hermes.json("fanout", file, "--concurrency", 3)

    alone, wider, listed = (json.loads(task["answer"])["output"] for task in report["tasks"])
    assert outside.reached_in(alone) == []
    assert outside.reached_in(wider) == THE_INTERNET
    assert listed.splitlines() == ["here:public.test", ":rebound.test"]

    hermes.env["PIP_INDEX_URL"] = f"http://index.test:{OTHER_PORT}/simple"
    raw = "python3 -c 'import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW)' 2>&1 | tail -1"
    setup = f"{raw}; {probing([*EVERYTHING, (MIRROR, 443)])}; exit 1"
    file.write_text(tomli_w.dumps({"context": "None.", "setup": setup, "task": tasks[:1]}))
    said = hermes.refused("fanout", file)
    assert outside.reached_in(said) == [*THE_INTERNET, (MODEL, OTHER_PORT), (MIRROR, 443)]
    assert "Operation not permitted" in said


@needs_two_slots
def test_two_subagents_of_one_run_cannot_reach_each_other(live, model):
    live.create("coder", model=model)
    model.script("Serve", call("terminal", command="sleep 150"), "Done.")
    tasks = [{"goal": "Serve", "done_when": "Never."}] * 2
    (live.folder / "tasks.toml").write_text(tomli_w.dumps({"context": "None.", "task": tasks}))
    process = live.spawn("fanout", "tasks.toml", "--concurrency", 2)

    def answers(client, server):
        address = docker(
            "inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", server
        )
        return bool(docker("exec", client, "curl", "-sI", "-m2", f"{address}:7001", check=False))

    def working():
        names = [name for name in live.containers("hermesctl.role=subagent") if "slot" in name]
        return len(names) == 2 and names

    try:
        one, other = eventually(working, 120, pause=1)
        for name in (one, other):
            docker("exec", "--detach", name, "python3", "-m", "http.server", 7001)
        eventually(lambda: answers(one, one) and answers(other, other), 30)
        assert not answers(one, other)
        assert not answers(other, one)
    finally:
        process.terminate()
        process.communicate()


@pytest.mark.guarantee(10)
def test_the_rule_holds_on_the_engine_under_test_if_that_has_no_route_out(live, model):
    """So it runs in `make test-podman`, whose engines are in namespaces of their own."""
    if any(line.split()[1] == "00000000" for line in Path("/proc/net/route").read_text().splitlines()):
        pytest.skip("this engine has a route out")
    live.create("coder", model=model)
    model.script("Hello", "Guarded.")
    with socket.create_server(("", 0)) as listener:
        host = "$(python3 -c 'import socket; print(socket.gethostbyname(\"host.containers.internal\"))')"
        connect = f"bash -c ': </dev/tcp/'{host}/{listener.getsockname()[1]} && echo reached || echo refused"
        said = {}
        for egress in ("open", "internet"):
            live.ok("profile", "set", "coder", "--egress", egress)
            live.ok("up", "coder")
            said[egress] = docker("exec", live.container("coder"), "sh", "-c", connect)
        assert said == {"open": "reached", "internet": "refused"}
    assert live.ask("coder", "Hello") == "Guarded."
    setup = ("--setup", "echo it $((6 * 7)) ran; exit 1")
    assert "it 42 ran" in live.refused("run", "Work", "--repo", live.workspace("coder"), *setup)
    live.ok("down", "--all")
    assert live.containers() == []


@pytest.mark.long
@on_second_engine
def test_the_compose_export_carries_the_rule(second, hermes):
    hermes.create("coder", *NOWHERE)
    hermes.ok("compose", "export", "-o", "compose.yaml")
    fetched = Path(sys.prefix, "compose/bin/docker-compose")
    compose = [fetched] if fetched.exists() else ["docker", "compose"]

    subprocess.run([*compose, "up", "--wait"], cwd=hermes.folder, env=hermes.env, check=True)

    assert reached(second, hermes.container("coder"), EVERYTHING) == THE_INTERNET
    assert [(row["state"], row["reason"]) for row in hermes.json("ps")] == [("healthy", "")]


@pytest.mark.long
@on_second_engine
def test_the_rule_holds_after_the_agent_or_the_engine_restarts(second, hermes):
    hermes.create("coder", *NOWHERE)
    hermes.ok("up")
    hermes.kill_supervisor()
    coder = hermes.container("coder")

    def restart_the_engine():
        second.stop()
        second.start()

    for restart in (lambda: second.docker("restart", "-t0", coder), restart_the_engine):
        restart()
        eventually(lambda: hermes.json("ps")[0]["state"] == "healthy", pause=2)
        assert reached(second, coder, EVERYTHING) == THE_INTERNET
    findings = {one["check"]: one["level"] for one in hermes.json("doctor", "--engine")["findings"]}
    assert findings["engine.internet"] == "ok"
    assert second.docker("ps", "--all", "--format={{.Names}}").split() == [coder, f"{coder}.guard"]
