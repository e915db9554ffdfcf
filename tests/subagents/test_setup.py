"""What a real `setup` leaves in its image. tests/fake/test_setup_cache.py has the rules of the cache."""

import os
import subprocess

import pytest

from driver import docker, plant

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "calc"
version = "1"
readme = "README.md"
"""
CALC = {
    "pyproject.toml": PYPROJECT,
    "README.md": "Sums.\n",
    ".gitignore": "*.egg-info\nbuild\nmade\n",
    "src/calc/__init__.py": "ANSWER = 'first'\n",
    "src/calc/old.py": "",
}


@pytest.fixture
def work(coder, model, tmp_path):
    """work(setup, check) runs a task in tmp_path/repo, and returns what the command said on stderr."""
    coder.env |= {name: value for name, value in os.environ.items() if name.startswith("PIP_")}

    def run(setup, check, goal="Work"):
        model.script("Work", "Done.")
        options = "--repo", tmp_path / "repo", "--setup", setup, "--check", check, "--repairs", 0
        return coder.ok("run", goal, *options).stderr

    return run


def cached(hermes):
    return [row for row in hermes.json("image", "list") if "setup" in row]


@pytest.mark.parametrize("setup", ["pip install -e .", "pip install ."])
def test_a_source_edit_builds_nothing_and_the_check_sees_it(coder, work, tmp_path, setup):
    repo = plant(tmp_path / "repo", CALC)
    said = work(setup, "python -c 'import calc.old'")
    assert "Running setup" in said
    assert "\n  " in said.partition("Running setup")[2].partition("Saving the environment")[0]

    plant(repo, {"src/calc/__init__.py": "ANSWER = 'other'\n", "src/calc/new.py": "", "README.md": "More.\n"})
    (repo / "src/calc/old.py").unlink()
    check = """set -e; cd /
        python -c 'import calc.new; assert calc.ANSWER == "other"'
        python -c 'import calc.old' && exit 1
        test -d /workspace/src/calc.egg-info; test ! -e /workspace/build"""
    assert "Running setup" not in work(setup, check)

    (image,) = cached(coder)
    assert not docker(
        "run", "--rm", "--network=none", image["image"], "find", "/opt/workspace", "-name", "*.py"
    )


def test_what_setup_makes_from_the_source_is_made_again_when_that_changes(work, tmp_path):
    repo = plant(tmp_path / "repo", {".gitignore": "made\n", "parts/a.txt": "a", "other.txt": ""})
    setup = "mkdir made; cat parts/* >made/all"
    assert "Setup also read parts/a.txt" in work(setup, "grep -x a made/all")

    plant(repo, {"other.txt": "changed"})
    assert "Running setup" not in work(setup, "grep -x a made/all")
    plant(repo, {"parts/a.txt": "A"})
    work(setup, "grep -x A made/all")


def test_the_image_has_what_setup_did_to_the_system_and_no_secret(coder, work, tmp_path):
    plant(tmp_path / "repo", {"app.py": "source-of-the-app", ".env": "API_KEY=named-secret-1234\n"})
    coder.env["PIP_EXTRA_INDEX_URL"] = "https://ann:index-hunter2@index.test/simple"
    coder.env["HTTP_PROXY"] = "http://ann:proxy-hunter2@proxy.test:3128"
    coder.env["NO_PROXY"] = "localhost,127.0.0.1"
    setup = (
        "grep -q index-hunt $PIP_CONFIG_FILE; echo $HTTP_PROXY; test ! -e .env; rm /usr/bin/curl;"
        "rm -r /usr/share/doc; ln -s /opt /usr/share/doc; install -d -m 750 -o 7 /srv/own; touch /srv/own/it"
    )
    check = 'test ! -e /usr/bin/curl && test -L /usr/share/doc && test "$(stat -c %a:%u /srv/own)" = 750:7'

    assert "hunter2" not in work(setup, check)

    (image,) = cached(coder)
    ours = docker("images", "--quiet", "--no-trunc", f"--filter=label=hermesctl.store={coder.runtime.id}")
    assert ours.split() == [image["id"]]
    grep = "grep", "-c", "-aE", "(index|proxy)-hunter2|named-secret-1234|source-of-the-app"
    with subprocess.Popen(["docker", "save", image["image"]], stdout=subprocess.PIPE) as saved:
        assert subprocess.run(grep, stdin=saved.stdout, capture_output=True).stdout == b"0\n"
    assert saved.returncode == 0
    assert coder.json("image", "clear")["removed"] == [image["image"]]
    assert not docker("images", "--all", "--quiet", f"--filter=label=hermesctl.store={coder.runtime.id}")


def test_a_setup_that_saves_the_login_of_an_index_is_refused(coder, tmp_path):
    coder.env["PIP_EXTRA_INDEX_URL"] = "https://ann:index-hunter2@index.test/simple"
    repo, setup = plant(tmp_path / "repo", {"app.py": ""}), "cat $PIP_CONFIG_FILE | tee /etc/pip.conf"

    refusal = coder.refused("run", "Work", "--repo", repo, "--setup", setup)

    assert "It left the login of your proxy or package index in /etc/pip.conf" in refusal
    assert "index.test" in refusal
    assert "index-hunter2" not in refusal
    assert not docker("images", "--all", "--quiet", f"--filter=label=hermesctl.store={coder.runtime.id}")
