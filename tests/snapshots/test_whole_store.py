"""`store snapshot` and `store restore`. tests/relay/test_moving_a_machine.py runs the restored bot."""

import os
import shutil
import tomllib
from pathlib import Path

import certifi
import pytest
from age import age_key

from driver import MODEL_KEY, holds, plant, tree
from orchestrator.store.identity import id_of

pytestmark = pytest.mark.slow
SAMPLES = Path(__file__).parents[1] / "samples"
RELAY_KEY = "sk-at-the-relay-0123456789"


@pytest.fixture
def key(tmp_path):
    return age_key(tmp_path / "key.txt")


@pytest.fixture
def file(coder, key, tmp_path):
    """An encrypted snapshot of a store with `coder` and `writer`."""
    coder.create("writer")
    coder.ok("store", "snapshot", "-o", path := tmp_path / "store.age", "--recipient", key.public)
    return path


def test_profiles_settings_keys_and_spend_arrive_as_they_were(coder, elsewhere, key):
    coder.create("writer")
    coder.ok("profile", "use", "writer")
    coder.ok("keys", "add", "openai", "--stdin", stdin=RELAY_KEY)
    shutil.copytree(SAMPLES / "relay-format-1/ledger", coder.root / "relay/ledger", dirs_exist_ok=True)
    path = coder.json("store", "snapshot", "--recipient", key.public)["path"]

    assert elsewhere.json("store", "restore", path, "--identity", key.file)["profiles"] == ["coder", "writer"]

    assert tree(coder.root / "profiles").items() <= tree(elsewhere.root / "profiles").items()
    assert tree(elsewhere.root / "relay/ledger") == tree(SAMPLES / "relay-format-1/ledger")
    assert holds(elsewhere.root, RELAY_KEY) == ["relay/config/keys.json"]
    for name in ("settings.toml", "active.toml"):
        assert (elsewhere.root / name).read_text() == (coder.root / name).read_text()
    assert id_of(elsewhere.store.profile("coder")) == id_of(coder.store.profile("coder"))


def test_the_old_hosts_proxy_and_certificates_stay_behind(coder, elsewhere):
    coder.env |= {"HTTPS_PROXY": "http://proxy.example:3128", "SSL_CERT_FILE": certifi.where()}
    coder.ok("keys", "add", "openai", "--stdin", stdin=RELAY_KEY)
    assert holds(coder.root, "proxy.example")

    elsewhere.ok("store", "restore", coder.json("store", "snapshot")["path"])

    assert list(tree(elsewhere.root / "relay")) == ["config/keys.json"]


def test_the_encrypted_file_is_private_and_leaves_no_plain_copy(coder, file):
    assert file.read_bytes().startswith(b"age-encryption.org/v1")
    assert file.stat().st_mode & 0o777 == 0o600
    assert holds(coder.folder, MODEL_KEY) == ["store/profiles/coder/data/.env"]
    assert not any((coder.root / "staging").iterdir())


def test_a_wrong_key_is_named_and_writes_nothing(elsewhere, file, tmp_path):
    said = elsewhere.refused("store", "restore", file, "--identity", age_key(tmp_path / "other.txt").file)

    assert "encrypted to another key than the one in" in said
    assert not elsewhere.root.exists()


def test_without_a_key_the_error_says_how_to_give_one(elsewhere, file):
    assert "--identity FILE" in elsewhere.refused("store", "restore", file)
    assert not elsewhere.root.exists()


@pytest.mark.parametrize(
    "spoil",
    [lambda raw: raw[:50], lambda raw: raw[:-1], lambda raw: raw[:-70_000], lambda raw: raw[:-9] + bytes(9)],
    ids=["header cut", "last byte cut", "last chunk cut", "end overwritten"],
)
def test_a_damaged_file_restores_nothing(coder, elsewhere, key, spoil):
    plant(coder.workspace("coder"), {"large": os.urandom(3_000_000)})
    path = Path(coder.json("store", "snapshot", "--recipient", key.public)["path"])
    path.write_bytes(spoil(path.read_bytes()))

    assert "damaged or cut short" in elsewhere.refused("store", "restore", path, "--identity", key.file)
    assert not any(content for content in tree(elsewhere.root).values())


