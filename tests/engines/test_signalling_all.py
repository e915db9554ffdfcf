"""What signals every process does so only in one of our containers. No signal is sent here."""

import subprocess

import pytest

from images.subagent import runner
from orchestrator.engines.process import PAUSE_COMMAND

HOSTS, OWN = "pid:[4026531836]", "pid:[4026532999]"
ALL, NONE = "000001ffffffffff", "0000000000000000"
PLACES = pytest.mark.parametrize(
    ("pids", "capabilities", "is_allowed"),
    [(HOSTS, ALL, False), (HOSTS, NONE, False), (OWN, ALL, False), (None, NONE, False), (OWN, NONE, True)],
)


@pytest.fixture
def process(tmp_path, pids, capabilities):
    """Stands for /proc/self."""
    (tmp_path / "status").write_text(f"CapEff:\t{NONE}\nCapBnd:\t{capabilities}\n")
    (tmp_path / "ns").mkdir()
    if pids:
        (tmp_path / "ns/pid").symlink_to(pids)
    return tmp_path


@PLACES
def test_the_runner_kills_only_in_a_container(process, is_allowed, monkeypatch):
    sent = []
    monkeypatch.setattr(runner.os, "kill", lambda pid, _: sent.append(pid))
    monkeypatch.setattr(runner, "_PROCESS", process)

    if is_allowed:
        runner._kill_all_others()
    else:
        with pytest.raises(RuntimeError, match="only in a container"):
            runner._kill_all_others()

    assert sent == [-1] * is_allowed


@PLACES
def test_the_pause_stops_processes_only_in_a_container(process, is_allowed):
    script = PAUSE_COMMAND[-1].replace("kill", "echo").replace("/proc/self", str(process))

    done = subprocess.run(["sh", "-c", script], input="", capture_output=True, text=True)

    expected = (0, "-STOP -1\nheld\n-CONT -1\n") if is_allowed else (1, "")
    assert (done.returncode, done.stdout) == expected
