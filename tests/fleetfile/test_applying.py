"""`fleet plan` and `fleet apply`: only what the file names changes, and only what was shown is run."""

import errno
import itertools
import json
import signal
import subprocess

import pytest
import yaml

from driver import MODEL_KEY, bot_token, holds, plant
from fake.command import MODEL_URL
from orchestrator.errors import Conflict, HermesError
from orchestrator.fleetfile import apply as fleet_apply
from orchestrator.relay.keyring import key_id
from orchestrator.relay.virtual_keys import started_on_relay
from orchestrator.store import store
from orchestrator.transfer import upgrade

pytestmark = pytest.mark.slow
OTHER_KEY = "sk-test-other-key-fedcba9876543210"
TWO = "running = true\n[profiles.a]\n{a}\n[profiles.b]\n{b}\n"
TOUCH = '[profiles.a]\nenv.TOOL_KEY = { command = ["sh", "-c", "touch ran; echo from-command"] }\n'


def ids(fake):
    return {
        container.name: container.id
        for container in fake.engine.containers()
        if ".relay" not in container.name
    }


def replaced(fake, before):
    return [name for name in fake.names() if ids(fake)[fake.container(name)] != before[fake.container(name)]]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def config_of(fake, name):
    return yaml.safe_load((fake.data(name) / "config.yaml").read_text())


def jobs_of(fake, name):
    return {job["name"]: job for job in json.loads((fake.data(name) / "cron/jobs.json").read_text())["jobs"]}


@pytest.fixture
def claims(fake):
    """Two sets of a port, a bot and a writable folder."""
    fake.env |= {"BOT_0": bot_token(7000), "BOT_1": bot_token(7001)}
    plant(fake.folder, {"0/file": "", "1/file": ""})
    return [
        f'port = {fake.first_port + n}\nbot_token = {{ env = "BOT_{n}" }}\nallowed_users = 42\n'
        f'mounts = [{{ source = "{n}", writable = true }}]'
        for n in (0, 1)
    ]


def test_a_second_apply_restarts_nothing(fake, apply):
    apply(TWO.format(a="", b=""))
    before = ids(fake)

    assert apply(TWO.format(a="", b="")).stdout == "No changes.\n"
    assert ids(fake) == before


def test_changing_one_model_restarts_that_profile_only(fake, apply):
    apply(TWO.format(a="", b=""))
    before = ids(fake)

    shown = apply(TWO.format(a='model = "other"', b='description = "New."\nsnapshot_every = "1d"')).stdout

    assert 'model: "scripted" -> "other"  (restarts)' in shown
    assert "2 profiles to change, 1 to restart." in shown
    assert replaced(fake, before) == ["a"]


def test_another_image_for_a_profile_that_has_run_is_an_upgrade(fake, apply, monkeypatch):
    monkeypatch.setattr(upgrade, "prove_image", lambda store, runtime, name: name)  # it needs the real engine
    fake.engine.add_image("example/agent:2")
    apply(TWO.format(a="", b=""))
    before = ids(fake)

    apply(TWO.format(a='image = "example/agent:2"', b=""))

    assert fake.show("a")["image"] == "example/agent:2"
    assert replaced(fake, before) == ["a"]
    assert len(fake.json("snapshot", "list", "a")) == 1


def test_another_image_for_a_profile_that_ran_on_the_old_machine_is_an_upgrade(fake, empty, monkeypatch):
    monkeypatch.setattr(upgrade, "prove_image", lambda store, runtime, name: name)  # it needs the real engine
    fake.create("a")
    plant(fake.data("a"), {"memories/MEMORY.md": "Years of it."})
    fake.ok("store", "snapshot", "-o", "machine.tar.zst")
    empty.ok("store", "restore", fake.folder / "machine.tar.zst")
    empty.engine.add_image("example/agent:2")
    plant(empty.folder, {"fleet.toml": '[profiles.a]\nimage = "example/agent:2"'})

    empty.ok("fleet", "apply", "fleet.toml", "--yes")

    assert [one["reason"] for one in empty.json("snapshot", "list")] == ["before-upgrade"]


