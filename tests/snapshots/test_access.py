"""Going back never widens access."""

import shutil
import tarfile
import tomllib

import pytest
import tomli_w

from driver import MODEL_KEY
from orchestrator.errors import HermesError
from orchestrator.store.selection import Selection
from orchestrator.transfer import upgrade

pytestmark = pytest.mark.slow
ACCESS = ("mounts", "network", "delegation", "budget", "model_address")
OLD_MODEL, NEW_MODEL = "http://old-model:8000/v1", "http://new-model/v1"


def config_of(hermes, name="coder"):
    return tomllib.loads((hermes.root / "profiles" / name / "profile.toml").read_text())


def access_of(hermes, name="coder"):
    return {key: config_of(hermes, name).get(key) for key in ACCESS}


def configure(hermes, **keys):
    config = {key: value for key, value in (config_of(hermes) | keys).items() if value is not None}
    (hermes.root / "profiles/coder/profile.toml").write_text(tomli_w.dumps(config))


def narrow(hermes):
    (added := hermes.folder / "added").mkdir()
    configure(
        hermes,
        mounts=[{"source": str(added), "at": "/mnt/added"}],
        network=None,
        delegation={"enabled": False},
        budget={"daily": 10},
        model_address=NEW_MODEL,
    )
    return access_of(hermes)


@pytest.fixture
def wide(fake, tmp_path):
    """A profile `coder` with every kind of grant, and its key at the relay."""
    (folder := tmp_path / "documents").mkdir()
    fake.create("other")
    flags = ("--model", "m", "--base-url", OLD_MODEL, "--api-key-stdin")
    fake.ok("profile", "create", "coder", *flags, stdin=MODEL_KEY)
    configure(
        fake,
        mounts=[{"source": str(folder), "at": "/mnt/documents", "writable": True}],
        network={"egress": "open", "services": ["database"]},
        delegation={"profiles": ["other"], "mcp": ["mail"]},
        budget={"daily": 5000},
    )
    return fake


def snapshot(hermes, *, from_elsewhere=False):
    hermes.ok("snapshot", "create", "coder")
    (path,) = (hermes.root / "snapshots").glob("*.tar.zst")
    return shutil.copy(path, hermes.folder) if from_elsewhere else path.name.removesuffix(".tar.zst")


def said(done):
    return done.stdout + done.stderr


def assert_names_all(text):
    for grant in (
        "documents of this machine, writable", "any address", "containers database", "old-model:8000",
        "subagents as other", "MCP servers mail", "5000 daily",
    ):  # fmt: skip
        assert grant in text


@pytest.mark.parametrize("from_elsewhere", [False, True])
@pytest.mark.parametrize("deleted", [False, True])
def test_a_restore_keeps_all_of_todays_access(wide, from_elsewhere, deleted):
    taken, today = snapshot(wide, from_elsewhere=from_elsewhere), narrow(wide)
    if deleted:
        wide.ok("profile", "delete", "coder", "--yes")

    done = wide.ok("snapshot", "restore", taken, "--yes")

    assert access_of(wide) == today
    assert "keeps its present mounts, egress and services, delegation, budget, model address" in said(done)


def test_a_sibling_gets_no_more_than_its_original_has_today(wide):
    taken, today = snapshot(wide), narrow(wide)

    wide.ok("snapshot", "restore", taken, "--as", "old")

    assert access_of(wide, "old") == today | {"mounts": None, "delegation": None}


def test_a_restore_over_a_broken_profile_toml_grants_nothing(wide):
    taken = snapshot(wide)
    (wide.root / "profiles/coder/profile.toml").write_text("[")

    assert "is broken" in said(wide.ok("snapshot", "restore", taken, "--yes"))
    assert not {"mounts", "network"} & config_of(wide).keys()