def test_a_store_with_a_profile_is_refused_but_may_check_the_file(coder, file, key):
    before = tree(coder.root / "profiles")

    assert "is not empty" in coder.refused("store", "restore", file, "--identity", key.file)
    assert "Would restore" in coder.ok("store", "restore", file, "--identity", key.file, "--dry-run").stdout
    assert tree(coder.root / "profiles") == before


def test_a_store_with_a_key_is_refused_until_that_is_removed(elsewhere, file, key):
    restore = ("store", "restore", file, "--identity", key.file)
    elsewhere.ok("keys", "add", "openai", "--stdin", stdin=RELAY_KEY)
    assert "is not empty" in elsewhere.refused(*restore)

    elsewhere.ok("keys", "remove", "openai", "--yes")
    elsewhere.ok(*restore)

    assert elsewhere.names() == ["coder", "writer"]


def test_the_new_machines_own_settings_win(coder, elsewhere, file, key):
    plant(elsewhere.root, {"settings.toml": "[network]\negress = 'open'\n"})

    assert "network.egress" in elsewhere.ok("store", "restore", file, "--identity", key.file).stdout
    network = tomllib.loads((elsewhere.root / "settings.toml").read_text())["network"]
    assert network == {"egress": "open", "first_port": coder.first_port}


def test_a_mount_that_the_new_machine_lacks_is_dropped_and_named(coder, elsewhere, tmp_path):
    for name in ("kept", "gone"):
        coder.ok("mount", "add", "coder", plant(tmp_path / name, {"a": "a"}))
    path = coder.json("store", "snapshot")["path"]
    shutil.rmtree(tmp_path / "gone")

    assert str(tmp_path / "gone") in elsewhere.ok("store", "restore", path).stdout
    assert [one.source for one in elsewhere.store.profile("coder").config.mounts] == [str(tmp_path / "kept")]


def test_a_broken_profile_comes_along_and_is_named(coder, elsewhere):
    plant(coder.root, {"profiles/coder/profile.toml": "port = = 1"})
    path = coder.json("store", "snapshot")["path"]

    assert "'coder' will not start yet" in elsewhere.ok("store", "restore", path).stdout
    assert tree(elsewhere.workspace("coder")) == tree(coder.workspace("coder"))


def test_each_kind_of_file_points_to_its_own_command(coder, elsewhere):
    of_store, of_profile = coder.json("store", "snapshot"), coder.json("snapshot", "create")

    assert "hermes store restore" in elsewhere.refused("snapshot", "restore", of_store["path"])
    assert "hermes snapshot restore" in elsewhere.refused("store", "restore", of_profile["path"])


@pytest.mark.parametrize("name", ["locks", "profiles/stranger", "profiles/coder/wanted", "relay/link"])
def test_an_entry_that_belongs_in_no_snapshot_is_refused(coder, elsewhere, repack, name):
    link = {"name": name, "type": b"2", "linkname": "."}
    path = repack(coder.json("store", "snapshot")["path"], extra=[link])

    assert "was not restored" in elsewhere.refused("store", "restore", path)
    assert elsewhere.names() == []


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("plain.age", "would not be encrypted"),
        ("store/profiles/coder/workspace/all", "an agent could read"),
        ("-", "a plain file"),
    ],
)
def test_an_unsafe_place_for_the_file_is_refused(coder, output, said):
    assert said in coder.refused("store", "snapshot", "-o", output, code=2)
    assert not (coder.folder / output).exists()


def test_an_existing_file_is_replaced_only_with_yes(coder):
    plant(coder.folder, {"backup": "last week's"})

    assert "--yes" in coder.run("store", "snapshot", "-o", "backup").stderr
    assert (coder.folder / "backup").read_text() == "last week's"


def test_the_sample_of_format_1_restores(elsewhere):
    sample = SAMPLES / "store-snapshot-format-1"

    elsewhere.ok("store", "restore", sample / "store.tar.zst.age", "--identity", sample / "identity.txt")

    assert elsewhere.names() == ["coder"]
    assert (elsewhere.workspace("coder") / "notes.txt").read_text() == "first\n"
    assert holds(elsewhere.root / "relay", "sk-sample")
