import json
import subprocess

import pytest

from driver import plant

PAGES = {
    "AGENTS.md": "House rule: call the owner CAPTAIN-VAULT.\n",
    "index.md": "# Index\n\n- [[灯塔]]\n",
    "log.md": "# Log\n\n## [2026-01-01] ingest | First\n",
    "entities/灯塔.md": "# 灯塔\n\n- [ ] The lighthouse code is OSPREY-41.\n",
}


@pytest.fixture
def vault(tmp_path):
    return plant(tmp_path / "我的 notes, é $HOME", PAGES)


@pytest.fixture
def git(vault):
    """Runs git in the vault, which it has made a repository with one commit."""

    def run(*arguments):
        identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.org", "-c", "core.quotePath=false")
        return subprocess.check_output(["git", *identity, *arguments], cwd=vault, text=True).rstrip()

    run("init", "--quiet")
    run("add", "--all")
    run("commit", "--quiet", "--message=Start")
    return run


@pytest.fixture
def complaints(hermes):
    """What doctor would say against a profile, as text."""

    def ask(name):
        report = json.loads(hermes.run("doctor", name, "--json").stdout)
        return "\n".join(
            "{level} {check}: {what} {fix}".format(**one)
            for one in report["findings"]
            if one["level"] != "ok" and one["check"].startswith(("memory.", "skills.", "vault."))
        )

    return ask
