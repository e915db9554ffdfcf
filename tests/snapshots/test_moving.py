import io
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing, contextmanager

import pytest

from driver import MODEL_KEY, bot_token, holds, plant, tree
from standins import eventually

pytestmark = pytest.mark.slow
JOBS = json.dumps({"jobs": [{"id": "digest", "enabled": True}]})


def env(bot, port):
    return (
        f"OPENAI_API_KEY={MODEL_KEY}\nTELEGRAM_BOT_TOKEN={bot_token(bot)}\nTELEGRAM_ALLOWED_USERS=42\n"
        f"API_SERVER_PORT={port}\nAPI_SERVER_KEY=the-same-key-in-every-profile\n"
    )


def job_is_enabled(hermes, name):
    return json.loads((hermes.data(name) / "cron/jobs.json").read_text())["jobs"][0]["enabled"]


def members(path):
    with tarfile.open(path) as archive:
        return {one.name: archive.extractfile(one).read() for one in archive if one.isreg()}


@pytest.fixture
def native(hermes):
    files = {
        ".env": env(111, hermes.first_port + 50),
        "config.yaml": "model: {default: m}\n",
        "memories/MEMORY.md": "Likes tea.",
        "cron/jobs.json": JOBS,
        "pairing/telegram-approved.json": "{}",
        "hermes-agent/run_agent.py": "",
    }
    return plant(hermes.home / ".hermes", files)


@contextmanager
def gateway_in(folder, work="time.sleep(600)"):
    """A process that is taken for a native gateway."""
    with subprocess.Popen([sys.executable, "-c", f"import time\n{work}", "gateway"], cwd=folder) as process:
        try:
            plant(folder, {"gateway.pid": json.dumps({"pid": process.pid})})
            yield process
        finally:
            process.kill()


def test_adopting_all_reports_each_conflict_and_changes_no_native_file(hermes, native, survey):
    port = hermes.first_port + 50
    plant(native / "profiles/twin", {".env": env(111, port), "cron/jobs.json": JOBS})
    plant(native / "profiles/work", {".env": env(222, port + 1)})
    before = survey(native)

    main, twin, work = hermes.json("profile", "adopt", "--all")

    assert survey(native) == before
    assert [row["name"] for row in (main, twin, work)] == ["default", "twin", "work"]
    assert [len(row["bots"]) for row in (main, twin, work)] == [1, 0, 1]
    assert main["port"] == port
    assert work["port"] == port + 1
    assert "already belongs to 'default'" in "".join(twin["notes"])
    assert f"port {port} is taken" in "".join(twin["notes"])
    assert len({hermes.env_of(name)["API_SERVER_KEY"] for name in hermes.names()}) == 3
    assert job_is_enabled(hermes, "default")
    assert not job_is_enabled(hermes, "twin")
    assert sorted(path.name for path in hermes.data("default").iterdir()) == [
        ".env",
        "config.yaml",
        "cron",
        "memories",
        "pairing",
    ]
    assert hermes.json("profile", "adopt", "--all") == []


def test_an_adopted_bot_does_not_start_while_the_native_gateway_polls_it(hermes, native):
    with gateway_in(native) as gateway:
        said = hermes.ok("profile", "adopt").stdout
        refusal = hermes.refused("up")

    assert "will not start yet" in said
    assert f"stop that gateway (pid {gateway.pid})" in refusal
    assert "already belongs" not in hermes.refused("up")


def test_a_polled_bot_outside_the_native_home_does_not_start(hermes, tmp_path):
    folder = plant(tmp_path / "bot", {".env": env(111, 9000)})

    with gateway_in(folder):
        hermes.ok("profile", "adopt", folder)
        assert "stop that gateway" in hermes.refused("up", "bot")
    assert "no container engine answers" in hermes.refused("up", "bot")


def test_a_database_is_adopted_sound_while_written_and_untouched_after_a_crash(hermes, native, survey):
    writer = (
        "import sqlite3; db = sqlite3.connect('state.db'); db.execute('pragma journal_mode=wal')\n"
        "db.execute('create table t (n, filler)')\n"
        "while True: db.execute('insert into t values (1, randomblob(3000))'); db.commit(); time.sleep(1e-4)"
    )
    with gateway_in(native, writer):
        eventually(lambda: (path := native / "state.db").exists() and path.stat().st_size > 10**5)
        hermes.ok("profile", "adopt", "--name", "busy")
    crashed = survey(native)
    hermes.ok("profile", "adopt", "--name", "crashed")

    assert survey(native) == crashed
    for name in ("busy", "crashed"):
        db = sqlite3.connect(hermes.data(name) / "state.db")
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert db.execute("select count(*) from t").fetchone()[0] > 20


