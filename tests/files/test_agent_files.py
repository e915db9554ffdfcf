"""The agent's files mean to us what they mean to the agent, and `doctor` names what it misreads."""

import json
import os

import pytest
import yaml

from driver import bot_token, holds, plant, tree

OFFICE = "model: {default: m, provider: 'custom:office'}\n"
DAILY = {"id": "ab12", "name": "digest", "schedule": {"kind": "cron"}, "next_run_at": "2999-01-01T09:00:00"}


@pytest.fixture
def data(hermes):
    hermes.create("coder")
    return plant(hermes.data("coder"), {"config.yaml": "model: {default: glm-5, provider: zai}\n"})


def config_of(hermes, name="coder"):
    return yaml.safe_load((hermes.data(name) / "config.yaml").read_text())


def set_key(hermes):
    return hermes.run("profile", "set", "coder", "--api-key-stdin", "--key-in-profile", stdin="the-new-key")


def findings(hermes, check):
    found = json.loads(hermes.run("doctor", "coder", "--json").stdout)["findings"]
    return "\n".join(f"{one['level']}: {one['what']}" for one in found if one["check"] == check)


def test_an_edit_keeps_the_last_of_a_repeated_key(hermes, data):
    plant(data, {"config.yaml": "mcp_servers: {old: {}}\nmodel: m\nmcp_servers:\n  notes: {}  # mine\n"})

    hermes.ok("profile", "set", "coder", "--timezone", "UTC")

    assert config_of(hermes)["mcp_servers"] == {"notes": {}}
    assert "notes: {}  # mine" in (data / "config.yaml").read_text()


def test_an_edit_removes_a_token_that_is_merged_in(hermes, data):
    block = f"platforms:\n  telegram:\n    <<: {{token: '{bot_token(7)}', reply_to_mode: 'off'}}\n"
    plant(data, {"config.yaml": f"# mine\n{block}"})

    hermes.ok("profile", "set", "coder", "--no-bot")

    assert config_of(hermes) == {"platforms": {"telegram": {"reply_to_mode": "off"}}}
    assert (data / "config.yaml").read_text().startswith("# mine\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "value", ["off", "1:30", "0755", "089", "1e3", "0o17", "1_000", "+.5", "2026-1-2", "~"]
)
def test_an_edit_leaves_other_values_with_the_meaning_that_the_agent_gives_them(hermes, data, value):
    plant(data, {"config.yaml": f"other: {value}\n"})
    before = config_of(hermes)["other"]

    hermes.ok("profile", "set", "coder", "--timezone", "UTC")

    assert config_of(hermes) == {"other": before, "timezone": "UTC"}


def test_a_switch_of_provider_removes_an_address_kept_under_an_older_name(hermes, data):
    plant(data, {"config.yaml": "model: gpt-5\nprovider: custom\napi_base: http://old.invalid/v1\n"})

    hermes.ok("profile", "set", "coder", "--provider", "openai")

    assert config_of(hermes) == {"model": {"default": "gpt-5", "provider": "openai-api"}}


@pytest.mark.parametrize(
    ("config", "env", "variable"),
    [
        ("model: {default: m, provider: deepseek}", "DEEPSEEK_API_KEY=old-key", "DEEPSEEK_API_KEY"),
        ("model: {default: m, provider: Z.AI}", "ZAI_API_KEY=old-key", "ZAI_API_KEY"),
        ("model: {default: a/b, provider: hf}", "", "HF_TOKEN"),
        ("model: {default: m, provider: copilot}", "GITHUB_TOKEN=for-git", "COPILOT_GITHUB_TOKEN"),
        ("model: {default: m}", "HERMES_INFERENCE_PROVIDER=kimi", "KIMI_API_KEY"),
        ("model: {default: m}", "XAI_API_KEY=old-key", "XAI_API_KEY"),
        (OFFICE + "custom_providers: [{name: Office, key_env: MINE}]", "MINE=old-key", "MINE"),
        (OFFICE + "providers: {work: {name: office, api_key: '${MINE}'}}", "MINE=old-key", "MINE"),
    ],
)
def test_a_new_key_goes_where_the_provider_looks_for_it(hermes, data, config, env, variable):
    plant(data, {"config.yaml": config, ".env": env})

    assert set_key(hermes).returncode == 0

    assert hermes.env_of("coder")[variable] == "the-new-key"
    assert config_of(hermes)["model"].get("provider") in (
        yaml.safe_load(config)["model"].get("provider"),
        "xai",
    )
    assert holds(data, "old-key") == []


def test_a_new_key_replaces_one_written_into_the_providers_entry(hermes, data):
    plant(
        data, {"config.yaml": OFFICE + "custom_providers:\n  - name: office  # mine\n    api_key: old-key\n"}
    )

    set_key(hermes)

    assert config_of(hermes)["custom_providers"] == [
        {"name": "office", "api_key": "${CUSTOM_OFFICE_API_KEY}"}
    ]
    assert hermes.env_of("coder")["CUSTOM_OFFICE_API_KEY"] == "the-new-key"
    assert "# mine" in (data / "config.yaml").read_text()


