"""Writes the files that the agent reads at its start, while no container has the profile's folders."""

import logging
import os
import tempfile
from pathlib import Path

from orchestrator.agent import adjustments, layout
from orchestrator.agent.envfile import edit_env
from orchestrator.errors import HermesError
from orchestrator.files import databases, untrusted
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.text import decode
from orchestrator.files.untrusted import make_parents
from orchestrator.gateways.agent_data import wal_databases
from orchestrator.gateways.plan import GatewayPlan
from orchestrator.relay.access import mend_cron_jobs, note_period
from orchestrator.relay.routing import VIRTUAL_KEY_VARIABLE
from orchestrator.runtime import Runtime
from orchestrator.snapshots.take import take_snapshot
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
_ROOM_TO_START = 2**20


def check_writable(profile: Profile) -> None:
    """Refuse what would make `render_config` fail, while the old container is still running."""
    for path in (profile.data_dir / name for name in (layout.INSTALL_METHOD, *layout.GATEWAY_STATE)):
        if path.is_dir() and not path.is_symlink():
            raise HermesError(f"{path} is a folder, where the agent keeps a file", fix="Move it away.")
    make_parents(profile.data_dir, adjustments.PLUGIN)
    for folder in filter(Path.exists, (profile.data_dir, profile.managed_dir)):
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(bytes(_ROOM_TO_START))
        except OSError as error:
            raise write_error(error, folder) from None


def write_error(error: OSError, folder: Path) -> HermesError:
    return HermesError(
        f"{error.filename or folder} cannot be written: {error.strerror}",
        fix="Check its owner, its mode and the free space on its disk.",
    )


def render_config(store: Store, runtime: Runtime, plan: GatewayPlan, virtual_key: str | None = None) -> None:
    """Write the managed folder, prepare the data directory, and record that this engine has the profile.

    If the plan forbids WAL mode, databases in that mode are converted, after a snapshot.
    """
    # Read anew: the gateway that was just stopped may have saved its settings on the way out.
    profile = store.profile(plan.inspected.profile.name)
    if plan.forbids_wal:
        _convert_databases(store, runtime, profile)
    runtime.record_engine(profile)
    mend_cron_jobs(profile)
    _write_managed_folder(profile.managed_dir, plan.managed_files, virtual_key)
    for path, text in adjustments.loaders(stopped=adjustments.STOPPED_VARIABLE in plan.spec.env).items():
        write_file(make_parents(profile.data_dir, path), text)
    note_period(profile)
    _prepare_data(profile.data_dir)
    _set_git_identity(profile)
    runtime.keep_own_values(profile)


def _write_managed_folder(folder: Path, files: dict[str, str], virtual_key: str | None) -> None:
    for stale in make_private_folder(folder).iterdir():
        if stale.name not in files and stale.is_file():
            stale.unlink()
    env = edit_env(files[layout.ENV], {VIRTUAL_KEY_VARIABLE: virtual_key})
    for name, text in {**files, layout.ENV: env}.items():
        write_file(folder / name, text)


def _prepare_data(data: Path) -> None:
    # The agent would lose the first key after a byte-order mark, and cannot read UTF-16.
    for name in (layout.ENV, layout.CONFIG, layout.SOUL):
        raw = untrusted.read_bytes(data, name) or b""
        if (clean := decode(raw, data / name).encode()) != raw:
            write_file(data / name, clean)
    if (data / layout.ENV).exists():
        (data / layout.ENV).chmod(0o600)
    write_file(data / layout.INSTALL_METHOD, "docker\n")
    for name in layout.GATEWAY_STATE:
        (data / name).unlink(missing_ok=True)


def _set_git_identity(profile: Profile) -> None:
    """Give the agent's shell a home folder with a .gitconfig, since git commits nothing without a name."""
    home = profile.data_dir / layout.SHELL_HOME
    if not os.path.lexists(home):
        identity = f"[user]\n\tname = {profile.name}\n\temail = {profile.name}@hermesctl.invalid\n"
        write_file(make_private_folder(home) / ".gitconfig", identity)


def _convert_databases(store: Store, runtime: Runtime, profile: Profile) -> None:
    """Move the databases out of WAL mode, after a snapshot.

    A failure is only a warning, unless the engine runs in a VM.
    """
    if not (found := wal_databases(profile)):
        return
    try:
        snapshot = take_snapshot(store, runtime, profile.name, "before-conversion", as_file=True).snapshot
        for database in found:
            databases.leave_wal(database)
        log.info("The databases of '%s' now use the rollback journal. Before: %s", profile.name, snapshot.id)
    except HermesError as error:
        if runtime.engine.info().in_vm:  # there WAL corrupts within minutes
            raise
        log.warning("the databases of '%s' stay in WAL mode, which can corrupt: %s", profile.name, error)
