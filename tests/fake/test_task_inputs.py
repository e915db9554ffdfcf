"""What a task gets by name: skills, MCP servers, folders and history."""

import subprocess

import pytest

from driver import plant
from orchestrator.errors import HermesError
from orchestrator.runs.submit import resolve, submit_run
from orchestrator.runs.taskfile import read_spec
from orchestrator.runs.watch import follow

pytestmark = pytest.mark.slow
PAT = "pat_4f9a8b7c6d5e4f3a2b1c"
SERVERS = """mcp_servers:
  tracker: {url: 'http://tracker.test/mcp', headers: {X-Who: '${env:TRACKER_PAT}'}}
  login: {url: 'http://login.test/mcp', auth: oauth}
  local: {command: sh, args: [/data/SOUL.md]}
  subagents: {command: sh}
"""


@pytest.fixture
def coder(coder):
    coder.append("coder", "config.yaml", SERVERS)
    coder.append("coder", ".env", f"TRACKER_PAT={PAT}")
    coder.engine.subagent = lambda work: work.answer(work.brief)
    return coder


@pytest.fixture
def specs(tmp_path):
    return plant(tmp_path / "specs", {"api.md": "The API.\n"})


def set_defaults(hermes, text):
    file = hermes.root / "profiles/coder/profile.toml"
    file.write_text(file.read_text().partition("[delegation]")[0] + f"[delegation]\n{text}\n")


def brief(hermes, file):
    return hermes.json("fanout", file)["tasks"][0]["answer"]


def delegated(hermes, file, caller="coder"):
    return resolve(hermes.store, hermes.runtime, read_spec(file).model_copy(update={"caller": caller}))


def test_every_unknown_name_is_refused_at_once_with_a_suggestion(coder, tasks):
    file = tasks({"id": "a", "skills": ["fix-a-bg"], "mcp": ["traker"]}, {"id": "b", "mounts": ["nowhere"]})

    said = coder.refused("fanout", file)

    assert "has 3 problems" in said
    assert "Did you mean 'fix-a-bug'?" in said
    assert "Did you mean 'tracker'?" in said
    assert coder.json("runs", "list") == []


@pytest.mark.parametrize(
    ("server", "why"), [("subagents", "has no MCP server"), ("login", "OAuth"), ("local", "/data/SOUL.md")]
)
def test_a_server_that_a_subagent_cannot_have_is_refused(coder, tasks, server, why):
    assert why in coder.refused("fanout", tasks({"id": "a", "mcp": [server]}))


def test_a_servers_variable_is_masked_whatever_its_name(coder, tasks):
    coder.engine.subagent = lambda work: work.answer(f"It is {PAT}.")

    assert brief(coder, tasks({"id": "a", "mcp": ["tracker"]})) == "It is [redacted]."


def test_two_folders_of_one_name_get_two_read_only_paths(coder, tasks, specs, tmp_path):
    other = plant(tmp_path / "old" / "specs", {"api.md": "Old.\n"})
    seen = []
    coder.engine.subagent = lambda work: (seen.extend(work.box.spec.mounts), work.answer(work.brief))

    text = brief(coder, tasks({"id": "a", "mounts": ["specs", "old/specs", "./specs/"]}))

    assert {str(one.target): one.source for one in seen} == {"/mnt/specs": specs, "/mnt/specs-2": other}
    assert not any(one.writable for one in seen)
    assert "/mnt/specs-2, read-only" in text


def test_the_store_is_not_mounted_through_a_link(coder, tasks, tmp_path):
    (tmp_path / "link").symlink_to(coder.data("coder"))

    assert "the store" in coder.refused("fanout", tasks({"id": "a", "mounts": ["link"]}))


def test_another_profiles_folder_is_refused_until_it_is_shared(coder, tasks, specs):
    coder.create("writer")
    coder.ok("mount", "add", "writer", specs)
    file = tasks({"id": "a", "mounts": ["specs"]})
    assert "which 'writer' mounts" in coder.refused("fanout", file)

    coder.ok("mount", "add", "writer", specs, "--shared")

    assert "/mnt/specs" in brief(coder, file)


def test_a_folder_that_its_running_profile_can_write_is_refused(coder, tasks, specs):
    coder.ok("profile", "set", "coder", "--model", "any")
    coder.ok("mount", "add", "coder", specs, "--at", "/notes", "--writable")
    coder.ok("up", "coder")

    assert "running container" in coder.refused("fanout", tasks({"id": "a", "mounts": ["/notes"]}))


