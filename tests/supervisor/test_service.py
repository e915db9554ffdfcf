import getpass
import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from driver import Hermes, holds, plant
from orchestrator.host.service import Service
from orchestrator.host.supervision import supervisor_pid
from orchestrator.host.variables import load_service_variables, saved_variables, variables_file
from standins import eventually

SAMPLE = Path(__file__).parents[1] / "samples/supervisor-format-1/variables.json"
SECRET = "wJalr/secret+key $ \"with' marks"
# After `bootout`, the job stays loaded for as many `print`s as the file `lag` says.
LAUNCHCTL = """cd "$(dirname "$0")"
case $1 in
  bootstrap) [ -e loaded ] && { echo Bootstrap failed: 5: Input/output error >&2; exit 5; }; touch loaded ;;
  bootout) [ -e loaded ] || exit 3; cp lag left ;;
  print) if [ -e left ]; then n=$(cat left); echo $((n - 1)) > left; [ $n -gt 0 ] || rm left loaded; fi
    [ -e loaded ] || exit 113 ;;
esac"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


def fake_program(hermes, name, body):
    folder = plant(hermes.folder / "bin", {name: f"#!/bin/sh\n{body}\n"})
    (folder / name).chmod(0o755)
    hermes.env["PATH"] = f"{folder}:{hermes.env['PATH']}"


@pytest.fixture
def on_s3(hermes):
    """The command in a shell that has a repository's credentials."""
    fake_program(hermes, "systemctl", "")
    fake_program(hermes, "launchctl", LAUNCHCTL)
    plant(hermes.folder, {"bin/lag": "0"})
    hermes.settings(snapshots={"restic_repository": "s3:storage.invalid/bucket"})
    hermes.env |= {"AWS_SECRET_ACCESS_KEY": SECRET, "B2_ACCOUNT_KEY": "of-another-backend"}
    return hermes