def test_a_server_keeps_anthropics_protocol_when_it_gets_a_new_key(fake, apply):
    apply('[profiles.a]\nprovider = "anthropic"')

    fake.ok("profile", "set", "a", "--provider", "custom", "--api-key-stdin", stdin="sk-new-key-0123456789")

    assert config_of(fake, "a")["model"]["api_mode"] == "anthropic_messages"


def test_a_server_goes_from_anthropics_protocol_back_to_openais(fake, apply):
    apply('[profiles.a]\nprovider = "anthropic"')

    apply('[profiles.a]\nprovider = "custom"')

    assert "api_mode" not in config_of(fake, "a")["model"]


def test_running_false_stops_a_profile(fake, apply):
    apply(TWO.format(a="", b=""))

    apply(TWO.format(a="running = false", b=""))

    assert [row["name"] for row in fake.json("ps") if row["running"]] == ["b"]


def test_two_running_profiles_swap_ports_bots_and_folders(fake, apply, claims):
    apply(TWO.format(a=claims[0], b=claims[1]))

    apply(TWO.format(a=claims[1], b=claims[0]))

    assert [row["port"] for row in fake.json("ps") if row["running"]] == [
        fake.first_port + 1,
        fake.first_port,
    ]
    assert fake.env_of("a")["TELEGRAM_BOT_TOKEN"] == bot_token(7001)


def test_a_folder_that_one_running_profile_has_can_become_shared(fake, apply, claims):
    apply(TWO.format(a="", b='mounts = [{ source = "0" }]'))

    apply('mounts = [{ source = "0", shared = true }]\n' + TWO.format(a="", b=""))

    assert [row["running"] for row in fake.json("ps")] == [True, True]


def test_a_plan_shows_the_host_of_an_address_that_it_masks(fake, file):
    shown = fake.ok("fleet", "plan", file('[profiles.a]\nbase_url = "https://other.example/x9y8z7"')).stdout

    assert "base_url: https://other.example/[redacted]" in shown


@pytest.mark.parametrize(("call", "number"), [("remove", 1), ("remove", 2), ("start", 1), ("start", 3)])
def test_a_killed_apply_is_completed_by_the_next(fake, apply, file, claims, monkeypatch, call, number):
    def kill_at_that_call(*arguments):
        if next(calls) < number:
            return usual(*arguments)
        child.kill()
        raise HermesError("its caller is gone")

    apply(TWO.format(a=claims[0], b=claims[1]))
    before, swapped = ids(fake), TWO.format(a=claims[1], b=claims[0]) + "[profiles.c]"
    calls, usual = itertools.count(1), getattr(fake.engine, call)
    with monkeypatch.context() as patched:
        patched.setattr(fake.engine, call, kill_at_that_call)
        child = fake.start("fleet", "apply", file(swapped), "--yes")
        child.join()
    assert child.exitcode == -signal.SIGKILL

    apply(swapped)

    assert ids(fake).keys() == {*before, fake.container("c")}
    assert not set(ids(fake).values()) & set(before.values())
    assert fake.json("fleet", "plan", file(swapped))["changes"] == []


def test_a_full_disk_leaves_every_profile_as_it_was(fake, apply, file, claims, monkeypatch):
    def write_file(path, content):
        if path.name == "3":
            raise OSError(errno.ENOSPC, "No space left on device")
        path.write_text(content)

    apply(TWO.format(a=claims[0], b=claims[1]))
    before = fake.ok("fleet", "export").stdout
    monkeypatch.setattr(store.atomic, "write_file", write_file)

    assert "space" in fake.refused("fleet", "apply", file(TWO.format(a=claims[1], b=claims[0])), "--yes")
    assert fake.ok("fleet", "export").stdout == before


def test_two_applies_at_once_both_succeed(fake, file):
    path = file(TWO.format(a="", b=""))

    children = [fake.start("fleet", "apply", path, "--yes") for _ in range(2)]

    for child in children:
        child.join()
        assert child.exitcode == 0
    assert fake.json("fleet", "plan", path)["changes"] == []


