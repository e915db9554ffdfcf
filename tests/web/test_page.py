import json
import os
import re
import shutil
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from driver import MODEL_KEY, bot_token, plant
from standins import eventually, fail, say

PICTURE = Path(__file__).parents[2] / "docs/status-page.png"
MARKUP = "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
TASKS = """
profile = "coder"
context = "ledger is a small expense library."
""" + "".join(
    f'[[task]]\nid = "{name}"\ngoal = "Fix {name} in ledger."\ndone_when = "Its tests pass."\n'
    for name in ("fix-amounts", "fix-quarters", "fix-shares", "write-notes")
)


def fetch(url, method="GET"):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.hostname, parts.port, timeout=60)
    connection.request(method, parts.path)
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


def browse(folder, url, *flags):
    """The document as Chromium has it once it has loaded."""
    quiet = (
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        *["--no-sandbox"] * (os.geteuid() == 0),
    )
    command = [
        shutil.which("chromium"),
        "--headless",
        f"--user-data-dir={folder}/browser",
        *quiet,
        *flags,
        url,
    ]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=180).stdout


@pytest.fixture
def url(hermes):
    """The address of a running page."""
    yield hermes.ok("page").stdout.strip()
    hermes.kill_supervisor()


def token_of(url):
    return urlsplit(url).path.strip("/")


@pytest.mark.slow
def test_the_page_shows_profiles_and_holds_no_script_or_token(hermes, url):
    hermes.create("coder", "--description", MARKUP)

    status, text, headers = fetch(url)

    assert status == 200
    assert "coder" in text
    assert "<script" not in text
    assert token_of(url) not in text
    assert "default-src 'none'" in headers["Content-Security-Policy"]


@pytest.mark.slow
def test_the_page_is_read_only_on_the_loopback_behind_its_token(url):
    root = url.removesuffix(f"{token_of(url)}/")

    assert urlsplit(url).hostname == "127.0.0.1"
    assert fetch(root)[0] == 403
    assert fetch(f"{root}{token_of(url)[:-1]}/")[0] == 403
    assert fetch(f"{url}../x")[0] == 404
    assert fetch(url, "POST")[0] == 501


@pytest.mark.slow
def test_deleting_the_saved_address_revokes_its_token(hermes, url):
    (hermes.root / "supervisor/page.json").unlink()

    renewed = hermes.ok("page").stdout.strip()

    assert fetch(renewed.replace(token_of(renewed), token_of(url)))[0] == 403


