import json
import socket
import sqlite3
import stat
from contextlib import closing

import pytest
import yaml

from driver import bot_token, holds, plant

NATIVE = {
    ".env": f"OPENROUTER_API_KEY=sk-or-native\nTELEGRAM_BOT_TOKEN={bot_token(7012)}\n",
    "config.yaml": "model: {default: vendor/model}\n",
    "SOUL.md": "The native soul.",
    "memories/MEMORY.md": "CANARY-NATIVE",
}


@pytest.fixture
def alpha(hermes):
    """A profile with a bot, logins, memory, a cron job and history."""
    hermes.create("alpha", "--model", "vendor/model", "--api-key-stdin", stdin="sk-or-model-key")
    hermes.append("alpha", ".env", f'TELEGRAM_BOT_TOKEN="{bot_token(7012)}"\nTELEGRAM_ALLOWED_USERS=42')
    hermes.append("alpha", ".env", f"FIRECRAWL_API_KEY=tool-key\n# TELEGRAM_BOT_TOKEN={bot_token(7011)}")
    hermes.append("alpha", "config.yaml", "platforms:\n  discord: {token: discord-secret-token}")
    auth = {
        "providers": {
            "openai-codex": {"tokens": {"refresh_token": "REFRESH-ME", "access_token": "short-lived"}}
        },
        "credential_pool": {"openrouter": [{"auth_type": "api_key", "access_token": "static-key"}]},
    }
    plant(hermes.data("alpha"), {
        "SOUL.md": "Alpha's soul.",
        "memories/MEMORY.md": "CANARY-A",
        "memories/USER.md": "CANARY-A",
        "skills/tools/greet/SKILL.md": "A skill.",
        "pairing/telegram-approved.json": "PAIRED",
        "auth.json": json.dumps(auth),
        "cron/jobs.json": json.dumps({"jobs": [{"id": "digest", "enabled": True, "state": "scheduled"}]}),
        "gateway.pid": "7",
        "gateway_state.json": '{"gateway_state": "running"}',
    })  # fmt: skip
    plant(hermes.workspace("alpha"), {"notes.md": "Work in progress."})
    with closing(sqlite3.connect(hermes.data("alpha") / "state.db")) as history:
        history.executescript("create table messages (text); insert into messages values ('hello');")
    return hermes.data("alpha")


def test_blank_clone_and_clone_all_work_as_the_first_three_commands(hermes):
    hermes.create("mybot")
    hermes.create("work", "--clone")
    said = hermes.create("backup", "--clone-all").stdout

    rows = hermes.json("profile", "list")
    assert [row["name"] for row in rows] == ["backup", "mybot", "work"]
    for key in ("port", "data_dir", "workspace_dir", "container"):
        assert len({row[key] for row in rows}) == 3
    assert {row["state"] for row in rows} == {"stopped"}
    assert "from 'mybot'" in said
    assert "snapshot create" in said


def test_a_clone_on_an_empty_machine_starts_from_the_default_template(hermes):
    assert "from the template default" in hermes.create("work", "--clone").stdout


def test_a_clone_of_the_native_profile_has_its_model_key_and_not_its_bot(hermes):
    plant(hermes.home / ".hermes", NATIVE)
    hermes.create("mybot")

    said = hermes.create("work", "--clone").stdout
    hermes.create("backup", "--clone-all")

    assert hermes.env_of("work")["OPENROUTER_API_KEY"] == "sk-or-native"
    assert (hermes.data("work") / "SOUL.md").read_text() == "The native soul."
    assert str(hermes.home / ".hermes") in said
    assert not holds(hermes.root, bot_token(7012))
    assert holds(hermes.root / "profiles", "CANARY-NATIVE") == ["backup/data/memories/MEMORY.md"]


def test_clone_all_of_a_native_profile_has_what_its_open_database_has_committed(hermes):
    native = plant(hermes.home / ".hermes", NATIVE)
    with closing(sqlite3.connect(native / "state.db")) as writer:
        writer.executescript(
            "pragma journal_mode=wal; create table said (text); insert into said values ('hi');"
        )
        hermes.create("backup", "--clone-all")

    with closing(sqlite3.connect(hermes.data("backup") / "state.db")) as copy:
        assert copy.execute("select * from said").fetchall() == [("hi",)]


