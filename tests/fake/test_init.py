"""What `hermes init` makes of a repository, and how it proves that."""

import json
import shlex
import tomllib

import pytest

from driver import plant
from orchestrator.engines.spec import CHECK, ROLE_LABEL
from orchestrator.runs.context import sweep
from orchestrator.runs.folder import list_runs
from orchestrator.runs.project.survey import survey
from orchestrator.runs.sandbox import Sandbox

pytestmark = pytest.mark.slow
CHECKS = {ROLE_LABEL: CHECK}
PYTEST = "python3 -m pytest -q"
TEST = {"tests/test_app.py": "def test_it(): pass"}
CASE = "import unittest\nclass It(unittest.TestCase): ..."
PACKAGE = '[project]\nname = "app"\n'
NODE = {"package.json": '{"scripts": {"test": "jest"}}'}


@pytest.mark.parametrize(
    ("files", "installs", "check"),
    [
        (TEST, ["pip install pytest"], PYTEST),
        ({"tests/test_a.py": CASE, "tests/__init__.py": ""}, [], "python3 -m unittest"),
        ({"tests/test_a.py": CASE}, ["pip install pytest"], PYTEST),
        ({"test_a.py": CASE, "test_b.py": "def test_b(): pass"}, ["pip install pytest"], PYTEST),
        (
            {"manage.py": "", "shop/tests.py": "", "requirements.txt": "django"},
            ["pip install -r requirements.txt"],
            "python3 manage.py test",
        ),
        ({"pyproject.toml": PACKAGE}, ["pip install -e ."], None),
        ({"pyproject.toml": "[tool.ruff]"}, [], None),
        (
            TEST
            | {"pyproject.toml": f"{PACKAGE}optional-dependencies = {{dev = [], tests = [], docs = []}}"},
            ["pip install -e '.[tests]' pytest"],
            PYTEST,
        ),
        (
            TEST | {"pyproject.toml": f"{PACKAGE}[dependency-groups]\ndev = []"},
            ["pip install 'pip>=25.1'", "pip install -e . --group dev pytest"],
            PYTEST,
        ),
        (
            TEST | {"pyproject.toml": '[tool.poetry.group.test.dependencies]\npytest = "*"\nfaker = "*"'},
            ["pip install -e . pytest faker"],
            PYTEST,
        ),
        (
            TEST | {"setup.py": "setup(extras_require={'testing': []})", "requirements/dev.txt": ""},
            ["pip install -r requirements/dev.txt -e '.[testing]' pytest"],
            PYTEST,
        ),
        (
            TEST | {"pyproject.toml": f"{PACKAGE}[dependency-groups]\ntest = []", "uv.lock": ""},
            [
                "pip install uv",
                "uv export --quiet --frozen --no-hashes --group test -o /tmp/locked.txt",
                "pip install -r /tmp/locked.txt pytest",
            ],
            PYTEST,
        ),
        (NODE, ["npm install --no-package-lock"], "npm test"),
        (NODE | {"package-lock.json": "{}"}, ["npm ci"], "npm test"),
        (NODE | {"pnpm-lock.yaml": ""}, ["pnpm install"], "npm test"),
        (NODE | {"yarn.lock": ""}, ["YARN_ENABLE_GLOBAL_CACHE=false yarn install"], "yarn test"),
        (
            {"package.json": '{"scripts": {"test": "echo no test specified"}}', "package-lock.json": ""},
            ["npm ci"],
            None,
        ),
        (NODE | TEST | {"package-lock.json": ""}, ["pip install pytest", "npm ci"], f"{PYTEST} && npm test"),
    ],
)
def test_the_commands_follow_from_the_files(tmp_path, files, installs, check):
    found = survey(plant(tmp_path, files))

    assert (found.installs, found.keys.get("check")) == (installs, check)
    assert ("nodejs" in found.keys.get("setup", "")) == ("package.json" in files)


