"""The Python API. Each function takes the store's folder as `home`, and fails with HermesError."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.app import App
from orchestrator.control import Outcome, start_profiles, stop_profiles
from orchestrator.errors import HermesError
from orchestrator.files.text import expand_user
from orchestrator.profiles import Clone, ProfileSpec
from orchestrator.roster import create_profile
from orchestrator.runs import follow, read_spec, submit_run
from orchestrator.snapshots import create_snapshots
from orchestrator.store import Selection


@dataclass(frozen=True, kw_only=True)
class ProfileInfo:
    name: str
    data_dir: Path
    workspace_dir: Path
    port: int
    state: str
    container: str


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    id: str
    status: str
    reason: str
    answer: str
    patch: Path | None
    usage: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    run: str
    succeeded: bool
    tasks: tuple[TaskInfo, ...]


@dataclass(frozen=True, kw_only=True)
class SnapshotInfo:
    id: str
    path: Path | None


def create(
    name: str,
    *,
    template: str | None = None,
    model: str | None = None,
    provider: str | None = None,
    base_url: str | None = None,
    api_key: str | None = None,
    key_in_profile: bool = False,
    home: Path | str | None = None,
) -> ProfileInfo:
    """Make a profile from a template. The relay keeps its key, unless `key_in_profile`."""
    app = App(home)
    relay = False if key_in_profile else None
    spec = ProfileSpec.given(
        template=template, model=model, provider=provider, base_url=base_url, api_key=api_key, relay=relay
    )
    create_profile(app.store, app.runtime, name, spec)
    return _info(app, name, "stopped")


def clone(
    name: str, *, source: str | None = None, everything: bool = False, home: Path | str | None = None
) -> ProfileInfo:
    """Make a profile with the settings, SOUL.md and keys of `source`, but not its bot, port or mounts.

    `everything` also copies its memory, history and files. With no source, one is chosen as for `--clone`.
    """
    app = App(home)
    create_profile(
        app.store, app.runtime, name, ProfileSpec.given(), clone=Clone(source=source, everything=everything)
    )
    return _info(app, name, "stopped")


def up(name: str, *, allow_downgrade: bool = False, home: Path | str | None = None) -> ProfileInfo:
    """Start a profile, and return once its agent answers."""
    app = App(home)
    return _info_after(
        app, *start_profiles(app.store, app.runtime, Selection((name,)), allow_downgrade=allow_downgrade)
    )


def down(name: str, *, home: Path | str | None = None) -> ProfileInfo:
    """Stop a profile."""
    app = App(home)
    return _info_after(app, *stop_profiles(app.store, app.runtime, Selection((name,))))


def fan_out(
    task_file: Path | str, *, concurrency: int | None = None, home: Path | str | None = None
) -> RunInfo:
    """Run a task file to its end. A task that fails is a result, not an exception."""
    app = App(home)
    spec = read_spec(expand_user(task_file), app.store).model_copy(update={"concurrency": concurrency})
    report = follow(app.store, submit_run(app.store, app.runtime, spec), is_new=True)
    tasks = tuple(
        TaskInfo(
            id=task.id,
            status=task.result.status,
            reason=task.result.reason,
            answer=task.answer,
            patch=task.patch,
            usage=task.result.usage.model_dump(),
        )
        for task in report.tasks
    )
    return RunInfo(run=report.summary.run, succeeded=report.summary.status == "succeeded", tasks=tasks)


def snapshot(name: str, *, home: Path | str | None = None) -> SnapshotInfo:
    """Take a snapshot of a profile, running or not. It holds secrets."""
    app = App(home)
    [(_, created)] = create_snapshots(app.store, app.runtime, Selection((name,)))
    if isinstance(created, HermesError):
        raise created
    return SnapshotInfo(id=created.taken.snapshot.id, path=created.taken.snapshot.path)


def _info(app: App, name: str, state: str) -> ProfileInfo:
    profile = app.store.profile(name)
    return ProfileInfo(
        name=name,
        data_dir=profile.data_dir,
        workspace_dir=profile.workspace_dir,
        port=profile.config.port,
        state=state,
        container=app.runtime.container_name(name),
    )


def _info_after(app: App, outcome: Outcome) -> ProfileInfo:
    if outcome.error:
        raise outcome.error
    return _info(app, outcome.profile["name"], outcome.profile["state"])
