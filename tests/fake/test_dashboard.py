"""What a dashboard that misbehaves leads to. The agent's own is tried in tests/fleet/test_daily_use.py."""

import socket

import pytest

from driver import MODEL_KEY
from fake import programs
from orchestrator.gateways.dashboard import find_dashboard, open_dashboard

READY = "HERMES_DASHBOARD_READY port=9119\n"
TO_LOGIN = "HTTP/1.1 302 Found\r\nLocation: /login\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture
def dashboard(monkeypatch):
    """dashboard(output, reply) sets what it prints at its start, and what it answers to any request."""

    def script(output, reply=None):
        def run(process, command):
            process.stdin.readline()
            process.write(output if "dashboard" in command else reply)
            if reply:
                process.stdin.read()

        usual = programs.run
        monkeypatch.setattr(programs, "run", lambda one, words: (run if "-P" in words else usual)(one, words))

    return script


def test_a_dashboard_is_found_only_while_it_runs(coder, dashboard):
    dashboard(READY, TO_LOGIN)

    with open_dashboard(coder.store, coder.runtime) as (running, _):
        assert find_dashboard(coder.store, "coder") == running
        assert coder.json("dashboard", "coder")["password"] == running.password

    assert find_dashboard(coder.store, "coder") is None
    assert coder.engine.leftovers() == []


def test_the_profile_s_own_login_is_kept(coder, dashboard):
    dashboard(READY, TO_LOGIN)
    coder.append("coder", "config.yaml", "dashboard: {basic_auth: {username: ann, password: Zq81mmX0pL}}")

    with open_dashboard(coder.store, coder.runtime) as (running, _):
        assert running.username == "ann"
        assert running.password is None


def test_a_dashboard_without_a_login_is_stopped(coder, dashboard):
    dashboard(READY, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    assert "did not ask for a login" in coder.refused("dashboard", "coder")
    assert coder.engine.leftovers() == []


def test_an_image_without_a_dashboard_is_named(coder, dashboard):
    dashboard("HERMESCTL_MISSING fastapi\n")

    said = coder.refused("-p", "coder", "dashboard")

    assert "lacks fastapi" in said
    assert "hermes profile upgrade coder --agent-version" in said


def test_a_failed_start_is_quoted_without_secrets(coder, dashboard):
    dashboard(f"ValueError: {MODEL_KEY}\n")

    assert "ValueError: [redacted]" in coder.refused("dashboard")


def test_a_port_in_use_is_refused(coder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]

        assert f"cannot have port {port}" in coder.refused("dashboard", "coder", "--port", port)
