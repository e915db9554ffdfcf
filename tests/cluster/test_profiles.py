"""Profiles of the real agent on two nodes."""

import fcntl
import json
import os
import pty
import select
import struct
import termios
from pathlib import Path

import pytest

from cluster.namespaces import NODES, TelegramPod
from driver import MODEL_KEY, bot_token, plant
from orchestrator.gateways.status import address_of
from standins import call, eventually

pytestmark = pytest.mark.cluster


def remember(driver, model, name, fact):
    model.script(f"Remember {fact}", call("memory", action="add", target="memory", content=fact), "Saved.")
    assert "Saved." in driver.ok("-p", name, "-z", f"Remember {fact}").stdout


def prompt_of(driver, model, name):
    """All that the agent tells its model in a new conversation."""
    mark = f"Hello {os.urandom(4).hex()}"
    model.script(mark, "Hello.")
    driver.ok("-p", name, "-z", mark)
    return json.dumps(model.requests(mark)[0])


def states(driver):
    return {row["name"]: row["state"] for row in json.loads(driver.run("ps", "--json").stdout)}


def test_coder_and_reviewer_run_on_different_nodes_and_keep_their_memory_when_their_pods_are_deleted(
    ann, namespace, scripted
):
    names = ("coder", "reviewer")
    for name in names:
        ann.create(name, model=scripted)
    ann.ok("up", "--all")
    service, _, rest = (
        address_of(ann.runtime, ann.store.profile("coder")).removeprefix("http://").partition(".")
    )
    assert rest == f"{namespace.name}.svc:8642"
    assert namespace.address_of(service)
    assert sorted(map(namespace.node_of, names)) == list(NODES)
    for name in names:
        remember(ann, scripted, name, f"FACT-OF-{name}")
    everything = json.dumps(namespace.get("statefulsets,pods,leases,services,networkpolicies,pvc"))
    assert MODEL_KEY not in everything
    assert [claim["spec"]["accessModes"] for claim in namespace.get("pvc")] == [["ReadWriteOncePod"]] * 2
    before = {pod["metadata"]["uid"] for pod in namespace.get("pods", "hermesctl.role=gateway")}
    ann.ok("up", "--all")
    assert {pod["metadata"]["uid"] for pod in namespace.get("pods", "hermesctl.role=gateway")} == before

    namespace.kubectl("delete", "pods", "--selector=hermesctl.role=gateway")

    eventually(lambda: set(states(ann).values()) == {"healthy"}, 180, pause=2)
    assert before.isdisjoint(pod["metadata"]["uid"] for pod in namespace.get("pods"))
    for own, other in (names, names[::-1]):
        prompt = prompt_of(ann, scripted, own)
        assert f"FACT-OF-{own}" in prompt
        assert f"FACT-OF-{other}" not in prompt

    ann.ok("down", "--all")
    assert namespace.get("statefulsets,jobs,leases,networkpolicies") == []
    assert len(namespace.get("pvc")) == 2
    assert "FACT-OF-coder" in (ann.data("coder") / "memories/MEMORY.md").read_text()
    ann.ok("profile", "delete", "reviewer", "--yes")
    eventually(lambda: len(namespace.get("pvc")) == 1)


def test_edits_reach_the_volume_and_clone_logs_doctor_and_a_terminal_work(ann, namespace, scripted):
    ann.create("coder", model=scripted)
    ann.ok("up", "coder")
    remember(ann, scripted, "coder", "AN-OLD-FACT")
    ann.ok("config", "set", "agent.max_turns", "77")

    plant(ann.data("coder"), {"SOUL.md": "A-NEW-SOUL"})
    ann.ok("profile", "set", "coder", "--api-key-stdin", stdin="sk-another-key-0123456789abcdef\n")
    ann.ok("up", "coder")

    prompt = prompt_of(ann, scripted, "coder")
    assert all(part in prompt for part in ("A-NEW-SOUL", "AN-OLD-FACT", "sk-another-key"))
    assert "max_turns: 77" in (ann.data("coder") / "config.yaml").read_text()
    assert "gateway" in ann.ok("logs", "gateway").stdout.lower()
    report = ann.run("doctor")
    assert report.returncode == 0, report.stdout
    assert "out of date" not in report.stdout
    assert f"Kubernetes, namespace {namespace.name}" in ann.run("doctor", "--json").stdout

    scripted.script("Hello there", "General greeting.")
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", 37, 111, 0, 0))
    chat, screen = ann.spawn("chat", stdin=theirs, stdout=theirs, stderr=theirs), bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text.encode() in screen

    eventually(lambda: shows("❯"), 120)
    pod = namespace.pods_of("coder")[0]["metadata"]["name"]
    assert namespace.kubectl("exec", pod, "--", "sh", "-c", "stty size </dev/pts/0") == "37 111\n"
    os.write(ours, b"Hello there")
    eventually(lambda: shows("there"))
    os.write(ours, b"\r")
    eventually(lambda: shows("General greeting."), 120)
    eventually(lambda: shows("never") or (os.write(ours, b"\x04") and chat.poll() is not None), pause=0.5)
    assert chat.returncode == 0

    remember(ann, scripted, "coder", "A-LATE-FACT")
    ann.ok("profile", "create", "twin", "--clone-all", "--clone-from", "coder")
    assert "A-LATE-FACT" in prompt_of(ann, scripted, "twin")
    assert states(ann) == {"coder": "healthy", "twin": "stopped"}
    assert namespace.pods_of("twin") == []


