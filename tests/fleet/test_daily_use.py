"""`logs`, `shell` and `dashboard`, with the real agent on a closed network."""

import json
import signal
from itertools import takewhile

import pytest
import requests

from driver import docker


def read_json(process):
    text = "".join(takewhile(lambda line: line != "}\n", process.stdout))
    assert text, process.stderr.read()
    return json.loads(text + "}")


def test_a_shell_in_a_stopped_profile_has_its_files_and_gives_the_exit_code(live):
    live.create("coder")

    live.refused("shell", "coder", stdin="echo made > note; exit 7", code=7)

    assert live.ok("-p", "coder", "shell", "--", "cat", "--", "note").stdout == "made\n"
    assert "after --" in live.refused("shell", "coder", "ls", code=2)
    assert live.containers() == []


def test_the_dashboard_is_behind_its_login_and_ends_with_the_command(gateway):
    with gateway.spawn("dashboard", "coder", "--json") as command, requests.Session() as browser:
        try:
            browser.trust_env = False
            shown = read_json(command)
            config, login = f"{shown['url']}api/config", f"{shown['url']}auth/password-login"

            assert browser.get(config).status_code == 401
            assert browser.post(login, json={"provider": "basic", **shown}).status_code == 200
            assert "scripted" in browser.get(config).text
            assert shown["url"].startswith("http://127.0.0.1:")
            assert shown["password"] not in docker("top", gateway.container("coder")) + str(
                gateway.inspect("coder")
            )
        finally:
            command.send_signal(signal.SIGINT)

    assert command.returncode == 0
    assert "dashboard" not in docker("top", gateway.container("coder"))
    with pytest.raises(requests.ConnectionError):
        browser.get(config)

    logged = gateway.ok("logs", "coder", "-n", 1000).stdout
    assert "GET /health" in (gateway.data("coder") / "logs/agent.log").read_text()
    assert "GET /health" not in logged
    assert "gateway.run" in logged