def test_linked_dotfiles_come_along_and_logins_stay_behind(hermes, native, tmp_path):
    dotfiles = plant(tmp_path / "dotfiles", {"SOUL.md": "Calm.", "skills/tea/SKILL.md": "Brew."})
    (native / "plans").mkdir()
    for name in ("SOUL.md", "skills", "plans/other"):
        (native / name).symlink_to(dotfiles / name)
    plant(native, {"auth.json": json.dumps({"providers": {"nous": {"refresh_token": "REFRESH"}}})})
    os.mkfifo(native / "plans/pipe")

    said = hermes.ok("profile", "adopt", "default").stdout

    assert not any((hermes.data("default") / name).is_symlink() for name in ("SOUL.md", "skills"))
    assert tree(hermes.data("default")).items() >= tree(dotfiles).items()
    assert not holds(hermes.data("default"), "REFRESH")
    assert all(told in said for told in ("logins (nous)", "other is a link to", "pipes (plans/pipe)"))


def test_an_adopted_profile_keeps_its_external_memory_and_sends_no_job_twice(hermes, native):
    work = plant(
        native / "profiles/work", {"config.yaml": "memory: {provider: honcho}", "cron/jobs.json": JOBS}
    )

    with gateway_in(work):
        hermes.ok("profile", "adopt", "work")

    assert hermes.env_of("work")["HERMES_HONCHO_HOST"] == "hermes_work"
    assert not job_is_enabled(hermes, "work")


def test_adopt_refuses_what_is_no_native_profile(coder):
    assert "is not a Hermes Agent profile" in coder.refused("profile", "adopt")
    assert "overlaps the store" in coder.refused("profile", "adopt", coder.data("coder"))