def test_the_source_is_the_named_then_the_chosen_then_default_then_the_oldest(hermes):
    def source_of(*arguments):
        return hermes.json(*arguments)["source"]

    hermes.create("zeta")
    hermes.create("beta")
    assert source_of("profile", "create", "c1", "--clone") == "'zeta'"
    hermes.create("default")
    assert source_of("profile", "create", "c2", "--clone") == "'default'"
    hermes.ok("profile", "use", "beta")
    assert source_of("profile", "create", "c3", "--clone") == "'beta'"
    assert source_of("-p", "c1", "profile", "create", "c4", "--clone") == "'c1'"
    assert source_of("-p", "c1", "profile", "create", "c5", "--clone-from", "c2") == "'c2'"


@pytest.mark.parametrize("how", ["--clone", "--clone-all"])
def test_a_clone_keeps_keys_and_drops_identity_and_says_so_without_the_values(hermes, alpha, how):
    done = hermes.create("copy", how)

    env, source_env = hermes.env_of("copy"), hermes.env_of("alpha")
    assert env["OPENROUTER_API_KEY"] == "sk-or-model-key"
    assert env["FIRECRAWL_API_KEY"] == "tool-key"
    assert holds(hermes.data("copy"), "static-key") == ["auth.json"]
    for own in ("API_SERVER_KEY", "MEM0_USER_ID"):
        assert env[own] != source_env[own]
    for secret in (bot_token(7012), bot_token(7011), "discord-secret-token", "REFRESH-ME", "PAIRED"):
        assert not holds(hermes.data("copy"), secret)
        assert secret not in done.stdout + done.stderr
    for named in ("TELEGRAM_BOT_TOKEN", "platforms", "pairing", "openai-codex", "its own login"):
        assert named in done.stdout
    assert not list(hermes.data("copy").glob("gateway*"))


def test_only_clone_all_takes_memory_history_and_the_workspace(hermes, alpha):
    hermes.create("beta")
    hermes.create("gamma", "--clone")
    said = hermes.create("delta", "--clone-all").stdout

    assert {path.split("/")[0] for path in holds(hermes.root / "profiles", "CANARY-A")} == {"alpha", "delta"}
    assert {path.name for path in hermes.data("gamma").iterdir()} == {
        ".env",
        "SOUL.md",
        "auth.json",
        "config.yaml",
    }
    assert (hermes.data("delta") / "state.db").read_bytes() == (alpha / "state.db").read_bytes()
    assert (hermes.workspace("delta") / "notes.md").read_text() == "Work in progress."
    (job,) = json.loads((hermes.data("delta") / "cron/jobs.json").read_text())["jobs"]
    assert job["id"] == "digest"
    assert job["enabled"] is False
    assert job["state"] == "paused"
    assert "paused" in said


def test_memory_and_skills_come_along_when_asked_for(hermes, alpha):
    hermes.create("mindful", "--clone", "--with-memory")
    hermes.create("skilled", "--clone", "--with-skills")

    assert holds(hermes.data("mindful"), "CANARY-A")
    assert not (hermes.data("mindful") / "skills").exists()
    assert holds(hermes.data("skilled"), "A skill.")
    assert not holds(hermes.data("skilled"), "CANARY-A")


def test_a_link_that_an_agent_planted_is_never_followed(hermes, alpha, tmp_path):
    secret = plant(tmp_path / "outside", {"id_rsa": "PRIVATE"})
    (hermes.workspace("alpha") / "keys").symlink_to(secret)
    hermes.create("copy", "--clone-all")
    assert (hermes.workspace("copy") / "keys").readlink() == secret

    (alpha / "SOUL.md").unlink()
    (alpha / "SOUL.md").symlink_to(secret / "id_rsa")
    assert "SOUL.md is not a plain file" in hermes.refused("profile", "create", "x", "--clone-from", "alpha")


@pytest.mark.parametrize("template", ["default", "coder", "reviewer", "researcher"])
def test_each_template_has_a_soul_and_safe_settings(hermes, template):
    hermes.create("made", "--template", template)

    assert "TASK_STATUS.md" in (hermes.data("made") / "SOUL.md").read_text()
    assert yaml.safe_load((hermes.data("made") / "config.yaml").read_text())["approvals"]["mode"] == "smart"
    assert hermes.env_of("made")["GATEWAY_HEARTBEAT"] == "true"


