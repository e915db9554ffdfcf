"""Subagents as Jobs, and what a lost node costs."""

import json
import re
from pathlib import Path

import pytest
import tomli_w

from cluster.namespaces import NODES, node_script
from driver import MODEL_KEY, plant, tree
from standins import call, eventually, say

pytestmark = pytest.mark.cluster
PLACES = "/proc/[0-9]*/environ /proc/[0-9]*/cmdline /data /tmp /workspace /scratch /etc /run /dev/shm"
# The brackets keep a search from finding itself. The virtual key shows that it finds what is there.
WANTED = {"key": f"{MODEL_KEY[:-1]}[{MODEL_KEY[-1]}]", "virtual": "sk-hermesct[l]-", "relay": "relay.pipe[d]"}
SEARCH = "; ".join(f"echo {name}; grep -rls '{word}' {PLACES} | wc -l" for name, word in WANTED.items())


def subagents(namespace, driver):
    return namespace.get("pods", f"hermesctl.role=subagent,hermesctl.store={driver.runtime.id}")


def first_status(driver):
    return json.loads(driver.run("runs", "show", "last", "--json").stdout)["tasks"][0]["status"]


def test_a_subagent_finds_no_key_and_the_relay_has_it_only_while_the_task_works(
    ann, namespace, scripted, tasks
):
    ann.create("coder", model=scripted)
    scripted.script("Look around", call("terminal", command=SEARCH), "Looked.")
    scripted.script("Hang", say("Late.", delay=600))
    fanout = ann.spawn("fanout", tasks("two.toml", ["Look around", "Hang"]), "--json")
    eventually(lambda: scripted.requests("Hang"), 180, pause=1)
    eventually(lambda: first_status(ann) == "succeeded", 180, pause=1)

    searched = scripted.requests("Look around")[-1]
    output = json.loads(searched["body"]["messages"][-1]["content"])["output"]
    assert re.fullmatch(r"key 0 virtual [1-9]\d* relay 0", " ".join(output.split())), searched
    assert searched["authorization"] == f"Bearer {MODEL_KEY}"
    (relay,) = (pod["metadata"]["name"] for pod in namespace.get("pods", "hermesctl.role=relay"))
    holders = namespace.kubectl("exec", "-i", relay, "--", "grep", "-rlFf-", "/tmp", stdin=MODEL_KEY).split()
    assert len(holders) == 1  # for the task that hangs
    assert MODEL_KEY not in json.dumps(namespace.get("pods,jobs,configmaps,networkpolicies,leases,events"))
    assert MODEL_KEY not in namespace.kubectl("logs", "--selector=hermesctl.run", "--tail=-1")
    assert namespace.get("secrets") == []

    ann.ok("runs", "cancel", "last")
    looked, hung = json.loads(fanout.communicate()[0])["tasks"]
    assert (looked["answer"], looked["usage"]["api_calls"], hung["status"]) == ("Looked.", 2, "cancelled")
    assert namespace.get("pods,jobs,networkpolicies", "hermesctl.run") == []


def test_a_lost_relay_is_replaced_for_the_tasks_that_follow(ann, namespace, scripted, tmp_path):
    ann.create("coder", model=scripted)
    scripted.script("Be first", "First.")
    scripted.script("Be second", "Second.")
    first = {"id": "first", "goal": "Be first", "done_when": "Done.", "check": "sleep 10"}
    second = {"id": "second", "goal": "Be second", "done_when": "Done.", "needs": ["first"]}
    plant(tmp_path, {"two.toml": tomli_w.dumps({"context": "Background.", "task": [first, second]})})
    fanout = ann.spawn("fanout", tmp_path / "two.toml", "--json")
    eventually(
        lambda: namespace.get("pods", "hermesctl.role=check") and scripted.requests("Be first"), 180, 1
    )

    assert "deleted" in namespace.kubectl("delete", "pods", "--selector=hermesctl.role=relay")

    assert [task["answer"] for task in json.loads(fanout.communicate()[0])["tasks"]] == ["First.", "Second."]


def test_a_fan_out_of_twelve_uses_both_nodes_and_holds_the_cap_beside_a_second_store(
    operator, namespace, scripted, tasks
):
    ann, bob = operator("ann"), operator("bob")
    scripted.script("Think", say("Thought.", delay=8))
    for driver in (ann, bob):
        driver.create("coder", model=scripted)
    started = [
        driver.spawn(
            "fanout", tasks(f"{count}.toml", ["Think"] * count, toolsets=[]), "--json", "--concurrency=3"
        )
        for driver, count in ((ann, 12), (bob, 4))
    ]

    nodes = set()
    eventually(
        lambda: (
            nodes.update(pod["spec"].get("nodeName") for pod in subagents(namespace, ann))
            or nodes >= {*NODES}
        ),
        120,
        pause=1,
    )
    for process, count in zip(started, (12, 4), strict=True):
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stdout + stderr
        assert [task["answer"] for task in json.loads(stdout)["tasks"]] == ["Thought."] * count
    assert len(scripted.requests("Think")) == 16
    assert 2 <= scripted.peak() <= 3
    assert namespace.get("jobs,leases") == []


