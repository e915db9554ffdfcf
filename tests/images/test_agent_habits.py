"""What newer agents and their image do, and what skills expect of a native install."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml

from driver import MODEL_KEY, bot_token, docker, plant
from images.probes import access_token
from orchestrator import bundled
from orchestrator.agent import adjustments
from orchestrator.engines.kubernetes.cluster import USER
from orchestrator.images.recipe import Recipe
from standins import call

TIDES = "sh ~/.hermes/skills/tides/today.sh"
SKILL = {
    "skills/tides/SKILL.md": f"---\nname: tides\ndescription: Use for tides.\n---\nRun `{TIDES}`.\n",
    "skills/tides/today.sh": "echo high-water\n",
}


def run_adjustment(name, tmp_path, **env):
    env = {"HOME": tmp_path, "HERMES_HOME": tmp_path / "data", **env}
    program = [sys.executable, "-I", bundled.IMAGES / "agent" / name]
    return subprocess.run(program, env=env, capture_output=True, text=True, check=False)


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_after_an_upgrade_a_chat_falls_back_through_the_relay_and_starts_no_bot_or_job(
    like_official, live, model, telegram
):
    live.create("coder", model=model, relayed=True)
    live.give_bot("coder", token := bot_token(7012), telegram)
    spare = f"{{provider: custom, model: spare, base_url: '{model.base_url}'}}"
    live.append("coder", "config.yaml", f"fallback_providers: [{spare}]")
    model.script("Fall back", {"status": 400, "times": 1, "say": "Fell back."})

    live.ok("profile", "upgrade", "coder", "--image", like_official)
    live.ok("cron", "create", "every 1h", "A due job", "--deliver", "local")
    jobs = json.loads((file := live.data("coder") / "cron/jobs.json").read_text())
    jobs["jobs"][0]["next_run_at"] = due = datetime.now(UTC).isoformat()
    file.write_text(json.dumps(jobs))
    telegram.send(token, 42, "Anyone there?")
    answer = live.ok("chat", "-Q", "-q", "Fall back").stdout

    assert "Fell back." in answer
    assert "spare" in json.dumps(model.requests("Fall back"))
    assert MODEL_KEY not in (live.data("coder") / ".env").read_text()
    state = json.loads((live.data("coder") / "gateway_state.json").read_text())
    assert list(state["platforms"]) == ["api_server"]
    assert due in file.read_text()
    assert model.requests("A due job") == model.requests("Anyone there") == []


def test_a_gateway_that_cannot_be_held_back_ends_and_a_running_profiles_is_left_alone(tmp_path):
    held = run_adjustment("stopped_hook.py", tmp_path, **{adjustments.STOPPED_VARIABLE: "1"})

    assert held.returncode == 1
    assert "hermes up" in held.stderr
    assert run_adjustment("stopped_hook.py", tmp_path).returncode == 0


def test_the_native_home_is_the_data_for_the_shell_a_job_and_a_subagent(live, model):
    live.create("coder", model=model)
    plant(live.data("coder"), {**SKILL, "scripts/tide.sh": TIDES})
    model.script("The tide", call("terminal", command=TIDES), "Saw {tool_result}")
    task = '[[task]]\ngoal = "The tide"\ncontext = "c"\ndone_when = "d"\nskills = ["tides"]'
    plant(live.folder, {"tasks.toml": task})

    assert "high-water" in live.ok("shell", "--", "sh", "-c", TIDES).stdout
    live.ok("up")
    assert "high-water" in live.ask("coder", "The tide")
    live.ok("cron", "create", "every 1h", "--name", "tide", "--no-agent", "--script", "tide.sh")
    live.ok("cron", "run", "tide")
    assert any("high-water" in one.read_text() for one in live.data("coder").glob("cron/output/*/*"))
    assert "high-water" in json.dumps(live.json("fanout", "tasks.toml")["tasks"])

    live.ok("down")
    live.ok("snapshot", "restore", live.json("snapshot", "create", "coder")["id"], "--yes")
    live.ok("profile", "create", "twin", "--clone-all", "--clone-from", "coder")
    exported = live.ok("profile", "export", "coder")
    assert "as links" not in exported.stdout + exported.stderr
    assert "high-water" in live.ok("-p", "twin", "chat", "-Q", "-q", "The tide").stdout


def test_a_folder_that_a_skill_made_at_the_native_home_keeps_its_files(tmp_path):
    data = plant(tmp_path / "data", {**SKILL, "home/.hermes/skills/own/state": "kept"})

    assert [run_adjustment(adjustments.HOME_LINK, tmp_path).returncode for _ in range(2)] == [0, 0]

    assert (data / "home/.hermes/skills/own/state").read_text() == "kept"
    assert (data / "home/.hermes/skills/tides/today.sh").samefile(data / "skills/tides/today.sh")
    assert (tmp_path / ".hermes").samefile(data)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can make a folder as the kubelet does")
def test_an_exported_pod_takes_over_a_data_folder_of_roots_and_gets_our_plugin(engine, hermes):
    hermes.create("coder")
    by_kind = {
        one["kind"]: one for one in yaml.safe_load_all(hermes.ok("kubernetes", "export", "coder").stdout)
    }
    (step,) = by_kind["StatefulSet"]["spec"]["template"]["spec"]["initContainers"]
    given = {
        "given": by_kind["ConfigMap"]["data"],
        "settings": {".env": "A=1"},
        "volume": {"data/.old": "kept"},
    }
    folders = {name: plant(hermes.folder / name, files) for name, files in given.items()}
    subprocess.run(["chmod", "-R", "a+rwX", *folders.values()], check=True)
    mounts = [f"--volume={folders[one['name']]}:{one['mountPath']}" for one in step["volumeMounts"]]
    options = ["--rm", "--network=none", f"--user={USER}", f"--workdir={step['workingDir']}", *mounts]

    docker("run", *options, Recipe().name, *step["command"])

    data = folders["volume"] / "data"
    assert (data.stat().st_uid, data.stat().st_mode & 0o777) == (int(USER.partition(":")[0]), 0o700)
    assert [(data / name).read_text() for name in (".old", ".env")] == ["kept", "A=1"]
    assert (data / adjustments.PLUGIN).read_text() == adjustments.source("plugin.py")
    assert sorted(one.name for one in folders["volume"].iterdir()) == ["data", "workspace"]


@pytest.mark.parametrize("rereads", [False, True])
def test_a_running_agents_anthropic_login_is_renewed_only_if_it_rereads_it(monkeypatch, rereads):
    fields = {"provider": "anthropic", "source": "manual:hermes_pkce", "last_status": "ok", "base_url": ""}
    old, new = (SimpleNamespace(**fields, access_token=one, expires_at_ms=1) for one in ("old", "new"))
    newer = dict.fromkeys(("_sync_entry_from_pool_store", "_commit_anthropic_rotation") * rereads)
    pool = SimpleNamespace(entries=lambda: [old], _refresh_entry=lambda *_, **__: new, **newer)
    monkeypatch.setattr(access_token, "internal", lambda _: lambda _: pool)

    answer = access_token.pooled_token("anthropic", 300, alone=False)

    assert answer.get("value", answer.get("problem")) == ("new" if rereads else "in-use")
