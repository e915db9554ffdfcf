"""Whatever a road does not carry is named, and what a kept thing refers to goes with it or is named."""

import json
import subprocess
import tarfile

import pytest
import yaml

from driver import AGENT_PYTHON, holds, plant, tree
from orchestrator.agent import layout
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.fates import ENTRIES, ROADS, SECTIONS
from orchestrator.agent.roads import kind_of, parts_of
from orchestrator.images.recipe import Recipe
from orchestrator.profiles.references import BUNDLED_PLUGINS
from orchestrator.runs.inputs.settings import inheritable, not_inherited

MODEL = ("--model", "m", "--base-url", "http://llm:8000/v1")
GUARDS = {"plugins/guard/plugin.yaml": "name: word-guard\n", "agent-hooks/check.sh": "true"}
GUARDED = (
    "plugins: {enabled: [word-guard, disk-cleanup]}\n"
    "hooks: {pre_tool_call: [{command: bash /data/agent-hooks/check.sh /data/out.log}]}\n"
)
PRIVATE = {
    "browser-profile/Default/Cookies": "CANARY",
    "chrome-debug/Default/Cookies": "CANARY",
    "cache/op_cache.json": "CANARY",
    "shared/nous_auth.json": "CANARY",
    "a-later-agents-store/key": "CANARY",
}
ORDINARY = {
    "state.db-shm": "",
    "cache/model_catalog.json": "{}",
    "logs/agent.log": "",
    "home/.gitconfig": "",
    "cron/.tick.lock": "",
    "channel_directory.json": "{}",
    "plugins/model-providers/hermesctl/__init__.py": "",
    "hooks/hermesctl/handler.py": "",
}
# Prints the agent's own settings, the names that its source joins to its home, and its plugins.
SURVEY = r"""
import json, pathlib, re
from hermes_cli import config
root = pathlib.Path(config.__file__).parents[1]
packages = ("agent", "cron", "gateway", "hermes_cli", "plugins", "tools", "tui_gateway")
files = [root / "cli.py", *root.glob("hermes_*.py"), *(f for p in packages for f in (root / p).rglob("*.py"))]
joined = re.compile(r'(?:hermes_home|hermes_root)(?:\(\))?\)? / "([^"]+)"|get_hermes_dir\("[^"]+", "([^"]+)"')
plugins = [str(f.parent.relative_to(root / "plugins")) for f in root.glob("plugins/**/plugin.yaml")]
print(json.dumps({
    "config": dict.fromkeys(config._KNOWN_ROOT_KEYS, 1) | config.DEFAULT_CONFIG,
    "entries": sorted({a or b for f in files for a, b in joined.findall(f.read_text())}),
    "plugins": plugins,
}, default=str))
"""


def is_unknown(path):
    return ENTRIES.find(path)[0] is ENTRIES.unknown and path not in ENTRIES.parents


def dangling(hermes, name):
    findings = json.loads(hermes.run("doctor", name, "--json").stdout)["findings"]
    return [one["what"] for one in findings if one["check"].startswith("portability")]


@pytest.fixture
def first(hermes):
    hermes.create("first", *MODEL)
    return hermes.data("first")


def test_every_row_has_a_fate_on_every_road():
    words = {"keep", "name", "drop", "own", "+memory", "+skills", "+history", "+secrets"}
    for kind in (*ENTRIES.kinds, *SECTIONS.kinds):
        assert len(kind.fates.split()) == len(ROADS), kind.title
        assert set(kind.fates.split()) <= words, kind.title


