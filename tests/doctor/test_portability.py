import json
import shlex
import subprocess

import pytest

from driver import plant
from orchestrator.profiles import portability

pytestmark = pytest.mark.slow


@pytest.fixture
def coder(hermes):
    hermes.create("coder", "--model", "m", "--base-url", "http://llm:8000/v1")
    plant(hermes.home, {"team wiki/a.md": "a", "notes/b.md": "b", ".ssh/id": "key"})
    return hermes


def missing(hermes):
    findings = hermes.json("doctor", "coder", code=1)["findings"]
    return [one for one in findings if one["check"].startswith("portability")]


def first_command(finding):
    return finding["fix"].splitlines()[0].partition(": ")[2]


def test_a_link_out_of_the_data_is_named_and_its_fix_brings_the_files(coder):
    (coder.data("coder") / "plans").symlink_to(coder.home / "team wiki")
    [found] = missing(coder)
    subprocess.run(first_command(found), shell=True, check=True)
    assert found["what"].startswith("plans is a link to")
    assert (coder.data("coder") / "plans/a.md").read_text() == "a"
    assert missing(coder) == []


@pytest.mark.parametrize("target", ["gone", "link", "/data/gone", "../profile.toml", "{home}/.ssh"])
def test_a_link_to_nothing_or_to_credentials_is_only_offered_removal(coder, target):
    (coder.data("coder") / "link").symlink_to(target.format(home=coder.home))
    [found] = missing(coder)
    assert found["fix"].startswith("Remove it: rm ")


@pytest.mark.parametrize("target", ["SOUL.md", "/data/SOUL.md", "../workspace", "/usr/bin/python3"])
def test_a_link_that_works_in_the_container_is_not_named(coder, target):
    (coder.data("coder") / "link").symlink_to(target)
    assert missing(coder) == []


def test_many_dead_links_are_counted(coder):
    for number in range(25):
        (coder.data("coder") / f"link{number}").symlink_to("gone")
    assert missing(coder)[-1]["what"].startswith("15 more links")


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        (
            "config.yaml",
            "skills: {external_dirs: [~/notes]}",
            "external_dirs.0 in config.yaml names ~/notes,",
        ),
        ("config.yaml", "prefill_messages_file: ${HOME}/notes/b.md", "names ~/notes/b.md,"),
        ("config.yaml", "mcp_servers: {db: {command: x, args: [--db=/Users/al/a.db]}}", "/Users/al/a.db,"),
        (".env", "HERMES_WRITE_SAFE_ROOT=/workspace:/srv/site", "in .env names /srv/site,"),
    ],
)
def test_a_host_path_in_the_settings_is_named(coder, file, text, expected):
    coder.append("coder", file, text)
    [found] = missing(coder)
    assert expected in found["what"]


@pytest.mark.parametrize(
    "text",
    [
        "webhook: {path: /hooks/github, url: 'http://home/srv/x'}",
        "quick_commands: {m: {type: alias, target: /model}}",
        "skills: {external_dirs: [/workspace/skills]}",
        "mcp_servers: {db: {command: /home/al/db, enabled: false}}",
    ],
)
def test_what_only_looks_like_a_host_path_is_not_named(coder, text):
    coder.append("coder", "config.yaml", text)
    assert missing(coder) == []


def test_a_jobs_folder_is_named_with_the_commands_that_bring_it(coder):
    job = {"id": "j1", "name": "tidy", "workdir": str(coder.home / "team wiki")}
    plant(coder.data("coder"), {"cron/jobs.json": json.dumps({"jobs": [job]})})
    [found] = missing(coder)
    coder.ok(*shlex.split(first_command(found))[1:])
    [found] = missing(coder)
    assert found["fix"].endswith("cron edit j1 --workdir '/mnt/team wiki'")


def test_an_mcp_server_is_named_only_when_the_image_is_known_to_lack_its_program(coder):
    coder.append("coder", "config.yaml", "mcp_servers: {files: {command: npx}, web: {url: 'http://web'}}")
    profile = coder.store.profile("coder")
    [found] = portability.findings(coder.store, coder.runtime, profile, {"sh"})
    assert "image build --node" in found.fix
    assert portability.findings(coder.store, coder.runtime, profile, {"npx"}) == []
    assert portability.findings(coder.store, coder.runtime, profile, None) == []
