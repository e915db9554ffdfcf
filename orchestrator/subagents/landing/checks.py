"""Runs tasks' checks on their combined result, since patches that pass alone can fail together."""

import io
import logging
import os
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath

from orchestrator.agent import layout
from orchestrator.agent.secrets import Redactor
from orchestrator.errors import HermesError, command
from orchestrator.files.tar import archive_of
from orchestrator.machine import Machine
from orchestrator.subagents.context import RunContext
from orchestrator.subagents.inputs.workspace import freeze_for
from orchestrator.subagents.landing.merging import Change
from orchestrator.subagents.landing.patches import LINK, PROGRAM
from orchestrator.subagents.landing.recovery import scratch_in
from orchestrator.subagents.plan import Task
from orchestrator.subagents.runs import Run
from orchestrator.subagents.transcript import Log, secrets_in_env_files, tail

log = logging.getLogger(__name__)
_OUTPUT_BYTES = 4000
_OUTPUT_LINES = 20
_STALE = "/tmp/stale"


def check_together(
    machine: Machine, run: Run, tasks: Sequence[Task], folder: Path, change: Change, scratch: Path
) -> list[str]:
    """Run each distinct check in a container, on a copy of `folder` with `change` made.

    Raise at the first that fails. Otherwise return the ids of the tasks that have a check.
    """
    if not (checked := [task for task in tasks if task.check]):
        log.warning("none of these tasks has a check, so nothing was checked")
        return []
    frozen, tree, output = scratch / "frozen.tar", scratch / "tree.tar", scratch / "check.log"
    freeze_for(machine.store, run.plan.model_copy(update={"workspace": str(folder)}), frozen, {})
    named = [run.files(task).named for task in tasks if run.files(task).named.exists()]
    present = _combine([*named, frozen], change, scratch_in(folder, run).name, tree)
    context = RunContext(machine, run)
    with context.set_up():
        for task in {(task.check, task.image, task.setup, task.profile): task for task in checked}.values():
            log.info("Running the check of %s on the combined result", task.id)
            secrets = {*context.secrets(task), *(one for tar in named for one in secrets_in_env_files(tar))}
            with closing(Log(output, Redactor(secrets, lookalikes=False))) as lines:
                failure = _failure(context, task, tree, present, lines)
            if failure:
                fix = command(f'runs continue {run.id} {task.id} "MESSAGE"')
                raise HermesError(
                    f"on the combined result, the check of task '{task.id}' {failure}",
                    "\n".join(
                        f"| {line}" for line in tail(output, _OUTPUT_BYTES).splitlines()[-_OUTPUT_LINES:]
                    ),
                    f"Land fewer tasks by name, or tell one what to change: {fix}",
                )
    return [task.id for task in checked]


def _failure(context: RunContext, task: Task, tree: Path, present: set[str], lines: Log) -> str | None:
    """Run one check in a container with no key and no network. Return how it failed, or None."""
    timeout, script = task.timeout or context.machine.settings.subagents.timeout, task.check or ""
    with context.open_sandbox(context.keyless_spec(task)) as sandbox:
        sandbox.send_file("unpack", tree, into=layout.WORKSPACE)
        if task.setup:  # its image holds the files that the run began with
            stale = "".join(f"{name}\0" for name in _gone(context.run, task, present))
            sandbox.send_file("unpack", archive_of({"paths": stale}), into=_STALE)
            script = f"xargs -0 rm -f -- < {_STALE}/paths\n{script}"
        sandbox.send("check", script.encode(), timeout=timeout)
        messages = sandbox.messages(timeout, context.stop)
        while (message := next(messages)).kind != "outcome":
            lines.write(message.payload)
    if message.fields.get("ended_by"):
        return f"passed its deadline of {timeout} s"
    return None if (code := message.fields.get("exit_code")) == 0 else f"exited with code {code}"


def _gone(run: Run, task: Task, present: set[str]) -> Iterator[str]:
    with tarfile.open(run.workspace_of(task)) as tar:
        yield from (member.name for member in tar if not member.isdir() and member.name not in present)


def _combine(archives: Sequence[Path], change: Change, skipped: str, target: Path) -> set[str]:
    """Write the archives' files as one archive, with a change made. Return the names in it."""
    replaced = {*change.before, *change.after}
    folders = {str(parent) for path in replaced for parent in PurePosixPath(path).parents}
    with tarfile.open(target, "w", format=tarfile.GNU_FORMAT) as combined:
        for archive in archives:
            with tarfile.open(archive) as tar:
                for member in tar:
                    is_replaced = member.name in replaced or (member.isdir() and member.name in folders)
                    if not is_replaced and member.name.partition("/")[0] != skipped:
                        combined.addfile(member, tar.extractfile(member) if member.isfile() else None)
        for path, blob in change.after.items():
            member = tarfile.TarInfo(path)
            member.mtime = int(target.stat().st_mtime)
            if blob.mode == LINK:
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(blob.content)
            else:
                member.mode, member.size = 0o755 if blob.mode == PROGRAM else 0o644, len(blob.content)
            combined.addfile(member, io.BytesIO(blob.content))
        return set(combined.getnames())