def test_a_folder_of_the_users_is_a_template_and_its_port_is_used_if_free(hermes, tmp_path):
    requested = hermes.first_port + 50
    folder = plant(
        tmp_path / "mine", {"SOUL.md": "Mine.", ".env": f"GATEWAY_PORT={requested}", "skills/a/SKILL.md": "A"}
    )

    hermes.create("one", "--template", folder)
    warning = hermes.create("two", "--template", folder).stderr

    assert hermes.show("one")["port"] == requested
    assert hermes.show("two")["port"] != requested
    assert "already belongs to 'one'" in warning
    assert (hermes.data("two") / "skills/a/SKILL.md").read_text() == "A"


def test_the_store_is_private_and_our_file_holds_no_secret(hermes, alpha):
    for folder in (hermes.root / "profiles", alpha.parent, alpha, hermes.workspace("alpha")):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((alpha / ".env").stat().st_mode) == 0o600
    assert holds(alpha.parent, "sk-or-model-key") == ["data/.env"]


@pytest.mark.parametrize(
    ("options", "provider", "variable"),
    [
        (["--model", "gpt-5"], "openai-api", "OPENAI_API_KEY"),
        (["--model", "claude-sonnet-4-5"], "anthropic", "ANTHROPIC_API_KEY"),
        (["--model", "m", "--provider", "openrouter"], "openrouter", "OPENROUTER_API_KEY"),
        (["--model", "m", "--base-url", "http://ollama:11434/v1"], "custom", "LLM_API_KEY"),
    ],
)
def test_a_model_and_its_key_are_set_at_creation(hermes, options, provider, variable):
    hermes.create("coder", *options, "--api-key-stdin", stdin="\ufeffthe$key#1\r\n")

    assert yaml.safe_load((hermes.data("coder") / "config.yaml").read_text())["model"]["provider"] == provider
    assert hermes.env_of("coder")[variable] == "the$key#1"


@pytest.mark.parametrize("name", ["../up", "Coder", "a b", "", "x" * 65, "coder\n"])
def test_a_bad_name_is_wrong_usage(hermes, name):
    assert "cannot be a profile's name" in hermes.refused("profile", "create", name, code=2)


def test_a_taken_name_is_refused(hermes):
    hermes.create("coder")

    assert "already exists" in hermes.refused("profile", "create", "coder")
    assert hermes.names() == ["coder"]


def test_a_misspelt_template_gets_a_suggestion(hermes):
    assert "Did you mean 'reviewer'?" in hermes.refused("profile", "create", "x", "--template", "reveiwer")
    assert hermes.names() == []


def test_a_port_in_use_is_skipped_or_refused_and_its_listener_is_named(hermes):
    with socket.create_server(("127.0.0.1", hermes.first_port)):
        said = hermes.create("coder").stderr
        refusal = hermes.refused("profile", "create", "other", "--port", hermes.first_port)

    assert hermes.show("coder")["port"] > hermes.first_port
    assert "(pid " in said
    assert "(pid " in refusal


def test_ports_start_at_8080_by_default(hermes):
    (hermes.root / "settings.toml").unlink()

    assert 8080 <= hermes.json("profile", "create", "plain")["port"] < 8100


def test_a_clone_and_a_restored_sibling_keep_every_limit_and_no_memory_login(hermes):
    hermes.create("source")
    hermes.append("source", "../profile.toml", "[budget]\ndaily = 5000\n[limits]\npids = 64")
    login = {"hosts": {"hermes": {"oauth": {"refreshToken": "REFRESH-ME"}}}}
    plant(hermes.data("source"), {"honcho.json": json.dumps(login)})

    hermes.create("clone", "--clone-all")
    hermes.ok("snapshot", "restore", hermes.json("snapshot", "create", "source")["id"], "--as", "sibling")

    source, *copies = (hermes.store.profile(name) for name in ("source", "clone", "sibling"))
    for copy in copies:
        assert copy.config.budget == source.config.budget
        assert copy.config.limits.pids == 64
        assert not holds(copy.folder, "REFRESH-ME")
