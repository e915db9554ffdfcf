import shlex

import pytest

from driver import MODEL_KEY, plant, tree
from fake.subagents import writing
from orchestrator.knowledge.ingest import objection_to
from standins import call


@pytest.fixture
def source(tmp_path):
    return plant(tmp_path, {"talk.md": "KESTREL are small falcons. ``` $(date)"}) / "talk.md"


def pages(vault):
    return {name: content for name, content in tree(vault).items() if not name.startswith(".git/")}


def test_an_approved_ingest_is_one_commit_that_revert_undoes(live, model, vault, git, source):
    live.create("a", model=model)
    live.ok("vault", "attach", "a", vault)
    model.script(
        "KESTREL",
        call("write_file", path="concepts/红隼 [1].md", content="# Kestrel\n"),
        call("terminal", command="echo '## ingest | Talk' >> log.md; rm entities/*"),
        "Filed.",
    )
    plant(vault, {"draft.md": "staged by the user", ".git/hooks/post-commit": "#!/bin/sh\ntouch hooked\n"})
    (vault / ".git/hooks/post-commit").chmod(0o755)
    git("add", "draft.md")
    before = pages(vault)

    declined = live.run("vault", "ingest", vault, source, stdin="n\n")
    assert declined.returncode == 1
    assert "+++ b/concepts/红隼 [1].md\n@@ -0,0 +1 @@\n+# Kestrel" in declined.stdout, declined.stderr
    assert pages(vault) == before
    again = ("vault", "ingest", vault, "--run", declined.stderr.split()[-1], "--yes")

    plant(vault, {"log.md": before["log.md"] + b"mine\n"})
    assert "not committed: log.md" in live.refused(*again)
    plant(vault, {"log.md": before["log.md"]})

    # A commit that fails changes nothing, and the next try makes it.
    branch_lock = plant(vault, {f".git/{git('symbolic-ref', 'HEAD')}.lock": ""}).glob(
        ".git/refs/heads/*.lock"
    )
    assert "nothing was applied" in live.refused(*again)
    assert pages(vault) == before
    next(branch_lock).unlink()
    landed = live.json(*again)

    assert git("log", "--format=%s").split("\n") == ["Ingest: talk.md", "Start"]
    assert git("show", "--name-only", "--format=").split("\n") == landed["files"]
    assert git("status", "--porcelain") == "A  draft.md"
    assert "ingested already" in live.refused(*again)
    git("rm", "--cached", "--quiet", "draft.md")
    git("-c", "core.hooksPath=/dev/null", "revert", "--no-edit", landed["commit"])
    assert pages(vault) == before


def test_a_worklog_that_rewrites_the_log_is_refused_whole(fake, vault, git, source):
    fake.create("a")
    briefs, before = [], pages(vault)

    def rewrite(work):
        briefs.append(work.brief)
        work.files.update({"new.md": "x\n", "log.md": work.files["log.md"].replace("First", "1st")})
        work.answer("Filed.")

    fake.engine.subagent = rewrite

    assert "rewrites log.md" in fake.refused("vault", "ingest", vault, source, "--worklog", "--yes")

    assert "A decision was agreed" in briefs[0]
    assert pages(vault) == before
    assert git("rev-list", "--count", "HEAD") == "1"


def test_a_secret_is_committed_only_with_the_flag_and_is_never_printed(fake, vault, git, source):
    fake.create("a")
    fake.engine.subagent = writing({"keys.md": f"LLM_API_KEY={MODEL_KEY}\n"}, "Filed.")

    refusal = fake.refused("vault", "ingest", vault, source, "--yes")
    assert "holds a secret, in keys.md" in refusal
    assert not (vault / "keys.md").exists()

    done = fake.ok(*shlex.split(refusal.rpartition(": hermes ")[2]), "--yes")
    assert MODEL_KEY in git("show", "HEAD:keys.md")
    assert MODEL_KEY not in refusal + done.stdout + done.stderr


@pytest.mark.parametrize(
    ("path", "old", "new", "allowed"),
    [
        ("log.md", b"a\n", b"a\nb\n", True),
        ("log.md", None, b"a\n", True),
        ("log.md", b"a\n", b"b\na\n", False),
        ("wiki/Log.md", b"a\n", b"", False),
        ("log.md", b"a\n", None, False),
        ("blog.md", b"a\n", b"b\n", True),
        (".obsidian/plugins/x/main.js", None, b"x", False),
        ("AGENTS.md", b"a\n", b"a\nb\n", False),
    ],
)
def test_the_log_only_grows_and_settings_never_change(path, old, new, allowed):
    assert (objection_to(path, old, new) is None) == allowed


def test_a_vault_without_git_is_refused(hermes, vault, source):
    assert "git init" in hermes.refused("vault", "ingest", vault, source)


@pytest.fixture
def refusal(hermes, vault, git):
    """Returns why an ingest is refused, after checking that no subagent was started."""
    hermes.create("a")

    def ingest(*arguments, code=1):
        said = hermes.refused("vault", "ingest", vault, *arguments, code=code)
        assert not (hermes.root / "runs").exists()
        return said

    return ingest


def test_an_ingest_needs_a_source_or_a_run(refusal):
    assert "either a source or --run" in refusal(code=2)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("missing.md", "cannot read"),
        ("empty.md", "is empty"),
        ("huge.md", "larger than the limit"),
        ("paper.pdf", "Convert a PDF"),
    ],
)
def test_a_source_that_cannot_be_used_is_refused(hermes, refusal, name, why):
    plant(hermes.folder, {"empty.md": " \n", "huge.md": "x" * 600_000, "paper.pdf": b"%PDF\xff\0"})
    assert why in refusal(name)


def test_an_index_with_uncommitted_edits_is_refused(vault, source, refusal):
    plant(vault, {"index.md": "edited"})
    assert "not committed: index.md" in refusal(source)


def test_a_repository_that_names_a_program_is_refused(git, source, refusal):
    git("config", "filter.x.clean", "cat")
    assert "filter.x.clean" in refusal(source)


def test_a_vault_that_an_agent_can_write_is_refused(hermes, vault, source, refusal):
    hermes.ok("vault", "attach", "a", vault, "--writable")
    assert "'a' can write" in refusal(source)
