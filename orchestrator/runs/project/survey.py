"""Tells from a repository's files how to install it and how to test it. Nothing in it is run."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.agent import layout
from orchestrator.errors import InvalidFile
from orchestrator.files import untrusted
from orchestrator.files.schema import parse_toml

_DEVCONTAINERS = (".devcontainer/devcontainer.json", ".devcontainer.json")
# Not initializeCommand, which is meant for the host, nor those that run at each start.
_CREATE_COMMANDS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_HOST_VARIABLE = re.compile(r"\$\{(?:local[A-Z]|env:|containerEnv:|containerWorkspaceFolderB|devcontainerId)")

_FOR_TESTS = ("test", "tests", "testing", "dev")
"""What projects call the dependencies of their tests. The first that exists is taken."""
_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini")
_TEST_REQUIREMENTS = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "requirements/{}.txt",
)
_TEST_FILES = ("test_*.py", "*_test.py", "tests.py")
_UNREAD_LOCKS = ("poetry.lock", "pdm.lock", "Pipfile")
_LOCKED = "/tmp/locked.txt"
_NODE = (
    "command -v npm >/dev/null || "
    "{ apt-get update && apt-get install -y --no-install-recommends nodejs npm; }"
)


@dataclass
class Survey:
    """What a repository's files say."""

    image: str | None = None
    tools: list[str] = field(default_factory=list)
    """Commands that give the image what the installs need."""
    installs: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was seen and not taken over."""

    @property
    def keys(self) -> dict[str, str]:
        setup, check = "\n".join((*self.tools, *self.installs)), " && ".join(self.checks)
        return {
            key: text for key, text in (("image", self.image), ("setup", setup), ("check", check)) if text
        }


def survey(folder: Path) -> Survey:
    found = Survey()
    _python(folder, found)
    _node(folder, found)
    _devcontainer(folder, found)
    return found


def _python(folder: Path, found: Survey) -> None:
    texts = {name: _text(folder, name) for name in _PYTHON_FILES}
    pyproject = parse_toml(texts["pyproject.toml"], folder / "pyproject.toml")
    extra = _for_tests(_extras(pyproject, texts["setup.py"] + texts["setup.cfg"]))
    group = _for_tests(_table(pyproject, "dependency-groups"))
    for_tests = (form.format(word) for word in _FOR_TESTS for form in _TEST_REQUIREMENTS)
    requirements = [*_present(folder, "requirements.txt"), *_present(folder, *for_tests)[:1]]
    if re.search("setuptools.scm|hatch-vcs", "".join(texts.values())) and not _present(folder, "PKG-INFO"):
        found.installs.append("export SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0  # the copy has no git tags")

    if _present(folder, "uv.lock"):  # pip installs, since only its settings reach a build
        wanted = f"{f' --extra {extra}' if extra else ''}{f' --group {group}' if group else ''}"
        found.installs += ["pip install uv", f"uv export --quiet --frozen --no-hashes{wanted} -o {_LOCKED}"]
        arguments = ["-r", _LOCKED]
    else:
        arguments = [word for name in requirements for word in ("-r", name)]
        if _is_package(pyproject) or texts["setup.py"] or "[metadata]" in texts["setup.cfg"]:
            arguments += ["-e", f".[{extra}]" if extra else "."]
        if group:
            found.installs.append("pip install 'pip>=25.1'")
            arguments += ["--group", group]
        poetry = _table(pyproject, "tool", "poetry")
        of_tests = _table(poetry, "group", _for_tests(_table(poetry, "group")), "dependencies")
        arguments += of_tests or _table(poetry, "dev-dependencies")

    said = "".join((*texts.values(), *(_text(folder, name) for name in requirements)))
    if check := _python_check(folder, "pytest" in said):
        found.checks.append(check)
        arguments += ["pytest"] * ("pytest" in check and "pytest" not in arguments)
    if arguments:
        found.installs.append(shlex.join(["pip", "install", *arguments]))
    for name in _present(folder, *_UNREAD_LOCKS):
        found.notes.append(f"{name} is not read: pip chooses the versions.")


def _is_package(pyproject: Mapping[str, Any]) -> bool:
    poetry = _table(pyproject, "tool", "poetry")
    is_declared = "project" in pyproject or "build-system" in pyproject or bool(poetry)
    return is_declared and poetry.get("package-mode") is not False


def _extras(pyproject: Mapping[str, Any], setuptools: str) -> list[str]:
    """Return the names of a package's extras. Those of a setup.py are guessed, and pip skips a wrong one."""
    declared = _table(pyproject, "project", "optional-dependencies")
    guessed = re.findall(r"""(\w+)["']?\s*[:=]""", setuptools.partition("extras_require")[2])
    return [*declared, *_table(pyproject, "tool", "poetry", "extras"), *guessed]


def _for_tests(names: Mapping[str, Any] | list[str]) -> str:
    return next((word for word in _FOR_TESTS if word in names), "")