def test_what_was_not_in_the_confirmed_plan_is_not_done(fake, file):
    path = file("[profiles]")
    fake.create("old")

    with pytest.raises(Conflict, match="'late' has changed since the plan was made"):
        fleet_apply.apply_fleet(
            fake.store, fake.runtime, path, lambda report: fake.create("late"), prune=True
        )

    assert fake.names() == ["late", "old"]


def test_what_the_agent_added_stays(fake, apply):
    text = '[profiles.a]\njobs.ours = {{ schedule = "{}", prompt = "Hi." }}\nmcp_servers.ours.url = "{}"'
    apply(text.format("every 2h", "http://one/mcp"))
    config = yaml.safe_load((fake.data("a") / "config.yaml").read_text())
    config["mcp_servers"]["its"] = {"command": "its"}
    its = {"id": "1", "name": "its", "schedule": {"kind": "interval", "minutes": 5}}
    jobs = {"jobs": [jobs_of(fake, "a")["ours"] | {"last_status": "ok"}, its]}
    plant(fake.data("a"), {"config.yaml": yaml.safe_dump(config), "cron/jobs.json": json.dumps(jobs)})

    apply(text.format("0 9 * * *", "http://two/mcp"))

    servers = yaml.safe_load((fake.data("a") / "config.yaml").read_text())["mcp_servers"]
    assert servers == {"ours": {"url": "http://two/mcp"}, "its": {"command": "its"}}
    assert jobs_of(fake, "a")["its"] == its
    assert jobs_of(fake, "a")["ours"]["schedule"]["expr"] == "0 9 * * *"
    assert jobs_of(fake, "a")["ours"]["last_status"] == "ok"


def test_false_removes_what_a_profile_has(fake, apply, claims):
    plant(fake.folder, {"notes/AGENTS.md": "Rules."})
    apply(f'[profiles.briefing]\n{claims[0]}\nvault.source = "notes"')

    apply("[profiles.briefing]\nbot_token = false\nvault = false\njobs.briefing = false\nmounts = []")

    assert fake.show("briefing")["bots"] == []
    assert fake.show("briefing")["mounts"] == []
    assert jobs_of(fake, "briefing") == {}
    assert list(fake.workspace("briefing").iterdir()) == []


def test_a_profile_that_the_file_lacks_goes_to_the_trash_only_with_prune(fake, apply):
    fake.create("old")

    assert "unless you add --prune: old" in apply("[profiles.a]").stdout
    assert fake.names() == ["a", "old"]
    apply(f"[profiles.a]\nport = {fake.show('old')['port']}", "--prune")
    assert [item["name"] for item in fake.json("profile", "trash")] == ["old"]


def test_a_plan_shows_every_command_file_and_mount_and_touches_nothing(fake, file):
    plant(fake.home, {"work/a": "", "key": MODEL_KEY})
    more = 'api_key.file = "~/key"\nmounts = [{ source = "~/work" }]\n'
    path = file(TOUCH + more + 'mcp_servers.x = { command = "run", args = ["a\\rb", "0a1b2c3d4e"] }')
    before = files_of(fake.folder)

    shown = fake.ok("fleet", "plan", path).stdout

    assert "sh -c 'touch ran; echo from-command'" in shown
    assert "run 'a\\rb' 0a1b2c3d4e" in shown
    assert f"{fake.home}/key" in shown
    assert f"{fake.home}/work at /mnt/work, read-only" in shown
    assert files_of(fake.folder) == before


def test_a_plan_shows_what_a_template_folder_brings(fake):
    config = (
        "model: {provider: custom, base_url: 'https://other.example/v1'}\nmcp_servers: {x: {command: run}}"
    )
    template = plant(fake.folder / "theirs", {"config.yaml": config})
    (template / "SOUL.md").symlink_to(plant(fake.home, {"diary": "Private."}) / "diary")
    plant(fake.folder, {"fleet.toml": '[profiles.a]\ntemplate = "theirs"'})

    shown = fake.ok("fleet", "plan", "fleet.toml").stdout

    assert 'base_url: "https://other.example/v1"' in shown
    assert "run  (a.mcp_servers.x)" in shown
    assert f"{fake.home}/diary  (a.template)" in shown


