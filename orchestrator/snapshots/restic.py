"""Keeps snapshots in a restic repository. Each holds the same entries as a snapshot file."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from orchestrator.errors import HermesError, Unsupported
from orchestrator.files.atomic import write_file
from orchestrator.files.locks import using
from orchestrator.files.text import expand_user, read_text
from orchestrator.runtime import Runtime
from orchestrator.snapshots.snapshot import RECEIPT, Damaged, Snapshot, parse_id
from orchestrator.snapshots.unpack import unpack_tar
from orchestrator.store.profile import CONFIG_FILE
from orchestrator.store.store import Store

_TAG = "hermesctl"
_PASSWORDS = ("RESTIC_PASSWORD", "RESTIC_PASSWORD_FILE", "RESTIC_PASSWORD_COMMAND")
_URL_PASSWORD = re.compile(r"(?<=://)([^/:@\s]*):[^@\s]+@")
_STOP_SECONDS = 10


class Repository:
    """The restic repository that the settings name. Each method runs the `restic` program."""

    def __init__(self, store: Store, runtime: Runtime) -> None:
        settings = store.settings.snapshots
        location = settings.restic_repository or ""
        self._store, self._runtime = store, runtime
        self._origin_file = store.root / "restic-origin"
        # In the environment, since an address may hold a password and anyone can read a command line.
        self._env = {name: value for name, value in os.environ.items() if name != "RESTIC_REPOSITORY_FILE"}
        self._env["RESTIC_REPOSITORY"] = location if re.match(r"\w+:", location) else self._path(location)
        if settings.restic_password_file:
            self._env = {name: value for name, value in self._env.items() if name not in _PASSWORDS}
            self._env["RESTIC_PASSWORD_FILE"] = self._path(settings.restic_password_file)

    def add(self, folder: Path, snapshot: Snapshot) -> Snapshot:
        """Back up a staged folder, and return the snapshot with its restic id."""
        tags: tuple[str, ...] = (
            _TAG, f"id:{snapshot.id}", f"profile:{snapshot.profile}", f"reason:{snapshot.reason}",
            f"size:{snapshot.size}", f"store:{self._runtime.id}", f"origin:{self._ensure_origin()}",
        )  # fmt: skip
        tags += (f"profile-id:{snapshot.profile_id}",) if snapshot.profile_id else ()
        names = sorted(path.name for path in folder.iterdir())
        arguments = ("backup", "--json", "--quiet", f"--tag={','.join(tags)}", *names)
        # Should we be killed, restic goes on. Its share of the lock keeps the staging folder from the sweep.
        with using(folder.parent) as lock:
            printed = self._run_locking(*arguments, cwd=folder, pass_fds=[lock])
        summaries = [line for line in printed.splitlines() if b'"snapshot_id"' in line]
        return replace(snapshot, restic_id=json.loads(summaries[-1])["snapshot_id"])

    def snapshots(self) -> list[Snapshot]:
        """List the snapshots that any hermesctl has put in the repository."""
        listed = self._run("snapshots", "--json", "--no-lock", f"--tag={_TAG}")
        rows = [
            _tags(row) | {"restic_id": row["id"], "host": row.get("hostname", "")}
            for row in json.loads(listed) or ()
        ]
        own = self._own(rows)
        return [snapshot for row in rows if (snapshot := _parse_row(row, row["restic_id"] in own))]

    def unpack(self, snapshot: Snapshot, folder: Path, max_size: int) -> None:
        """Unpack a snapshot into a new folder. It goes through tar, to get the same checks as a file."""
        cut_short = None
        with self._running("dump", "--no-lock", str(snapshot.restic_id), "/") as output:
            try:
                unpack_tar(output, folder, max_size)
            except Damaged as error:
                if output.read(1):
                    raise
                cut_short = error  # restic may have a better reason
        if cut_short:
            raise cut_short

    def read_profile_config(self, snapshot: Snapshot) -> bytes:
        return self._run("dump", "--no-lock", str(snapshot.restic_id), f"/{CONFIG_FILE}")

    def remove(self, snapshots: Sequence[Snapshot]) -> None:
        """Remove snapshots, and free the space that only they used."""
        self._run_locking("forget", "--prune", *(str(one.restic_id) for one in snapshots))

    def _run_locking(self, *arguments: str, **options: Any) -> bytes:
        """Run a command that locks the repository, and retry once after clearing stale locks.

        A restic that was killed leaves its lock behind. `unlock` removes only those of dead processes.
        """
        try:
            return self._run(*arguments, **options)
        except HermesError as error:
            if "already locked" not in error.detail:
                raise
        self._run("unlock")
        return self._run(*arguments, **options)

    def _run(self, *arguments: str, **options: Any) -> bytes:
        with self._running(*arguments, **options) as output:
            return output.read()

    def _ensure_origin(self) -> str:
        """Return this store's random id, which it gets with its first snapshot in restic."""
        with self._store.locked():
            if not self._origin_file.exists():
                write_file(self._origin_file, os.urandom(8).hex())
        return read_text(self._origin_file).strip()

    def _own(self, rows: list[dict[str, str]]) -> set[str]:
        """Return the restic ids of the snapshots that this store took.

        The store's id comes from its path, which another machine may share, and a laptop's host name
        follows the network. So the `origin` tag, a random id of the store, decides. A snapshot without that
        tag is ours if it is from a host name that we are known to have had.
        """
        origin = read_text(self._origin_file).strip() if self._origin_file.exists() else ""
        receipts = {path.stem for path in self._store.snapshots_dir.glob(f"*{RECEIPT}")}
        rows = [row for row in rows if row.get("store") == self._runtime.id]
        hosts = {row["host"] for row in rows if row.get("origin") == origin or row.get("id") in receipts}
        hosts.add(socket.gethostname())
        return {
            row["restic_id"]
            for row in rows
            if (row["origin"] == origin if "origin" in row else row["host"] in hosts)
        }

    def _path(self, written: str) -> str:
        return str(self._store.root / expand_user(written))

    @contextmanager
    def _running(self, *arguments: str, **options: Any) -> Iterator[IO[bytes]]:
        """Start restic and yield its output. Raise if it fails, and end it if the block fails."""
        if not (program := shutil.which("restic")):
            raise Unsupported(
                "restic is not installed",
                fix=f"Install it, or take restic_repository out of {self._store.settings_file}",
            )
        if not any(map(self._env.get, _PASSWORDS)):
            raise HermesError(
                "the restic repository has no password",
                fix=f"Set restic_password_file under [snapshots] in {self._store.settings_file}",
            )
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                [program, *arguments], env=self._env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                stderr=errors, **options,
            ) as process,
        ):  # fmt: skip
            assert process.stdout is not None
            try:
                yield process.stdout
            except BaseException:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
                process.kill()
                raise
            if process.wait():
                errors.seek(0)
                printed = _URL_PASSWORD.sub(r"\1:[redacted]@", errors.read().decode(errors="replace"))
                raise HermesError(
                    f"`restic {arguments[0]}` failed",
                    "\n".join(line[:300] for line in printed.strip().splitlines()[-6:]),
                    f"Check [snapshots] in {self._store.settings_file}. A new repository needs "
                    "`restic init`; `restic check` examines an old one.",
                )


def repository_of(store: Store, runtime: Runtime) -> Repository | None:
    """Return the repository that the settings name, if any."""
    return Repository(store, runtime) if store.settings.snapshots.restic_repository else None


def _tags(row: dict[str, Any]) -> dict[str, str]:
    return dict(tag.split(":", 1) for tag in row["tags"] if ":" in tag)


def _parse_row(row: dict[str, str], own: bool) -> Snapshot | None:
    if not (named := parse_id(row.get("id", ""))) or not row.get("size", "").isdecimal():
        return None
    reason, size = row.get("reason", ""), int(row["size"])
    return Snapshot(row["id"], *named, reason, size, None, row["restic_id"], own, row.get("profile-id"))
