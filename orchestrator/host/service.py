"""The systemd unit or launchd agent that starts the supervisor at boot and after a crash."""

import getpass
import logging
import os
import plistlib
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.errors import Busy, Conflict, HermesError, Unsupported, UsageError, command
from orchestrator.files.atomic import write_file
from orchestrator.host.supervision import SERVICE_COMMAND, ensure_supervisor
from orchestrator.host.variables import save_variables, variables_file
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
Kind = Literal["systemd-user", "systemd-system", "launchd"]
# What decides which engine, restic and time zone are found. None holds a secret; see also variables.py.
_INHERITED = ("PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "TZ")
_TOOLS: dict[Kind, list[str]] = {
    "launchd": ["launchctl"],
    "systemd-user": ["systemctl", "--user"],
    "systemd-system": ["systemctl"],
}
_LINGERING = Path("/var/lib/systemd/linger")
_UNLOAD_SECONDS = 60


@dataclass(frozen=True)
class Service:
    """A store's service of one kind, whether or not it is installed."""

    kind: Kind
    store: Store
    runtime: Runtime

    @property
    def name(self) -> str:
        return f"hermesctl-{self.runtime.id}"

    @property
    def path(self) -> Path:
        if self.kind == "launchd":
            return Path.home() / "Library/LaunchAgents" / f"{self.name}.plist"
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        folder = config / "systemd/user" if self.kind == "systemd-user" else Path("/etc/systemd/system")
        return folder / f"{self.name}.service"

    @property
    def text(self) -> str:
        """The content of the unit file."""
        env = self._environment()
        if self.kind == "launchd":
            return _launchd_agent(self.name, SERVICE_COMMAND, env)
        # Under sudo it is still the store's owner that the supervisor must run as.
        owner = self.store.root.stat().st_uid if self.store.root.exists() else os.getuid()
        return _systemd_unit(SERVICE_COMMAND, env, user=owner if self.kind == "systemd-system" else None)

    @property
    def needs_lingering(self) -> bool:
        """Whether it would stop at logout. Without lingering, systemd then stops a user's units."""
        return self.kind == "systemd-user" and not (_LINGERING / getpass.getuser()).exists()

    def install(self) -> None:
        """Write the unit, enable it and start it. A new unit that does not start is removed again."""
        self._require_rights("install --system")
        is_new = not self.path.exists()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_file(self.path, self.text, 0o644)
        try:
            self._start()
        except HermesError:
            if is_new:
                self.path.unlink()
            raise

    def uninstall(self) -> None:
        """Stop the service and remove its unit."""
        self._require_rights("uninstall")
        if self.kind == "launchd":
            self._unload()
            self.path.unlink()
        else:
            self._control("disable", "--now", self.path.name)
            self.path.unlink()
            self._control("daemon-reload")

    def is_active(self) -> bool:
        if self.kind == "launchd":
            return self._control("print", f"gui/{os.getuid()}/{self.name}", may_fail=True)
        return self._control("is-active", self.path.name, may_fail=True)

    def _start(self) -> None:
        if self.kind == "launchd":
            self._unload()
            self._control("bootstrap", f"gui/{os.getuid()}", str(self.path))
        else:
            self._control("daemon-reload")
            self._control("enable", self.path.name)
            self._control("restart", self.path.name)

    def _unload(self) -> None:
        """Stop a launchd agent, and wait until it is gone.

        `bootout` returns while the process is still ending. Until it has, `bootstrap` fails with error 5.
        """
        self._control("bootout", f"gui/{os.getuid()}/{self.name}", may_fail=True)
        clock = self.runtime.clock
        deadline = clock.monotonic() + _UNLOAD_SECONDS
        while self.is_active():
            if clock.monotonic() > deadline:
                raise Busy(
                    f"launchd has not stopped {self.name} within {_UNLOAD_SECONDS} s",
                    fix=f"Run this again once the service is inactive: {command('service status')}",
                )
            clock.sleep(0.5)

    def _environment(self) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED if os.environ.get(name)}
        return {"HERMESCTL_HOME": str(self.store.root), **inherited}

    def _require_rights(self, arguments: str) -> None:
        if self.kind == "systemd-system" and os.getuid() != 0:
            variables = (f"{name}={value}" for name, value in self._environment().items())  # sudo drops them
            words = ["sudo", "env", *variables, sys.executable, "-m", "orchestrator"]
            raise HermesError("a system unit needs root", fix=f"Run: {shlex.join(words)} service {arguments}")

    def _control(self, *arguments: str, may_fail: bool = False) -> bool:
        """Run systemctl or launchctl, and return whether it succeeded."""
        tool = _TOOLS[self.kind]
        try:
            done = subprocess.run([*tool, *arguments], capture_output=True, text=True, timeout=120)
            problem = (
                (done.stderr.strip() or f"Its exit code was {done.returncode}.") if done.returncode else ""
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        if problem and not may_fail:
            need = (
                "A launchd agent needs you to be logged in at the Mac's screen, and no sudo."
                if self.kind == "launchd"
                else "A user unit needs a login session (not su or sudo); a system unit takes --system."
            )
            raise HermesError(
                f"`{' '.join([*tool, arguments[0]])}` failed",
                problem,
                f"{need}\nWith no systemd or launchd, let your init system run: {command('service run')}",
            )
        return not problem


def choose_service(store: Store, runtime: Runtime, *, system: bool) -> Service:
    """Return the kind of service that suits this platform: the system's or the user's."""
    if sys.platform == "darwin" and system:
        raise UsageError("--system is for systemd", "On macOS the engine starts at login.", "Leave it out.")
    return Service(_kinds()[-1 if system else 0], store, runtime)


def installed_service(store: Store, runtime: Runtime) -> Service | None:
    """Return the store's service, of whichever kind is installed."""
    return next((one for kind in _kinds() if (one := Service(kind, store, runtime)).path.exists()), None)


def install_service(store: Store, runtime: Runtime, service: Service) -> None:
    """Install and start the store's service, with this shell's variables. Refuse a second kind."""
    if (other := installed_service(store, runtime)) and other != service:
        raise Conflict(
            f"the service is already installed as {other.path}",
            fix=f"Remove that first: {command('service uninstall')}",
        )
    save_variables(store)
    service.install()
    if service.needs_lingering:
        log.warning(
            "systemd runs a user's units only while that user is logged in.\n"
            "  To start it at boot and keep it after logout: %s",
            lingering_fix(),
        )


def uninstall_service(store: Store, runtime: Runtime) -> Path | None:
    """Remove the service and its variables. Return the path of its unit, or None if there was none.

    If a profile is up, start a supervisor without a service, except after a system unit: it would be root's.
    """
    if service := installed_service(store, runtime):
        service.uninstall()
    variables_file(store).unlink(missing_ok=True)
    if service is None:
        return None
    if service.kind != "systemd-system" and store.is_any_wanted():
        ensure_supervisor(store, runtime)
    return service.path


def lingering_fix() -> str:
    """Return the command that keeps this user's units running after logout."""
    return f"sudo loginctl enable-linger {getpass.getuser()}"


def _systemd_unit(program: Sequence[str], env: Mapping[str, str], *, user: int | None) -> str:
    """Return a user unit, or with `user` a system unit that runs as that uid.

    Only a system unit can wait for Docker and the network.
    """
    order = (
        "Wants=network-online.target\nAfter=network-online.target docker.service\n"
        if user is not None
        else ""
    )
    executable, *arguments = map(_quoted, program)
    lines = [
        "[Unit]",
        "Description=hermesctl supervisor",
        f"{order}StartLimitIntervalSec=0",
        "",
        "[Service]",
        " ".join([f"ExecStart={executable}", *(word.replace("$", "$$") for word in arguments)]),
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in env.items()),
        *([f"User={user}"] if user is not None else []),
        "Restart=always",
        "RestartSec=5",
        "UMask=0077",
        "",
        "[Install]",
        f"WantedBy={'default' if user is None else 'multi-user'}.target",
    ]
    return "\n".join([*lines, ""])


def _launchd_agent(label: str, program: Sequence[str], env: Mapping[str, str]) -> str:
    agent = {
        "Label": label,
        "ProgramArguments": list(program),
        "EnvironmentVariables": dict(env),
        "RunAtLoad": True,
        "KeepAlive": True,
        "Umask": 0o077,
    }
    return plistlib.dumps(agent).decode()


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise Unsupported(
            f"{word!r} cannot be written in a unit file", fix="Use a path with no control character."
        )
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _kinds() -> tuple[Kind, ...]:
    return ("launchd",) if sys.platform == "darwin" else ("systemd-user", "systemd-system")
