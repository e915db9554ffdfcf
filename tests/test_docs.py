"""The docs are true. Blocks marked `sh` or `python` are run; every other command is at least spelt right."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from driver import PROGRAM, plant
from orchestrator.cli.catalog import COMMANDS, GROUPS
from orchestrator.cli.parsing import build_command
from orchestrator.files.schema import validate
from orchestrator.fleetfile.format import Entry
from orchestrator.runs.taskfile import parse_plan
from orchestrator.store.profile import ProfileConfig
from orchestrator.store.settings import Settings
from scripts import reference
from standins import call

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
RUNNERS = {"sh": ("bash", "-euo", "pipefail", "-c"), "python": (PROGRAM.with_name("python"), "-c")}


def blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


def pages_with(*languages):
    return [page for page in PAGES if blocks(page, *languages)]


def name_of(page):
    return page.name


def test_the_reference_is_what_the_code_gives():
    assert reference.PAGE.read_text() == reference.render(), "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in (
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            )


def test_every_command_of_ours_in_the_docs_exists_with_its_options():
    text = "\n".join(page.read_text().replace("\\\n", " ") for page in PAGES)
    lines = re.findall(r"(?:^ *|`|&& )hermes(?:ctl)? (?:-p \S+ )?([^`#&|\n]*)", text, re.M)
    checked = 0
    for words in (re.sub(r'"[^"]*"', "", line).split() for line in lines):
        name = next((name for length in (2, 1) if (name := " ".join(words[:length])) in COMMANDS), None)
        assert name or not words or words[0] not in GROUPS, words
        if name:
            known = {
                spelling
                for one in build_command(name).params
                for spelling in (*one.opts, *one.secondary_opts)
            }
            assert set(re.findall(r"(?<![\w-])--[\w-]+", " ".join(words))) <= {*known, "--help"}, words
            checked += 1
    assert checked > 100


@pytest.mark.parametrize("page", pages_with("toml"), ids=name_of)
def test_every_toml_example_is_a_file_that_we_accept(page, tmp_path):
    plant(tmp_path, {"src/dates.py": ""})
    for _, block in blocks(page, "toml"):
        example = tomllib.loads(block)
        if "task" in example:
            assert parse_plan(example, page, tmp_path).tasks
        elif "profiles" in example:
            for table in (example.get("defaults", {}), *example["profiles"].values()):
                validate(Entry, table, page)
        elif "profile.toml" in block:
            assert validate(ProfileConfig, {"port": 8080, "image": "any", **example}, page)
        else:
            assert validate(Settings, example, page).model_fields_set


@pytest.mark.xdist_group("slots")
@pytest.mark.parametrize("page", pages_with(*RUNNERS), ids=name_of)
def test_the_commands_of_a_how_to_work(live, model, page):
    live.create("coder", model=model)
    shutil.copytree(CHECKOUT / "examples", live.folder / "examples")
    plant(live.home, {".gitconfig": "[user]\nname = Reader\nemail = reader@example.com\n"})
    notes = plant(live.home / "Notes", {"index.md": "# Index\n", "log.md": "# Log\n"})
    subprocess.run(
        "git init -q && git add . && git commit -qm Start", shell=True, cwd=notes, env=live.env, check=True
    )
    plant(live.home, {".hermes/config.yaml": "model: vendor/native\n"})
    plant(live.folder, {"article.md": "A SOURCE TO FILE"})
    plant(live.data("coder"), {"skills/deploy/SKILL.md": "---\nname: deploy\ndescription: Ships.\n---\n"})
    model.load(json.loads((CHECKOUT / "examples/rehearsal.json").read_text()))
    model.script("Review the patch", '{"verdict": "approve"}')
    model.script(
        "A SOURCE TO FILE", call("terminal", command="touch filed.md; echo [[filed]] >>index.md"), "Filed."
    )
    env = live.env | {"PATH": f"{PROGRAM.parent}:{live.env['PATH']}"}

    for language, block in blocks(page, *RUNNERS):
        done = subprocess.run(
            [*RUNNERS[language], block], env=env, cwd=live.folder, input="y\n", capture_output=True, text=True
        )
        assert done.returncode == 0, block + done.stdout + done.stderr
