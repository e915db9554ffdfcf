import re
import subprocess
import sys

import pytest

from driver import PROGRAM
from orchestrator.cli.catalog import COMMANDS, GOALS, GROUPS
from orchestrator.cli.parsing import build_command
from scripts.reference import arguments_of, options_of


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_loads_and_explains_each_of_its_options(name):
    parser = build_command(name)

    assert all(one.help for one in (*arguments_of(parser), *options_of(parser)))
    assert all(one.is_flag or one.metavar for one in options_of(parser))


def test_help_lists_every_group_and_a_group_its_commands(hermes):
    overview = hermes.ok("--help").stdout

    assert all(f"\n  {group} " in overview for group in GROUPS)
    assert "\n  create " in hermes.ok("profile").stdout
    assert "--clone-all" in hermes.ok("profile", "create", "-h").stdout
    assert hermes.ok("help", "up").stdout.startswith("Usage: hermes up [OPTIONS] [NAME]...\n")


def test_help_opens_with_the_two_main_jobs(hermes):
    opening = hermes.ok("--help").stdout.partition("Options:")[0]

    assert re.findall(r"^    hermes (\S+(?: [a-z]+)?)", opening, re.M) == [
        *("run", "runs diff", "runs apply"),
        *("profile create", "up coder", "-p coder"),
    ]


def test_help_lists_each_command_or_its_group_under_one_goal(hermes):
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", hermes.ok("--help").stdout, re.M)
    listed = {goal: tuple(re.findall(r"^  (\S.*?)  ", rows, re.M)) for goal, rows in sections[1:]}
    expected = {name for name in COMMANDS if name.split()[0] not in (*GROUPS, "gateway")} | set(GROUPS)

    assert listed == GOALS
    assert sorted(name for names in listed.values() for name in names) == sorted(expected)


def test_help_loads_no_command():
    script = "import sys; from orchestrator.cli.entry import run; run(['--help']); print(*sys.modules)"

    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split())

    assert "orchestrator.cli.catalog" in loaded
    assert not loaded & {f"orchestrator.cli.{known.function.split('.')[0]}" for known in COMMANDS.values()}
    assert not loaded & {"pydantic", "docker", "orchestrator.app"}


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["profile", "craete"], "Did you mean 'create'?"),
        (["fanuot"], "Did you mean: hermes fanout"),
        (["profile", "list", "--jsno"], "--json"),
        (["-p"], "needs a profile's name"),
    ],
)
def test_wrong_usage_exits_2_with_a_hint(hermes, arguments, hint):
    assert hint in hermes.refused(*arguments, code=2)


def test_hints_use_the_name_that_was_typed(hermes):
    done = subprocess.run(
        [PROGRAM.with_name("hermesctl"), "up"], env=hermes.env, capture_output=True, text=True
    )

    assert "Make one: hermesctl profile create" in done.stderr
    assert "Make one: hermes profile create" in hermes.refused("up")


def test_with_several_profiles_a_command_needs_a_choice(hermes):
    hermes.create("coder")
    hermes.create("reviewer")

    assert "profile use NAME" in hermes.refused("chat")
    assert "Did you mean 'coder'?" in hermes.refused("-p", "codr", "chat")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("-p ", "coder reviewer"),
        ("up coder r", "reviewer"),
        ("-p coder profile sh", "share-skill show"),
        ("profile create ", ""),
        ("profile create new --clone-from c", "coder"),
        ("profile set --model m ", "coder reviewer"),
        ("mount add coder ", ""),
        ("fanout --c", "--concurrency"),
        ("vault ingest . ", ""),
        ("profile import file --name ", ""),
        ("profile undelete ", "old"),
        ("-p coder cha", "chat"),
        ("pair --coder = r", "reviewer"),
        ("profile create new --template re", "researcher reviewer"),
    ],
)
def test_bash_completes_commands_options_and_profile_names(hermes, line, offered):
    hermes.create("coder")
    hermes.create("reviewer")
    hermes.create("old")
    hermes.ok("profile", "delete", "old", "--yes")
    script = hermes.ok("completion", "bash").stdout
    press_tab = 'COMP_WORDS=(hermes "$@"); COMP_CWORD=$#; _hermesctl; echo "${COMPREPLY[*]}"'
    env = hermes.env | {"PATH": f"{PROGRAM.parent}:{hermes.env['PATH']}"}

    done = subprocess.run(
        ["bash", "-c", script + press_tab, "-", *line.split(" ")], env=env, capture_output=True
    )

    assert done.stdout.decode().strip() == offered