def test_a_dev_container_gives_its_image_and_create_commands(tmp_path):
    text = """// Ours.
    {"image": "example.test/dev:1", /* "pinned", ] */
     "initializeCommand": "on the host", "postStartCommand": "serve", "features": {"go": {}},
     "postCreateCommand": {"a": "cd ${containerWorkspaceFolder}/a && make", "b": "echo ${localEnv:TOKEN}"},
     "onCreateCommand": ["get", "https://example.test/a,]", "/* b */",],  // first
    }"""

    found = survey(plant(tmp_path, TEST | {".devcontainer/devcontainer.json": text}))

    assert (found.image, found.checks) == ("example.test/dev:1", [PYTEST])
    assert [shlex.split(line) for line in found.installs] == [
        ["sh", "-c", "get 'https://example.test/a,]' '/* b */'"],
        ["sh", "-c", "cd /workspace/a && make"],
    ]
    assert "features, postCreateCommand" in found.notes[0]


def test_it_writes_at_the_top_of_the_repository_what_it_found(fake, project, git):
    plant(project, NODE | TEST)
    fake.folder = project / "tests"

    result = fake.json("init", code=1)

    written = tomllib.loads((project / "hermesctl.toml").read_text())
    assert (result["file"], result["written"]) == (str(project / "hermesctl.toml"), True)
    assert result["failure"]["what"] == "there is no profile yet"
    assert written == {"format": 1, **result["keys"], "setup": result["keys"]["setup"] + "\n"}


def test_where_it_cannot_tell_it_says_what_to_fill_in(coder, project):
    assert "Fill in `check` and any `setup`" in coder.refused("init", "--repo", project)

    text = (project / "hermesctl.toml").read_text()
    assert tomllib.loads(text) == {"format": 1}
    assert "\n# check = " in text


def test_a_file_is_replaced_only_when_asked_and_agreed(coder, project):
    mine = 'check = "grep -q old app.py"\n'
    plant(project, {"hermesctl.toml": mine})

    assert coder.json("init", "--repo", project, "--yes")["written"] is False
    assert "Replace it?" in coder.refused("init", "--repo", project, "--replace")
    assert (project / "hermesctl.toml").read_text() == mine

    coder.run("init", "--repo", project, "--replace", "--yes")
    assert (project / "hermesctl.toml").read_text() != mine


@pytest.mark.parametrize(("wanted", "code"), [("old", 0), ("new", 1)])
def test_the_proof_starts_no_subagent_and_leaves_nothing(coder, project, wanted, code):
    plant(project, {"hermesctl.toml": f'check = "grep -q {wanted} app.py"'})
    started = []
    coder.engine.subagent = started.append

    result = coder.json("init", "--repo", project, code=code)

    assert result["proven"] == (code == 0)
    assert ("app.py lacks new" in json.dumps(result["failure"])) == (code == 1)
    assert started == coder.engine.containers(CHECKS) == []
    assert [*coder.store.runs_dir.iterdir(), *coder.store.staging_dir.iterdir()] == []


def test_another_command_neither_lists_nor_sweeps_a_proof(coder, project, monkeypatch):
    plant(project, {"hermesctl.toml": 'check = "grep -q old app.py"'})
    begin, seen = Sandbox.begin, []

    def meanwhile(*arguments, **options):
        sweep(coder.store, coder.runtime)
        seen.append((list_runs(coder.store), len(coder.engine.containers(CHECKS))))
        return begin(*arguments, **options)

    monkeypatch.setattr(Sandbox, "begin", meanwhile)
    coder.ok("init", "--repo", project)

    assert seen == [([], 1)]


@pytest.mark.parametrize("name", ["package.json", "pyproject.toml", ".devcontainer.json"])
def test_a_broken_file_of_the_projects_is_named(coder, project, name):
    plant(project, {name: "{"})

    assert f"{name} is not valid" in coder.refused("init", "--repo", project)
    assert not (project / "hermesctl.toml").exists()
