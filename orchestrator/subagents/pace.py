"""How many of a run's subagents may work at once, within the machine's cap."""

from dataclasses import dataclass, replace

from orchestrator.errors import HermesError

START = 2


@dataclass(frozen=True)
class Pace:
    limit: int
    ceiling: int
    pinned: bool = False
    clean_results: int = 0

    @classmethod
    def starting(cls, cap: int, pinned_at: int | None) -> "Pace":
        if pinned_at is None:
            return cls(min(START, cap), cap)
        if not 1 <= pinned_at <= cap:
            raise HermesError(
                f"a concurrency of {pinned_at} is outside this machine's cap of 1 to {cap}",
                fix="Ask for less, or raise [subagents] max_concurrency in settings.toml.",
            )
        return cls(pinned_at, pinned_at, pinned=True)

    def after_success(self) -> "Pace":
        """One more, once a whole round at this limit has gone well."""
        if self.clean_results + 1 < self.limit:
            return replace(self, clean_results=self.clean_results + 1)
        return replace(self, limit=min(self.limit + 1, self.ceiling), clean_results=0)

    def after_throttling(self) -> "Pace":
        return self if self.pinned else replace(self, limit=max(1, self.limit // 2), clean_results=0)
