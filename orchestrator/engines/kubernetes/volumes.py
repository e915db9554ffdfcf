"""Copies a profile's folders to its volume and back.

One side is authoritative at any time: the volume while volume.json exists, and otherwise the folders.
"""

import io
import json
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Self

from orchestrator.engines.kubernetes import render, sync, workloads
from orchestrator.engines.kubernetes.api import Api, Collision
from orchestrator.engines.kubernetes.cluster import USER, Cluster
from orchestrator.engines.kubernetes.launcher import Launcher
from orchestrator.engines.kubernetes.objects import slug
from orchestrator.engines.kubernetes.render import VOLUME, volume_mounts
from orchestrator.engines.kubernetes.streams import Exec
from orchestrator.engines.kubernetes.sync import (
    Arrival,
    Listing,
    Roots,
    Stamp,
    is_within,
    line,
    listing,
    send,
    stamp_of,
)
from orchestrator.engines.process import PAUSE_COMMAND, ChannelReader, paused_by
from orchestrator.engines.spec import PROFILE_LABEL, ROLE_LABEL, STORE_LABEL, ContainerSpec, Mount, Resources
from orchestrator.errors import HermesError, InvalidFile, NotFound
from orchestrator.files.atomic import make_private_folder, remove_tree, write_file

log = logging.getLogger(__name__)
VOLUME_FILE = "volume.json"
_FORMAT = 1
# Merely opening a database changes its files, and they make sense only together.
_DATABASES = tuple(
    kind + part for kind in (".db", ".sqlite", ".sqlite3") for part in ("", "-wal", "-shm", "-journal")
)

_SYNC_ROLE = "courier"
"""The role of a pod that has the volume only while files move."""
_SYNC_RESOURCES = Resources(memory=2 * 2**30, cpus=1, pids=64)


@dataclass(frozen=True)
class SyncState:
    """The content of volume.json, which lists the local files as the last sync left them.

    That tells a file that the user has changed since, which is kept, from one that is merely old.
    """

    volume: str
    """The claim's uid, which tells it from one of the same name on another cluster."""
    image: str
    labels: dict[str, str]
    folders: dict[str, str]
    """Where the agent sees each folder of the profile's."""
    known: dict[str, list[Stamp | None]]
    """For each path, the stamps that a sync may have left; any other is a user's edit. None means absent."""

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        try:
            fields = json.loads((folder / VOLUME_FILE).read_bytes())
            if fields.pop("format") == _FORMAT:
                return cls(**fields)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise InvalidFile(
            f"{folder / VOLUME_FILE} is damaged, or was written by a newer hermesctl",
            "The profile's latest data is on its volume, which is untouched.",
            "Upgrade hermesctl, or bring that file back from a backup.",
        )

    def save(self, folder: Path) -> None:
        write_file(folder / VOLUME_FILE, json.dumps({"format": _FORMAT, **vars(self)}))

    def edits(self, local: Listing, only: Sequence[str]) -> set[str]:
        """Return the paths that the user has changed, added or removed."""
        paths = {
            path for path in {*local, *self.known} if is_within(path, only) and not path.endswith(_DATABASES)
        }
        return {path for path in paths if local.get(path) not in self.known.get(path, [None])}

    def expecting(self, changes: dict[str, Stamp | None]) -> Self:
        """Return a state that accepts each path both before and after its change.

        It is saved first, so that a kill halfway leaves nothing that looks like a user's edit.
        """
        both = {path: [*self.known.get(path, []), None, stamp] for path, stamp in changes.items()}
        return replace(self, known=self.known | both)

    def after(self, changes: dict[str, Stamp | None]) -> Self:
        """Return the state once these changes are made."""
        known = self.known | {path: [stamp] for path, stamp in changes.items()}
        return replace(self, known={path: forms for path, forms in known.items() if forms != [None]})


def commit_arrival(arrival: Arrival, folder: Path) -> None:
    """Apply what came from the volume to the local folders, but keep the user's edits, however recent.

    Where both sides changed a file, the agent's version goes to conflicts/ with a warning.
    """
    state = SyncState.load(folder)
    assert state is not None
    now = listing(arrival.roots, arrival.only)
    edits = state.edits(arrival.before, arrival.only) | state.edits(now, arrival.only)
    for path in edits & arrival.contents.keys():
        if arrival.wanted[path] not in state.known.get(path, ()):
            aside = make_private_folder(folder / "conflicts") / path.replace("/", "%")[-60:]
            arrival.contents[path].replace(aside)
            log.warning("%r was changed here and by the agent. Yours stays; its own is %r", path, str(aside))
    changes = {
        path: stamp_of(arrival.contents[path]) if path in arrival.contents else arrival.wanted.get(path)
        for path in {*arrival.before, *arrival.wanted} - edits
        if path in arrival.contents or arrival.before.get(path) != arrival.wanted.get(path)
    }
    if changes:
        state.expecting(changes).save(folder)
        arrival.apply(edits)
        state.after(changes).save(folder)


def pause(api: Api, pod: str) -> AbstractContextManager[None]:
    return paused_by(Exec(api, pod, PAUSE_COMMAND), pod)


