import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios

import pytest

from driver import docker, plant
from orchestrator.agent.layout import AGENT_COMMANDS
from standins import eventually, say


@pytest.fixture
def coder(live, model):
    live.create("coder", model=model)
    return live


def test_a_stopped_profile_answers_and_leaves_no_container(coder, model):
    text = 'Say "hi" to $USER; `id` 你好'
    model.script(text, "Hello from the agent.")

    assert "Hello from the agent." in coder.ok("-p", "coder", "chat", "-Q", "-q", text).stdout
    mistyped = coder.refused("fanuot", "--profile=coder", code=2)
    assert mistyped == "error: there is no command 'fanuot'\n  Did you mean: hermes fanout\n"
    assert "invalid choice" in coder.refused("-p", "coder", "agent", "fanuot", code=2)
    assert coder.containers() == coder.networks() == []


def test_a_running_profile_takes_stdin_in_its_own_container(gateway):
    before = gateway.containers()
    plant(gateway.data("coder"), {"memories/MEMORY.md": "A memory."})

    gateway.ok("memory", "reset", stdin="no\n")
    assert (gateway.data("coder") / "memories/MEMORY.md").exists()
    gateway.ok("memory", "reset", stdin="yes\n")
    assert not (gateway.data("coder") / "memories/MEMORY.md").exists()

    assert "up coder" in gateway.refused("gateway", "run")
    assert gateway.json("gateway", "status")[0]["state"] == "healthy"
    assert gateway.containers() == before


def test_commands_on_a_stopped_profile_share_one_container_and_get_signals(coder, model):
    model.script("Take your time", say("Late.", delay=300))
    slow = coder.spawn("chat", "-Q", "-q", "Take your time")
    eventually(lambda: model.requests("Take your time"))

    coder.ok("cron", "list")
    assert coder.containers() == [coder.container("coder")]
    assert "is using it" in coder.refused("up")

    slow.send_signal(signal.SIGINT)
    assert slow.wait() != 0
    assert coder.containers() == []


def test_chat_has_a_terminal_of_the_right_size(coder, model):
    model.script("Hello there", "General greeting.")
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", 37, 111, 0, 0))
    modes = termios.tcgetattr(theirs)
    chat = coder.spawn("chat", stdin=theirs, stdout=theirs, stderr=theirs)
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text.encode() in screen

    eventually(lambda: shows("❯"), 120)
    assert docker("exec", coder.container("coder"), "sh", "-c", "stty size </dev/pts/0") == "37 111"
    os.write(ours, b"Hello there")
    eventually(lambda: shows("there"))
    os.write(ours, b"\r")
    eventually(lambda: shows("General greeting."), 120)
    eventually(lambda: shows("never") or (os.write(ours, b"\x04") and chat.poll() is not None), pause=0.5)

    assert chat.returncode == 0
    assert termios.tcgetattr(theirs) == modes


def test_a_command_whose_profile_is_stopped_under_it_is_told_so(coder, model):
    model.script("Take your time", say("Late.", delay=300))
    chat = coder.spawn("chat", "-Q", "-q", "Take your time")
    eventually(lambda: model.requests("Take your time"), 120)

    assert "is using it" in coder.refused("profile", "rename", "coder", "writer")
    coder.ok("down")

    assert "hermes -p coder chat --continue" in chat.communicate()[1]


def test_a_model_on_localhost_is_pointed_at_the_host_and_explained(live):
    live.create("local", "--model", "m", "--base-url", "http://localhost:11434/v1")

    done = live.ok("config", "show")

    assert "host.docker.internal:11434" in done.stdout
    assert "[network] services" in done.stderr


def test_the_model_writes_a_description_when_asked(coder, model):
    model.script("", '{"description": "Writes tidy code."}')

    assert coder.ok("profile", "describe", "--auto", "--overwrite").stdout == "Writes tidy code.\n"


def test_our_list_of_the_agents_commands_is_the_pinned_agents(gateway):
    listed = re.search(r"\{(chat,.*?)}", gateway.ok("-p", "coder", "--help").stdout)[1].split(",")

    assert set(listed) - {"doctor", "profile", "completion"} == set(AGENT_COMMANDS)
