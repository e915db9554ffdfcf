import json

import pytest

from driver import holds, plant
from orchestrator.agent.memory_identity import PROVIDERS, identity_at

pytestmark = pytest.mark.slow

SERVICES = [name for name, provider in PROVIDERS.items() if provider.default]
OVERRIDES = {
    "mem0.json": {"user_id": "ada", "agent_id": "ada", "host": "http://mem0:8888"},
    "honcho.json": {
        "workspace": "ada",
        "hosts": {"hermes": {"workspace": "ada", "apiKey": "ACCESS", "oauth": {"refreshToken": "REFRESH"}}},
    },
    "hindsight/config.json": {"bank_id": "ada", "bank_id_template": "ada-{profile}"},
    "supermemory.json": {"container_tag": "ada"},
}


def identity(hermes, name, provider="mem0"):
    return identity_at(hermes.store.profile(name).agent_config, provider)


def override(hermes, name):
    plant(hermes.data(name), {file: json.dumps(content) for file, content in OVERRIDES.items()})


def test_the_gauges_advise_from_their_thresholds_and_follow_a_changed_cap(hermes, complaints):
    hermes.create("a")
    plant(hermes.data("a"), {"memories/MEMORY.md": "记" * 1799, "memories/USER.md": "é" * 1099})
    assert complaints("a") == ""

    plant(
        hermes.data("a"),
        {"memories/MEMORY.md": "记" * 1796 + "\r\n§\r\nx\n§\nx\n", "memories/USER.md": "é" * 1100},
    )
    shown = hermes.ok("profile", "show", "a").stdout
    for told in (shown, complaints("a")):
        assert all(part in told for part in ("1,800 of 2,200", "1,100 of 1,375", "SOUL.md"))

    hermes.append("a", "config.yaml", "memory: {memory_char_limit: 4400}")
    gauge = hermes.show("a")["memory"]["files"][0]
    assert gauge["cap"] == 4400
    assert not (gauge["nearly_full"])


def test_a_memory_file_that_is_a_link_is_reported_and_not_read(hermes, complaints):
    hermes.create("a")
    (hermes.data("a") / "memories").mkdir()
    (hermes.data("a") / "memories/MEMORY.md").symlink_to(hermes.data("a") / ".env")
    assert "not a plain file" in hermes.ok("profile", "show", "a").stdout
    assert "error memory.size" in complaints("a")


def test_set_takes_the_nudge_interval_and_one_provider_and_says_what_the_image_lacks(hermes):
    hermes.create("a")
    said = hermes.ok("profile", "set", "a", "--nudge-interval", 4, "--memory-provider", "honcho").stderr
    assert "image build --extras honcho" in said
    assert hermes.store.profile("a").agent_config.config["memory"] == {
        "nudge_interval": 4,
        "provider": "honcho",
    }
    assert hermes.ok("profile", "set", "a", "--memory-provider", "mem0").stderr == ""
    assert hermes.json("profile", "set", "a", "--memory-provider", "none")["name"] == "a"
    assert hermes.show("a")["memory"]["provider"] is None
    assert "Did you mean 'mem0'" in hermes.refused("profile", "set", "a", "--memory-provider", "memo", code=2)


@pytest.mark.parametrize("provider", SERVICES)
def test_a_clone_has_its_own_identity_at_every_service(hermes, provider):
    hermes.create("a")
    hermes.ok("profile", "set", "a", "--memory-provider", provider)
    hermes.create("plain", "--clone-from", "a")
    override(hermes, "a")
    hermes.create("full", "--clone-all", "--clone-from", "a")

    identities = {identity(hermes, name, provider) for name in ("a", "plain", "full")}
    assert len(identities - {PROVIDERS[provider].default}) == 3
    assert not holds(hermes.data("full"), "REFRESH") + holds(hermes.data("full"), "ACCESS")


def test_a_restored_sibling_and_an_imported_copy_get_new_identities_and_a_renamed_profile_keeps_its(hermes):
    hermes.create("a")
    override(hermes, "a")
    hermes.ok("snapshot", "restore", hermes.json("snapshot", "create", "a")["id"], "--as", "twin")
    hermes.ok("profile", "export", "a", "-o", "a.tar.gz", "--with-secrets")
    hermes.ok("profile", "import", "a.tar.gz", "--name", "copy")
    for provider in SERVICES:
        assert len({identity(hermes, name, provider) for name in ("a", "twin", "copy")}) == 3

    before = identity(hermes, "twin")
    hermes.ok("profile", "rename", "twin", "other")
    assert identity(hermes, "other") == before


def test_sharing_is_by_name_and_is_neither_cloned_nor_final(hermes, complaints):
    for name in "ab":
        hermes.create(name)
    assert "no memory that can be shared" in hermes.refused("profile", "set", "b", "--share-memory-with", "a")
    for name in "ab":
        hermes.ok("profile", "set", name, "--memory-provider", "mem0")
    own = identity(hermes, "b")
    for name in "ab":
        override(hermes, name)
    assert "error memory.identity" in complaints("b")

    hermes.ok("profile", "set", "b", "--share-memory-with", "a")
    hermes.create("c", "--clone-from", "b")
    assert identity(hermes, "a") == identity(hermes, "b") != identity(hermes, "c")
    assert complaints("a") == complaints("b") == ""

    hermes.ok("profile", "set", "b", "--own-memory")
    assert identity(hermes, "b") == own


@pytest.mark.parametrize("provider", ["openviking", "retaindb", "byterover", "homemade"])
def test_doctor_says_where_memory_cannot_be_kept_apart(hermes, complaints, provider):
    hermes.create("a")
    hermes.append("a", "config.yaml", f"memory: {{provider: {provider}}}")
    hermes.append("a", ".env", "BRV_API_KEY=example")
    assert "cannot be kept wholly apart" in complaints("a")
