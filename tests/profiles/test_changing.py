import codecs
import shutil
from pathlib import Path

import pytest
import yaml

from driver import bot_token, plant, tree

SAMPLES = Path(__file__).parents[1] / "samples"


def test_set_changes_what_is_asked_and_keeps_the_users_comments(hermes):
    hermes.create("coder")
    data, port = hermes.data("coder"), hermes.first_port + 7
    plant(
        data,
        {
            ".env": "# mine\nexport TELEGRAM_ALLOWED_USERS=1 # me\n",
            "config.yaml": "# top\nmodel: old # why\n",
        },
    )
    with (data.parent / "profile.toml").open("a") as file:
        file.write("# a remark\n")

    hermes.ok(
        *("profile", "set", "coder", "--port", port, "--bot-token-stdin", "--allowed-users", "42, 43"),
        *("--model", "new", "--timezone", "Asia/Tokyo", "--memory", "1g", "--cpus", "0.5"),
        stdin=bot_token(7012),
    )

    shown = hermes.show("coder")
    assert shown["port"] == port
    assert shown["model"] == "new"
    assert shown["timezone"] == "Asia/Tokyo"
    assert shown["bots"] == ["Telegram bot (id 7012)"]
    assert shown["limits"] == {"memory": 2**30, "cpus": 0.5, "pids": 512}
    assert (data / ".env").read_text().startswith("# mine\nexport TELEGRAM_ALLOWED_USERS=42,43 # me\n")
    assert (data / "config.yaml").read_text().startswith("# top\n")
    assert "# a remark" in (data.parent / "profile.toml").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--timezone", "Asia/Tokio"], "Did you mean 'Asia/Tokyo'?"),
        (["--memory", "lots"], "limits.memory: should look like"),
        (["--allowed-users", "@me"], "numeric Telegram ids"),
        (["--bot-token-stdin"], "not a Telegram bot token"),
        (["--egress", "shut"], "egress"),
    ],
)
def test_one_bad_value_leaves_every_file_as_it_was(hermes, options, cause):
    hermes.create("coder")
    before = tree(hermes.root / "profiles")

    done = hermes.run("profile", "set", "coder", "--model", "new", *options, stdin="oops")

    assert done.returncode in (1, 2)
    assert cause in done.stderr
    assert tree(hermes.root / "profiles") == before


@pytest.mark.parametrize("encode", [
    lambda text: codecs.BOM_UTF8 + text.encode(),
    lambda text: text.replace("\n", "\r\n").encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
], ids=["bom", "crlf", "utf-16"])  # fmt: skip
def test_files_read_the_same_however_they_were_saved(hermes, encode):
    hermes.create("coder")
    data = hermes.data("coder")
    plant(
        data,
        {".env": f"export TELEGRAM_BOT_TOKEN='{bot_token(9)}' # 机器人\n", "config.yaml": "model: 模型\n"},
    )
    clean = hermes.show("coder")

    for path in (
        data / ".env",
        data / "config.yaml",
        data.parent / "profile.toml",
        hermes.root / "settings.toml",
    ):
        path.write_bytes(encode(path.read_text()))

    assert hermes.show("coder") == clean
    assert clean["model"] == "模型"
    assert clean["bots"] == ["Telegram bot (id 9)"]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("data/config.yaml", "model:\n  default: m\n api_key: sk-secret-value\n", "config.yaml, line 3"),
        ("data/config.yaml", "approvals:\n  mode:\u00a0manual\n", "line 2: a no-break space"),
        ("data/.env", 'A=1\nOPENAI_API_KEY="sk-secret-value\n', ".env, line 2"),
        ("profile.toml", 'port = 8080\nimage = "x"\n[limits]\nmemroy = "1g"\n', "Did you mean 'memory'?"),
        ("profile.toml", "port = \n", "line 1"),
        ("profile.toml", 'format = 99\nport = 8080\nimage = "x"\n', "written by a newer hermesctl"),
    ],
)
def test_a_broken_file_is_refused_with_its_line_and_left_alone(hermes, file, text, cause):
    hermes.create("coder")
    path = plant(hermes.data("coder").parent, {file: text}) / file

    for arguments in (["up", "coder"], ["profile", "set", "coder", "--model", "new"]):
        refusal = hermes.refused(*arguments)
        assert cause in refusal
        assert str(path) in refusal
        assert "sk-secret-value" not in refusal
    assert path.read_text() == text
    hermes.create("sibling")
    assert hermes.names() == ["coder", "sibling"]