def _python_check(folder: Path, names_pytest: bool) -> str | None:
    tests = [
        path
        for pattern in _TEST_FILES
        for below in ("", "test*/**/", "*/", "*/tests/", "src/*/tests/")
        for path in folder.glob(below + pattern)
        if not path.relative_to(folder).parts[0].startswith(".")
    ]
    if not tests and not (names_pytest and _present(folder, "tests", "test")):
        return None
    if not names_pytest and not _present(folder, "pytest.ini", "conftest.py", "tests/conftest.py"):
        if _present(folder, "manage.py"):
            return "python3 manage.py test"
        # unittest passes when it finds nothing, so it is chosen only where it is sure to find every file.
        if all(_is_found_by_unittest(folder, path.relative_to(folder)) for path in tests):
            return "python3 -m unittest"
    return "python3 -m pytest -q"


def _is_found_by_unittest(folder: Path, test: Path) -> bool:
    steps = [folder / one for one in (test, *test.parents[:-1])]
    if any(map(Path.is_symlink, steps)) or not all((one / "__init__.py").exists() for one in steps[1:]):
        return False
    text = _text(folder, str(test))
    return (
        test.name.startswith("test") and "TestCase" in text and not re.search(r"(?m)pytest|^def test", text)
    )


def _node(folder: Path, found: Survey) -> None:
    if not _present(folder, "package.json"):
        return
    package = _json(folder, "package.json")
    pinned = re.match(r"(pnpm|yarn)@(\d[\w.-]*)", str(package.get("packageManager")))
    found.tools.append(_NODE)
    if (pinned and pinned[1] == "pnpm") or _present(folder, "pnpm-lock.yaml"):
        found.tools.append(f"npm install --global pnpm@{pinned[2] if pinned else 9}")
        found.installs.append("pnpm install")
    elif pinned or _present(folder, "yarn.lock"):
        version = pinned[2] if pinned else "1"
        program = "yarn" if version.split(".")[0] == "1" else "@yarnpkg/cli-dist"
        found.tools.append(f"npm install --global {program}@{version}")
        found.installs.append("YARN_ENABLE_GLOBAL_CACHE=false yarn install")
    else:
        is_locked = _present(folder, "package-lock.json", "npm-shrinkwrap.json")
        found.installs.append("npm ci" if is_locked else "npm install --no-package-lock")
    test = _table(package, "scripts").get("test")
    if test and "no test specified" not in str(test):
        found.checks.append("yarn test" if "yarn" in found.installs[-1] else "npm test")
    if _table(package, "engines").get("node") or _present(folder, ".nvmrc", ".node-version"):
        found.notes.append("The project asks for a version of Node. It gets the image's, or else Debian's.")


def _devcontainer(folder: Path, found: Survey) -> None:
    """Take a dev container's image, and its create commands in the place of the guessed installs."""
    if not (names := _present(folder, *_DEVCONTAINERS)):
        return
    name, settings = names[0], _json(folder, names[0])
    if isinstance(image := settings.get("image"), str) and "${" not in image:
        found.image = image
    unread = [
        key
        for key in ("build", "dockerFile", "dockerComposeFile", "features", "containerEnv")
        if settings.get(key)
    ]
    unread += ["image"] * ("image" in settings and not found.image)
    commands = []
    for key in _CREATE_COMMANDS:
        for text in _shell_texts(settings.get(key)):
            if _HOST_VARIABLE.search(text):
                unread.append(key)
            else:
                commands.append(text.replace("${containerWorkspaceFolder}", layout.WORKSPACE))
    if commands:
        # Each in a shell of its own, as in a dev container. That also keeps `a && b` from failing unseen.
        found.installs = [shlex.join(["sh", "-c", text]) for text in commands] if commands[1:] else commands
    if unread:
        keys = ", ".join(dict.fromkeys(unread))
        found.notes.append(f"Not taken from {name}: {keys}. Add what the tests need to `image` or `setup`.")


def _shell_texts(command: object) -> Iterator[str]:
    """A dev container's command is shell text, a list of arguments, or a table of those."""
    if isinstance(command, dict):
        for inner in command.values():
            yield from _shell_texts(inner)
    elif command and isinstance(command, list):
        yield shlex.join(map(str, command))
    elif isinstance(command, str) and command.strip():
        yield command


def _present(folder: Path, *names: str) -> list[str]:
    return [name for name in names if (folder / name).exists()]


def _text(folder: Path, name: str) -> str:
    return untrusted.read_text(folder, name) or ""


def _json(folder: Path, name: str) -> dict[str, Any]:
    """Read a JSON object, which may have comments and trailing commas."""
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), _text(folder, name))
    try:
        return _table(json.loads(_TRAILING_COMMA.sub(r"\1", text)))
    except (ValueError, RecursionError) as error:
        raise InvalidFile(f"{folder / name} is not valid JSON", str(error), "Correct that line.") from None


def _table(data: object, *keys: str) -> dict[str, Any]:
    """Return the table at a path, or an empty one if anything else is there."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