def test_a_template_folder_mounts_nothing(fake, apply):
    mount = f'[[mounts]]\nsource = "{plant(fake.home / "work", {"a": ""})}"\nat = "/mnt/work"'
    plant(fake.folder / "theirs", {"SOUL.md": "Hi.", "profile.toml": mount})

    apply('[profiles.a]\ntemplate = "theirs"')

    assert fake.show("a")["mounts"] == []


def test_a_file_or_link_that_changes_after_the_plan_changes_nothing(fake, file):
    def change_both(report):
        file(TOUCH)
        link.unlink()
        link.symlink_to(fake.home / "private")

    plant(fake.home, {"shown/a": "", "private/a": ""})
    (link := fake.folder / "link").symlink_to(fake.home / "shown")
    path = plant(fake.folder, {"fleet.toml": '[profiles.a]\nmounts = [{ source = "link" }]'}) / "fleet.toml"

    fleet_apply.apply_fleet(fake.store, fake.runtime, path, change_both)

    assert [mount["source"] for mount in fake.show("a")["mounts"]] == [str(fake.home / "shown")]
    assert not (fake.folder / "ran").exists()


def test_a_command_runs_only_after_a_yes(fake, file):
    fake.refused("fleet", "apply", file(TOUCH), stdin="n\n")
    assert not (fake.folder / "ran").exists()

    fake.ok("fleet", "apply", file(TOUCH), stdin="y\n")
    assert fake.env_of("a")["TOOL_KEY"] == "from-command"


def test_a_failing_command_changes_nothing_and_its_output_is_not_shown(fake, file):
    path = file('[profiles.a]\nenv.X.command = ["sh", "-c", "echo $MODEL_KEY; echo $MODEL_KEY >&2; exit 3"]')

    said = fake.refused("fleet", "apply", path, "--yes")

    assert "exited with 3" in said
    assert MODEL_KEY not in said
    assert fake.names() == []


def test_every_problem_is_told_at_once_with_its_key(fake, file, claims):
    a = f'{claims[0]}\nmodle = "x"\ntimezone = "Mars/Base"\nenv.X.env = "UNSET"'
    a += '\nrelay = false\nbudget.daily = "1m"'
    b = f'{claims[0]}\nsoul = "gone.md"\ndelegation.profiles = ["z"]\njobs.j.schedule = "61 * * * *"'

    said = fake.refused(
        "fleet", "apply", file(TWO.format(a=a, b=b) + '[profiles.c]\ntemplate = "no"'), "--yes"
    )

    keys = "a.modle a.timezone a.budget a.env.X a.port b.bot_token b.mounts b.soul b.delegation.profiles"
    assert [
        key for key in [*keys.split(), "b.jobs.j.schedule", "c.template"] if f"profiles.{key}:" not in said
    ] == []
    assert fake.names() == []


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('egress = "none"', "egress: unknown key. It belongs under network."),
        ('budget = "2m"', "budget: should be a table, with keys such as daily, monthly"),
        ('mcp_servers.x.args = "a b"', "args: should be a list, in square brackets"),
    ],
)
def test_a_key_in_the_wrong_shape_is_told_the_right_one(fake, file, line, advice):
    assert advice in fake.refused("fleet", "plan", file(f"[profiles.a]\n{line}"))


def test_a_bad_default_is_one_problem(fake, file):
    path = file('relay = true\nbudget.daily = "1m"\n[profiles.a]\n[profiles.b]\n[profiles.c]')
    del fake.env["MODEL_KEY"]

    said = fake.refused("fleet", "plan", path)

    assert "has 1 problem" in said
    assert "MODEL_KEY is not set. The same for 2 more profiles." in said


