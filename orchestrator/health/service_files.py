"""The text of a systemd unit and of a launchd agent."""

import plistlib
from collections.abc import Mapping, Sequence

from orchestrator.errors import HermesError


def systemd_unit(program: Sequence[str], env: Mapping[str, str], *, user: int | None) -> str:
    """With `user`, a system unit that runs as that uid. A user unit cannot wait for a system one."""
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


def launchd_agent(label: str, program: Sequence[str], env: Mapping[str, str]) -> str:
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
        raise HermesError(
            f"{word!r} cannot stand in a unit file", fix="Use a path with no control character."
        )
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
