"""A key that is given to a profile goes to the relay, which keeps it for that profile and its clones."""

import asyncio
import json
from contextlib import closing

import pytest

from driver import MODEL_KEY, holds, plant
from fake.command import MODEL_URL, FakeHermes
from images.relay.admission import identify
from images.relay.outbound import PublicResolver
from orchestrator.relay.keyring import config_dir, key_id

pytestmark = pytest.mark.slow
OTHER = "sk-other-key-0123456789abcdef"
RUN = "run", "Work.", "--repo", "project"


@pytest.fixture(autouse=True)
def project(tmp_path):
    plant(tmp_path, {"project/app.py": "old\n"})


def sent_for(fake, name):
    """The address and the keys that the relay would use for a running profile's next call."""
    virtual_key = fake.store.profile(name).started_with()["HERMESCTL_RELAY_API_KEY"]
    caller = identify(config_dir(fake.store), virtual_key)
    return caller.base_url, list(caller.keys.values())


def listed(fake):
    return {key["id"]: key["used_by"] for key in fake.json("keys", "list")}


@pytest.fixture
def coder(fake):
    fake.create("coder", relayed=True)
    return fake


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-4.5", "claude-sonnet-4-5", "gpt-5"])
def test_a_new_profile_holds_no_key_and_takes_a_budget_at_once(fake, model):
    fake.ok("profile", "create", "coder", "--model", model, "--api-key-stdin", stdin=MODEL_KEY)
    fake.ok("budget", "coder", "--daily", "1m")
    fake.ok("up", "coder")

    assert holds(fake.root, MODEL_KEY) == ["relay/config/keys.json"]
    assert sent_for(fake, "coder")[1] == [MODEL_KEY]


def test_a_key_serves_its_profile_and_its_clones_and_no_other_at_that_address(coder):
    coder.ok("profile", "create", "clone", "--clone")
    address = "--model", "scripted", "--base-url", MODEL_URL
    coder.ok("profile", "create", "other", *address, "--api-key-stdin", stdin=OTHER)
    coder.ok("profile", "create", "blank", *address)
    coder.ok("up", "--all")

    assert [sent_for(coder, name)[1] for name in ("coder", "clone", "other")] == [[MODEL_KEY]] * 2 + [[OTHER]]
    assert listed(coder) == {key_id(MODEL_KEY): ["clone", "coder"], key_id(OTHER): ["other"]}


def test_a_key_for_all_comes_after_a_profiles_own(coder):
    coder.ok("up", "coder")

    assert "'coder' uses it" in coder.ok("keys", "add", "custom", "--base-url", MODEL_URL, stdin=OTHER).stdout
    assert sent_for(coder, "coder")[1] == [MODEL_KEY, OTHER]


def test_a_new_key_counts_at_once_and_the_old_one_goes_with_its_last_profile(coder):
    coder.ok("profile", "create", "clone", "--clone")
    coder.ok("up", "coder")

    coder.ok("profile", "set", "coder", "--api-key-stdin", stdin=OTHER)
    coder.ok("profile", "delete", "clone", "--yes")

    assert sent_for(coder, "coder")[1] == [OTHER]
    assert holds(coder.root, MODEL_KEY) == ["relay/config/keys.json"]
    coder.ok("profile", "purge", "--yes")
    assert holds(coder.root, MODEL_KEY) == []


def test_a_key_follows_its_server_to_an_address_that_the_user_gives(coder):
    coder.ok("profile", "set", "coder", "--base-url", "http://moved.invalid/v1")
    coder.ok("up", "coder")

    assert sent_for(coder, "coder") == ("http://moved.invalid/v1", [MODEL_KEY])


@pytest.mark.parametrize("relayed", [True, False])
def test_an_address_that_the_agent_wrote_gets_no_key_and_no_call_past_its_egress(fake, relayed):
    fake.create("coder", relayed=relayed)
    config = fake.data("coder") / "config.yaml"
    config.write_text(config.read_text().replace("model.invalid", "elsewhere.invalid"))

    assert "egress does not allow" in fake.refused(*RUN)
    assert "--base-url" in fake.refused("profile", "set", "coder", "--api-key-stdin", stdin=OTHER)
    assert "elsewhere" not in json.dumps(fake.json("keys", "list"))