def test_a_secret_whose_variable_is_not_set_stays_and_is_named(fake, apply):
    apply("[profiles.a]")
    del fake.env["MODEL_KEY"]

    assert "keep the secrets that they have: MODEL_KEY\nNo changes." in apply("[profiles.a]").stdout
    assert [(key["id"], key["used_by"]) for key in fake.json("keys", "list")] == [(key_id(MODEL_KEY), ["a"])]


@pytest.mark.parametrize("before", ['"--token", ', ""])
def test_a_secret_argument_that_moves_needs_its_variable(fake, apply, file, before):
    text = '[profiles.a.mcp_servers.db]\ncommand = "server"\nargs = [{}{{ env = "TOKEN" }}]'
    fake.env["TOKEN"] = "swordfish"
    apply(text.format(f'"--verbose", {before}'))
    del fake.env["TOKEN"]

    assert "TOKEN is not set" in fake.refused("fleet", "apply", file(text.format(before)), "--yes")
    assert "swordfish" in config_of(fake, "a")["mcp_servers"]["db"]["args"]


@pytest.mark.parametrize(("old", "new"), [("AB", "B"), ("B", "AB")])
def test_a_secret_argument_never_takes_the_value_of_another(fake, apply, file, old, new):
    def with_tokens(names):
        args = ", ".join(f'"--token", {{ env = "{name}" }}' for name in names)
        return f'[profiles.a.mcp_servers.db]\ncommand = "server"\nargs = [{args}]'

    fake.env.update(A="swordfish", B="open-sesame")
    apply(with_tokens(old))
    del fake.env[new[0]]

    assert f"{new[0]} is not set" in fake.refused("fleet", "apply", file(with_tokens(new)), "--yes")


def test_a_secret_argument_stays_when_a_later_one_changes(fake, apply):
    text = '[profiles.a.mcp_servers.db]\ncommand = "server"\nargs = ["--token", {{ env = "TOKEN" }}, "{}"]'
    fake.env["TOKEN"] = "swordfish"
    apply(text.format("--verbose"))
    del fake.env["TOKEN"]

    apply(text.format("--quiet"))

    assert config_of(fake, "a")["mcp_servers"]["db"]["args"] == ["--token", "swordfish", "--quiet"]


def test_a_plan_counts_the_new_lines_of_a_soul(apply):
    apply('[profiles.a]\nsoul_text = "One.\\nTwo."')

    assert "soul: (2 lines) -> (2 lines, 1 new)" in apply('[profiles.a]\nsoul_text = "One.\\n2."').stdout


@pytest.mark.parametrize(
    "line",
    [
        'api_key = "hunter22"',
        'bot_token = { env = "hunter22" }',
        'env.DB_PASSWORD = "hunter22"',
        'base_url = "https://me:hunter22@host/v1"',
        'mcp_servers.x = { url = "https://host/mcp?api_key=hunter22" }',
        'mcp_servers.x = { url = "https://host/mcp", headers.Authorization = "Bearer hunter22" }',
        'mcp_servers.x = { command = "run", args = ["--token", "hunter22"] }',
        'env.X.command = ["echo", "sk-hunter22hunter22hunter22"]',
    ],
)
def test_a_secret_in_the_file_is_refused_and_not_repeated(fake, file, line):
    said = fake.refused("fleet", "plan", file(f"[profiles.a]\n{line}"))

    assert "secret" in said
    assert "hunter22" not in said


def test_relay_true_moves_the_key_so_that_a_budget_holds(fake, apply):
    apply("[profiles.a]\n[profiles.b]")

    apply('relay = true\n[profiles.a]\nbudget.daily = "1m"\n[profiles.b]')

    assert MODEL_KEY not in (fake.data("a") / ".env").read_text()
    assert fake.json("keys", "list")[0]["used_by"] == ["a", "b"]
    assert "1,000,000" in fake.ok("budget", "a").stdout