def test_a_snapshot_from_docker_restores_on_the_cluster_and_the_reverse(live, model, ann, scripted):
    def move(source, target, server):
        path = Path(source.json("snapshot", "create", "coder")["path"])
        target.ok("snapshot", "restore", path, "--yes")
        target.ok("profile", "set", "coder", "--base-url", server.base_url)
        target.ok("up", "coder")

    live.create("coder", model=model)
    live.ok("up", "coder")
    remember(live, model, "coder", "FROM-DOCKER")

    move(live, ann, scripted)
    assert "FROM-DOCKER" in prompt_of(ann, scripted, "coder")
    earlier = ann.json("snapshot", "create", "coder")["id"]
    remember(ann, scripted, "coder", "FROM-THE-CLUSTER")

    move(ann, live, model)
    prompt = prompt_of(live, model, "coder")
    assert "FROM-DOCKER" in prompt
    assert "FROM-THE-CLUSTER" in prompt
    assert "Remember FROM-THE-CLUSTER" in live.ok("sessions", "export", "-").stdout

    ann.ok("snapshot", "restore", earlier, "--yes")
    prompt = prompt_of(ann, scripted, "coder")
    assert "FROM-DOCKER" in prompt
    assert "FROM-THE-CLUSTER" not in prompt


def test_a_profile_moves_to_the_cluster_and_back_by_a_setting_and_never_runs_in_both(
    live, model, namespace, scripted
):
    def switch(kind, server):
        live.settings(engine={**namespace.settings, "kind": kind}, network={"services": [server.name]})

    live.env["KUBECONFIG"] = str(namespace.kubeconfig)
    live.create("coder", model=model)
    live.ok("up", "coder")
    remember(live, model, "coder", "ON-DOCKER")
    journeys = ((("docker", model), ("kubernetes", scripted)), (("kubernetes", scripted), ("docker", model)))
    for (old, old_server), (new, server) in journeys:
        switch(new, server)
        for action in ("up", "down", "status"):
            assert "may still run there" in live.refused(action)
        assert states(live) == {"coder": "unknown"}
        switch(old, old_server)
        live.ok("down")
        switch(new, server)
        live.ok("profile", "set", "coder", "--base-url", server.base_url)
        live.ok("up")
        remember(live, server, "coder", f"BACK-ON-{new}")

    assert namespace.pods_of("coder") == []
    history = live.ok("sessions", "export", "-").stdout
    assert "Remember ON-DOCKER" in history
    assert "Remember BACK-ON-kubernetes" in history


def test_of_two_operators_who_start_one_bot_at_once_only_one_gets_it(operator, namespace, scripted):
    both, token = [operator("ann"), operator("bob")], bot_token(7012)
    scripted.script("Anyone there", "Just me.")
    with TelegramPod(namespace) as telegram:
        for driver in both:
            driver.join(telegram)
            driver.create("coder", model=scripted)
            driver.give_bot("coder", token, telegram)

        started = [driver.spawn("up") for driver in both]

        said = [process.communicate()[1] for process in started]
        assert sorted(process.returncode for process in started) == [0, 1], said
        assert "already belongs to" in "".join(said)
        assert len(namespace.get("statefulsets")) == 1
        telegram.send(token, 42, "Anyone there?")
        eventually(lambda: "Just me" in json.dumps(telegram.sent(token)), 120, pause=1)
        winner, loser = both if started[0].returncode == 0 else both[::-1]
        winner.ok("down")
        loser.ok("up")


def test_exported_manifests_run_a_profile_with_no_operator(ann, namespace, scripted):
    ann.create("coder", model=scripted)
    plant(ann.data("coder"), {"SOUL.md": "A-SOUL-FROM-GIT"})
    ann.ok("profile", "set", "coder", "--base-url", f"http://{namespace.address_of('model')}:8000/v1")
    scripted.script("Who are you", "Deployed.")
    text = ann.ok("kubernetes", "export", "coder").stdout

    make_secret = next(line for line in text.splitlines() if "create secret" in line).split()[4:]
    namespace.kubectl(*make_secret, cwd=ann.data("coder"))
    namespace.kubectl("apply", "--filename=-", stdin=text)

    namespace.kubectl("rollout", "status", "statefulset/hermes-coder", "--timeout=240s")
    service = namespace.address_of("hermes-coder")
    eventually(lambda: "Deployed." in namespace.ask("model", service, ann.env_of("coder"), "Who are you?"))
    assert "A-SOUL-FROM-GIT" in json.dumps(scripted.requests("Who are you"))


def test_what_needs_an_image_build_is_refused_by_name(ann, scripted, tasks):
    ann.create("coder", model=scripted)

    assert "`image build` does not work on Kubernetes" in ann.refused("image", "build")
    assert "`setup` does not work" in ann.refused("fanout", tasks("t.toml", ["Work"], {"setup": "true"}))


def test_an_image_that_no_node_can_pull_is_named_and_leaves_no_workload(ann, namespace, scripted):
    ann.create("coder", model=scripted)
    ann.settings(engine={"image": "registry.invalid/agent"})

    assert "cannot pull registry.invalid/agent:" in ann.refused("up")
    assert namespace.get("statefulsets,jobs,leases") == []
