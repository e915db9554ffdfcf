import json

import pytest

from driver import MODEL_KEY, plant
from orchestrator.gateways.logs import read_logs
from orchestrator.store.selection import Selection
from standins import eventually

PROBE = (
    "2026-01-02 09:00:00,123 INFO aiohttp.access: 127.0.0.1 [02/Jan/2026:09:00:00 +0000] "
    '"GET /health/detailed HTTP/1.1" 200 512 "-" "-"\n'
)


def write_log(hermes, text, name="coder", file="agent.log"):
    return plant(hermes.data(name) / "logs", {file: text}) / file


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def followed(hermes, *steps):
    """The texts of a followed log, after its one old line. Each step is taken between two reads."""
    pending = iter(steps)
    hermes.clock.sleep = lambda seconds: next(pending)()
    lines = read_logs(hermes.store, hermes.runtime, Selection(("coder",)), follow=True)
    next(lines)
    return (line["text"] for line in lines)


def test_the_last_lines_reach_past_probes_and_into_the_rotated_file(coder):
    write_log(coder, "one\ntwo\n" + PROBE * 500, file="agent.log.1")
    write_log(coder, "three\n" + PROBE * 500 + "four")

    assert coder.ok("logs", "coder", "-n", 3).stdout == "two\nthree\nfour\n"
    assert coder.ok("logs", "-n", 0, "coder").stdout == ""


def test_a_failed_or_quoted_probe_is_shown(coder):
    text = PROBE.replace(" 200 ", " 500 ") + f"2026-01-02 09:00:00,123 INFO gateway.run: he wrote: {PROBE}"
    write_log(coder, text)

    assert coder.ok("logs", "coder").stdout == text


def test_all_names_each_line_s_profile(coder):
    coder.create("writer")
    coder.create("never-started")
    write_log(coder, "one\n")
    write_log(coder, "two\n", "writer")

    assert coder.ok("logs", "--all").stdout == "coder | one\nwriter | two\n"
    assert coder.json("logs", "--all")[1] == {"profile": "writer", "source": "agent", "text": "two"}


def test_secrets_are_masked_also_behind_escapes_and_at_the_end_of_a_long_line(coder):
    coder.append("coder", ".env", "GITHUB_PAT=q7Zr81mmX0pLw4")
    write_log(
        coder, b"\x1b[2Ja\xff\r\x07 q7Zr81\x1b[0mmmX0pLw4\n" + b"x" * 9990 + MODEL_KEY.encode() + b"y\n"
    )

    first, second = coder.ok("logs", "coder").stdout.splitlines()

    assert first == "a\ufffd [redacted]"
    assert second == "x" * 9990 + "[redacted]..."


def test_a_link_in_place_of_the_log_is_not_followed(coder):
    log = write_log(coder, "")
    log.unlink()
    log.symlink_to(coder.root / "settings.toml")

    assert coder.ok("logs", "coder").stdout == ""


def test_a_crashed_gateway_s_output_follows_its_log(coder):
    coder.ok("up", "coder")
    write_log(coder, "one\n")
    coder.gateway("coder").crash(f"ValueError: {MODEL_KEY}")

    assert coder.ok("logs", "coder").stdout.splitlines() == [
        "one",
        "The gateway has exited: its last exit code was 1. Its container printed:",
        "ValueError: [redacted]",
    ]


def test_logs_need_no_engine(coder, monkeypatch):
    coder.ok("up", "coder")
    write_log(coder, "one\n")
    with monkeypatch.context() as patch:
        patch.setattr(coder, "engine", None)

        assert coder.ok("logs", "coder").stdout == "one\n"


def test_a_secret_that_is_written_in_two_parts_is_masked(coder):
    log = write_log(coder, f"old\nkey {MODEL_KEY[:5]}")
    lines = followed(coder, lambda: append(log, MODEL_KEY[5:9]), lambda: append(log, f"{MODEL_KEY[9:]}\n"))

    assert next(lines) == "key [redacted]"


def test_following_loses_and_repeats_nothing_when_the_log_is_rotated_or_replaced(coder):
    log = write_log(coder, "old\n")

    def rotate():
        append(log, "one\n")
        log.rename(log.with_name("agent.log.1"))
        log.write_text("two\n")

    lines = followed(coder, rotate, lambda: log.write_text("three\n"), lambda: append(log, "four\n"))

    assert [next(lines) for _ in range(4)] == ["one", "two", "three", "four"]


def test_following_goes_on_through_a_restart(coder):
    coder.ok("up", "coder")
    log, output = write_log(coder, "before\n"), coder.folder / "command-0.log"
    coder.start("logs", "coder", "-f", "--json")
    eventually(lambda: output.exists() and "before" in output.read_text())

    coder.ok("restart", "coder")
    append(log, "after\n")

    eventually(lambda: "after" in output.read_text())
    assert [json.loads(line)["text"] for line in output.read_text().splitlines()] == ["before", "after"]


@pytest.mark.parametrize(
    "line",
    [
        "logs",
        "logs -f",
        "logs errors",
        "logs list",
        "logs -fn 5",
        "logs gateway -n 50",
        "logs --lev WARNING --since 1h --component=cron",
        "-p errors logs errors",
        "-p errors logs --help",
        "logs a-later-log -p errors",
        "dashboard --status",
        "-p errors dashboard --stop",
        "dashboard --host 0.0.0.0 --port 9119",
        "dashboard register --name mine",
    ],
)
def test_the_agent_s_own_lines_still_go_to_it(fake, line):
    fake.create("errors")
    fake.engine, engine = None, fake.engine
    write_log(fake, "ours\n", "errors")

    said = fake.refused(*line.split())
    fake.engine = engine

    assert "no-engine.sock" in said


def test_a_profile_that_is_named_like_a_log_goes_after_two_dashes(fake):
    fake.create("errors")
    write_log(fake, "ours\n", "errors")

    assert fake.ok("logs", "--", "errors").stdout == "ours\n"