def test_an_export_holds_no_secret_memory_or_history_unless_asked(coder):
    coder.append("coder", "config.yaml", (
        "# old key: MARKER\n"
        "mcp_servers: {zap: {url: 'https://mcp.example/MARKER', args: [MARKER]}}\n"
        "providers: {mine: {api_key: MARKER, extra_headers: {X-Team: MARKER}, url: 'https://a/?k=MARKER'}}\n"
        "platforms: {discord: {token: MARKER}}"
    ))  # fmt: skip
    private = (".env.bak", "mcp-tokens/a.json", "pairing/a", "logs/a.log", "new-kind", "skills/tea/.env")
    skill = {"skills/tea/SKILL.md": f"Use {MODEL_KEY}.", "skills/tea/cache.bin": f"\0{MODEL_KEY}"}
    plant(coder.data("coder"), {**dict.fromkeys(private, "MARKER"), **skill, "sessions/a.json": "Hello"})
    (coder.data("coder") / "skills/keys").symlink_to("../.env")

    path = coder.folder / "coder.tar.gz"
    said = coder.ok("profile", "export", "coder").stdout

    shared = members(path)
    assert sorted(shared) == [
        "coder/SOUL.md", "coder/config.yaml", "coder/hermesctl-export.json",
        "coder/skills/coding/fix-a-bug/SKILL.md", "coder/skills/tea/SKILL.md",
    ]  # fmt: skip
    assert not any(secret in str(shared) + said for secret in ("MARKER", MODEL_KEY, bot_token(111)))
    assert all(name in said for name in ("mcp_servers", "providers.mine.api_key", "cache.bin", "skills/keys"))
    assert "--yes" in coder.refused("profile", "export")

    coder.ok("profile", "export", "--yes", "--with-memory", "--with-history")
    assert members(path).keys() - shared.keys() == {"coder/memories/MEMORY.md", "coder/sessions/a.json"}
    assert "holds secrets" in coder.ok("profile", "export", "--yes", "--with-secrets").stdout
    assert MODEL_KEY.encode() in members(path)["coder/.env"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_export_holds_no_key_that_was_moved_to_the_relay(coder):
    with closing(sqlite3.connect(coder.data("coder") / "state.db")) as database, database:
        database.execute("create table messages as select ? as content", [f"LLM_API_KEY={MODEL_KEY}"])
    coder.ok("keys", "move", "coder")

    path = coder.json("profile", "export", "--with-history")["path"]

    assert [name for name, content in members(path).items() if MODEL_KEY.encode() in content] == []


def test_our_export_of_a_profile_called_hermes_is_imported_under_that_name(hermes, elsewhere):
    hermes.create("hermes")

    elsewhere.ok("profile", "import", hermes.json("profile", "export", "hermes")["path"])

    assert elsewhere.names() == ["hermes"]


def test_an_import_never_takes_a_name_a_port_or_a_bot_that_is_in_use(coder):
    path = coder.json("profile", "export", "--with-secrets", "--with-memory")["path"]

    assert "--name" in coder.refused("profile", "import", path)
    (row,) = coder.json("profile", "import", path, "--name", "copy")

    assert row["bots"] == []
    assert row["model"] == "m"
    assert row["port"] != coder.show("coder")["port"]
    assert holds(coder.data("copy"), "Likes tea")


def test_an_import_leaves_the_old_gateways_runtime_files_behind_at_any_depth(hermes):
    runtime = ("gateway.pid", "cron/ticker_heartbeat", "memories/MEMORY.md.lock", "state/gateway.heartbeat")
    with zipfile.ZipFile(hermes.folder / "backup.zip", "w") as backup:
        for name in (".env", "memories/MEMORY.md", *runtime):
            backup.writestr(f".hermes/{name}", "A=b")

    hermes.ok("profile", "import", "backup.zip")

    assert [name for name in runtime if (hermes.data("default") / name).exists()] == []
    assert (hermes.data("default") / "memories/MEMORY.md").read_text() == "A=b"


def test_a_profile_from_a_backup_keeps_its_external_memory_under_any_name(hermes):
    with zipfile.ZipFile(hermes.folder / "backup.zip", "w") as backup:
        for folder in ("", "profiles/work/"):
            backup.writestr(f"{folder}config.yaml", "memory: {provider: honcho}")
            backup.writestr(f"{folder}.env", "HONCHO_API_KEY=honcho-0123456789")

    hermes.ok("profile", "import", "backup.zip", "--only", "work", "--name", "office")

    assert hermes.env_of("office")["HERMES_HONCHO_HOST"] == "hermes_work"


def test_a_backup_with_several_profiles_gives_each_or_one(hermes):
    with zipfile.ZipFile(hermes.folder / "backup.zip", "w") as backup:
        for name, text in {".env": env(111, 9), "cron/jobs.json": JOBS, "profiles/work/.env": "A=b"}.items():
            backup.writestr(f".hermes/{name}", text)

    assert "--only" in hermes.refused("profile", "import", "backup.zip", "--name", "one", code=2)
    hermes.ok("profile", "import", "backup.zip")
    hermes.ok("profile", "import", "backup.zip", "--only", "work", "--name", "one")

    assert hermes.names() == ["default", "one", "work"]
    assert hermes.show("default")["bots"]
    assert not job_is_enabled(hermes, "default")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a/SOUL.md": "", "../outside": ""}, "leaves the folder"),
        ({"a/readme.txt": ""}, "holds no profile"),
        ({"a/config.yaml": ": broken ["}, "a/data/config.yaml, line 1"),
        ({"a/SOUL.md": "", "a/state.db": "x" * 4096}, "state.db is corrupt"),
        ({"a/SOUL.md": "", "a/hermesctl-export.json": '{"format": 2}'}, "newer hermesctl"),
        ({"a/SOUL.md": "x" * 2**21}, "limit of 1.0 MiB"),
    ],
)
def test_a_bad_archive_of_either_kind_imports_nothing(hermes, files, cause):
    hermes.settings(snapshots={"max_size": "1m"})
    with (
        tarfile.open(hermes.folder / "a.tgz", "w:gz") as tar,
        zipfile.ZipFile(hermes.folder / "a.zip", "w") as zipped,
    ):
        for name, text in files.items():
            zipped.writestr(name, text)
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))

    for archive in ("a.tgz", "a.zip"):
        assert cause in hermes.refused("profile", "import", archive)
    assert hermes.names() == []


def test_a_file_given_to_the_wrong_command_points_to_the_right_one(coder):
    snapshot, export = coder.json("snapshot", "create")["path"], coder.json("profile", "export")["path"]

    assert "snapshot restore" in coder.refused("profile", "import", snapshot)
    assert "profile import" in coder.refused("snapshot", "restore", export)
