"""The commands `vault`, `profile share-skill` and `context`."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator import knowledge
from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import note, report, say, say_fields, say_json
from orchestrator.cli.prompts import confirm
from orchestrator.cli.run_view import follow_or_detach, show_progress
from orchestrator.cli.runs import AllowSecrets, Detach
from orchestrator.errors import UsageError, command
from orchestrator.files.text import escaped
from orchestrator.knowledge import (
    AttachRequest,
    ContextFile,
    LintReport,
    Proposal,
    ShareRequest,
    SkillCopy,
    attach_vault,
    detach_vault,
    finish_ingest,
    lint_vault,
    repeat_command,
    show_context,
    start_ingest,
)
from orchestrator.runs import find_run

_LOADED_STATUSES = ("loaded", "truncated", "blocked")
_REMARKS = {
    "truncated": "too long: its middle is left out",
    "blocked": "withheld: the agent takes it for prompt injection",
    "unreadable": "not readable as UTF-8",
    "ignored": "not looked for there",
    "empty": "empty",
    "missing": "missing",
}

Folder = Annotated[Path, Argument(metavar="PATH", help="An Obsidian vault or a folder of Markdown pages.")]


def attach(
    app: App,
    name: options.Name,
    path: Folder,
    writable: Annotated[
        bool, Option("--writable", help="Let this profile alone change it. Needs git.")
    ] = False,
    shared: Annotated[bool, Option("--shared", help="Let other profiles read it too.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """The agent sees it at /vault, and gets the skills obsidian, llm-wiki and worklog."""
    request = AttachRequest(name=name, path=path, writable=writable, shared=shared)
    attached = attach_vault(app.store, app.runtime, request)
    vault = attached.vault
    if writable:
        note("The agent can write the vault's .git too. Push the history to a place that it cannot reach.")
    if as_json:
        say_json({"profile": name, **vault.model_dump()})
    else:
        access = "read and write" if writable else "read, but not write,"
        hint = options.restart_hint(attached.profile)
        say(f"'{name}' can {access} {escaped(vault.source)} at {vault.at}.{hint}")


def detach(app: App, name: options.Name) -> None:
    """The vault's files and the profile's skills stay."""
    detached = detach_vault(app.store, app.runtime, name)
    hint = options.restart_hint(detached.profile)
    say(f"'{name}' no longer has the vault {escaped(detached.vault.source)}.{hint}")


def lint(app: App, path: Folder, as_json: options.AsJson = False) -> int:
    """Needs no model and changes nothing. The exit code is 1 if there is a problem."""
    found = lint_vault(path)
    if as_json:
        say_json(asdict(found))
    else:
        say("\n".join(map(escaped, _lint_lines(found))))
    return int(found.problems > 0)


def ingest(
    app: App,
    path: Annotated[Path, Argument(metavar="PATH", help="The vault. It must be in a git repository.")],
    source: Annotated[
        str | None, Argument(metavar="SOURCE", help="A text file, - for stdin, or a web address.")
    ] = None,
    worklog: Annotated[
        bool, Option("--worklog", help="The source is a meeting: file its decisions.")
    ] = False,
    earlier: Annotated[
        str | None, Option("--run", metavar="ID", help="In place of a source: review an earlier ingest.")
    ] = None,
    allow_secrets: AllowSecrets = False,
    detach: Detach = False,
    profile: options.Chosen = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> None:
    """A subagent works on a copy. The vault changes only once you approve the diff."""

    def ask(proposal: Proposal) -> None:
        (note if as_json else say)(proposal.diff)
        confirm(f"Commit this to {escaped(proposal.vault)}?", yes=yes)

    if (source is None) == (earlier is None):
        example = command("vault ingest . talk.md")
        raise UsageError("give the vault, and then either a source or --run", fix=f"For example: {example}")
    if source is None:
        run = find_run(app.store, earlier)
    else:
        run = start_ingest(app.store, app.runtime, path, source, profile, worklog=worklog)
    if detach:
        follow_or_detach(app.store, run, as_json, detach=True)
        later = repeat_command(run, path.absolute(), allow_secrets=False)
        note(f"Then, to read and commit its change: {later}")
        return
    if source is not None or run.is_live:
        show_progress(app.store, run, is_new=source is not None)
    done = finish_ingest(app.store, app.runtime, path, run, ask, allow_secrets=allow_secrets)
    if as_json:
        say_json({"run": done.run, "commit": done.commit, "files": done.files})
    else:
        say(f"Committed. To undo it: git -C {shlex.quote(str(done.vault))} revert {done.commit[:12]}")


def share_skill(
    app: App,
    skill: Annotated[str, Argument(metavar="SKILL", help="Its name, or its path below skills/.")],
    targets: Annotated[list[str], Option("--to", metavar="NAME...", help="The profiles that get a copy.")],
    more: Annotated[list[str] | None, Argument(metavar="NAME", help="Further profiles for --to.")] = None,
    source: Annotated[
        str | None,
        Option("--from", metavar="NAME", help="The profile that has it; by default the chosen one."),
    ] = None,
    no_restart: Annotated[bool, Option("--no-restart", help="Leave running profiles as they are.")] = False,
    profile: options.Chosen = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> int:
    """A running profile is restarted, since its agent lists its skills only at its start."""

    def ask(copy: SkillCopy) -> None:
        (note if as_json else say)(copy.diff)
        confirm(f"Replace {escaped(copy.path)} of '{copy.profile.name}'?", yes=yes)

    names = options.words(*targets, *more or ())
    request = ShareRequest(skill=skill, targets=names, source=source or profile, restart=not no_restart)
    shared = knowledge.share_skill(app.store, app.runtime, request, ask)
    if as_json:
        say_json({"skill": shared.skill, "targets": [asdict(copy) for copy in shared.targets]})
    else:
        for copy in shared.targets:
            restarted = "; restarted" if copy.restarted else ""
            say(f"{copy.profile}: {escaped(copy.path)} {copy.outcome}{restarted}")
    for failure in shared.failed_restarts:
        report(failure)
    return int(bool(shared.failed_restarts))


def context(
    app: App,
    folder: Annotated[
        Path | None, Argument(metavar="DIR", help="The working folder; by default the profile's workspace.")
    ] = None,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """The answer comes from the agent in the profile's image."""
    found = show_context(app.store, app.runtime, profile, folder)
    name, answer = found.name, found.report
    if not answer.visible:
        note(f"'{name}' cannot see this folder until: {command(f'mount add {name} DIR')}")
    loaded = [file for file in answer.files if file.status in _LOADED_STATUSES]
    shadowed = [file for file in answer.files if file.status == "shadowed"]
    if as_json:
        paths = {"loaded": [file.path for file in loaded], "shadowed": [file.path for file in shadowed]}
        say_json({"profile": name, **answer.model_dump(), **paths})
        return
    say_fields({
        "Agent": f"Hermes Agent {answer.agent_version}, in '{name}'",
        "Folder": escaped(answer.folder),
        "Loads": _listed(loaded),
        "Shadows": _listed(shadowed),
        "Skips": _listed([file for file in answer.files if file not in (*loaded, *shadowed)]),
        "Identity": _listed([answer.soul]),
    })  # fmt: skip


def _lint_lines(report: LintReport) -> Iterator[str]:
    for kind, remarks in (("broken link", report.broken_links), ("note: by alias", report.alias_links)):
        yield from (f"{one.page}:{one.line}: {kind} {one.link}: {one.reason}" for one in remarks)
    yield from (f"{page}: orphan: no page links to it" for page in report.orphans)
    yield from (f"{page}: missing from {report.index}" for page in report.missing_from_index)
    yield from report.unreadable
    unindexed = "" if report.index else " There is no index.md to check."
    yield f"Pages: {report.pages:,}. Problems: {report.problems:,}.{unindexed}"


def _listed(files: list[ContextFile]) -> str:
    return "\n".join(
        escaped(file.path)
        + (f" -> {escaped(file.link)}" if file.link else "")
        + (f" ({_REMARKS[file.status]})" if file.status in _REMARKS else "")
        for file in files
    )