@pytest.fixture
def mac(fake, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    fake_program(fake, "launchctl", LAUNCHCTL)
    plant(fake.folder, {"bin/lag": "3"})
    fake.ok("service", "install")
    return fake


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("scope", ["--user", "--system"])
def test_the_units_pass_systemd_analyze(tmp_path, scope):
    hermes = Hermes(tmp_path / 'a "100%" $tore', "unix:///nowhere")
    unit = tmp_path / "hermesctl.service"
    unit.write_text(hermes.ok("service", "install", "--dry-run", *[scope] * (scope == "--system")).stdout)

    env = {**hermes.env, "XDG_RUNTIME_DIR": str(tmp_path), "HOME": str(tmp_path)}
    done = subprocess.run(["systemd-analyze", scope, "verify", unit], env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert unit.name not in done.stderr


@linux_only
def test_a_user_unit_is_installed_shown_and_removed(hermes):
    fake_program(hermes, "systemctl", f'echo "$@" >> {hermes.folder}/calls')
    lingers = Path("/var/lib/systemd/linger", getpass.getuser()).exists()

    done = hermes.ok("gateway", "install")

    status = hermes.json("service", "status")
    unit = Path(status["path"])
    assert unit.parent == hermes.home / ".config/systemd/user"
    assert status["active"]
    assert status["at_boot"] == lingers
    assert ("loginctl enable-linger" in done.stderr) != lingers
    assert f"--user enable {unit.name}" in (hermes.folder / "calls").read_text()

    hermes.ok("service", "uninstall")
    assert not unit.exists()
    assert not hermes.json("service", "status")["installed"]


def test_uninstalling_with_no_service_says_so(hermes):
    assert hermes.ok("service", "uninstall").stdout == "No service is installed.\n"


@linux_only
def test_with_no_systemd_nothing_is_left_and_another_way_is_named(hermes):
    fake_program(hermes, "systemctl", "echo Failed to connect to bus >&2; exit 1")

    said = hermes.refused("service", "install")

    assert "Failed to connect to bus" in said
    assert "hermes service run" in said
    assert not hermes.json("service", "status")["installed"]


@pytest.mark.slow
def test_the_services_command_takes_over_from_the_supervisor_and_keeps_its_page(hermes):
    agent = plistlib.loads(Service("launchd", hermes.store, hermes.runtime).text.encode())
    assert agent["RunAtLoad"] is agent["KeepAlive"] is True
    address = hermes.json("page")
    earlier = supervisor_pid(hermes.store)
    env = {**agent["EnvironmentVariables"], "DOCKER_HOST": hermes.env["DOCKER_HOST"]}

    with subprocess.Popen(agent["ProgramArguments"], env=env) as service:
        try:
            eventually(lambda: supervisor_pid(hermes.store) == service.pid)
            eventually(lambda: not Path(f"/proc/{earlier}/fd/0").exists())
            assert hermes.json("page") == address
            assert "already runs as a service" in hermes.refused("service", "run")
        finally:
            service.terminate()

    assert service.returncode == 0
    assert not hermes.json("service", "status")["running"]


@pytest.mark.slow
@linux_only
@pytest.mark.skipif(not shutil.which("restic"), reason="needs restic")
def test_the_service_takes_scheduled_snapshots_with_the_password_of_the_shell_that_installed_it(hermes):
    fake_program(hermes, "systemctl", "")
    hermes.env["RESTIC_PASSWORD"] = SECRET
    subprocess.run(["restic", "init", "--quiet", "-r", hermes.folder / "backups"], env=hermes.env, check=True)
    hermes.settings(snapshots={"restic_repository": str(hermes.folder / "backups")})
    hermes.create("coder")
    hermes.ok("profile", "set", "coder", "--snapshot-every", "daily")
    hermes.ok("service", "install")
    unit = Path(hermes.json("service", "status")["path"]).read_text()
    lines = [line.partition("=") for line in unit.splitlines()]
    env = dict(shlex.split(value)[0].split("=", 1) for key, _, value in lines if key == "Environment")
    program = next(shlex.split(value) for key, _, value in lines if key == "ExecStart")

    with subprocess.Popen(program, env={**env, "HOME": str(hermes.home)}) as service:
        try:
            eventually(lambda: any((hermes.folder / "backups/snapshots").glob("?" * 64)), seconds=180)
        finally:
            service.terminate()

    assert [row["profile"] for row in hermes.json("snapshot", "list")] == ["coder"]


def test_a_credential_is_saved_for_its_owner_alone_and_only_its_name_is_shown(on_s3):
    dry_run = on_s3.ok("service", "install", "--dry-run")
    assert not holds(on_s3.folder, "wJalr")

    done = on_s3.ok("service", "install")

    assert holds(on_s3.folder, "wJalr") == ["store/supervisor/variables.json"]
    assert variables_file(on_s3.store).stat().st_mode & 0o777 == 0o600
    assert "AWS_SECRET_ACCESS_KEY" in done.stderr
    assert "wJalr" not in done.stdout + done.stderr + dry_run.stdout + dry_run.stderr
    assert not holds(on_s3.folder, "of-another-backend")


def test_credentials_outlast_an_install_from_another_shell_but_not_an_uninstall(on_s3):
    on_s3.ok("service", "install")
    del on_s3.env["AWS_SECRET_ACCESS_KEY"]

    on_s3.ok("service", "install")
    assert saved_variables(on_s3.store)["AWS_SECRET_ACCESS_KEY"] == SECRET

    on_s3.ok("service", "uninstall")
    assert not holds(on_s3.folder, "wJalr")


def test_doctor_names_a_credential_that_has_changed_until_the_service_is_installed_again(on_s3):
    on_s3.ok("service", "install")
    on_s3.env["AWS_SECRET_ACCESS_KEY"] = "the-next-key"

    report = on_s3.run("doctor").stdout
    assert "the service does not have this shell's AWS_SECRET_ACCESS_KEY" in report
    assert "the-next-key" not in report

    on_s3.ok("service", "install")
    assert "this shell's" not in on_s3.run("doctor").stdout


@linux_only
def test_a_system_unit_gets_the_variables_that_sudo_would_drop(fake, monkeypatch):
    if os.getuid() == 0:
        os.chown(fake.root, 1000, 1000)
        monkeypatch.setattr(os, "getuid", lambda: 1000)
    fake.env["HTTPS_PROXY"] = proxy = "http://me:proxy-password@proxy.invalid:3128"

    said = fake.refused("service", "install", "--system")

    assert f"DOCKER_HOST={fake.env['DOCKER_HOST']}" in said
    assert "proxy-password" not in said
    assert saved_variables(fake.store)["HTTPS_PROXY"] == proxy


def test_variables_of_format_1_are_loaded_but_replace_none(hermes):
    plant(hermes.root, {"supervisor/variables.json": SAMPLE.read_bytes()})

    with patch.dict(os.environ, {"AWS_PROFILE": "from-the-unit"}, clear=True):
        load_service_variables(hermes.store)
        assert dict(os.environ) == {"AWS_PROFILE": "from-the-unit", "RESTIC_PASSWORD": "sample"}


def test_damaged_variables_are_named_and_do_not_stop_the_service(hermes, caplog):
    plant(hermes.root, {"supervisor/variables.json": "{"})

    load_service_variables(hermes.store)

    assert "variables.json is damaged" in caplog.text


def test_a_launchd_agent_is_installed_over_one_that_is_slow_to_end(mac):
    mac.ok("service", "install")

    assert mac.json("service", "status")["active"]


def test_uninstall_returns_only_when_launchd_has_ended_the_supervisor(mac):
    mac.ok("service", "uninstall")

    assert not (mac.folder / "bin/loaded").exists()


def test_a_launchd_agent_that_never_ends_is_named_and_stays_installed(mac):
    plant(mac.folder, {"bin/lag": "1000"})

    assert "launchd has not stopped" in mac.refused("service", "uninstall")
    assert mac.json("service", "status")["installed"]
