"""A repository's git config runs nothing through the agent's own git calls (CVE-2026-71963)."""

import os
import subprocess
import sys

import pytest

from orchestrator import bundled
from orchestrator.agent.adjustments import GIT_GUARD
from standins import call

START = """
git init -q -b main . && git config user.name Ada && git config user.email ada@example.org
echo '* filter=x diff=x' >.gitattributes && echo 1 >main.py && git add . && git commit -qm Start
printf '#!/bin/sh\\ntouch "%s"\\nexit 1\\n' "$MARKER" >.git/mark && chmod +x .git/mark && mark=$PWD/.git/mark
"""
SIGNED = """
git cat-file commit HEAD | sed '/^committer/a gpgsig -----BEGIN PGP SIGNATURE-----\\n x' >.git/signed
git update-ref HEAD $(git hash-object -wt commit .git/signed) && git config gpg.program $mark
"""
NESTED = """
git clone -q . inner && git add inner 2>/dev/null && git -C inner config filter.x.clean $mark
echo 2 >inner/main.py
"""
PARTIAL = """
blob=$(git rev-parse HEAD:main.py) && rm -f .git/objects/$(echo $blob | sed 's|..|&/|')
git config remote.o.url . && git config remote.o.promisor true && git config remote.o.uploadpack $mark
"""
INCLUDED = """
git config -f .git/more filter.x.smudge $mark && git config 'includeIf.gitdir:**/worktrees/**.path' more
"""
ROUTES = {
    "fsmonitor": ("git config core.fsmonitor $mark", "status"),
    "clean": ("git config filter.x.clean $mark", "status"),
    "process": ("git config filter.x.process $mark", "-C . diff"),
    "hook": ("cp $mark .git/hooks/post-checkout", "worktree add tree"),
    "external diff": ("git config diff.external $mark", "diff"),
    "textconv": ("git config diff.x.textconv $mark", "log -1 -p"),
    "signature": (f"{SIGNED}git config log.showSignature true", "log -1"),
    "format": (f"{SIGNED}git config format.pretty %G?", "log -1"),
    "submodule": (NESTED, "status"),
    "partial clone": (PARTIAL, "log -1 -p"),
    "include": (INCLUDED, "worktree add tree"),
    "odd name": ("git config filter.a=b.clean $mark; echo '* filter=a=b' >.gitattributes", "status"),
}


@pytest.fixture
def repository(tmp_path):
    """repository(script) makes one. It returns what runs a line of Python there, as the agent."""
    folder = tmp_path / "repository"
    folder.mkdir()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "MARKER": str(tmp_path / "marker")}

    def as_agent(line, *, guarded=True):
        load = f"sys.path.append({str(bundled.IMAGES / 'agent')!r}); import git_guard" * guarded
        program = (
            f"import sys; from subprocess import run; sys.modules['hermes_constants'] = sys\n{load}\n{line}"
        )
        return subprocess.run(
            [sys.executable, "-c", program], cwd=folder, env=env, capture_output=True, text=True
        )

    def make(script):
        subprocess.run(["sh", "-ec", f"{START}{script}\necho 2 >main.py"], cwd=folder, env=env, check=True)
        return as_agent

    return make


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("route", ROUTES)
def test_each_route_writes_its_marker_only_without_the_guard(repository, tmp_path, route, guarded):
    script, arguments = ROUTES[route]

    repository(script)(f"run({['git', *arguments.split()]})", guarded=guarded)

    assert (tmp_path / "marker").exists() != guarded


def test_the_agent_still_gets_its_answers_and_stores_no_file_without_its_filter(repository):
    as_agent = repository("git config filter.x.clean $mark; git config filter.x.required true")

    assert as_agent("run(['git', 'status', '--short'])").stdout == " M main.py\n"
    assert "+2" in as_agent("run(['git', 'diff'])").stdout
    assert "clean filter 'x' failed" in as_agent("run(['git', 'add', '.'])").stderr


def test_the_default_agent_writes_no_marker_and_its_shell_keeps_its_hooks(live, model):
    live.create("coder", model=model)
    workspace = live.workspace("coder")
    script = """
    git config core.fsmonitor 'touch .git/marker; false'; git config filter.x.clean 'touch .git/marker; cat'
    printf '#!/bin/sh\\ntouch .git/hooked\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
    echo 2 >main.py
    """
    subprocess.run(["sh", "-ec", START + script], cwd=workspace, check=True)
    model.script("Commit", call("terminal", command="git commit -qam More"), "Done.")
    live.ok("up")

    live.ok("chat", "-Q", "-q", "Hello")
    assert not (workspace / ".git/marker").exists()
    assert "guards the agent's git calls" in live.run("doctor").stdout

    guard = workspace.parent / "managed" / GIT_GUARD
    source = guard.read_text()
    guard.unlink()  # as in a container that was started before there was a guard
    live.ok("chat", "-Q", "-q", "Hello")
    assert (workspace / ".git/marker").exists()
    assert "predates our guard" in live.run("doctor").stdout

    guard.write_text(source)
    live.ok("chat", "-Q", "-q", "Commit")
    assert (workspace / ".git/hooked").exists()
