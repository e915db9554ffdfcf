"""Reads and follows profiles' logs, as text that is safe to show."""

import logging
from collections.abc import Iterator
from typing import Literal, TypedDict

from orchestrator.agent import logfile
from orchestrator.agent.secrets import Redactor
from orchestrator.engines.spec import ContainerState
from orchestrator.errors import HermesError
from orchestrator.files.text import escaped, plain
from orchestrator.gateways.status import exit_cause
from orchestrator.relay.redaction import store_redactor
from orchestrator.runtime import Runtime
from orchestrator.store.profile import Profile
from orchestrator.store.selection import Selection
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
Source = Literal["agent", "container"]
_MAX_LINE_LENGTH = 10_000
_CRASH_LINES = 20
_POLL_SECONDS = 0.5
_REMOTE_POLL_SECONDS = 5


class LogLine(TypedDict):
    """One line, without secrets or control characters. These are the keys of `logs --json`."""

    profile: str
    source: Source
    """The agent's log file, or what its container printed around a crash."""
    text: str


def read_logs(
    store: Store, runtime: Runtime, selection: Selection, lines: int = 50, *, follow: bool = False
) -> Iterator[LogLine]:
    """Yield each profile's last lines. With `follow`, go on with new ones until the caller stops."""
    names = selection.resolve(store)
    logs = [_ProfileLog(store, runtime, store.profile(name)) for name in names]
    for one in logs:
        yield from one.last_lines(lines, unfinished=not follow)
    while follow and logs:
        runtime.clock.sleep(_REMOTE_POLL_SECONDS if runtime.is_remote else _POLL_SECONDS)
        for one in logs:
            yield from one.new_lines()


class _ProfileLog:
    """A profile's log file, which outlives its containers, and the output of a gateway that has crashed."""

    def __init__(self, store: Store, runtime: Runtime, profile: Profile) -> None:
        self._store, self._runtime = store, runtime
        self._profile = profile
        self._reader = logfile.LogReader(profile.data_dir)
        self._redact_as_at_start = self._redactor()
        self._last_crash: int | None = None

    def last_lines(self, count: int, *, unfinished: bool) -> list[LogLine]:
        crash = self._ask_engine(min(count, _CRASH_LINES))
        return self._safe("agent", self._reader.last_lines(count, unfinished=unfinished)) + crash

    def new_lines(self) -> list[LogLine]:
        crash = self._ask_engine(_CRASH_LINES)
        return self._safe("agent", self._reader.new_lines()) + crash

    def _ask_engine(self, count: int) -> list[LogLine]:
        """Update the copy of a remote log, and return the container's last lines if it has newly crashed."""
        runtime, profile = self._runtime, self._profile
        if not profile.wanted_marker.exists():
            return []
        try:
            if runtime.is_remote:
                runtime.sync(profile, *logfile.FILES)
            container = runtime.container_name(profile.name)
            state = runtime.engine.inspect(container)
            seen, self._last_crash = (
                self._last_crash,
                state.restarts if state and _has_crashed(state) else None,
            )
            if not (count and state) or self._last_crash in (None, seen):
                return []
            output = runtime.engine.logs(container, count).splitlines()
        except HermesError as error:
            log.warning("only the log files on this machine are read: %s", error.what)
            return []
        cause = f": {exit_cause(state)}" if state.exit_code else ""
        return self._safe("container", [f"The gateway has exited{cause}. Its container printed:", *output])

    def _safe(self, source: Source, lines: list[str]) -> list[LogLine]:
        """Strip escapes, mask secrets, then shorten each line. Another order could leave a secret."""
        if not lines:
            return []
        redact = self._redactor()
        texts = (escaped(self._redact_as_at_start(redact(plain(line)))) for line in lines)
        return [LogLine(profile=self._profile.name, source=source, text=_shortened(text)) for text in texts]

    def _redactor(self) -> Redactor:
        """Read the secrets as they are now. A key may be replaced while the log is followed."""
        return store_redactor(self._store.limited_to(self._profile.name))


def _has_crashed(state: ContainerState) -> bool:
    return state.restarts > 0 or state.state == "restarting" or state.out_of_memory


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LINE_LENGTH else f"{text[:_MAX_LINE_LENGTH]}..."
