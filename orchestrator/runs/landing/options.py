"""What a user can ask of a landing."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class ApplyOptions:
    tasks: tuple[str, ...] = ()
    """By default those that succeeded. Those that are named land however they ended."""
    to: Path | None = None
    commit: bool = False
    branch: str | None = None
    from_base: bool = False
    conflict_markers: bool = False
    message: str | None = None
    edit: bool = False
    no_verify: bool = False
    hooks_on_host: bool = False
    check: bool = False
    again: bool = False
    allow_secrets: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.commit and self.branch is not None:
            fix = "--branch NAME makes the commits by itself."
            raise UsageError("--commit and --branch do not go together", fix=fix)
        if self.from_base and self.branch is None:
            raise UsageError("--from-base makes a branch", fix="Name it: --branch NAME")
        if self.conflict_markers and self.makes_commits:
            fix = "Leave out --commit and --branch, resolve the conflicts, and commit the files yourself."
            raise UsageError("conflict markers are never committed", fix=fix)
        if (self.message is not None or self.edit or self.hooks_on_host) and not self.makes_commits:
            what = "--message, --edit and --hooks-on-host are for commits"
            raise UsageError(what, fix="Add --commit or --branch NAME.")
        if self.message is not None and not self.message.strip():
            raise UsageError("the commit message is empty", fix="Write one, or leave out --message.")

    @property
    def makes_commits(self) -> bool:
        return self.commit or self.branch is not None

    def as_arguments(self) -> list[str]:
        """Return the options that a hint repeats, as the command takes them.

        --hooks-on-host is not among them: it is given for a diff that the user has read.
        """
        flags = (
            "commit",
            "from_base",
            "conflict_markers",
            "edit",
            "no_verify",
            "check",
            "again",
            "allow_secrets",
        )
        values = {"--to": self.to, "--branch": self.branch, "--message": self.message}
        return [
            *(word for name, value in values.items() if value for word in (name, str(value))),
            *(f"--{flag.replace('_', '-')}" for flag in flags if getattr(self, flag)),
        ]
