"""A day on a published project, with the real agent: set it up once, and let its tasks finish alone."""

import json
import os
import signal
import subprocess
import sys
import tarfile

import pytest

from driver import plant
from orchestrator.runs.folder import list_runs
from standins import call, say

NAME, VERSION = "itsdangerous", "2.2.0"
ENCODING = "src/itsdangerous/encoding.py"
WRONG = f"sed -i 's/^def int_to_bytes(/def pack_int(/' {ENCODING}"
MENDED = f"printf '\\n\\nint_to_bytes = pack_int\\n' >>{ENCODING}"
NEW_TEST = "from itsdangerous.exc import LIMIT\n\n\ndef test_limit():\n    assert LIMIT == 100\n"


@pytest.fixture
def coder(coder):
    coder.env |= {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    return coder


def test_a_project_is_set_up_once_and_its_tasks_repair_themselves_and_land(coder, model, tmp_path):
    download = ["download", "--quiet", "--no-deps", f"--no-binary={NAME}", f"{NAME}=={VERSION}"]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / f"{NAME}-{VERSION}.tar.gz") as sdist:
        sdist.extractall(tmp_path, filter="data")
    coder.folder = repo = tmp_path / f"{NAME}-{VERSION}"
    plant(coder.home, {".gitconfig": "[user]\nname = Dev\nemail = dev@example.com\n"})

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=repo, env=coder.env, text=True)

    git("init", "--quiet", "--initial-branch=main")
    first = coder.ok("init")
    assert "The check passes on the untouched code" in first.stdout
    assert (model.requests(), coder.json("runs", "list")) == ([], [])
    git("add", ".")
    git("commit", "--quiet", "--message=Start")

    # The first try breaks a caller. The check sees that only on the source, and not on an old install.
    model.script("Your result failed its check", call("terminal", command=MENDED), "The old name stays.")
    model.script("Rename int_to_bytes", call("terminal", command=WRONG), say("Renamed.", delay=2))
    terminal = coder.spawn("run", "Rename int_to_bytes to pack_int")
    assert any("running" in line for line in terminal.stderr)
    terminal.send_signal(signal.SIGHUP)
    terminal.communicate()
    assert coder.json("runs", "show")["status"] == "running"

    assert coder.json("runs", "wait")["status"] == "succeeded"
    assert "ImportError" in str(model.requests("Your result failed its check")[0]["body"])
    later = [coder.ok("runs", "apply", "last")]
    git("commit", "--quiet", "--all", "--message=Rename")

    add = f"echo 'LIMIT = 100' >>src/itsdangerous/exc.py; printf '{NEW_TEST}' >tests/test_limit.py"
    model.script("Add a limit", call("terminal", command=add), "Added.")
    later += [
        coder.ok("run", "Add a limit"),
        coder.ok("runs", "apply", "last", "--branch", "agents/limit", "--check"),
    ]

    changed = git("diff", "--name-only", "main", "agents/limit").split()
    assert changed == ["src/itsdangerous/exc.py", "tests/test_limit.py"]
    assert git("show", f"agents/limit:{ENCODING}").endswith("int_to_bytes = pack_int\n")
    assert git("status", "--porcelain") == ""
    logs = [first.stderr, *(done.stderr for done in later)]
    logs += [run.events.read_text() for run in list_runs(coder.store)]
    assert ["Running setup" in text for text in logs] == [True] + [False] * 5
    assert coder.containers() == []


@pytest.mark.long
def test_init_gives_a_node_project_node_and_its_packages(coder, tmp_path):
    package = {"dependencies": {"ms": "2.1.3"}, "scripts": {"test": "node test.js"}}
    test = 'require("assert").equal(require("ms")("1s"), 1000)'
    repo = plant(tmp_path / "timer", {"package.json": json.dumps(package), "test.js": test})

    assert coder.json("init", "--repo", repo)["keys"]["check"] == "npm test"

    plant(repo, {"test.js": test.replace("1000", "999")})
    assert "1000 == 999" in coder.refused("init", "--repo", repo)
