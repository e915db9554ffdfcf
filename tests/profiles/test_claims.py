import os
import shlex
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from driver import bot_token, plant
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.platforms import PLATFORMS, bots, without_platforms
from orchestrator.files.places import Place
from orchestrator.profiles.claims import free_ports


@pytest.fixture
def pair(hermes):
    hermes.create("alpha", "--bot-token-stdin", "--allowed-users", "42", stdin=bot_token(7012))
    hermes.create("beta", "--allowed-users", "42")
    return hermes


def test_a_bot_is_refused_when_set_even_under_a_new_token(pair):
    for token in (bot_token(7012), "7012:regenerated"):
        refusal = pair.refused("profile", "set", "beta", "--bot-token-stdin", stdin=token)
        assert "'beta' was not changed: its Telegram bot (id 7012) already belongs to 'alpha'" in refusal
        assert token not in refusal
    assert "belongs to 'alpha'" in pair.refused(
        "profile", "create", "x", "--bot-token-stdin", stdin=bot_token(7012)
    )
    assert pair.show("beta")["bots"] == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".env", f'export TELEGRAM_BOT_TOKEN="{bot_token(7012)}" # pasted'),
        ("config.yaml", f"platforms:\n  telegram:\n    token: {bot_token(7012)}"),
        ("config.yaml", f"telegram: {{token: '{bot_token(7012)}'}}"),
    ],
)
def test_a_bot_that_was_written_in_by_hand_is_refused_at_the_start(pair, file, text):
    pair.append("beta", file, text)

    refusal = pair.refused("up", "beta")

    assert "'beta' cannot start: its Telegram bot (id 7012) already belongs to 'alpha'" in refusal
    assert bot_token(7012) not in refusal


def test_a_native_profiles_bot_is_claimed_too(hermes):
    plant(hermes.home / ".hermes/profiles/helper", {".env": f"TELEGRAM_BOT_TOKEN={bot_token(5)}"})

    refusal = hermes.refused("profile", "create", "x", "--bot-token-stdin", stdin=bot_token(5))

    assert "native Hermes Agent profile 'helper'" in refusal


def test_a_bot_with_no_allowed_users_does_not_start(hermes):
    hermes.create("open", "--bot-token-stdin", stdin=bot_token(5))

    assert "profile set open --allowed-users" in hermes.refused("up", "open")


@pytest.mark.parametrize("platform", [one for one in PLATFORMS if one.identities], ids=lambda one: one.name)
def test_every_platform_has_one_identity_in_both_files_which_a_clone_drops(platform):
    identity = platform.identities[0]
    in_env = AgentConfig(Path("/none"), env_text=f"{platform.prefix}{identity}=123456789")
    in_config = AgentConfig(
        Path("/none"), config_text=f"{platform.name}: {{extra: {{{identity.lower()}: '123456789'}}}}"
    )

    assert len(bots(in_env)) == 1
    assert bots(in_env) == bots(in_config)
    assert bots(without_platforms(in_env)[0]) == bots(without_platforms(in_config)[0]) == []


def test_another_profiles_port_is_refused(pair):
    refusal = pair.refused("profile", "set", "beta", "--port", pair.show("alpha")["port"])

    assert "already belongs to 'alpha'" in refusal


ports = st.sets(st.integers(8080, 8120))


@given(claimed=ports, busy=ports, count=st.integers(1, 10))
def test_allocation_gives_the_lowest_ports_that_nobody_has(claimed, busy, count):
    given_out = list(islice(free_ports(8080, claimed, busy.__contains__), count))

    assert given_out == sorted(set(range(8080, 8200)) - claimed - busy)[:count]


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "files/my 笔记/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "files/my 笔记")
    return tmp_path / "files/my 笔记"


@pytest.mark.parametrize("other", ["files/my 笔记", "files", "files/my 笔记/inner", "link", "link/inner/.."])
def test_an_overlapping_mount_is_refused_with_both_sides(pair, notes, other):
    pair.ok("mount", "add", "alpha", notes)

    refusal = pair.refused("mount", "add", "beta", other)

    assert str(notes) in refusal
    assert "which 'alpha' mounts" in refusal
    assert pair.json("mount", "list", "beta") == []