def test_an_address_that_only_config_yaml_names_is_called_only_while_it_is_public(fake):
    def look(work):
        [grant] = (config_dir(fake.store) / "grants").glob("*")
        work.answer(str(json.loads(grant.read_text())["lent"]["is_public_only"]))

    async def resolve_to_loopback():
        await PublicResolver().resolve("localhost")

    fake.create("coder")
    fake.ok("profile", "set", "coder", "--egress", "internet")
    fake.engine.subagent, config = look, fake.data("coder") / "config.yaml"
    assert fake.json(*RUN)["tasks"][0]["answer"] == "False"

    config.write_text(config.read_text().replace("model.invalid", "api.deepseek.com"))

    assert fake.json(*RUN)["tasks"][0]["answer"] == "True"
    with pytest.raises(OSError, match="no public address"):
        asyncio.run(resolve_to_loopback())


def test_the_key_goes_into_the_profile_when_that_is_asked_for(coder):
    coder.ok("profile", "set", "coder", "--key-in-profile")

    assert holds(coder.root, MODEL_KEY) == ["profiles/coder/data/.env"]
    coder.ok("profile", "set", "coder", "--api-key-stdin", stdin=OTHER)
    assert (holds(coder.root, MODEL_KEY), holds(coder.root, OTHER)) == ([], ["relay/config/keys.json"])


def test_a_key_that_the_relay_cannot_serve_stays_in_the_profile_and_is_named(fake):
    fake.ok("profile", "create", "coder")
    plant(fake.data("coder"), {"config.yaml": "model: {default: gemini-3-pro, provider: gemini}\n"})

    said = fake.ok("profile", "set", "coder", "--api-key-stdin", stdin=MODEL_KEY).stderr

    assert "stays in the profile's .env" in said
    assert holds(fake.root, MODEL_KEY) == ["profiles/coder/data/.env"]


def test_a_subagent_gets_no_model_key_from_a_profile_that_holds_several(fake):
    def look(work):
        grants = (config_dir(fake.store) / "grants").glob("*")
        work.answer(str([json.loads(grant.read_text())["lent"]["keys"][0]["id"] for grant in grants]))

    fake.create("coder")
    fake.append("coder", ".env", f"OPENAI_API_KEY={OTHER}")
    before, fake.engine.subagent = (fake.data("coder") / ".env").read_text(), look

    [task] = fake.json(*RUN, "--budget", "1m")["tasks"]

    assert task["answer"] == str([key_id(MODEL_KEY)])
    assert (fake.data("coder") / ".env").read_text() == before
    assert holds(fake.root, MODEL_KEY) == ["profiles/coder/data/.env"]


def test_a_fleet_file_gives_each_profile_its_own_key_and_exports_the_same(fake, tmp_path):
    fake.env |= {"A": MODEL_KEY, "B": OTHER}
    text = f'[defaults]\nmodel = "m"\nbase_url = "{MODEL_URL}"\nrunning = true\n'
    text += '[profiles.a]\napi_key.env = "A"\n[profiles.b]\napi_key.env = "B"\n'
    fake.ok("fleet", "apply", plant(tmp_path, {"fleet.toml": text}) / "fleet.toml", "--yes")

    assert [sent_for(fake, name)[1] for name in "ab"] == [[MODEL_KEY], [OTHER]]
    assert "No changes" in fake.ok("fleet", "plan", tmp_path / "fleet.toml").stdout
    assert "relay" not in fake.ok("fleet", "export").stdout

    fake.ok("fleet", "apply", plant(tmp_path, {"fleet.toml": text + "relay = false"}) / "fleet.toml", "--yes")
    assert holds(fake.root, OTHER) == ["profiles/b/data/.env"]


def test_another_machine_names_the_key_that_a_restored_profile_lacks(coder, tmp_path):
    snapshot = coder.json("snapshot", "create", "coder")
    with closing(FakeHermes(tmp_path / "other")) as other:
        said = other.ok(
            "snapshot",
            "restore",
            snapshot[0]["path"] if isinstance(snapshot, list) else snapshot["path"],
            "--yes",
        )

        assert f"lacks its model key ({key_id(MODEL_KEY)}" in said.stdout + said.stderr
        other.ok("profile", "set", "coder", "--api-key-stdin", stdin=MODEL_KEY)
        other.ok("up", "coder")
        assert sent_for(other, "coder")[1] == [MODEL_KEY]


def test_down_all_leaves_no_container_and_no_network(coder):
    coder.engine.subagent = lambda work: work.answer("Done.")
    coder.ok(*RUN)
    assert [one.labels["hermesctl.role"] for one in coder.engine.containers()] == ["relay"]

    coder.ok("down", "--all")

    assert (coder.engine.containers(), list(coder.engine.networks({}))) == ([], [])
