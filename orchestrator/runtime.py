"""A store's side of the engine: which engine it is, our names on it, and which engine has each profile."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from orchestrator.agent import layout
from orchestrator.clock import Clock
from orchestrator.digest import short_digest
from orchestrator.engines.kubernetes.cluster import Cluster
from orchestrator.engines.protocol import Engine, EngineUnavailable
from orchestrator.engines.spec import GATEWAY, PROFILE_LABEL, STORE_LABEL, Container, role_of
from orchestrator.errors import Conflict, HermesError, command
from orchestrator.files import atomic
from orchestrator.files.schema import read_toml
from orchestrator.files.text import read_text
from orchestrator.store import own_values
from orchestrator.store.profile import DATA, Profile
from orchestrator.store.store import Store

Starter = Callable[[Store, int, Mapping[str, str]], int]
"""Starts a supervisor, given the descriptor of its lock and its environment. Returns its pid."""
WorkerStarter = Callable[[Path, int], None]
"""Starts a run's worker, given the run's folder and the descriptor of its lock."""


class Runtime:
    """The engine, our names on it, and the record of which engine has each profile.

    While a remote engine has a profile, the local files are a copy, which `sync` brings up to date.
    """

    def __init__(
        self,
        store: Store,
        engine: Engine | None = None,
        *,
        clock: Clock | None = None,
        start_supervisor: Starter | None = None,
        start_worker: WorkerStarter | None = None,
    ) -> None:
        self._store = store
        self._cluster_id_file = store.root / "cluster-id"
        self.clock = clock or Clock()
        self.start_supervisor = start_supervisor
        self.start_worker = start_worker
        with suppress(HermesError):
            # A long-lived process hands its engine on, which the settings may have replaced since.
            if engine is not None and getattr(engine, "cluster", None) == self.cluster:
                self.engine = engine

    def for_store(self, store: Store) -> "Runtime":
        """Return the runtime of another store, or of this one read anew. An open engine is handed on."""
        engine = self.engine if self.has_engine else None
        return Runtime(
            store,
            engine,
            clock=self.clock,
            start_supervisor=self.start_supervisor,
            start_worker=self.start_worker,
        )

    @cached_property
    def cluster(self) -> Cluster | None:
        """The Kubernetes cluster that the settings name, if any."""
        try:
            return self._store.settings.engine.cluster()
        except HermesError:
            if self._cluster_id_file.exists() or self._names_another_engine():
                raise
            return None  # a broken file must not stand in the way of `down`

    def _names_another_engine(self) -> bool:
        """Tell whether invalid settings ask for something other than Docker, which must then not be used."""
        with suppress(HermesError):
            table = read_toml(self._store.settings_file).get("engine")
            return bool(table) and not (isinstance(table, dict) and table.get("kind") == "docker")
        return False

    @property
    def is_remote(self) -> bool:
        """Whether containers run on other machines. The settings tell, so no engine is asked."""
        return self.cluster is not None

    @property
    def location(self) -> str:
        """Where containers run, in words."""
        if cluster := self.cluster:
            context = f", context {cluster.context}" if cluster.context else ""
            return f"Kubernetes, namespace {cluster.namespace}{context}"
        return "Docker"

    @cached_property
    def id(self) -> str:
        """The store's id on the engine. It is random on a cluster, where two users may have the same path."""
        if not self.is_remote:
            return short_digest(os.fsencode(self._store.root), 8)
        if not self._cluster_id_file.exists():
            with self._store.lock("cluster-id"):
                if not self._cluster_id_file.exists():
                    atomic.write_file(self._cluster_id_file, os.urandom(4).hex())
        return read_text(self._cluster_id_file).strip()

    @cached_property
    def engine(self) -> Engine:
        if self.cluster is None:
            from orchestrator.engines.docker.engine import open_engine

            return open_engine()
        if find_spec("kubernetes") is None:
            fix = "Install hermesctl with its extra: hermesctl[kubernetes]"
            raise EngineUnavailable("the Kubernetes client is not installed", fix=fix)
        from orchestrator.engines.kubernetes.engine import KubernetesEngine

        return KubernetesEngine(self.cluster)

    @property
    def has_engine(self) -> bool:
        """Whether `engine` has been opened or was passed in. Asking this does not connect to it."""
        return "engine" in vars(self)

    def container_name(self, name: str) -> str:
        return f"hermesctl-{self.id}-{name}"

    def labels(self, name: str | None = None) -> dict[str, str]:
        return {STORE_LABEL: self.id} | ({PROFILE_LABEL: name} if name else {})

    def container(self, profile: Profile) -> Container | None:
        """Return the profile's container in any state, if it has one. Refuse if another engine has it.

        An engine that does not answer is an error only between the profile's `up` and `down`.
        """
        if not profile.managed_dir.exists():
            return None
        self.check_engine(profile)
        try:
            return self.engine.find(self.container_name(profile.name))
        except EngineUnavailable as error:
            if profile.wanted_marker.exists():
                raise error.within(f"'{profile.name}' may be running") from None
            return None

    def running_gateway(self, profile: Profile) -> str | None:
        """Return the name of the profile's container if its gateway runs there."""
        found = self.engine.find(self.container_name(profile.name))
        return found.name if found and found.state == "running" and role_of(found) == GATEWAY else None

    def record_engine(self, profile: Profile) -> None:
        """Record that this engine is getting the profile's data. Until `sync_back`, no other starts it."""
        if not _location_file(profile).exists():
            # The user gave a cluster up by removing the note, so its volume must not win over later work.
            self.engine.forget_copy(profile.folder)
        atomic.write_file(_engine_id_file(profile), self.engine.info().id)
        atomic.write_file(_location_file(profile), self.location)

    def check_engine(self, profile: Profile) -> None:
        """Refuse to go on if another engine than the present one has the profile."""
        with suppress(FileNotFoundError):
            if (location := _location_file(profile).read_text()) != self.location:
                raise Conflict(
                    f"'{profile.name}' was started on {location}, but the engine is now {self.location}",
                    "It may still run there, and its latest data may be there.",
                    f"Set [engine] back in {self._store.settings_file}, "
                    f"run `{command(f'down {profile.name}')}`, and change it again.\n"
                    f"If that engine is gone for good: rm {_location_file(profile)}",
                )
            self._check_engine_id(profile, _engine_id_file(profile).read_text())

    def _check_engine_id(self, profile: Profile, recorded: str) -> None:
        with suppress(EngineUnavailable):  # reported by whatever needs the engine
            if recorded and self.engine.info().id not in (recorded, ""):
                raise Conflict(
                    f"'{profile.name}' was started on another Docker engine, and may still run there",
                    f"That engine has the id {recorded}; this one has {self.engine.info().id}.",
                    "Set DOCKER_HOST or the Docker context back. To move it, first run "
                    f"`{command(f'down {profile.name}')}` there.\n"
                    f"If that engine is gone for good: rm {_location_file(profile)}",
                )

    def sync(self, profile: Profile, *only: str) -> float:
        """Copy a profile's folders, or `only` some paths in data/, from a remote engine that has it.

        On any engine, it also calls `check_engine` and `keep_own_values`. Return the seconds for which the
        agent was paused.
        """
        self.check_engine(profile)
        paused = 0.0
        if self.is_remote and _location_file(profile).exists():
            with self._store.profile_locked(profile.name):
                paths = [f"{DATA}/{path}" for path in only]
                paused = self.engine.sync(self.container_name(profile.name), profile.folder, paths)
        self.keep_own_values(profile)
        return paused

    def keep_own_values(self, profile: Profile) -> None:
        """If the profile runs, record the user's own values in config.yaml, and restore those now lost."""
        if _location_file(profile).exists():
            own_values.keep(self._store, profile)

    def synced_profile(self, name: str, *more: str) -> Profile:
        """Sync a profile's settings files, and `more` paths in data/, then return the profile read anew."""
        self.sync(self._store.profile(name), layout.ENV, layout.CONFIG, layout.SOUL, layout.AUTH, *more)
        return self._store.profile(name)

    def sync_back(self, profile: Profile) -> None:
        """Sync the profile and delete the record of its engine. Call after removing the container."""
        self.sync(profile)
        for path in (profile.own_values_file, _location_file(profile), _engine_id_file(profile)):
            path.unlink(missing_ok=True)


def _location_file(profile: Profile) -> Path:
    """Return the file that names the engine which has the profile, for as long as one does."""
    return profile.folder / "place"


def _engine_id_file(profile: Profile) -> Path:
    """Return the file that tells one Docker engine from another. It counts only while `place` exists."""
    return profile.folder / "engine-id"