def test_a_new_key_keeps_the_address_of_a_server_with_no_provider_named(hermes, data):
    plant(data, {"config.yaml": "model: {default: a/b, base_url: 'http://mine.invalid/v1'}\n"})

    set_key(hermes)

    assert config_of(hermes)["model"]["base_url"] == "http://mine.invalid/v1"
    assert config_of(hermes)["model"]["api_key"] == "${LLM_API_KEY}"


@pytest.mark.parametrize(("provider", "advice"), [("codex", "takes a login"), ("plugin", "profile's .env")])
def test_a_key_with_no_known_variable_is_refused(hermes, data, provider, advice):
    plant(data, {"config.yaml": f"model: {{default: m, provider: {provider}}}\n"})

    assert advice in set_key(hermes).stderr
    assert holds(data, "the-new-key") == []


def test_the_comment_of_a_replaced_key_moves_off_its_line(hermes, data):
    plant(data, {".env": "GLM_API_KEY=old-key  # from work\n"})

    set_key(hermes)

    assert (data / ".env").read_text().startswith("# from work\nGLM_API_KEY=the-new-key\n")


def test_a_clone_leaves_out_a_bot_that_shares_a_line_with_a_key(hermes, data):
    plant(data, {".env": f"GLM_API_KEY=old-keyTELEGRAM_BOT_TOKEN={bot_token(7)}\n"})

    hermes.create("twin", "--clone-from", "coder")

    assert hermes.env_of("twin")["GLM_API_KEY"] == "old-key"
    assert holds(hermes.data("twin"), bot_token(7)) == []


def test_a_full_clone_pauses_jobs_that_are_saved_as_a_bare_list(hermes, data):
    plant(data, {"cron/jobs.json": '[{"id": "ab12", "prompt": "two\nlines"}]'})

    hermes.create("twin", "--clone-all", "--clone-from", "coder")

    (job,) = json.loads((hermes.data("twin") / "cron/jobs.json").read_text())["jobs"]
    assert job["state"] == "paused"
    assert job["prompt"] == "two\nlines"


def jobs(encoding="utf-8", **fields):
    return {"cron/jobs.json": json.dumps({"jobs": [DAILY | fields]}).encode(encoding)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "check", "said"),
    [
        ({"config.yaml": "a:\n  b: 1\n  b: 2\n"}, "settings.repeated", "reads line 3 and ignores line 2"),
        ({"config.yaml": "model: {default: m, provider: deepsek}"}, "settings.provider", "'deepsek'"),
        ({".env": "A=1\n\nGLM_API_KEY: abcd\n"}, "settings.env-line", "line 3 of .env"),
        (
            {".env": "GLM_BASE_URL=http://a.invalid # ours"},
            "settings.env-value",
            "error: the agent takes all",
        ),
        ({".env": "A=abcd\nXAI_API_KEY=${A}"}, "settings.env-value", "warning: the agent takes all"),
        ({".env": ""}, "settings.key", "needs GLM_API_KEY"),
        ({".env": "GLM_API_KEY=***"}, "settings.key", "GLM_API_KEY holds a placeholder"),
        ({"auth.json": "\ufeff{}"}, "settings.auth", "byte-order mark"),
        (jobs("utf-16"), "cron.file", "cannot read UTF-16"),
        (jobs(enabled="false"), "cron.file", "counts as true"),
        (jobs(schedule="0 9 * * *"), "cron.file", "does not repeat"),
        ({"cron/jobs.json": '{"jobs": {"id": "ab12"}}'}, "cron.file", "not a list"),
        (jobs(provider_snapshot="deepseek"), "cron.model", "made for the provider deepseek"),
    ],
)
def test_doctor_names_what_the_agent_misreads(hermes, data, files, check, said):
    plant(data, files)

    assert said in findings(hermes, check)


def test_doctor_takes_any_of_a_providers_key_variables(hermes, data):
    plant(data, {".env": "# a remark\nexport Z_AI_API_KEY='abcd # efgh'\n"})

    assert findings(hermes, "settings.model") == "ok: its model is glm-5"
    assert findings(hermes, "settings.env-value") == ""


def test_a_jobs_time_with_no_offset_is_in_the_profiles_zone(hermes, data):
    plant(data, {"config.yaml": "timezone: Asia/Tokyo\n", **jobs()})

    assert "next runs at 2999-01-01 09:00 Asia/Tokyo" in findings(hermes, "cron.next")


def test_a_description_that_is_not_utf_8_is_a_usage_error(hermes, data):
    before = tree(data.parent)

    refusal = hermes.refused("profile", "set", "coder", "--description", os.fsdecode(b"caf\xe9"), code=2)

    assert "description is not UTF-8 text" in refusal
    assert tree(data.parent) == before


def test_a_folder_whose_name_is_not_utf_8_is_not_mounted(hermes, data):
    (folder := hermes.folder / os.fsdecode(b"caf\xe9")).mkdir()

    assert "is not UTF-8 text" in hermes.refused("mount", "add", "coder", folder, code=2)


def test_a_key_that_is_not_utf_8_is_a_usage_error(hermes, data):
    arguments = ("profile", "set", "coder", "--api-key-stdin")

    assert "stdin, line 1" in hermes.refused(*arguments, stdin="café", encoding="latin-1", code=2)
