"""A clash down every road into the store: no two profiles end up with one port, bot or folder."""

import errno
import shutil
from unittest.mock import patch

import pytest

from driver import bot_token, plant, tree
from orchestrator.agent.config import AgentConfig
from orchestrator.profiles import change

TOKEN = bot_token(7012)
CLAIMS = ("port", "bot", "folder")
REFUSALS = {"port": "belongs to 'holder'", "bot": "belongs to 'holder'", "folder": "which 'holder' mounts"}


@pytest.fixture
def port(fake):
    return fake.first_port + 20


@pytest.fixture
def give(fake, port):
    """give(name, claim) has a profile take the one port, bot or folder that these tests fight over."""
    plant(fake.folder, {"notes/index.md": ""})

    def run(name, claim, how=fake.ok):
        line = {
            "port": f"profile set {name} --port {port}",
            "bot": f"profile set {name} --bot-token-stdin",
            "folder": f"mount add {name} notes",
        }[claim]
        return how(*line.split(), stdin=TOKEN)

    return run


@pytest.fixture
def holder(fake, give):
    """holder(*claims) makes the profile that has them."""

    def make(*claims):
        fake.create("holder")
        for claim in claims:
            give("holder", claim)

    return make


@pytest.fixture
def having(fake, port):
    """having(claim) lists the profiles that have it."""
    has = {
        "port": lambda row: row["port"] == port,
        "bot": lambda row: row["bots"],
        "folder": lambda row: row["mounts"],
    }
    return lambda claim: [name for name in fake.names() if has[claim](fake.show(name))]


@pytest.fixture
def old(fake, give):
    """A profile with all three claims, and a snapshot of it."""
    fake.create("old")
    for claim in CLAIMS:
        give("old", claim)
    fake.ok("snapshot", "create", "old")
    return fake.json("snapshot", "list", "old")[0]["id"]


@pytest.mark.parametrize("claim", CLAIMS)
def test_set_and_mount_add_refuse(fake, holder, give, having, claim):
    holder(claim)
    fake.create("other")

    assert REFUSALS[claim] in give("other", claim, fake.refused)
    assert having(claim) == ["holder"]


def test_vault_attach_refuses(fake, holder, having):
    holder("folder")
    fake.create("other")

    assert REFUSALS["folder"] in fake.refused("vault", "attach", "other", "notes")
    assert having("folder") == ["holder"]


@pytest.mark.parametrize("origin", [(), ("--clone",), ("--clone-all",)])
@pytest.mark.parametrize("claim", ["port", "bot"])
def test_create_and_clone_refuse(fake, holder, port, origin, claim):
    holder(claim)
    flags = ("--port", port) if claim == "port" else ("--bot-token-stdin",)

    assert REFUSALS[claim] in fake.refused("profile", "create", "new", *origin, *flags, stdin=TOKEN)
    assert fake.names() == ["holder"]


def test_a_template_brings_no_bot_or_port_that_is_taken(fake, holder, having, port):
    holder("port", "bot")
    plant(fake.folder, {"a/env": f"TELEGRAM_BOT_TOKEN={TOKEN}", "b/env": f"GATEWAY_PORT={port}"})

    assert REFUSALS["bot"] in fake.refused("profile", "create", "a", "--template", "./a")
    fake.ok("profile", "create", "b", "--template", "./b")

    assert having("port") == having("bot") == ["holder"]
    assert fake.env_of("b")["GATEWAY_PORT"] == str(fake.show("b")["port"])


@pytest.mark.parametrize("command", [("plan",), ("apply", "--yes")])
@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("exists", [False, True])
def test_a_fleet_file_is_refused(fake, holder, port, command, claim, exists):
    holder(claim)
    if exists:
        fake.create("other")
    line = {
        "port": f"port = {port}",
        "bot": 'bot_token.file = "bot"',
        "folder": 'mounts = [{source = "notes"}]',
    }
    plant(fake.folder, {"bot": TOKEN, "fleet.toml": f"[profiles.first]\n[profiles.other]\n{line[claim]}"})
    before = tree(fake.root / "profiles")

    assert REFUSALS[claim] in fake.refused("fleet", *command, "fleet.toml")
    assert tree(fake.root / "profiles") == before


def test_a_new_profile_of_a_fleet_file_leaves_a_later_one_the_port_that_it_names(fake):
    plant(fake.folder, {"fleet.toml": f"[profiles.a]\n[profiles.b]\nport = {fake.first_port}"})

    fake.ok("fleet", "apply", "fleet.toml", "--yes")

    assert fake.show("b")["port"] == fake.first_port != fake.show("a")["port"]


