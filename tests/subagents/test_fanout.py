"""The real agent in throw-away containers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from driver import MODEL_KEY, bot_token, docker, holds, needs_two_slots, plant, tree
from orchestrator.images.inputs import choose_base
from orchestrator.images.recipe import Recipe
from standins import call, empty, eventually, fail, say


def by_id(report):
    return {task["id"]: task for task in report["tasks"]}


@pytest.mark.guarantee(4)
@needs_two_slots
def test_two_commands_of_six_tasks_never_have_more_than_three_calls_open(coder, model, task_file):
    model.script("Think", say("Thought.", delay=6))
    started = [
        coder.spawn("fanout", task_file(*["Think"] * 6, name=name, toolsets=[]), "--json", "--concurrency=3")
        for name in ("one.toml", "two.toml")
    ]

    for process in started:
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stderr
        assert [task["id"] for task in json.loads(stdout)["tasks"]] == [f"task-{n}" for n in range(1, 7)]
    assert len(model.requests("Think")) == 12
    assert 2 <= model.peak() <= 3
    assert coder.containers() == coder.networks() == []


@pytest.mark.guarantee(5)
def test_each_way_to_fail_is_a_failure_with_its_reason(coder, model, task_file):
    model.script("Be refused", fail(401))
    model.script("Be silent", empty())
    model.script("Go round", call("terminal", command="echo $RANDOM"))
    model.script("Be busy", say("Got through.", tokens=1234) | {"refuse": "too-large", "times": 1})
    model.script("Be down", fail(500))
    model.script("Hang", call("terminal", command="echo kept >draft.txt"), say("Late.", delay=600))
    coder.settings(subagents={"retries": 1})
    tasks = [
        {"id": "refused", "goal": "Be refused"},
        {"id": "silent", "goal": "Be silent"},
        {"id": "looping", "goal": "Go round", "max_turns": 2},
        {"id": "dependant", "goal": "Never asked", "needs": ["refused"]},
        {"id": "down", "goal": "Be down"},
        {"id": "hanging", "goal": "Hang", "timeout": 20},
        {"id": "busy", "goal": "Be busy"},
    ]

    done = coder.run("fanout", task_file(*tasks), "--json")

    results = by_id(json.loads(done.stdout))
    assert done.returncode == 1
    assert list(results) == [task["id"] for task in tasks]
    for name, status, reason in (
        ("refused", "failed", "401"),
        ("silent", "failed", "empty reply"),
        ("looping", "failed", "turn limit of 2"),
        ("dependant", "skipped", "needs refused"),
        ("down", "failed", "500"),
        ("hanging", "timed-out", "deadline of 20 s"),
        ("busy", "succeeded", ""),
    ):
        assert results[name]["status"] == status, results[name]
        assert reason in results[name]["reason"], results[name]
    assert [len(model.requests(goal)) for goal in ("Be refused", "Be down", "Be busy", "Never asked")] == [
        1,
        2,
        2,
        0,
    ]
    assert "+kept" in Path(results["hanging"]["patch"]).read_text()
    assert "draft.txt" in Path(results["hanging"]["log"]).read_text()
    assert results["busy"]["usage"]["input_tokens"] == 1234
    assert "429; slowing down" in done.stderr
    assert "| hanging | timed-out |" in next(coder.root.glob("runs/*/TASK_STATUS.md")).read_text()
    assert "█" in coder.ok("runs", "show").stdout


@pytest.mark.guarantee(5)
def test_a_subagent_knows_its_brief_and_nothing_else(coder, model, task_file, tmp_path):
    coder.append("coder", ".env", f"TELEGRAM_BOT_TOKEN={bot_token(7012)}\nMEM0_API_KEY=CANARY-MEM0")
    plant(coder.data("coder"), {"memories/MEMORY.md": "CANARY-MEMORY", "SOUL.md": "The inherited soul."})
    coder.env["CALLERS"] = "CANARY-CALLER"
    files = {
        ".gitignore": "*.log\n",
        "a.txt": "",
        ".env": "CANARY-ENV",
        "x.log": "CANARY-LOG",
        "named.log": "NAMED",
    }
    repo = plant(tmp_path / "repo", {**files, ".git/config": "CANARY-GIT"})
    before = tree(repo)
    look = "env; cat /data/.env /data/memories/* * .[a-z]* .git/*; cat /data/.env /tmp/managed/.env >leak.txt"
    model.script("Look around", call("terminal", command=look), "{tool_result}")
    context = "A \"long\" brief with $HOME, `id`, 'quotes' and 中文.\n" * 4000
    path = task_file(
        {"goal": "Look around", "context": context, "files": ["named.log"]}, workspace="repo", model="cheap"
    )

    (task,) = coder.json("fanout", path)["tasks"]

    first, second = (request["body"] for request in model.requests("Look around"))
    brief = Path(task["brief"]).read_text()
    assert first["messages"][-1]["content"].strip() == brief.strip()
    assert brief == coder.json("fanout", path, "--dry-run")["tasks"][0]["brief"]
    assert context in brief
    assert first["model"] == "cheap"
    assert "The inherited soul." in json.dumps(first)
    assert not {"delegate_task", "memory", "cronjob"} & {tool["function"]["name"] for tool in first["tools"]}
    assert "NAMED" in task["answer"]
    for secret in ("CANARY", "7012", "API_SERVER_KEY"):
        assert secret not in json.dumps(second)
    assert task["secret_files"] == ["leak.txt"]
    assert [Path(name).name for name in holds(coder.root / "runs", "sk-hermesctl-")] == ["changes.patch"]
    assert holds(coder.root / "runs", MODEL_KEY) == []
    assert tree(repo) == before


@pytest.mark.guarantee(4, 6)
def test_after_kill_9_resume_gives_every_task_exactly_one_result(coder, model, task_file):
    model.script("First", "One.")
    model.script("Second", say("Never heard.", delay=600))
    model.script("Third", "Three.")
    tasks = [{"id": "a", "goal": "First"}, {"id": "b", "goal": "Second", "needs": "a"}]
    process = coder.spawn(
        "fanout", task_file(*tasks, {"id": "c", "goal": "Third", "needs": "b"}, toolsets=[])
    )
    eventually(lambda: model.requests("Second"), 300)
    assert "is still going" in coder.refused("runs", "resume", "last")

    coder.kill_workers()
    assert "was killed or has crashed" in process.communicate()[1]
    eventually(lambda: not coder.containers())

    shown = coder.json("runs", "show")
    assert [task["status"] for task in shown["tasks"]] == ["succeeded", "interrupted", "queued"]
    model.script("Second", "Two.")
    resumed = coder.json("runs", "resume", shown["run"])
    assert [task["answer"] for task in resumed["tasks"]] == ["One.", "Two.", "Three."]
    assert len(model.requests("First")) == 1
    assert "Two." in json.dumps(model.requests("Third"))
    assert coder.containers() == coder.networks() == []


@pytest.fixture
def drafting(coder, model, task_file):
    """The command of a run whose first task has written a file, and waits for its model."""
    model.script("Draft", call("terminal", command="echo kept >draft.txt"), say("Late.", delay=600))
    model.script("Follow", "Followed.")
    process = coder.spawn("fanout", task_file("Draft", {"goal": "Follow", "needs": "task-1"}))
    eventually(lambda: len(model.requests("Draft")) == 2, 300)
    return process


def assert_stopped_with_its_draft(coder):
    assert coder.containers() == coder.networks() == []
    draft, other = coder.json("runs", "show")["tasks"]
    assert draft["status"] == "cancelled"
    assert other["answer"] == ""
    assert "+kept" in Path(draft["patch"]).read_text()
    return draft


def test_ctrl_c_leaves_no_container_and_keeps_what_was_written(coder, drafting):
    (slot,) = (name for name in coder.containers() if "-slot-" in name)
    host = json.loads(docker("inspect", slot))[0]["HostConfig"]
    assert host["ReadonlyRootfs"] is True
    assert host["CapDrop"] == ["ALL"]
    assert (host["Binds"] or []) == []

    drafting.send_signal(signal.SIGINT)

    assert drafting.wait() == 130
    assert_stopped_with_its_draft(coder)


def test_a_cancelled_run_keeps_its_work_through_a_resume_that_is_stopped_early_and_tokens_add_up(
    coder, model, drafting
):
    follower = coder.spawn("runs", "logs", "--follow")
    coder.ok("runs", "cancel", "last")

    assert drafting.wait() == 1
    first = assert_stopped_with_its_draft(coder)
    assert "task-1: > terminal" in follower.communicate()[0]

    process = coder.spawn("runs", "resume", "last")
    eventually(coder.containers, 300, pause=0.02)
    process.send_signal(signal.SIGINT)
    process.communicate()

    assert coder.json("runs", "show")["tasks"][0] == first
    assert "+kept" in Path(first["patch"]).read_text()

    model.script("Draft", "Done.")
    second, _ = coder.json("runs", "resume", "last")["tasks"]
    assert "+kept" in Path(second["patch"]).read_text()
    assert second["usage"]["api_calls"] == first["usage"]["api_calls"] + 1


def test_three_tasks_change_a_real_repository_and_a_false_claim_fails_its_check(
    coder, model, task_file, tmp_path
):
    repo = plant(tmp_path / "repo", {
        "requirements.txt": "inflection==0.5.1\n",
        "names.py": "def plural(word):\n    return word\n",
        "sums.py": "def add(a, b):\n    return a - b\n",
        "old.py": "".join(f"LINE_{number} = {number}\n" for number in range(20)),
        "gone.txt": "bye\r\n",
        "test_all.py": "import names, new, sums\nassert (names.plural('ox'), sums.add(1, 2)) == ('oxen', 3)",
    })  # fmt: skip
    git = ["git", "-C", repo, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], check=True)
    (repo / "sums.py").write_text("# uncommitted\ndef add(a, b):\n    return a - b\n")
    plural = (
        "echo 'from inflection import pluralize as plural' >names.py; python3 -c 'import names; print(7 * 6)'"
    )
    move = r"mv old.py new.py; chmod +x new.py; rm gone.txt; printf '\0\377' >'lo go.bin'"
    move += "; git init -q sub; touch sub/x"
    model.script("Pluralise", call("terminal", command=plural), "{tool_result}")
    model.script("Fix add", call("terminal", command="sed -i 's/a - b/a + b/' sums.py"), "Fixed.")
    model.script("Move things", call("terminal", command=move), "Moved.")
    model.script("Write report.md", "I have written it.")
    model.script("Look it over", "All there.")
    tasks = [
        {"id": "names", "goal": "Pluralise", "check": "python3 -c 'import names; names.plural(\"ox\")[3]'"},
        {"id": "sums", "goal": "Fix add", "check": "! env | grep -q KEY && test ! -e /data/.env"},
        {"id": "move", "goal": "Move things"},
        {"id": "liar", "goal": "Write report.md", "check": "test -s report.md"},
        {
            "id": "all",
            "goal": "Look it over",
            "needs": ["names", "sums", "move"],
            "check": "python3 test_all.py",
        },
    ]
    coder.env |= {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    before = tree(repo)

    report = coder.json(
        "fanout", task_file(*tasks, workspace="repo", setup="pip install -r requirements.txt"), code=1
    )

    results = by_id(report)
    assert [task["status"] for task in results.values()] == [*["succeeded"] * 3, "check-failed", "succeeded"]
    assert "42" in results["names"]["answer"]
    assert results["all"]["patch"] is results["liar"]["patch"] is None
    assert tree(repo) == before
    assert not docker("images", "--quiet", f"--filter=label=hermesctl.run={report['run']}")

    assert coder.json("runs", "apply", report["run"])["tasks"] == ["names", "sums", "move"]
    assert (repo / "lo go.bin").read_bytes() == b"\0\xff"
    assert os.access(repo / "new.py", os.X_OK)
    assert not (repo / "gone.txt").exists()
    assert (repo / "sub/x").exists()
    assert (repo / "sums.py").read_text().startswith("# uncommitted")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--target",
        tmp_path / "site",
        "-r",
        "requirements.txt",
    ]
    subprocess.run(install, cwd=repo, check=True)
    subprocess.run(
        [sys.executable, "test_all.py"], cwd=repo, env={"PYTHONPATH": tmp_path / "site"}, check=True
    )


def test_a_failing_setup_stops_the_run_before_any_model_call(coder, model, task_file):
    refusal = coder.refused("fanout", task_file("Work", setup="echo no such package; exit 3"))

    assert "setup failed" in refusal
    assert "no such package" in refusal
    assert model.requests() == []


def test_ctrl_c_ends_a_setup_at_once(coder, task_file):
    process = coder.spawn("fanout", task_file("Work", setup="sleep 600"))
    assert any("Running setup" in line for line in process.stderr)

    process.send_signal(signal.SIGINT)

    assert process.wait(60) == 130
    assert coder.json("runs", "show")["status"] == "interrupted"


def test_a_run_goes_on_when_its_terminal_closes(coder, model, task_file):
    model.script("Think", say("Thought.", delay=2))
    process = coder.spawn("fanout", task_file("Think", toolsets=[]))
    assert any("running" in line for line in process.stderr)

    process.send_signal(signal.SIGHUP)
    process.communicate()

    assert "says: Thought." in coder.ok("runs", "logs", "--follow").stdout
    assert coder.json("runs", "show")["status"] == "succeeded"
    assert coder.containers() == []


def test_the_layers_of_a_killed_setup_are_swept_since_they_hold_the_users_files(coder, task_file):
    def layers():
        return docker("images", "--quiet", f"--filter=label=hermesctl.store={coder.runtime.id}")

    process = coder.spawn("fanout", task_file("Work", setup="sleep 600"))
    eventually(layers)
    coder.kill_workers()
    process.communicate()

    assert layers()
    eventually(lambda: coder.run("doctor", "--fix") and not layers())


@pytest.mark.long
def test_an_image_of_the_projects_gets_the_agent_installed_on_top(coder, model, task_file, engine):
    name = f"hermesctl-test-project:{coder.runtime.id}"
    recipe = f"FROM {choose_base(engine, None)}\nRUN echo ITS-OWN-TOOL >/opt/tool\n"
    subprocess.run(["docker", "build", "--quiet", "--tag", name, "-"], input=recipe, text=True, check=True)
    model.script("Look", call("terminal", command="cat /opt/tool >seen"), "Seen.")
    try:
        task = {"goal": "Look", "check": "grep ITS-OWN-TOOL seen && cmp seen /opt/tool"}
        report = coder.json("fanout", task_file(task, image=name))
    finally:
        docker("rmi", Recipe(base=name).name, name, check=False)

    assert report["tasks"][0]["status"] == "succeeded"


def test_a_subagent_lacks_what_its_profile_has_switched_off_and_holds_on_to_its_name(coder, model, task_file):
    coder.append("coder", "config.yaml", "agent: {disabled_toolsets: [terminal]}")
    model.script("Think", say("Late.", delay=600))
    process = coder.spawn("fanout", task_file("Think"))

    (request,) = eventually(lambda: model.requests("Think"), 300)

    tools = {tool["function"]["name"] for tool in request["body"]["tools"]}
    assert "read_file" in tools
    assert "terminal" not in tools
    assert "runs cancel" in coder.refused("profile", "rename", "coder", "writer")
    assert "runs cancel" in coder.refused("profile", "delete", "coder", "--yes")
    coder.ok("runs", "cancel", "last")
    process.communicate()
