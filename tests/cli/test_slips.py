"""Mistakes that new users make. Each gets its cause and the next step, and nothing is lost."""

import socket

import pytest

from driver import MODEL_KEY, holds, plant

pytestmark = pytest.mark.slow
TASKS = 'context = "Background."\n[[task]]\ngoal = "Work."\ndone_when = "Done."\n'


@pytest.fixture
def two(hermes):
    hermes.create("coder")
    hermes.create("reviewer")
    return hermes


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("pss", "Did you mean: hermes ps"),
        ("start coder", "Did you mean: hermes up"),
        ("coder chat", "Did you mean: hermes -p coder chat"),
        ("chat reviewer", "Did you mean: hermes -p reviewer chat"),
        ("profile create new --clone coder", "hermes profile create new --clone-from coder"),
        ("profile set coder --context-length 8k", "'--context-length': should be a valid integer\n"),
        ("profile set coder --base-url http://a/v1/chat/completions", "Leave its /chat/completions off"),
        ("profile export coder -o -", "Name a file"),
        ("mount add coder", "missing argument 'HOST_PATH'\n  See: hermes mount add --help"),
    ],
)
def test_wrong_usage_is_told_with_what_was_meant(two, line, hint):
    assert hint in two.refused(*line.split(), code=2)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("-p coder backup", "hermes snapshot create coder"),
        ("profile set coder --memory 512", 'at least "256m"'),
        ("profile set coder --egress off", '"open" or "none"'),
        ("profile adopt work", "no such folder"),
        ("mount add coder ~nobody-here/notes", "is not a folder"),
        ("snapshot restore ~nobody-here", "is not a snapshot's id or file"),
    ],
)
def test_a_refusal_names_the_way_on(two, line, hint):
    assert hint in two.refused(*line.split())


@pytest.mark.parametrize("line", ["keys add openai", "profile create new"])
def test_a_key_that_is_given_as_an_argument_is_not_echoed(hermes, line):
    assert MODEL_KEY not in hermes.refused(*line.split(), MODEL_KEY, code=2)


@pytest.mark.parametrize("line", ["OPENAI_API_KEY={}", 'export OPENAI_API_KEY="{}"\r\n'])
def test_a_key_may_be_pasted_with_its_name(hermes, line):
    hermes.create("coder", "--model", "gpt-5", "--api-key-stdin", stdin=line.format(MODEL_KEY))

    assert hermes.env_of("coder")["OPENAI_API_KEY"] == MODEL_KEY


def test_a_model_that_nobody_is_known_to_serve_is_pointed_out(hermes):
    assert "Next: hermes profile set local --base-url" in hermes.create("local", "--model", "llama3").stdout
    assert "who serves it" in hermes.run("doctor").stdout

    hermes.ok("profile", "set", "local", "--base-url", "http://ollama:11434/v1")
    assert "who serves it" not in hermes.run("doctor").stdout


def test_a_tilde_that_the_shell_left_alone_means_home(two):
    two.ok("profile", "export", "coder", "--output=~/coder.tar.gz")

    assert (two.home / "coder.tar.gz").exists()


def test_a_slip_in_profile_toml_does_not_give_the_port_away(two):
    two.append("reviewer", "../profile.toml", 'egres = "none"')

    assert two.json("profile", "create", "third")["port"] == two.first_port + 2


def test_ps_warns_of_a_slip_in_settings_toml(two):
    two.settings(supervisor={"alert": ["ntfys://topic"]})

    assert "Did you mean 'alerts'?" in two.ok("ps").stderr


def test_a_dry_run_reads_stdin_and_says_what_would_stop_the_real_one(two):
    done = two.ok("-p", "coder", "fanout", "-", "--dry-run", stdin=TASKS)

    assert "Work." in done.stdout
    assert "would be refused: 'coder' has no model" in done.stderr


def test_a_windows_path_in_toml_gets_the_rule_for_backslashes(two):
    assert "single quotes" in two.refused("fanout", "-", stdin=f'workspace = "C:\\Users\\me"\n{TASKS}')


def test_an_export_replaces_its_own_kind_and_asks_about_any_other_file(two):
    plant(two.folder, {"mine.yaml": "MY OWN\n"})
    export = ("kubernetes", "export", "-o", "mine.yaml")

    assert "--yes" in two.refused(*export)
    assert holds(two.folder, "MY OWN") == ["mine.yaml"]
    two.ok(*export, "--yes")
    two.ok(*export, "coder")
    assert "hermes-coder" in (two.folder / "mine.yaml").read_text()


def test_a_schema_does_not_take_any_json_file_for_its_own(two):
    plant(two.folder, {"package.json": '{\n  "name": "MY OWN"\n}\n'})
    export = ("fleet", "export", "--schema", "tasks", "-o", "package.json")

    assert "--yes" in two.refused(*export)
    assert holds(two.folder, "MY OWN") == ["package.json"]
    two.ok(*export, "--yes")
    two.ok(*export)


def test_the_page_is_refused_at_once_when_its_port_is_taken(hermes):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        hermes.settings(supervisor={"page_port": taken.getsockname()[1]})

        assert "which is in use by" in hermes.refused("page")
