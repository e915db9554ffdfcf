"""What counts as a secret, and where a patch that holds one may go."""

import json
import random
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from driver import MODEL_KEY, PRINT_KEY, bot_token, holds, plant
from orchestrator.agent.secrets import Redactor, secrets_in
from orchestrator.runs import delegation
from orchestrator.runs.transcript import Log, files_with_secrets
from standins import call

KEY = MODEL_KEY.encode()
NOISE = b"\0" + random.Random(1).randbytes(5000)


@pytest.mark.parametrize(
    "value",
    [
        "ollama", "lm-studio", "not-needed", "sk-no-key-required", "your_api_key_goes_here", "token-abc123",
        "sk-xxxxxxxxxxxxxxxxxxxxxxxx", "sk-ant-api03-XXXXXXXXXXXXXXXXXXXXXX", "ctrl+b", "ctrl+shift+f12",
        "${DOCS_TOKEN}", "Bearer ${DOCS_TOKEN}", "$DOCS_TOKEN", "<your key>", "postgres", "password",
        "created_at", "128000", "~/.ssh/id_ed25519", "/etc/gcp/key-2.json",
    ],
)  # fmt: skip
def test_an_ordinary_value_is_not_masked(value):
    redact = Redactor(secrets_in({"LLM_API_KEY": value}))

    assert redact(f"use {value} here") == f"use {value} here"


@pytest.mark.parametrize(
    "value",
    [
        MODEL_KEY, bot_token(7012), "hunter2", "p@ssw0rd!", "correct-horse-battery-staple", "qzkxwvtpnr",
        "aBcDeFgHiJ", "abcd efgh ijkl mnop", "/K7MDENG/bPxRfiCY+9zq", "0f3a9c1e7b5d42e8",
    ],
)  # fmt: skip
def test_a_real_secret_is_masked(value):
    redact = Redactor(secrets_in({"LLM_API_KEY": value}), lookalikes=False)

    assert redact(f"use {value} here") == "use [redacted] here"


def test_a_plain_word_is_a_secret_only_as_a_password_that_somebody_chose():
    env = {"EMAIL_PASSWORD": "sunshine", "PG_PASSWORD": "postgres", "DB": "pg://app:orders@db/orders"}

    assert secrets_in(env) == ["sunshine"]


def test_a_log_masks_a_secret_that_arrives_in_pieces(tmp_path):
    with closing(Log(tmp_path / "log", Redactor([MODEL_KEY], lookalikes=False))) as log:
        for byte in f"é {MODEL_KEY}\nend {MODEL_KEY}".encode():
            log.write(bytes([byte]))

    assert (tmp_path / "log").read_text() == "é [redacted]\nend [redacted]"


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({}, {"a.py": KEY, "b.py": b"x"}, ["a.py"]),
        ({}, {"a b/c.py": b"++ " + KEY}, ["a b/c.py"]),
        ({}, {'红\n"隼': KEY}, ['红\n"隼']),
        ({}, {MODEL_KEY: b""}, [MODEL_KEY]),
        ({}, {"a.bin": NOISE + KEY, "b.txt": KEY}, ["a.bin", "b.txt"]),
        ({}, {"a.txt": MODEL_KEY.encode("utf-16")}, ["a.txt"]),
        ({"a.bin": NOISE}, {"a.bin": NOISE[:99] + NOISE[:-120:-1] + KEY + NOISE[99:]}, ["a.bin"]),
        ({"old": b"x\n" * 99}, {"né w": b"x\n" * 99 + KEY}, ["né w"]),
        ({"a.py": KEY + b"\n"}, {"a.py": KEY + b"\nmore\n"}, []),
        ({"a.py": KEY, "a.bin": NOISE + KEY}, {"a.bin": NOISE}, []),
    ],
)
def test_the_files_to_which_a_patch_adds_a_secret_are_named(tmp_path, before, after, named):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=tmp_path)

    git("init", "-q")
    plant(tmp_path, before)
    git("add", "--all")
    baseline = git("write-tree").strip()
    for name in before:
        (tmp_path / name).unlink()
    plant(tmp_path, after)
    git("add", "--all")
    patch = git("diff", "--cached", "--binary", "--find-renames", baseline)

    assert files_with_secrets(patch.splitlines(keepends=True), [MODEL_KEY]) == named


def test_an_export_leaves_ordinary_words_alone(hermes):
    hermes.create("coder")
    hermes.append("coder", ".env", "LLM_API_KEY=lm-studio\nDB=pg://postgres:postgres@db/x\nA_TOKEN=hunter2")
    hermes.append("coder", "config.yaml", "voice: {record_key: ctrl+space}")
    text = "lm-studio, postgres, ctrl+space, sk-learn-compatible-estimator-api, sk-XXXXXXXXXXXXXXXXXXXXXX, "
    plant(hermes.data("coder"), {"skills/tea/SKILL.md": f"{text}hunter2"})

    with tarfile.open(hermes.json("profile", "export", "coder")["path"]) as export:
        assert export.extractfile("coder/skills/tea/SKILL.md").read().decode() == f"{text}[redacted]"
        assert b"record_key: ctrl+space" in export.extractfile("coder/config.yaml").read()


def test_a_patch_with_a_secret_is_whole_and_goes_nowhere_unasked(coder, model, task_file, tmp_path):
    coder.create("other", model=model)
    repo = plant(tmp_path / "repo", {".env": "STRIPE_KEY=rk_0a1b2c3d4e5f\nDB_PASS=sunshine\n"})
    leak = rf"{PRINT_KEY} >/tmp/key; (printf '\0'; cat /tmp/key) >keys.bin; cat .env /tmp/key | tee copy.txt"
    leak += "; cp .env mine.txt"
    model.script("Leak", call("terminal", command=leak), "{tool_result}")
    tasks = [
        {"id": "leak", "goal": "Leak", "files": [".env"], "check": "yes | head -c 60000000; cat copy.txt"},
        {"id": "next", "goal": "Follow", "needs": "leak", "profile": "other"},
    ]

    report = coder.json("fanout", task_file(*tasks, workspace="repo", profile="coder"), code=1)

    leaked, following = report["tasks"]
    assert leaked["status"] == "succeeded"
    assert leaked["reason"] == "its patch holds a secret, in copy.txt, keys.bin, mine.txt"
    assert following["status"] == "skipped"
    assert "rk_0a1b" not in json.dumps(report)
    assert "sunshine" not in json.dumps(report)
    assert "LLM_API_KEY=[redacted]" in Path(leaked["check_log"]).read_text()[-1000:]
    assert [Path(name).name for name in holds(coder.root / "runs", MODEL_KEY)] == ["changes.patch"]

    plan = Path(report["folder"], "plan.json")
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"caller": "coder"}))
    request = {"tool": "read_results", "arguments": {"run": report["run"]}}
    reply = delegation.answer_call(coder.store, coder.runtime, "coder", request)
    assert reply["files"] == {}
    assert "keys.bin" in reply["result"]["tasks"][0]["patch_withheld"]

    for tasks in ((), ("leak",), ("next",), ("--dry-run",)):
        assert "--allow-secrets" in coder.refused("runs", "apply", "last", *tasks)
    assert not (repo / "copy.txt").exists()
    coder.ok("runs", "apply", "last", "--allow-secrets")
    assert sorted(holds(repo, MODEL_KEY)) == ["copy.txt", "keys.bin"]