def test_an_agent_names_its_own_mount_and_never_a_host_path(coder, tasks, specs):
    coder.ok("mount", "add", "coder", specs, "--at", "/notes", "--shared")
    plan = delegated(coder, tasks({"id": "a", "mounts": ["/notes"]}))
    assert plan.mounts_of(plan.tasks[0]) == {"/notes": str(specs)}

    with pytest.raises(HermesError, match="only your own mounts: /notes"):
        delegated(coder, tasks({"id": "a", "mounts": [str(specs)]}))


def test_an_agent_gets_no_server_of_a_profile_that_it_works_as(coder, tasks):
    coder.create("boss")
    set_defaults(coder, 'mcp = ["tracker"]')
    assert delegated(coder, tasks("a"), "boss").tasks[0].mcp is None

    with pytest.raises(HermesError, match="your own profile"):
        delegated(coder, tasks({"id": "a", "mcp": ["tracker"]}), "boss")


def test_the_coder_template_gives_its_skill_unless_the_task_declines(coder, tasks):
    assert "The skill fix-a-bug" in brief(coder, tasks("a"))
    assert "What you are given" not in brief(coder, tasks({"id": "a", "skills": []}))


def test_defaults_that_cannot_be_met_are_left_out(coder, tasks, specs):
    set_defaults(coder, f'history = true\nskills = ["gone"]\nmounts = ["{specs}"]')

    done = coder.ok("fanout", tasks("a"), "--json")

    assert "has no skill 'gone'" in done.stderr
    assert "What you are given" not in done.stdout
    assert "without its git history" in done.stdout


def test_history_by_default_gives_way_to_false(coder, tasks, project):
    git = ["git", "-C", project, "-c", "user.name=A", "-c", "user.email=a@example.test"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *step], check=True)
    set_defaults(coder, "history = true")

    assert "git blame" in coder.ok("fanout", tasks("a"), "--dry-run").stdout
    assert "git blame" not in coder.ok("fanout", tasks({"id": "a", "history": False}), "--dry-run").stdout


@pytest.mark.parametrize(
    ("goal", "advice"),
    [
        ("Use git blame to find the change.", "history = true"),
        ("Ask the `tracker` MCP server.", 'mcp = ["tracker"]'),
        ("Follow the skill deploy.", 'skills = ["deploy"]'),
        ("Read {specs}/api.md.", 'mounts = ["{specs}"]'),
    ],
)
def test_a_brief_that_asks_for_what_it_lacks_gets_a_warning(coder, tasks, specs, goal, advice):
    plant(coder.data("coder"), {"skills/deploy/SKILL.md": "Deploy."})
    file = tasks({"id": "a", "goal": goal.format(specs=specs)})

    assert advice.format(specs=specs) in coder.ok("fanout", file, "--dry-run").stderr


def test_ordinary_words_and_paths_get_no_warning(coder, tasks, specs, project):
    plant(coder.data("coder"), {"skills/deploy/SKILL.md": "Deploy."})
    goal = f"Fix the tracker and deploy with skill. GET /api/users, /usr/bin/env, {project}/app.py, {specs}."
    file = tasks({"id": "a", "goal": goal, "error": "git log failed", "mounts": ["specs"]})

    assert "does not get" not in coder.ok("fanout", file, "--dry-run").stderr


def test_a_delegated_patch_for_a_mounted_folder_lands_there_and_not_beneath_the_mount(coder, tasks, specs):
    coder.append("coder", "../profile.toml", f'\n[[mounts]]\nsource = "{specs}"\nat = "/workspace/specs"\n')

    def subagent(work):
        work.files["specs/api.md"] = "Changed.\n"
        work.answer("Done.")

    coder.engine.subagent = subagent
    plan = delegated(coder, tasks("a")).model_copy(update={"workspace": str(coder.workspace("coder"))})
    follow(coder.store, submit_run(coder.store, coder.runtime, plan))

    coder.ok("runs", "apply", "last")

    assert (specs / "api.md").read_text() == "Changed.\n"
    assert not (coder.workspace("coder") / "specs/api.md").exists()


@pytest.mark.parametrize("options", [(), ("--dry-run",)])
def test_a_workspace_over_the_limit_is_refused_and_leaves_no_run(coder, tasks, project, options):
    with (project / "huge.bin").open("wb") as sparse:
        sparse.truncate(3 * 2**30)

    refused = coder.run("fanout", tasks("a"), *options)

    assert refused.returncode == 1
    assert "too large to copy" in refused.stderr
    assert not list(coder.root.glob("runs/*"))