class Volumes:
    def __init__(self, api: Api, cluster: Cluster, launcher: Launcher) -> None:
        self._api, self._cluster, self._launcher = api, cluster, launcher

    def upload(self, spec: ContainerSpec) -> None:
        """Create the volume if need be, and make it match the local folders. It is then authoritative.

        A volume that is still authoritative from an earlier start is first copied to the local folders.
        """
        mounts = volume_mounts(spec)
        folder = mounts[0].source.parent
        self.sync(spec.name, folder, ())
        labels = {key: spec.labels[key] for key in (STORE_LABEL, PROFILE_LABEL) if key in spec.labels}
        claim = render.volume_claim(self._cluster, spec, labels)
        with suppress(Collision):
            self._api.create(claim)
        folders = {mount.source.name: str(mount.target) for mount in mounts}
        state = SyncState(self._claim_uid(spec.name) or "", spec.image, labels, folders, {})
        local = _roots(folder, state)
        sent = listing(local)
        request = {"roots": _roots(PurePosixPath(VOLUME), state), "staging": f"{VOLUME}/.incoming"}
        with (
            self._sync_pod(spec.name, folder, state) as pod,
            self._run_sync(pod, request) as (process, replies),
        ):
            send(local, json.loads(replies.readline()), process.send, (), quiescent=True)
        state.after(dict(sent)).save(folder)

    def sync(self, name: str, folder: Path, only: Sequence[str]) -> float:
        """Copy the volume's files, or `only` some paths, to `folder`. Return the seconds paused.

        A full copy pauses a running agent for its last pass. If the pod has ended, everything is copied, and
        the next start takes the local files.
        """
        if not (state := SyncState.load(folder)):
            return 0.0
        if self._claim_uid(name) != state.volume:
            raise NotFound(
                f"its data is on the volume {slug(name)}, which this cluster does not have",
                fix="Point [engine] and your kubeconfig at the cluster where it ran. If that volume is lost, "
                f"go on from the last local copy: rm {folder / VOLUME_FILE}",
            )
        found = workloads.find(self._api, name)
        if found and (
            found.state in ("created", "exited") or found.container().labels.get(ROLE_LABEL) == _SYNC_ROLE
        ):
            self._launcher.remove(found, 0)  # a killed command left it
            found = None
        if found is None:
            with self._sync_pod(name, folder, state) as pod:
                self._download(pod, _roots(PurePosixPath(VOLUME), state), folder, state, (), live=False)
            (folder / VOLUME_FILE).unlink()
            return 0.0
        if found.state != "running" and only:
            return 0.0  # the last copy must do, or a wrong setting that crashes it could never be corrected
        return self._download(
            self._launcher.running_pod(found), state.folders, folder, state, only, live=True
        )

    def discard(self, name: str) -> None:
        if claim := self._api.get("PersistentVolumeClaim", slug(name)):
            self._api.delete(claim)

    def _claim_uid(self, name: str) -> str | None:
        claim = self._api.get("PersistentVolumeClaim", slug(name))
        return claim["metadata"]["uid"] if claim else None

    def _download(
        self, pod: str, roots: Roots, folder: Path, state: SyncState, only: Sequence[str], *, live: bool
    ) -> float:
        """Copy a pod's files here. A live agent is paused for a second pass over what changed."""

        def one_pass(*, quiescent: bool) -> None:
            request = {"roots": roots, "have": arrival.wanted, "only": only, "quiescent": quiescent}
            with self._run_sync(pod, request) as (_, replies):
                arrival.receive(replies)

        for abandoned in folder.glob(".incoming-*"):
            remove_tree(abandoned)
        paused_seconds = 0.0
        with tempfile.TemporaryDirectory(prefix=".incoming-", dir=folder) as staging:
            arrival = Arrival(_roots(folder, state), Path(staging), only)
            one_pass(quiescent=not live or bool(only))
            if live and not only:
                with pause(self._api, pod):
                    began = time.monotonic()
                    one_pass(quiescent=True)
                    paused_seconds = time.monotonic() - began
            commit_arrival(arrival, folder)
        return paused_seconds

    @contextmanager
    def _sync_pod(self, name: str, folder: Path, state: SyncState) -> Iterator[str]:
        """Yield a temporary pod with the volume. It takes the profile's name, which locks others out."""
        mounts = tuple(
            Mount(folder / one, PurePosixPath(at), writable=True, owned=True)
            for one, at in state.folders.items()
        )
        labels = {**state.labels, ROLE_LABEL: _SYNC_ROLE}
        spec = ContainerSpec(name, state.image, ("cat",), USER, _SYNC_RESOURCES, labels, mounts=mounts)
        found, channel = self._launcher.attach(spec, whole_volume=True)
        try:
            yield self._launcher.running_pod(found)
        finally:
            channel.close()
            self._launcher.remove(found, 0)

    @contextmanager
    def _run_sync(self, pod: str, request: object) -> Iterator[tuple[Exec, IO[bytes]]]:
        """Run sync.py in a pod, sent as source, and yield the process and its output."""
        program = ("python3", "-I", "-S", "-c", "import sys; exec(eval(sys.stdin.buffer.readline()))")
        with closing(Exec(self._api, pod, program)) as process:
            reader, cause = ChannelReader(process), ""
            replies = io.BufferedReader(reader)
            try:
                process.send(f"{Path(sync.__file__).read_text()!a}\n".encode() + line(request))
                yield process, replies
                replies.read(1)
                if process.exit_code() == 0:
                    return
            except (ValueError, TypeError, LookupError, AttributeError, OSError) as error:
                cause = "The stream broke off." if isinstance(error, json.JSONDecodeError) else str(error)
            raise HermesError(
                f"the files of {pod} were not copied",
                reader.stderr_tail or cause,
                "Nothing is lost. Fix that and try again.",
            )


def _roots(parent: Path | PurePosixPath, state: SyncState) -> dict[str, str]:
    return {name: str(parent / name) for name in state.folders}
