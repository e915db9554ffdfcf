"""Which files a task's copy lacks, and that the user is told."""

import pytest

from driver import plant
from orchestrator.runs.diffs import secret_mask
from orchestrator.runs.folder import Run
from orchestrator.runs.inputs.checkout import Checkout
from orchestrator.runs.inputs.secret_files import secrets_among

BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
RANDOM = "x7Kq92mPz41Lw8Rt3Vb"


def pem(kind):
    return f"-----BEGIN {kind}-----\n{BODY}\n-----END {kind}-----\n"


SECRETS = {
    "deploy": pem("OPENSSH PRIVATE KEY"),
    "both.pem": pem("CERTIFICATE") + pem("PRIVATE KEY"),
    "account.json": '{"private_key": "' + pem("PRIVATE KEY").replace("\n", "\\n") + '"}\n',
    "release.sh": f"curl -u ghp_{(RANDOM * 2)[:36]}\n",
    "config/prod.yml": f"db:\n  password: {RANDOM}\n",
    "config/master.key": "3f9a1c77e0b24d5688aa90c1f2e3d4b5\n",
    "web/.npmrc": f"//registry.example.org/:_authToken={RANDOM}\n",
    ".env.production": "DATABASE_URL=postgres://app:tr0ub4dor@db/app\n",
    ".netrc": "machine example.org login ada password opensesame\n",
}
HARMLESS = {
    ".npmrc": "save-exact=true\n//registry.example.org/:_authToken=${NPM_TOKEN}\n",
    "ca.pem": pem("CERTIFICATE"),
    "id_rsa.pub": f"ssh-rsa AAAA{BODY} ada@example.org\n",
    ".env.test": "API_KEY=test-key-123\nDB=postgres://postgres:postgres@db/x\nPASSWORD=changeme\nPORT=80\n",
    "sample.key": "Put your key here.\n",
    ".envrc": "use flake\n",
    "parse.py": 'HEADER = "-----BEGIN PRIVATE KEY-----"\nKEY = "AKIAIOSFODNN7EXAMPLE"\n',
    "locale.json": '{"password": "Mot de passe"}\n',
    "ci.yml": "token: ${{ secrets.TOKEN }}\n",
}


@pytest.fixture
def copy(coder, tasks):
    """copy(files=...) runs a task, and returns the names of its files and what the user was told."""

    def run(**keys):
        seen = set()
        coder.engine.subagent = lambda work: (seen.update(work.files), work.answer("Done."))
        told = coder.ok("fanout", tasks({"id": "a", **keys})).stderr
        return seen - {"app.py", ".gitattributes"}, told

    return run


@pytest.fixture
def filtered(project, git):
    """Files behind an encrypting filter with a telling name, one without, and three other filters."""
    rot13 = "tr a-z n-za-m"
    filters = {
        "scramble": (rot13, rot13),
        "git-crypt": ("cat -", "cat -"),
        "lfs": (rot13, rot13),
        "strip": ("sed /office/d", "cat"),
        "keywords": ("sed s/Today/DATE/", "sed s/DATE/Today/"),
    }
    for name, (clean, smudge) in filters.items():
        git("config", f"filter.{name}.clean", clean)
        git("config", f"filter.{name}.smudge", smudge)
    plant(project, {f"{name}.txt": "office notes of Today\n" for name in filters})
    plant(project, {".gitattributes": "".join(f"{name}*.txt filter={name}\n" for name in filters)})
    git("add", ".")


def test_a_tracked_file_is_held_back_only_if_it_has_a_secret(copy, project, git):
    plant(project, SECRETS | HARMLESS)
    git("add", ".")

    seen, told = copy()

    assert seen == set(HARMLESS)
    assert f"as secrets: {', '.join(sorted(SECRETS))}\n" in told


def test_an_untracked_file_is_also_held_back_by_its_name(copy, project, git):
    plant(project, SECRETS | HARMLESS | {".aws/config": "region = here\n"})

    assert copy()[0] == set(HARMLESS) - {".npmrc", ".env.test", ".envrc", "sample.key"}


def test_a_task_gets_the_secret_that_it_names_and_none_from_a_named_folder(copy, project, git):
    plant(
        project, {".git/info/exclude": "out\n", "out/a.txt": "a\n", "out/key": SECRETS["deploy"], **SECRETS}
    )

    seen, told = copy(files=["deploy", "out", "config"])

    assert seen == {"deploy", "out/a.txt"}
    assert "out/key" in told


def test_a_file_that_a_filter_decrypts_is_a_secret(copy, project, filtered):
    plant(project, {"scramble-new.txt": "not yet added\n"})

    seen, told = copy()

    assert seen == {"lfs.txt", "strip.txt", "keywords.txt"}
    assert "git-crypt.txt, scramble-new.txt, scramble.txt" in told
    assert "scramble.txt" in copy(files=["scramble.txt"])[0]


def test_an_encrypting_filter_is_known_by_name_where_git_is_not_run(copy, project):
    rules = "private/** filter=git-crypt diff=git-crypt\nprivate/open.txt !filter\n"
    plant(project, {".gitattributes": rules, "private/plans.txt": "plans\n", "private/open.txt": "open\n"})

    assert copy()[0] == {"private/open.txt"}


def test_the_files_of_another_branch_are_judged_by_its_attributes_too(project, filtered):
    files = dict.fromkeys(("scramble-far.txt", "far/plans.md", "far/open.txt"), b"words\n")
    files["far/.gitattributes"] = b"*.md filter=scramble\n"

    assert secrets_among(Checkout(project, ""), files) == {"scramble-far.txt", "far/plans.md"}


def test_the_users_environment_and_an_agents_notes_stay_out_unless_tracked_or_asked_for(copy, project, git):
    plant(project, {"sample/pyvenv.cfg": "home = /usr\n"})
    git("add", ".")
    plant(project, {"env/pyvenv.cfg": "home = /usr\n", "TASK_STATUS.md": "Old notes.\n"})

    seen, told = copy()

    assert seen == {"sample/pyvenv.cfg"}
    assert "TASK_STATUS.md, env/" in told
    assert "TASK_STATUS.md" in copy(context="Go on from TASK_STATUS.md.")[0]


@pytest.mark.parametrize(
    ("file", "line"),
    [
        (".env", f"GITHUB_PAT={RANDOM}"),
        (".env", "DB_PASS=sunshine"),
        (".env", "SESSION_COOKIE=s%3Aj8Hk2"),
        ("prod.yml", f"password: {RANDOM}"),
    ],
)
def test_a_named_secret_is_flagged_in_a_patch_and_masked_elsewhere(coder, tasks, project, file, line):
    secret = line.replace(": ", "=").partition("=")[2]
    plant(project, {file: f"{line}\nMODE=production\n"})
    said = f"{secret} in production"
    coder.engine.subagent = lambda work: (
        work.files.update({"leak.txt": f"{said}\n", "plain.txt": "production\n"}),
        work.answer(said),
    )

    (task,) = coder.json("fanout", tasks({"id": "a", "files": [file]}))["tasks"]

    assert task["secret_files"] == ["leak.txt"]
    assert "--allow-secrets" in coder.refused("runs", "diff", "last")
    run = Run(next((coder.root / "runs").glob("2*")))
    assert secret_mask(run, str)(said) == "[redacted] in production"
    assert "[redacted] in production" in coder.ok("runs", "show", "last", "a").stdout