def test_a_restore_keeps_todays_key_first(wide):
    taken, old = snapshot(wide), config_of(wide)["relay_keys"]
    wide.ok("profile", "set", "coder", "--api-key-stdin", stdin=f"{MODEL_KEY}-new")
    new = config_of(wide)["relay_keys"]

    wide.ok("snapshot", "restore", taken, "--yes")

    assert config_of(wide)["relay_keys"] == new + old


def test_a_rollback_keeps_what_was_taken_away_during_the_upgrade(wide, monkeypatch):
    today = {}

    def fail(*_):
        today.update(narrow(wide))
        raise HermesError("it did not start")

    monkeypatch.setattr(upgrade, "prove_image", lambda store, runtime, image: image)
    monkeypatch.setattr(upgrade, "_accepted_schema", lambda *_: None)
    monkeypatch.setattr(upgrade.lifecycle, "up", fail)
    image = config_of(wide)["image"]

    ((_, error),) = upgrade.upgrade_profiles(wide.store, wide.runtime, Selection(("coder",)), "new")

    assert "rolled back" in str(error)
    assert (access_of(wide), config_of(wide)["image"]) == (today, image)


def test_undelete_and_the_restore_of_a_purged_profile_name_every_grant(wide):
    taken = snapshot(wide)
    wide.ok("profile", "delete", "coder", "--yes")
    assert_names_all(said(wide.ok("profile", "undelete", "coder")))
    wide.ok("profile", "delete", "coder", "--yes")
    wide.ok("profile", "purge", "--yes")

    assert_names_all(said(wide.ok("snapshot", "restore", taken)))


def test_a_snapshot_from_elsewhere_does_not_get_another_profiles_key_by_its_id(wide):
    taken = snapshot(wide, from_elsewhere=True)
    wide.ok("profile", "create", "twin", "--clone-from", "coder")
    wide.ok("profile", "delete", "coder", "--yes")
    wide.ok("profile", "purge", "--yes")

    assert "profile set coder --api-key-stdin" in said(wide.ok("snapshot", "restore", taken))
    assert "relay_keys" not in config_of(wide)


@pytest.mark.parametrize("has_settings", [False, True])
def test_a_stores_settings_widen_none_that_exist_and_are_otherwise_named(wide, elsewhere, has_settings):
    wide.settings(network={"egress": "open", "services": ["cache"]}, subagents={"network": "profile"})
    wide.ok("store", "snapshot", "-o", file := wide.folder / "all.tar.zst")
    if has_settings:
        elsewhere.root.mkdir()
        (elsewhere.root / "settings.toml").write_text("[subagents]\nretries = 1\n")

    text = said(elsewhere.ok("store", "restore", file))

    settings = tomllib.loads((elsewhere.root / "settings.toml").read_text())
    kept = {"egress", "services", "network"} & {*settings["network"], *settings["subagents"]}
    assert (len(kept), text.count("settings.toml lets")) == ((0, 0) if has_settings else (3, 3))
    assert_names_all(text)
    assert "lacks its model key" not in text


def test_a_key_that_stays_with_the_relay_is_named_wherever_the_profile_goes(wide, elsewhere):
    mend, file = "profile set coder --api-key-stdin", wide.folder / "coder.tar.gz"

    assert mend in said(elsewhere.ok("snapshot", "restore", snapshot(wide, from_elsewhere=True)))
    assert mend in said(wide.ok("profile", "export", "coder", "-o", file))
    imported = said(elsewhere.ok("profile", "import", file, "--name", "new"))

    assert "profile set new --api-key-stdin" in imported
    assert "old-model:8000" in imported
    assert "relay_keys" not in config_of(elsewhere, "new")


def test_an_export_with_secrets_holds_the_key_that_the_relay_keeps(wide):
    done = wide.ok("profile", "export", "coder", "--with-secrets", "-o", file := wide.folder / "coder.tar.gz")

    with tarfile.open(file) as tar:
        assert MODEL_KEY.encode() in tar.extractfile("coder/.env").read()
    assert "model key" not in said(done)
    assert MODEL_KEY not in (wide.data("coder") / ".env").read_text()