def test_a_misspelt_setting_gets_a_suggestion(hermes):
    hermes.settings(subagents={"max_concurency": 2})

    assert "Did you mean 'max_concurrency'?" in hermes.refused("profile", "create", "coder")


def test_a_description_is_text_and_nothing_more(hermes):
    hermes.create("coder")
    text = 'Writes "code" [bold]$(id)\x1b[31m 代码'

    hermes.ok("profile", "describe", "coder", "--text", text)

    assert hermes.show("coder")["description"] == text
    assert 'Writes "code" [bold]$(id) 代码' in hermes.ok("profile", "list").stdout


def test_rename_keeps_data_port_and_being_chosen(hermes):
    hermes.create("other")
    hermes.create("old")
    hermes.ok("profile", "use", "old")
    port, files = hermes.show("old")["port"], tree(hermes.data("old"))

    hermes.ok("profile", "rename", "old", "new")

    chosen = hermes.json("profile", "show")
    assert chosen["name"] == "new"
    assert chosen["port"] == port
    assert tree(hermes.data("new")) == files


def test_rename_refuses_a_name_that_is_taken(hermes):
    hermes.create("other")
    hermes.create("old")

    assert "already exists" in hermes.refused("profile", "rename", "old", "other")


def test_delete_changes_nothing_unless_the_user_agrees(hermes):
    hermes.create("coder")

    assert "--yes" in hermes.refused("profile", "delete", "coder")
    assert hermes.names() == ["coder"]


def test_an_undeleted_profile_has_its_data_and_a_new_port_if_its_own_was_taken(hermes):
    hermes.create("coder")
    port, files = hermes.show("coder")["port"], tree(hermes.data("coder"))

    hermes.ok("profile", "delete", "coder", "--yes")
    assert hermes.json("profile", "create", "heir")["port"] == port
    hermes.ok("profile", "undelete", "coder")
    assert tree(hermes.data("coder")) == files
    assert hermes.show("coder")["port"] != port


def test_a_profile_whose_bot_was_taken_stays_in_the_trash(hermes):
    hermes.create("coder", "--bot-token-stdin", stdin=bot_token(7012))
    hermes.ok("profile", "delete", "coder", "--yes")
    hermes.create("heir", "--bot-token-stdin", stdin=bot_token(7012))

    assert "already belongs to 'heir'" in hermes.refused("profile", "undelete", "coder")
    assert hermes.names() == ["heir"]


def test_a_profile_with_a_broken_file_is_undeleted(hermes):
    hermes.create("coder")
    plant(hermes.data("coder"), {"config.yaml": ": broken ["})
    hermes.ok("profile", "delete", "coder", "--yes")

    assert "will not start until" in hermes.ok("profile", "undelete", "coder").stderr


def test_a_deleted_profile_stays_in_the_trash_until_it_is_purged(hermes):
    hermes.create("coder")

    hermes.ok("profile", "delete", "coder", stdin="y\n")
    assert [item["name"] for item in hermes.json("profile", "trash")] == ["coder"]
    hermes.ok("profile", "purge", "--yes")
    assert not list((hermes.root / "trash").iterdir())


def test_a_store_of_format_1_opens_whole(hermes):
    shutil.copytree(SAMPLES / "store-format-1", hermes.root, dirs_exist_ok=True)

    shown = hermes.json("profile", "show")

    assert shown["name"] == "coder"
    assert shown["port"] == 8081
    assert shown["model"] == "vendor/model"
    assert shown["limits"] == {"memory": 2**30, "cpus": 1.5, "pids": 256}
    assert shown["network"] == {"egress": "none", "services": ["ollama"]}
    assert shown["mounts"] == [
        {"source": "/srv/notes", "at": "/mnt/notes", "writable": False, "shared": True}
    ]


def test_a_value_that_looks_like_yaml_stays_text(hermes):
    hermes.create("coder", "--model", "off")

    assert yaml.safe_load((hermes.data("coder") / "config.yaml").read_text())["model"]["default"] == "off"
