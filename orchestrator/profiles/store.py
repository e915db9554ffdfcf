"""The folder that holds every profile. Its files are the only truth.

A change is prepared in a staging folder and then renamed into place under the store's lock,
so it happens whole or not at all.
"""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from orchestrator.agent import layout
from orchestrator.engines.protocol import Engine, EngineUnavailable
from orchestrator.engines.spec import PROFILE_LABEL, STORE_LABEL, Container
from orchestrator.errors import HermesError, command, did_you_mean
from orchestrator.files import atomic, locks
from orchestrator.files.text import read_text
from orchestrator.profiles.profile import DATA, NAME, Profile, check_name

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from orchestrator.engines.kubernetes.cluster import Cluster
    from orchestrator.profiles.settings import Settings

log = logging.getLogger(__name__)
T = TypeVar("T")


def default_root() -> Path:
    if chosen := os.environ.get("HERMESCTL_HOME"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_data_path("hermesctl")


class Store:
    def __init__(self, root: Path | str | None = None, engine: Engine | None = None) -> None:
        self.root = Path(root or default_root()).resolve()
        self.profiles_dir = self.root / "profiles"
        self.settings_file = self.root / "settings.toml"
        self._journal = self.root / "moves.json"
        self._locks: dict[str, BaseFileLock] = {}
        self._warned: set[str] = set()
        self._cluster_id_file = self.root / "cluster-id"
        with suppress(HermesError):
            # A long-lived process hands its engine on, which the settings may have replaced since.
            if engine is not None and getattr(engine, "cluster", None) == self.cluster:
                self.engine = engine

    @cached_property
    def cluster(self) -> "Cluster | None":
        """Every command asks, so the settings' models are loaded only when a cluster may be meant."""
        try:
            text = read_text(self.settings_file) if self.settings_file.exists() else ""
            if "engine" not in text:
                return None
            from orchestrator.files.tomlfile import parse_toml

            table = parse_toml(text, self.settings_file).get("engine")
        except HermesError:
            if self._cluster_id_file.exists():
                raise
            return None  # a broken file must not stand in the way of `down`
        if not table or (isinstance(table, dict) and table.get("kind") == "docker"):
            return None
        return self.settings.engine.cluster()

    @property
    def is_remote(self) -> bool:
        """What `EngineFacts.remote` will say, known without an engine."""
        return self.cluster is not None

    @property
    def place(self) -> str:
        """Where containers run, in words."""
        if cluster := self.cluster:
            context = f", context {cluster.context}" if cluster.context else ""
            return f"Kubernetes, namespace {cluster.namespace}{context}"
        return "Docker"

    @cached_property
    def id(self) -> str:
        """Unique on the engine. Two operators of one cluster may well have the same path."""
        if not self.is_remote:
            return hashlib.sha256(os.fsencode(self.root)).hexdigest()[:8]
        if not self._cluster_id_file.exists():
            with self._lock("cluster-id"):
                if not self._cluster_id_file.exists():
                    atomic.write_file(self._cluster_id_file, os.urandom(4).hex())
        return read_text(self._cluster_id_file).strip()

    @cached_property
    def engine(self) -> Engine:
        if self.cluster is None:
            from orchestrator.engines.docker.engine import DockerEngine

            return DockerEngine()
        if find_spec("kubernetes") is None:
            fix = "Install hermesctl with its extra: hermesctl[kubernetes]"
            raise EngineUnavailable("the Kubernetes client is not installed", fix=fix)
        from orchestrator.engines.kubernetes.engine import KubernetesEngine

        return KubernetesEngine(self.cluster)

    @property
    def has_engine(self) -> bool:
        """Whether an engine has answered so far."""
        return "engine" in vars(self)

    @cached_property
    def settings(self) -> "Settings":
        from orchestrator.profiles.settings import load_settings

        return load_settings(self.settings_file)

    def names(self) -> list[str]:
        self._recover()
        if not self.profiles_dir.is_dir():
            return []
        with os.scandir(self.profiles_dir) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir() and NAME.fullmatch(entry.name))

    def exists(self, name: str) -> bool:
        self._recover()
        return bool(NAME.fullmatch(name)) and (self.profiles_dir / name).is_dir()

    def profile(self, name: str) -> Profile:
        if not self.exists(name):
            raise HermesError(
                f"there is no profile named {name[:80]!r}",
                fix=f"{did_you_mean(name, self.names())}See them all: {command('profile list')}",
            )
        return Profile(name, self.profiles_dir / name)

    def profiles(self) -> list[Profile]:
        return [Profile(name, self.profiles_dir / name) for name in self.names()]

    def survey(self, ask: Callable[[Profile], T], *, besides: str = "") -> dict[str, T]:
        """Each profile's answer. One with a broken file cannot start, so it is passed over with a warning."""
        answers = {}
        for profile in self.profiles():
            try:
                if profile.name != besides:
                    answers[profile.name] = ask(profile)
            except HermesError as error:
                if profile.name not in self._warned:
                    self._warned.add(profile.name)
                    log.warning("'%s' was not checked: %s", profile.name, error.what)
        return answers

    def vacancy(self, name: str) -> Path:
        """The folder that a new profile of this name would have."""
        if self.exists(check_name(name)):
            raise HermesError(
                f"a profile named '{name}' already exists",
                fix=f"Choose another name, or see it: {command(f'profile show {name}')}",
            )
        return atomic.make_private_folder(self.profiles_dir) / name

    def container_name(self, name: str) -> str:
        return f"hermesctl-{self.id}-{name}"

    def labels(self, name: str | None = None) -> dict[str, str]:
        return {STORE_LABEL: self.id} | ({PROFILE_LABEL: name} if name else {})

    def container(self, profile: Profile) -> Container | None:
        """The profile's container in any state. Only a profile that may be running needs an engine."""
        if not profile.managed_dir.exists():
            return None
        self.check_place(profile)
        try:
            return self.engine.find(self.container_name(profile.name))
        except EngineUnavailable as error:
            if profile.wanted_marker.exists():
                raise error.within(f"'{profile.name}' may be running") from None
            return None

    def note_place(self, profile: Profile) -> None:
        """From before a container has its data until `take_home`. Meanwhile no other engine starts it."""
        if self.is_remote and not _place_file(profile).exists():
            from orchestrator.engines.kubernetes import ledger

            # The user gave a cluster up by removing the note, so its volume must not win over later work.
            (profile.folder / ledger.FILE).unlink(missing_ok=True)
        atomic.write_file(_place_file(profile), self.place)

    def check_place(self, profile: Profile) -> None:
        with suppress(FileNotFoundError):
            if (place := _place_file(profile).read_text()) != self.place:
                raise HermesError(
                    f"'{profile.name}' was started on {place}, but the engine is now {self.place}",
                    "It may still run there, and its latest data may be there.",
                    f"Set [engine] back in {self.settings_file}, run `{command(f'down {profile.name}')}`, "
                    f"and change it again.\nIf that engine is gone for good: rm {_place_file(profile)}",
                )

    def collect(self, profile: Profile, *only: str) -> float:
        """Bring its folders, or some paths in data/, up to date. Returns the seconds its agent was held."""
        self.check_place(profile)
        if not (self.is_remote and _place_file(profile).exists()):
            return 0.0
        with self.profile_locked(profile.name):
            paths = [f"{DATA}/{path}" for path in only]
            return self.engine.collect(self.container_name(profile.name), profile.folder, paths)

    def with_fresh_settings(self, name: str, *more: str) -> Profile:
        """The profile, with whatever its agent has written to its settings on a remote engine."""
        self.collect(self.profile(name), layout.ENV, layout.CONFIG, layout.SOUL, layout.AUTH, *more)
        return self.profile(name)

    def take_home(self, profile: Profile) -> None:
        """Its container is gone."""
        self.collect(profile)
        _place_file(profile).unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held while claims are checked and taken. Take it after a profile's lock, never before."""
        with self._lock("store"):
            atomic.finish_moves(self._journal)
            yield

    def profile_locked(self, name: str) -> AbstractContextManager[object]:
        """Held while a profile's container or folder is being replaced."""
        return self._lock(f"profile-{check_name(name)}")

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder on the store's file system. What a killed process left is swept here."""
        area = atomic.make_private_folder(self.root / "staging")
        with ExitStack() as stack:
            with self.locked():
                for abandoned in [left for left in area.iterdir() if not locks.in_use(left)]:
                    atomic.remove_tree(abandoned)
                folder = Path(tempfile.mkdtemp(dir=area))
                stack.enter_context(locks.using(folder))
            try:
                yield folder
            finally:
                atomic.remove_tree(folder)

    def move(self, moves: Sequence[tuple[Path, Path]]) -> None:
        with self.locked():
            atomic.move_together(self._journal, moves)

    def write(self, files: Mapping[Path, str]) -> None:
        """Replace several files as one change. No agent may control a folder on the way to any."""
        if not files:
            return
        with self.staging() as staged:
            drafts = [(staged / str(index), target) for index, target in enumerate(files)]
            for draft, target in drafts:
                atomic.write_file(draft, files[target])
            self.move(drafts)

    def _lock(self, name: str) -> "BaseFileLock":
        from filelock import FileLock

        folder = atomic.make_private_folder(self.root / "locks")
        return self._locks.setdefault(name, FileLock(folder / name, mode=0o600))

    def _recover(self) -> None:
        if self._journal.exists():
            with self.locked():
                pass


def _place_file(profile: Profile) -> Path:
    return profile.folder / "place"
