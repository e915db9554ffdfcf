"""`hermes console`, and the process that it starts."""

import json
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from driver import has_ended, kill
from orchestrator.host.console import load_allowed, running_server
from standins import eventually
from visitor import Visitor

pytestmark = pytest.mark.slow


@pytest.fixture
def hermes(hermes):
    yield hermes
    hermes.ok("console", "--stop")
    hermes.kill_supervisor()


@pytest.fixture
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def process_of(hermes):
    return psutil.Process(running_server(hermes.store).pid)


def test_the_printed_address_signs_in(hermes, http):
    hermes.create("coder")

    assert 'id="profile-coder"' in http.get(hermes.ok("console").stdout.strip()).text


def test_it_listens_on_the_loopback_only(hermes):
    port = hermes.json("console")["port"]

    listening = [one.laddr for one in process_of(hermes).net_connections() if one.status == "LISTEN"]

    assert listening == [("127.0.0.1", port)]


def test_a_second_call_gives_a_new_address_of_the_same_console_and_adds_its_folder(hermes, tmp_path):
    first, second = hermes.json("console", hermes.home), hermes.json("console", ".")

    assert first["port"] == second["port"]
    assert first["url"] != second["url"]
    assert load_allowed(hermes.store).folders == [str(tmp_path), str(hermes.home)]


def test_stopping_ends_the_process_the_sessions_and_what_was_allowed(hermes, http):
    started = hermes.json("console", ".")
    home, process = http.get(started["url"]).url, process_of(hermes)

    assert hermes.ok("console", "--stop").stdout == "Stopped the console.\n"
    hermes.ok("console", "--port", started["port"])

    eventually(lambda: has_ended(process.pid))
    assert http.get(home).status_code == 403
    assert not load_allowed(hermes.store).folders


def test_a_console_that_is_stopped_finishes_its_actions(hermes):
    hermes.create("coder")
    visitor = Visitor(hermes, f"http://127.0.0.1:{hermes.json('console')['port']}")

    with hermes.store.profile_locked("coder"):
        visitor.post("/profiles/coder/snapshots")
        hermes.ok("console", "--stop")

    eventually(lambda: hermes.json("snapshot", "list"))


def test_a_console_that_was_killed_is_started_anew(hermes, http):
    hermes.ok("console")
    kill(process_of(hermes).pid)

    assert http.get(hermes.json("console")["url"]).ok


def test_a_console_of_another_release_is_replaced_on_its_port(hermes, http):
    port, process = hermes.json("console")["port"], process_of(hermes)
    record = hermes.root / "locks/console/server.json"
    with record.open("r+") as file:
        file.write(json.dumps(json.loads(record.read_text()) | {"release": "0" * 16}))

    again = hermes.json("console")

    assert again["port"] == port
    assert http.get(again["url"]).ok
    eventually(lambda: has_ended(process.pid))


def test_a_port_that_is_taken_is_refused_and_the_running_console_stays(hermes, http):
    url = hermes.json("console")["url"]

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in hermes.refused("console", "--port", taken.getsockname()[1])

    assert http.get(url).ok


def test_a_proxys_address_is_written_as_browsers_write_it(hermes):
    url = hermes.json("console", "--url", "HTTPS://Console.Example:443/")["url"]

    assert url.startswith("https://console.example/sign-in/")


@pytest.mark.parametrize("url", ["console.example", "https://a.example/path", "ftp://a.example", "http://"])
def test_a_bad_proxy_address_is_refused(hermes, url):
    assert "For example: https://" in hermes.refused("console", "--url", url, code=2)


def test_a_missing_folder_or_run_is_refused_before_anything_starts(hermes):
    assert "is not a folder" in hermes.refused("console", "nowhere")
    assert "there is no run" in hermes.refused("console", "--run", "last")
    assert running_server(hermes.store) is None


def test_with_a_profile_it_is_still_the_agents_own_command(hermes):
    hermes.create("coder")

    for words in (("-p", "coder", "console"), ("console", "-p", "coder")):
        assert "no container engine answers" in hermes.refused(*words)


def test_the_status_pages_token_opens_nothing_in_the_console(hermes, http):
    token = urlsplit(hermes.json("page")["url"]).path.strip("/")
    visitor = Visitor(hermes, f"http://127.0.0.1:{hermes.json('console')['port']}")
    headers = {"Origin": visitor.origin, "Authorization": f"Bearer {token}"}
    as_cookie = {cookie.name: token for cookie in visitor.http.cookies}

    replies = [
        http.get(f"{visitor.origin}/sign-in/{token}"),
        http.get(f"{visitor.origin}/{token}/"),
        http.post(visitor.url("/new-profile"), {"csrf_token": token}, headers=headers, cookies=as_cookie),
    ]

    assert [reply.status_code for reply in replies] == [403] * 3


def test_the_supervisor_does_not_load_the_console():
    program = "import sys, orchestrator.supervisor.loop; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert not {"flask", "waitress", "orchestrator.web.console"} & set(loaded)