def test_a_bind_mounted_alias_of_an_inner_folder_overlaps(pair, notes, tmp_path, mount):
    alias = mount(tmp_path / "alias", "--bind", notes / "inner")
    pair.ok("mount", "add", "alpha", notes)

    assert "which 'alpha' mounts" in pair.refused("mount", "add", "beta", alias)


def test_a_folder_is_shared_only_if_both_sides_say_so_and_neither_writes(pair, notes):
    pair.ok("mount", "add", "alpha", notes)
    pair.refused("mount", "add", "beta", notes, "--shared")
    pair.ok("mount", "add", "alpha", notes, "--shared")
    pair.refused("mount", "add", "beta", notes)
    pair.refused("mount", "add", "beta", notes, "--shared", "--writable")
    pair.ok("mount", "add", "beta", notes, "--shared")
    pair.refused("mount", "add", "alpha", notes, "--writable")

    pair.ok("mount", "remove", "beta", "/mnt/my 笔记")
    assert [row["profile"] for row in pair.json("mount", "list")] == ["alpha"]


@pytest.mark.parametrize(
    ("folder", "rule"),
    [
        ("store/profiles/alpha/workspace", "the store"),
        ("/", "the store"),
        ("home/.ssh", "credentials"),
        ("home", "cannot be mounted"),
        ("/var/run", "the engine's socket"),
        ("mistyped", "is not a folder"),
    ],
)
def test_the_store_the_socket_and_credentials_cannot_be_mounted(pair, folder, rule):
    (pair.home / ".ssh").mkdir()

    assert rule in pair.refused("mount", "add", "beta", folder, "--at", "/mnt/x")


@pytest.mark.parametrize(
    "target", ["/data/memories", "/etc/hermes", "/", "/workspace", "notes", "/mnt/../data"]
)
def test_a_mount_cannot_cover_what_the_container_needs(pair, notes, target):
    assert "--at" in pair.refused("mount", "add", "beta", notes, "--at", target)


def test_a_mount_that_became_a_link_to_another_profiles_is_refused_at_the_start(pair, notes, tmp_path):
    (tmp_path / "own").mkdir()
    pair.ok("mount", "add", "alpha", notes)
    pair.ok("mount", "add", "beta", tmp_path / "own")
    (tmp_path / "own").rmdir()
    (tmp_path / "own").symlink_to(notes / "inner")

    assert f"(which is {notes / 'inner'}) overlaps" in pair.refused("up", "beta")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
def test_a_data_directory_of_another_user_is_refused_with_both_ids(pair):
    os.chown(pair.data("beta"), 1026, 1026)

    refusal = pair.refused("up", "beta")

    assert f"{pair.data('beta')} cannot be written" in refusal
    assert "uid 1026" in refusal
    assert "uid 0" in refusal


paths = st.lists(st.sampled_from(["a", "ab", "a b"]), max_size=3)


@given(one=paths, other=paths, linked=st.booleans())
def test_two_folders_overlap_exactly_when_one_is_within_the_other(tmp_path_factory, one, other, linked):
    root = tmp_path_factory.mktemp("places")
    first, second = root.joinpath("top", *one), root.joinpath("top", *other)
    for folder in (first, second):
        folder.mkdir(parents=True, exist_ok=True)
    (root / "link").symlink_to(second)
    here, there = Place.of(first), Place.of(root / "link" if linked else second)

    shorter = min(len(one), len(other))
    assert here.overlaps(there) == there.overlaps(here) == (one[:shorter] == other[:shorter])


def test_the_hint_for_sharing_a_folder_works_as_written(pair, notes):
    pair.ok("mount", "add", "alpha", notes, "--at", "/mnt/my notes")
    refusal = pair.refused("mount", "add", "beta", notes, "--shared")

    pair.ok(*shlex.split(refusal.partition("after: hermes ")[2]))
    pair.ok("mount", "add", "beta", notes, "--shared")

    assert pair.json("mount", "list", "alpha")[0]["at"] == "/mnt/my notes"
