import json
import runpy
import shutil
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

from orchestrator import bundled
from standins import ModelServer, TelegramServer, call, empty, eventually, fail, say

EXAMPLES = Path(__file__).parents[1] / "examples"
CHAT = "/v1/chat/completions"
TOKEN = "111:coder"


@contextmanager
def serving(program):
    with runpy.run_path(str(bundled.IMAGES / "rehearsal" / program))["Server"](("127.0.0.1", 0)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture
def model_port():
    with serving("model.py") as port:
        yield port


@pytest.fixture
def telegram_port():
    with serving("telegram.py") as port:
        yield port


def begin(port, path, body=None):
    connection = HTTPConnection("127.0.0.1", port)
    method, payload = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
    connection.request(method, path, payload, {"Content-Type": "application/json"})
    return connection


def ask(port, path, body=None):
    with closing(begin(port, path, body)) as connection:
        response = connection.getresponse()
        text = response.read().decode()
    return response, text if text.startswith("data:") else json.loads(text)


def script(port, when, *steps, **more):
    assert ask(port, "/script", [{"when": when, "steps": steps, **more}])[0].status == 200


def conversation(*turns):
    messages = [dict(zip(("role", "content"), turn.split(": ", 1), strict=True)) for turn in turns]
    return {"messages": messages, "tools": [{"type": "function"}]}


def reply(port, *turns):
    return ask(port, CHAT, conversation(*turns))[1]["choices"][0]["message"]


def test_without_a_rule_the_model_says_that_it_is_scripted(model_port):
    assert "scripted rehearsal model" in reply(model_port, "user: hello")["content"]


def test_later_rules_win_where_the_system_prompt_fits(model_port):
    script(model_port, "who", say("anyone"))
    script(model_port, "who", say("the coder"), system="Coder")
    assert reply(model_port, "system: # Coder", "user: who?")["content"] == "the coder"
    assert reply(model_port, "system: # Reviewer", "user: who?")["content"] == "anyone"


def test_steps_advance_past_the_agents_own_nudges_and_the_last_repeats(model_port):
    script(model_port, "go", empty(), say("two"))
    assert reply(model_port, "user: go")["content"] == ""
    assert reply(model_port, "user: go", "assistant: ", "user: Continue.")["content"] == "two"
    assert reply(model_port, "user: go", "assistant: ", "assistant: two")["content"] == "two"
    assert reply(model_port, "user: go", "assistant: ", "user: go again")["content"] == ""


def test_a_step_can_use_the_last_tool_result(model_port):
    script(model_port, "go", call("show", ids=[r"run-{match:id=(\d{3})}"], whole="{tool_result}"))
    function = reply(model_port, "user: go", "tool: old", "tool: id=1234")["tool_calls"][0]["function"]
    assert json.loads(function["arguments"]) == {"ids": ["run-123"], "whole": "id=1234"}


def test_an_error_gives_way_after_its_times(model_port):
    script(model_port, "go", fail(429, times=2, retry_after=3, then=say("done")))
    responses = [ask(model_port, CHAT, conversation("user: go"))[0] for _ in range(3)]
    assert [(r.status, r.getheader("Retry-After")) for r in responses] == [
        (429, "3"),
        (429, "3"),
        (200, None),
    ]
    assert [request["status"] for request in ask(model_port, "/requests")[1]] == [429, 429, 200]


def test_a_stream_ends_with_its_usage(model_port):
    script(model_port, "go", say("hi", tokens=77))
    _, stream = ask(model_port, CHAT, conversation("user: go") | {"stream": True})
    *events, last = [line.removeprefix("data: ") for line in stream.split("\n\n") if line]
    assert json.loads(events[0])["choices"][0]["delta"]["content"] == "hi"
    assert (json.loads(events[-1])["usage"]["prompt_tokens"], last) == (77, "[DONE]")


def test_a_call_is_open_until_it_is_answered_or_its_caller_hangs_up(model_port):
    script(model_port, "slow", say("late", delay=500))
    callers = [begin(model_port, CHAT, conversation("user: slow")) for _ in range(2)]
    eventually(lambda: ask(model_port, "/stats")[1]["open"] == 2)
    for caller in callers:
        caller.close()
    eventually(lambda: ask(model_port, "/stats")[1]["open"] == 0)
    reply(model_port, "user: quick")
    assert ask(model_port, "/stats")[1] == {"peak": 2, "open": 0, "requests": 3}
    assert ask(model_port, "/stats?containing=quick")[1]["peak"] == 1


def test_a_misspelt_step_is_refused(model_port):
    response, answer = ask(model_port, "/script", [{"when": "go", "steps": [{"sya": "hi"}]}])
    assert response.status == 400
    assert "sya" in answer["error"]["message"]


def test_a_long_poll_gets_the_messages_of_its_own_bot_once(telegram_port):
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(ask, telegram_port, f"/bot{TOKEN}/getUpdates", {"timeout": 60})
        ask(telegram_port, "/control/222:other/send", {"user_id": 42, "text": "not yours"})
        ask(telegram_port, f"/control/{TOKEN}/send", {"user_id": 42, "text": "yours"})
        [update] = poll.result()[1]["result"]
    assert update["message"]["text"] == "yours"
    assert (
        ask(telegram_port, f"/bot{TOKEN}/getUpdates", {"offset": update["update_id"] + 1})[1]["result"] == []
    )


def test_what_a_bot_sent_is_listed_as_its_reader_sees_it(telegram_port):
    sent = ask(telegram_port, f"/bot{TOKEN}/sendMessage", {"chat_id": 42, "text": "..."})[1]["result"]
    edit = {"chat_id": 42, "message_id": sent["message_id"], "text": r"Done\.", "parse_mode": "MarkdownV2"}
    ask(telegram_port, f"/bot{TOKEN}/editMessageText", edit)
    assert ask(telegram_port, f"/control/{TOKEN}/sent")[1]["result"] == [{"chat_id": 42, "text": "Done."}]


@pytest.mark.parametrize("index", range(3))
def test_each_example_task_fails_until_its_rehearsed_patch_is_applied(tmp_path, index):
    task = tomllib.loads((EXAMPLES / "tasks.toml").read_text())["task"][index]
    [rule] = [r for r in json.loads((EXAMPLES / "rehearsal.json").read_text()) if r["when"] in task["goal"]]
    [patch] = [step["arguments"] for step in rule["steps"] if step.get("call") == "patch"]
    project = shutil.copytree(EXAMPLES / "ledger", tmp_path / "ledger")
    check = [sys.executable, "-B", *task["check"].split()[1:]]
    assert subprocess.run(check, cwd=project, capture_output=True).returncode == 1
    file = project / patch["path"]
    file.write_text(file.read_text().replace(patch["old_string"], patch["new_string"]))
    assert subprocess.run(check, cwd=project, capture_output=True).returncode == 0


@pytest.mark.engine
def test_the_model_runs_in_the_agent_image():
    with ModelServer() as model:
        model.script("ping", "pong")
        assert reply(model.host_port, "user: ping")["content"] == "pong"
        assert (len(model.requests("ping")), model.requests("other"), model.peak()) == (1, [], 1)


@pytest.mark.engine
def test_a_bot_can_be_put_in_conflict_and_revoked():
    with TelegramServer() as telegram:
        telegram.conflict(TOKEN)
        assert ask(telegram.host_port, f"/bot{TOKEN}/getUpdates")[0].status == 409
        assert ask(telegram.host_port, f"/bot{TOKEN}/getMe")[1]["result"]["id"] == 111
        telegram.revoke(TOKEN)
        assert ask(telegram.host_port, f"/bot{TOKEN}/getMe")[0].status == 401