def test_a_pair_fixes_a_bug_and_its_reviewer_cannot_write(ann, scripted, tmp_path):
    for name in ("coder", "reviewer"):
        ann.create(name, model=scripted)
    repo = plant(tmp_path / "repo", {"half.py": "def half(n):\n    pass\n"})
    scripted.script(
        "Write half", call("terminal", command="sed -i 's|pass|return n / 2|' half.py"), "Written."
    )
    look = call("terminal", command="wc -l half.py; touch mine")
    scripted.script("+    return n / 2", look, '{"verdict": "approve", "findings": []}')

    report = ann.json("pair", "Write half", "--repo", repo, "--check", "python3 half.py")

    assert report["approved"]
    reviewed = json.dumps(scripted.requests("+    return n / 2")[-1])
    assert "2 half.py" in reviewed
    assert "Read-only file system" in reviewed
    ann.ok("runs", "apply", report["run"])
    assert tree(repo) == {"half.py": b"def half(n):\n    return n / 2\n"}


def test_a_running_agent_delegates_work_on_the_files_of_its_volume(ann, namespace, scripted):
    ann.create("coder", model=scripted)
    task = {
        "goal": "Copy it.",
        "context": "The workspace holds a file named given.txt.",
        "done_when": "Copied.",
    }
    scripted.script("Copy it.", call("terminal", command="cp given.txt made.txt"), "Copied.")
    scripted.script(
        "Split this",
        call("terminal", command="echo GIVEN-42 >given.txt"),
        call("mcp__subagents__start_tasks", tasks=[task]),
        call("mcp__subagents__wait_for_run", run=r"{match:(\d{8}-\d{6}-\w+)}", seconds=300),
        call("terminal", command=r"git apply {match:(/workspace/[\w./-]+patch)} && cat made.txt"),
        "{tool_result}",
    )
    ann.ok("up")
    pod = namespace.pods_of("coder")[0]["metadata"]["name"]

    assert "GIVEN-42" in namespace.ask(pod, "127.0.0.1", ann.env_of("coder"), "Split this among subagents")


def test_a_killed_operator_frees_its_slots_and_leaves_no_relay(ann, namespace, scripted, tasks):
    ann.create("coder", model=scripted)
    scripted.script("Hang", say("Late.", delay=600))
    fanout = ann.spawn("fanout", tasks("hang.toml", ["Hang"], toolsets=[]))
    eventually(lambda: scripted.requests("Hang"), 180, pause=1)
    assert namespace.get("pods", "hermesctl.role=relay")

    ann.kill_workers()
    fanout.communicate()

    eventually(lambda: not namespace.get("jobs,leases"), pause=1)
    eventually(lambda: not namespace.get("pods", "hermesctl.role=relay"), pause=1)


def test_a_node_killed_in_mid_run_costs_no_finished_result_and_starts_no_second_copy(
    ann, namespace, scripted, tasks, tmp_path
):
    lost = NODES[1]
    ann.create("coder", model=scripted)
    namespace.kubectl("cordon", NODES[0])
    try:
        ann.ok("up", "coder")
        (original,) = namespace.pods_of("coder")
        scripted.script("Be quick", call("terminal", command="echo done >quick.txt"), "Quick.")
        scripted.script("Be slow", say("Late.", delay=600))
        project = plant(tmp_path / "project", {"README": "A project."})
        fanout = ann.spawn(
            "fanout", tasks("two.toml", ["Be quick", "Be slow"], workspace=str(project)), "--json"
        )
        eventually(lambda: scripted.requests("Be slow"), 180, pause=1)
        eventually(lambda: first_status(ann) == "succeeded", 180, pause=1)
    finally:
        namespace.kubectl("uncordon", NODES[0])

    node_script("kill", lost)
    try:
        quick, slow = json.loads(fanout.communicate()[0])["tasks"]
        assert (quick["status"], quick["answer"], slow["status"]) == ("succeeded", "Quick.", "failed")
        assert "+done" in Path(quick["patch"]).read_text()
        eventually(lambda: "its node does not answer" in ann.run("ps").stdout, 180, pause=2)
        assert ann.show("coder")["state"] == "unknown"
        for action in ("up", "restart", "status"):
            assert ann.refused(action)
        assert "may still be running there" in ann.refused("up")
        assert [pod["metadata"]["uid"] for pod in namespace.pods_of("coder")] == [original["metadata"]["uid"]]

        scripted.script("Be slow", "In time.")
        resumed = ann.json("runs", "resume", "last", "--failed")
        assert [task["answer"] for task in resumed["tasks"]] == ["Quick.", "In time."]
        assert len(scripted.requests("Be quick")) == 2
    finally:
        node_script("start", lost)
    eventually(lambda: ann.show("coder")["state"] == "healthy", 240, pause=2)
    assert [pod["metadata"]["uid"] for pod in namespace.pods_of("coder")] == [original["metadata"]["uid"]]