@pytest.mark.parametrize("road", ["undelete", "restore"])
@pytest.mark.parametrize("claim", CLAIMS)
def test_a_deleted_profile_comes_back_without_what_is_taken(fake, old, holder, having, port, road, claim):
    fake.append("old", ".env", f"GATEWAY_PORT={port}")
    fake.ok("profile", "delete", "old", "--yes")
    holder(claim)

    done = fake.run(
        *{"undelete": ("profile", "undelete", "old"), "restore": ("snapshot", "restore", old)}[road]
    )

    assert having(claim) == ["holder"]
    if claim == "bot":
        assert REFUSALS["bot"] in done.stderr
        assert fake.names() == ["holder"]
    else:
        assert [having(other) for other in CLAIMS if other != claim] == [["old"], ["old"]]
        assert ("Left behind: the mount of" in done.stdout) == (claim == "folder")
        assert fake.env_of("old").get("GATEWAY_PORT") in (None, str(fake.show("old")["port"]))


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("options", [("--yes",), ("--as", "sibling")])
def test_a_restore_takes_nothing_back_that_its_profile_gave_up(
    fake, old, holder, having, port, claim, options
):
    fake.ok("profile", "set", "old", "--port", port + 1, "--no-bot")
    fake.ok("mount", "remove", "old", "notes")
    holder(claim)

    done = fake.run("snapshot", "restore", old, *options)

    assert done.returncode == (claim == "bot" and "--yes" in options), done.stderr
    assert having(claim) == ["holder"]


@pytest.mark.parametrize("road", ["adopt", "import"])
def test_a_profile_that_moves_in_leaves_its_bot_and_port(fake, holder, having, port, road):
    holder("port", "bot")
    key = fake.env_of("holder")["API_SERVER_KEY"]
    env = f"TELEGRAM_BOT_TOKEN={TOKEN}\nAPI_SERVER_PORT={port}\nAPI_SERVER_KEY={key}"
    native = plant(fake.folder / "native", {".env": env})
    archive = shutil.make_archive(fake.folder / "native", "gztar", fake.folder, "native")

    said = fake.ok("profile", road, native if road == "adopt" else archive).stdout

    assert "Its bot stays where it is" in said
    assert f"Its port {port} is taken" in said
    assert having("port") == having("bot") == ["holder"]
    assert fake.env_of("native")["API_SERVER_KEY"] != key


def test_a_clash_that_was_made_by_hand_can_be_edited_away(fake, holder, having):
    holder("bot")
    fake.create("other")
    fake.append("other", ".env", f"TELEGRAM_BOT_TOKEN={TOKEN}")

    fake.ok("profile", "set", "other", "--timezone", "Asia/Shanghai")
    fake.ok("profile", "set", "other", "--no-bot")

    assert having("bot") == ["holder"]


@pytest.mark.parametrize("line", ["profile set --all --cpus 1", "fleet apply fleet.toml --yes"])
def test_a_disk_that_fills_at_the_last_profile_changes_none(fake, monkeypatch, line):
    def files_for_journal(store, draft):
        if draft.name == "z":
            raise OSError(errno.ENOSPC, "No space left on device")
        return usual(store, draft)

    fake.create("a")
    fake.create("z")
    plant(fake.folder, {"fleet.toml": "defaults.limits.cpus = 1\n[profiles.a]\n[profiles.new]\n[profiles.z]"})
    usual = change._files_for_journal
    monkeypatch.setattr(change, "_files_for_journal", files_for_journal)

    assert "the disk is full" in fake.refused(*line.split())
    assert [fake.show(name)["limits"]["cpus"] for name in fake.names()] == [2, 2]


def test_twice_the_profiles_in_a_fleet_file_take_twice_the_reads(fake):
    def reads_for(names):
        plant(fake.folder, {"fleet.toml": "".join(f"[profiles.{name}]\n" for name in names)})
        with patch.object(AgentConfig, "load", wraps=AgentConfig.load) as load:
            fake.ok("fleet", "apply", "fleet.toml", "--yes")
        shutil.rmtree(fake.root / "profiles")
        return load.call_count

    assert 0 < reads_for(f"p{n}" for n in range(12)) <= 2 * reads_for(f"p{n}" for n in range(6))


@pytest.mark.parametrize(
    "line",
    ["profile list", "profile show a", "profile describe a", "mount list", "fleet export", "fleet plan f"],
)
def test_a_read_writes_nothing(fake, port, line):
    fake.create("a")
    fake.workspace("a").rmdir()
    plant(fake.folder, {"f": f"[profiles.a]\nport = {port}\n[profiles.b]"})
    before = sorted(fake.root.rglob("*")), tree(fake.root)

    fake.ok(*line.split())

    assert (sorted(fake.root.rglob("*")), tree(fake.root)) == before