@pytest.mark.slow
def test_a_planted_secret_of_each_kind_appears_in_no_output_page_or_report(hermes, inbox):
    kinds = (
        "model",
        "unnamed",
        "config",
        "header",
        "argument",
        "url",
        "auth",
        "login",
        "mcp-login",
        "relay",
        "database",
    )
    secret = {kind: f"canary{index}{kind.replace('-', '')}Value77" for index, kind in enumerate(kinds)}
    hermes.create("coder", "--model", "m", "--base-url", "http://llm:8000/v1")
    hermes.ok("keys", "add", "openai", "--stdin", stdin=secret["relay"])
    hermes.settings(supervisor={"alerts": [inbox.url], "ping_url": inbox.ping_url})
    hermes.append("coder", ".env", f"LLM_API_KEY={secret['model']}\nGITHUB_PAT='{secret['unnamed']}'")
    hermes.append(
        "coder", ".env", f"TELEGRAM_BOT_TOKEN={bot_token(111)}\nDB=pg://me:{secret['database']}@db/x"
    )
    server = {
        "url": f"https://mcp.example/{secret['url']}/sse",
        "headers": {"X-Auth": secret["header"]},
        "args": ["--token", secret["argument"]],
    }
    hermes.append("coder", "config.yaml", f"mcp_servers: {json.dumps({'one': server})}")
    hermes.append("coder", "config.yaml", f"providers: {{mine: {{api_key: {secret['config']}}}}}")
    planted = [
        *secret.values(),
        bot_token(111),
        hermes.env_of("coder")["API_SERVER_KEY"],
        "alertPath0123456789",
        "pingPath0123456789",
    ]
    spilt = " ".join(planted)
    plant(
        hermes.data("coder"),
        {
            "auth.json": json.dumps({"providers": {"x": {"refresh_token": secret["auth"]}}}),
            ".anthropic_oauth.json": json.dumps({"accessToken": secret["login"]}),
            "mcp-tokens/one.json": json.dumps({"access_token": secret["mcp-login"]}),
            "logs/errors.log": f"SPILT {spilt}\n",
            "cron/jobs.json": json.dumps(
                {"jobs": [{"id": "a", "name": spilt, "next_run_at": "2020-01-01", "last_error": spilt}]}
            ),
        },
    )

    try:
        commands = (
            "doctor",
            "doctor --json",
            "ps",
            "ps --json",
            "service status",
            "service install --dry-run",
            "debug share -o report.md",
        )
        seen = {one: (done := hermes.run(*one.split())).stdout + done.stderr for one in commands}
        seen["page"] = fetch(hermes.json("page")["url"])[1]
        with hermes.spawn("ps", "--watch") as watching:
            seen["watch"] = watching.stdout.readline() + watching.stdout.readline()
            watching.terminate()
    finally:
        hermes.kill_supervisor()
    seen |= {
        "report": (hermes.folder / "report.md").read_text(),
        "log": (hermes.root / "supervisor.log").read_text(),
    }

    assert [(where, one) for where, text in seen.items() for one in planted if one in text] == []
    assert all("[redacted]" in seen[where] for where in ("doctor", "ps", "page", "watch", "report"))
    assert "SPILT" in seen["report"]
    assert (hermes.folder / "report.md").stat().st_mode & 0o777 == 0o600

    hermes.append("coder", ".env", "a broken line")
    hermes.ok("debug", "share", "-o", "report.md")
    assert [one for one in planted if one in (hermes.folder / "report.md").read_text()] == []


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_shows_profiles_runs_and_snapshots_and_agents_text_stays_text(live, model, telegram):
    """With UPDATE_EXAMPLES=1 it takes the README's picture."""
    for name, bot in (("coder", 7012), ("reviewer", 7013), ("researcher", None)):
        live.create(name, "--template", name, model=model)
        if bot:
            live.give_bot(name, bot_token(bot), telegram)
    live.ok("keys", "move", "coder")
    live.ok("up", "coder", "reviewer")
    telegram.revoke(bot_token(7013))
    model.script("fix-amounts", say(f"{MARKUP} {MODEL_KEY}", delay=2, tokens=9400))
    model.script("fix-quarters", say("Done.", delay=9, tokens=12100))
    model.script("fix-shares", fail(400))
    model.script("write-notes", say("Done.", delay=3, tokens=5300))
    run = live.json("fanout", plant(live.folder, {"tasks.toml": TASKS}) / "tasks.toml", code=1)["run"]
    snapshot = live.json("snapshot", "create", "coder")["id"]
    url = live.json("page")["url"]
    eventually(lambda: "its token was rejected" in fetch(url)[1])

    overview = browse(live.folder, url, "--dump-dom")

    assert re.findall(r'class="state (healthy|degraded|stopped)"', overview) == [
        "healthy",
        "stopped",
        "degraded",
    ]
    assert overview.count('class="bar ') == 4
    assert snapshot in overview
    assert "Tokens through the relay" in overview
    assert set(re.findall(r'(?:href|src)="([^"]*)"', overview)) == {"./", f"run-{run}"}

    answers = browse(live.folder, f"{url}run-{run}", "--dump-dom")

    assert "&lt;script&gt;document.title" in answers
    assert not [
        found
        for found in ("<script", "<img", "<title>ran", MODEL_KEY, bot_token(7013))
        if found in answers + overview
    ]
    assert "needs its token" in browse(live.folder, url.rsplit("/", 2)[0], "--dump-dom")
    if os.environ.get("UPDATE_EXAMPLES"):
        browse(live.folder, url, f"--screenshot={PICTURE}", "--window-size=1140,900", "--hide-scrollbars")