def test_the_table_has_every_section_entry_and_plugin_in_the_real_agents_source(engine):
    run = ["docker", "run", "--rm", "--network=none", "--env=HERMES_HOME=/tmp/home"]
    done = subprocess.run(
        [*run, f"--entrypoint={AGENT_PYTHON}", Recipe().name, "-c", SURVEY], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    agents = json.loads(done.stdout.splitlines()[-1])

    assert {"state.db", "chrome-debug"} <= set(agents["entries"])
    assert [key for key, _ in parts_of(agents["config"]) if kind_of(key) is SECTIONS.unknown] == []
    assert list(filter(is_unknown, agents["entries"])) == []
    assert [name for name in agents["plugins"] if not layout.matches(name, BUNDLED_PLUGINS)] == []


def test_the_table_has_all_that_the_real_agent_writes_and_its_copies_are_quiet(live, model):
    live.create("first", model=model, relayed=True)
    live.ok("up", "first")
    live.ask("first", "Hello.")
    live.ok("down", "first")

    assert [path.name for path in live.data("first").iterdir() if is_unknown(path.name)] == []
    for name, how in (("second", "--clone"), ("third", "--clone-all")):
        left = live.json("profile", "create", name, how)["left_behind"]
        assert (left["files"], left["logins"], left["pairing"]) == ([], [], False)
    assert "left out" not in live.ok("fleet", "export").stderr


def test_an_ordinary_profile_travels_without_a_word(hermes, first):
    plant(first, ORDINARY)
    (first / "home/.hermes").symlink_to("..")

    assert hermes.json("profile", "create", "second", "--clone")["left_behind"]["files"] == []
    assert hermes.json("profile", "create", "third", "--clone-all")["left_behind"]["files"] == []
    assert "Left out" not in hermes.ok("profile", "export", "first").stdout
    assert hermes.ok("fleet", "export").stderr == ""
    assert not_inherited(AgentConfig.load(first)) == []


def test_a_clone_has_the_plugins_and_hooks_that_its_config_switches_on(hermes, first):
    plant(first, GUARDS | {"cron/jobs.json": '{"jobs": [{"id": "a"}]}'})
    hermes.append("first", "config.yaml", GUARDED)

    said = hermes.create("second", "--clone").stdout

    assert GUARDS.keys() <= tree(hermes.data("second")).keys()
    assert dangling(hermes, "second") == []
    assert "Left behind: cron jobs" in said


@pytest.mark.parametrize("road", ["--clone", "--clone-all", "adopt", "import", "export"])
def test_cookies_cached_secrets_and_unknown_entries_stay_behind_and_are_named(hermes, road):
    native = plant(hermes.home / ".hermes", PRIVATE | {"config.yaml": "model: m\n", "SOUL.md": "Calm."})
    archive = hermes.folder / "copy.tar.gz"
    if road == "adopt":
        said = hermes.ok("profile", "adopt", "--name", "copy").stdout
    elif road == "import":
        with tarfile.open(archive, "w:gz") as packed:
            packed.add(native, "copy")
        said = hermes.ok("profile", "import", archive).stdout
    elif road == "export":
        hermes.create("first")
        plant(hermes.data("first"), PRIVATE)
        said = hermes.ok("profile", "export", "first", "-o", archive, "--with-secrets").stdout
        with tarfile.open(archive) as packed:
            assert not [name for name in packed.getnames() if name.partition("/")[2] in PRIVATE]
        hermes.ok("profile", "import", archive, "--name", "copy")
    else:
        said = hermes.create("copy", road).stdout

    assert holds(hermes.data("copy"), "CANARY") == []
    for name in ("browser-profile", "chrome-debug", "op_cache.json", "nous_auth", "a-later-agents-store"):
        assert name in said


def test_adopt_leaves_the_installs_keeps_media_and_says_how_to_take_a_folder(hermes):
    hermes.settings(snapshots={"max_size": "1m"})
    large = {f"{name}/big": b"x" * 2**21 for name in ("installs", "tools", "models", "runtimes", "cache/uv")}
    kept = {"config.yaml": "model: m\n", "cache/images/a.png": "a", "skills/own/models/a": "a"}
    plant(hermes.home / ".hermes", large | kept | {"notes/a.md": "a"})

    said = hermes.ok("profile", "adopt").stdout
    assert tree(hermes.data("default")).keys() == {".env", *kept}
    subprocess.run(said.partition("no login: ")[2].splitlines()[0].replace("NAME", "notes"), shell=True)

    assert "installs, models, runtimes, tools" in said
    assert (hermes.data("default") / "notes/a.md").exists()


def test_a_snapshot_keeps_what_the_table_does_not_know(hermes, first):
    plant(first, PRIVATE)
    hermes.ok("snapshot", "create", "first")
    for name in PRIVATE:
        (first / name).unlink()

    hermes.ok("snapshot", "restore", hermes.json("snapshot", "list")[0]["id"], "--yes")

    assert sorted(holds(first, "CANARY")) == sorted(PRIVATE)


def test_an_export_names_the_plugin_that_it_lacks_and_so_does_the_import(hermes, first):
    plant(first, GUARDS)
    hermes.append("first", "config.yaml", GUARDED)

    exported = hermes.ok("profile", "export", "first").stdout
    imported = hermes.ok("profile", "import", "first.tar.gz", "--name", "second").stdout

    assert "Left out: plugins, for want of --with-secrets" in exported
    assert "the plugin 'word-guard' is switched on" in imported
    assert "/data/agent-hooks/check.sh" in imported


def test_a_fleet_export_names_the_settings_and_files_that_it_cannot_say(hermes, first):
    plant(first, {"skills/tea/SKILL.md": "Brew."})
    hermes.append("first", "config.yaml", "provider_routing: {data_collection: deny}\nlater: {a: 1}\n")

    assert "left out: data/skills, later, provider_routing\n" in hermes.ok("fleet", "export").stderr


def test_a_subagent_has_the_settings_of_its_calls_and_the_rest_is_named(fake):
    fake.create("coder", *MODEL)
    kept = {
        "provider_routing": {"data_collection": "deny"},
        "agent": {"reasoning_effort": False, "tool_use_enforcement": True},
        "security": {"website_blocklist": {"enabled": True, "domains": ["a.example"]}},
    }
    others = {"later": {"key": "CANARY"}, "agent": kept["agent"] | {"later": 1}, "display": {"skin": "a"}}
    fake.append("coder", "config.yaml", yaml.safe_dump(kept | others) + GUARDED)
    task = '[[task]]\ngoal = "Say done."\ndone_when = "Said."\n'
    plant(fake.folder, {"tasks.toml": f'profile = "coder"\ncontext = "None."\n{task}'})

    given = inheritable(AgentConfig.load(fake.data("coder"))).config
    said = fake.ok("fanout", fake.folder / "tasks.toml", "--dry-run").stderr

    assert {key: given[key] for key in kept} == kept
    assert "later" not in given
    assert "go without its agent.later, hooks, later, plugins.enabled." in said


def test_doctor_finds_each_reference_that_dangles_until_it_is_there(hermes, first):
    job = {"id": "a", "name": "digest", "script": "feed.py", "skills": ["tea"], "prompt": "~/.hermes/plans/a"}
    plant(first, {"cron/jobs.json": json.dumps({"jobs": [job]})})
    hermes.append("first", "config.yaml", f"{GUARDED}prefill_messages_file: prefill.json\n")
    wanted = ("~/.hermes/plans/a", "word-guard", "check.sh", "prefill.json", "scripts/feed.py", "'tea'")

    found = dangling(hermes, "first")
    files = ("plans/a", "prefill.json", "scripts/feed.py", "skills/drinks/brew/SKILL.md")
    plant(first, GUARDS | dict.fromkeys(files, "---\nname: tea\n---\n"))

    assert all(name in what for name, what in zip(wanted, found, strict=True)), found
    assert dangling(hermes, "first") == []


def test_jobs_keyed_by_id_are_paused_in_their_own_shape_and_doctor_sees_them(hermes, first):
    jobs = {"a": {"id": "a"}, "b": {"name": "no id"}, "c": {"id": "a"}, "junk": 1}
    plant(first, {"cron/jobs.json": json.dumps({"jobs": jobs, "updated_at": "then"})})

    said = hermes.create("second", "--clone-all").stdout
    copied = json.loads((hermes.data("second") / "cron/jobs.json").read_text())
    report = hermes.run("doctor", "second").stdout

    assert "paused (3)" in said
    assert copied["updated_at"] == "then"
    assert copied["jobs"].pop("junk") == 1
    assert {key: job["enabled"] for key, job in copied["jobs"].items()} == dict.fromkeys("abc", False)
    assert "0 active, 3 paused" in report
    assert "Hermes Agent 0.19.0 reads no other shape" in report