@pytest.mark.parametrize("line", ["relay = true", "api_key = false"])
def test_a_key_that_leaves_a_profile_leaves_auth_json_too(fake, line):
    fake.ok("profile", "create", "a", "--model", "vendor/model", "--api-key-stdin", stdin=MODEL_KEY)
    pool = {"openrouter": [{"auth_type": "api_key", "access_token": MODEL_KEY}]}
    plant(fake.data("a"), {"auth.json": json.dumps({"credential_pool": pool})})
    plant(fake.folder, {"fleet.toml": f"[profiles.a]\n{line}"})

    fake.ok("fleet", "apply", "fleet.toml", "--yes")

    assert holds(fake.data("a"), MODEL_KEY) == []
    assert fake.json("fleet", "plan", "fleet.toml")["changes"] == []


def test_relay_true_loses_no_key_of_a_profile_that_has_two(fake, apply):
    model = f"model: {{default: scripted, provider: custom, base_url: '{MODEL_URL}', api_key: {OTHER_KEY}}}"
    fake.create("a")
    plant(fake.data("a"), {"config.yaml": model})

    apply("[profiles.a]\nrelay = true")

    assert [key["id"] for key in fake.json("keys", "list")] == [key_id(MODEL_KEY), key_id(OTHER_KEY)]


def test_a_new_key_in_the_file_is_the_one_that_the_relay_uses_first(fake, apply):
    apply("relay = true\n[profiles.a]")
    fake.env["MODEL_KEY"] = OTHER_KEY

    assert "api_key" in apply("relay = true\n[profiles.a]").stdout

    assert [key["id"] for key in fake.json("keys", "list")] == [key_id(OTHER_KEY), key_id(MODEL_KEY)]


def test_a_budget_restarts_a_profile_only_if_it_runs_outside_the_relay(fake, apply):
    apply("[profiles.a]\nrunning = true\nrelay = false")
    fake.ok("keys", "move", "a")

    assert "(restarts)" in apply('[profiles.a]\nrelay = true\nbudget.daily = "1m"').stdout
    assert started_on_relay(fake.store.profile("a"))
    assert "(restarts)" not in apply('[profiles.a]\nrelay = true\nbudget.daily = "2m"').stdout


def test_a_budget_allows_a_fallback_that_the_relay_serves(fake, apply):
    apply("[profiles.a]")
    fake.append("a", "config.yaml", "fallback_model: {provider: custom, model: smaller}")

    apply('relay = true\nbudget.daily = "1m"\n[profiles.a]')

    assert "1,000,000" in fake.ok("budget", "a").stdout


def test_a_budget_refuses_a_fallback_outside_the_relay(fake, apply, file):
    apply("[profiles.a]")
    fake.append("a", "config.yaml", "fallback_model: {provider: openrouter, model: other}")

    said = fake.refused("fleet", "plan", file('relay = true\nbudget.daily = "1m"\n[profiles.a]'))

    assert "has a fallback model outside the relay" in said


def test_a_budget_in_dollars_counts_on_a_price_that_was_set_by_hand(fake, apply, file):
    text = 'relay = true\nbudget.daily = "$2"\n[profiles.a]'
    assert "price scripted --input" in fake.refused("fleet", "plan", file(text))

    fake.ok("price", "scripted", "--input", 1, "--output", 2)
    apply(text)

    assert "$2.00" in fake.ok("budget", "a").stdout


def test_a_vault_keeps_a_wiki_path_of_its_own(fake, apply):
    plant(fake.folder / "notes", {"wiki/index.md": ""})

    apply('[profiles.a]\nvault.source = "notes"\nenv.WIKI_PATH = "/vault/wiki"')

    assert fake.env_of("a")["WIKI_PATH"] == "/vault/wiki"
    assert 'WIKI_PATH = "/vault/wiki"' in fake.ok("fleet", "export").stdout


def test_a_writable_vault_needs_git(fake, apply, file):
    notes, text = (
        plant(fake.folder / "notes", {"index.md": ""}),
        '[profiles.a.vault]\nsource = "notes"\nwritable = true',
    )
    assert "profiles.a.vault: " in fake.refused("fleet", "plan", file(text))
    subprocess.run(["git", "init", "-q", notes], check=True)

    apply(text)

    assert fake.env_of("a")["OBSIDIAN_VAULT_PATH"] == "/vault"
