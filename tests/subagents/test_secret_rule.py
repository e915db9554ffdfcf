"""The one rule for what a secret is, as a table of the right answers."""

import pytest

from orchestrator.agent.secrets import Redactor, is_credential, may_be_secret, secrets_in
from orchestrator.runs.inputs.secret_files import is_secret_file, secrets_in_file

RANDOM = "x7Kq92mPz41Lw8Rt3Vb"
BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
NAMES = [
    "GITHUB_PAT", "DB_PASS", "SESSION_COOKIE", "MYSQL_PWD", "PGPASSWORD", "dbPass", "BASIC_AUTH",
    "GPG_PASSPHRASE", "API_KEY", "client_secret", "Authorization", "NPM_TOKEN",
]  # fmt: skip


@pytest.mark.parametrize("name", NAMES)
def test_every_user_of_the_rule_knows_the_same_names(name):
    assert secrets_in({name: "tr0ub4dor"}) == ["tr0ub4dor"]
    assert set(secrets_in_file(".env", f"{name}=tr0ub4dor\n".encode())) == {"tr0ub4dor"}
    assert is_secret_file(".env", f"{name}=tr0ub4dor\n".encode(), is_tracked=True)
    assert is_credential(name, "tr0ub4dor")


@pytest.mark.parametrize(
    "token",
    [
        f"ghp_{(RANDOM * 2)[:36]}", f"github_pat_{RANDOM * 4}", f"glpat-{RANDOM}a", f"sk-ant-{RANDOM * 3}",
        f"npm_{(RANDOM * 2)[:36]}", f"sk_live_{RANDOM * 2}", f"xoxb-90817263-{RANDOM * 2}",
        "AKIA" + "Q7ZP" * 4,
    ],
)  # fmt: skip
def test_every_user_of_the_rule_knows_the_same_shapes(token):
    assert Redactor()(f"use {token} here") == "use [redacted] here"
    assert set(secrets_in_file("notes.md", f"use {token} here".encode())) == {token}
    assert is_secret_file("notes.md", f"use {token} here".encode(), is_tracked=True)
    assert is_credential("note", token)


@pytest.mark.parametrize(
    ("path", "text", "masked"),
    [
        (".env", "DB_PASS=sunshine", "DB_PASS=#"),
        (".env", "DB_PASS=48291736", "DB_PASS=#"),
        (".env", "export DB_PASS='open sesame' # ours", "export DB_PASS='#' # ours"),
        (".env", "DB_PASS = correct horse battery\n# correct", "DB_PASS = #\n# correct"),
        (".env", "# OLD_TOKEN=hunter22", "# OLD_TOKEN=#"),
        (".env", f"SECRET_KEY_BASE={RANDOM}", "SECRET_KEY_BASE=#"),
        (".env", f"HOOK=https://hooks.example.org/T1/{RANDOM}", "HOOK=https://hooks.example.org/T1/#"),
        (".env", "DB=Server=db;Password=tr0ub4dor;", "DB=Server=db;Password=#;"),
        ("api/.env.local", "URL=postgres://app:tr0ub4dor@db/app", "URL=postgres://app:#@db/app"),
        (".netrc", "machine db login ada password opensesame", "machine db login ada password #"),
        (".npmrc", "//example.org/:_authToken=hunter22", "//example.org/:_authToken=#"),
        (".pgpass", "db:5432:app:ada:opensesame", "db:5432:app:ada:#"),
        (".aws/credentials", f"aws_secret_access_key = a/{RANDOM}", "aws_secret_access_key = #"),
        ("prod.yml", "db:\n  password: hunter22\n  key: item123", "db:\n  password: #\n  key: item123"),
        ("prod.json", '{"apiKey": "hunter22", "user": "ada1815"}', '{"apiKey": "#", "user": "ada1815"}'),
        ("settings.xml", "<password>hunter22</password>", "<password>#</password>"),
        ("local.py", f'TOKEN = "{RANDOM}"', 'TOKEN = "#"'),
        ("master.key", RANDOM, "#"),
        ("token.txt", "hunter22", "#"),
        ("deploy", f"-----BEGIN PRIVATE KEY-----\n{BODY}\n", "-----BEGIN PRIVATE KEY-----\n#\n"),
    ],
)  # fmt: skip
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_the_secrets_of_a_named_file_are_masked(path, text, masked, encoding, newline):
    found = secrets_in_file(path, text.replace("\n", newline).encode(encoding))

    assert Redactor(found, lookalikes=False)(text).replace("[redacted]", "#") == masked


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *((".env", line) for line in (
            "NODE_ENV=production", "APP_URL=http://localhost:3000/api", "AWS_REGION=eu-central-1",
            "DB_PASS=postgres", "DB_PASS=changeme", "DB_PASS=${OTHER}", "FIRST_PASS=enabled",
            "BYPASS=strict2", "COMPAT=node18", "SESSION_COOKIE=session", "MAX_TOKENS=128000",
            "PWD=/srv/app", "SORT_KEY=created_at", f"GIT_SHA={RANDOM}", f"NEXT_PUBLIC_KEY={RANDOM}",
            "# The password is in the vault", "# Set the password yourself",
        )),
        ("locale.json", '{"password": "Mot de passe", "key": "title2"}'),
        ("package.json", '{"js-tokens": "^4.0.0", "cookie": "~0.5.1-beta.2"}'),
        ("app.py", "token = read_token(request)\npassword = self.password2"),
        ("ca.pem", f"-----BEGIN CERTIFICATE-----\n{BODY}\n-----END CERTIFICATE-----"),
        ("REVISION", RANDOM),
    ],
)  # fmt: skip
def test_plain_words_pass(path, text):
    assert list(secrets_in_file(path, text.encode())) == []


@pytest.mark.parametrize(
    ("name", "text", "is_refused", "is_hidden"),
    [("DB_PASS", "tea", True, True), ("note", RANDOM, False, True), ("MAX_TOKENS", "4096", False, False)],
)
def test_a_fleet_file_has_two_levels(name, text, is_refused, is_hidden):
    assert (is_credential(name, text), may_be_secret(name, text)) == (is_refused, is_hidden)
