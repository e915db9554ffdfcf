"""Runs the user's pre-commit hook on each commit of a landing.

That hook is meant to run the project's code, which is now a subagent's. So it runs in a container, unless the
user asks for the host.
"""

import logging
import os
import shlex
import subprocess
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator import bundled
from orchestrator.agent import layout
from orchestrator.errors import HermesError
from orchestrator.files.tar import add_bytes
from orchestrator.runs.inputs.workspace import Workspace
from orchestrator.runs.landing.branches import Destination
from orchestrator.runs.landing.commits import Draft
from orchestrator.runs.landing.containers import Containers, Failure, last_lines, tools_of
from orchestrator.runs.landing.copies import Overlay, write_copy
from orchestrator.runs.landing.filters import checked_out
from orchestrator.runs.landing.hooks import Hooks
from orchestrator.runs.landing.merging import Change
from orchestrator.runs.landing.patches import LINK, PLAIN, PROGRAM, Blob, Files, moved
from orchestrator.runs.landing.repository import Repository, joined
from orchestrator.runs.sandbox import SCRATCH
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

_EVENT = "pre-commit"
_SCRIPT = "pre-commit.sh"
_WAYS_ON = (
    "If it lacks a tool there, add that to `setup`, in a new run.\n"
    "To land without it, add --no-verify.\n"
    "If you have read the diff, --hooks-on-host runs it on this machine."
)


class _Copy(NamedTuple):
    """The files of the parent commit, with the hooks."""

    archive: Path
    names: set[str]


class PreCommit:
    """The pre-commit hook of one landing. Nothing happens if there is none."""

    def __init__(
        self, store: Store, repository: Repository, destination: Destination, drafts: Sequence[Draft]
    ) -> None:
        self._store = store
        self._repository = repository
        self._destination = destination
        self._drafts = drafts
        self._hooks = hooks = Hooks(repository, destination)
        is_in_tree = hooks.folder.is_relative_to(repository.root) and ".git" not in hooks.folder.parts
        self._folder = hooks.folder.relative_to(repository.root) if is_in_tree else Path(".git/hooks")
        self._commands = hooks.commands(_EVENT, f"./{self._folder}")

    def run_in(self, containers: Containers) -> None:
        """Run it on each commit, in the container of that task's check."""
        if not self._commands:
            return
        log.info("Running your pre-commit hook in a container")
        prefix, steps = self._repository.checkout.prefix, f"{SCRATCH}/steps"
        top = f"{SCRATCH}/repository" if prefix else layout.WORKSPACE
        # What `setup` made is in /workspace, which stands for a subfolder if there is a prefix.
        script = f"cp -Rn . {shlex.quote(f'{top}/{prefix}')}\n" if prefix else ""
        script += f"cd {top} && exec {shlex.join(self._replay(steps))}"
        failure = None
        try:
            copy = self._copy()
            present = {name.removeprefix(prefix) for name in copy.names if name.startswith(prefix)}
            for tools, task in {tools_of(one.task): one.task for one in self._drafts}.items():
                archive = self._steps(copy, [one for one in self._drafts if tools_of(one.task) == tools])
                if failure := containers.run(task, script, [(copy.archive, top), (archive, steps)], present):
                    break
        except HermesError as error:
            detail = "\n".join(filter(None, [error.what, error.detail, error.fix]))
            raise type(error)("your pre-commit hook cannot run in a container", detail, _WAYS_ON) from None
        if failure:
            raise self._refusal(failure, ", in a container", _WAYS_ON)

    def run_on_host(self) -> None:
        """Run it on each commit in a temporary checkout, with links to the user's ignored files."""
        if not self._commands:
            return
        repository, copy = self._repository, self._copy()
        top, steps = repository.new_folder(), repository.new_folder()
        for archive, folder in ((copy.archive, top), (self._steps(copy, self._drafts), steps)):
            subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        ignored = repository.text(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        )
        written = {path for draft in self._drafts for path in draft.change.paths}
        for path in (path.rstrip("/") for path in ignored.split("\0")[:-1]):
            if not any(f"{other}/".startswith(f"{path}/") for other in written):
                with suppress(FileExistsError, FileNotFoundError):
                    (top / path).symlink_to(repository.root / path)
        env, pipe = repository.checkout.environment(), subprocess.PIPE
        done = subprocess.run(
            self._replay(str(steps)), cwd=top, env=env, stdout=pipe, stderr=subprocess.STDOUT
        )
        if done.returncode:
            failure = Failure(f"exited with code {done.returncode}", os.fsdecode(done.stdout))
            raise self._refusal(failure, "", "Fix what it reports. To land without it, add --no-verify.")

    def _replay(self, steps: str) -> list[str]:
        name, _, rest = self._repository.text("var", "GIT_AUTHOR_IDENT").partition(" <")
        return [
            "bash",
            f"{steps}/{_SCRIPT}",
            steps,
            self._destination.branch or "",
            name,
            rest.partition(">")[0],
        ]

    def _copy(self) -> _Copy:
        repository, folder = self._repository, self._repository.new_folder()
        with (folder / "frozen.tar").open("wb") as archive:
            Workspace(self._store, repository.root, {}).pack(archive)
        parent = Overlay.of_commit(repository, self._destination.parent, Change({}, {}), "")
        overlay = Overlay(parent.keeps, {**parent.files, **self._untracked_hooks()})
        return _Copy(folder / "tree.tar", write_copy(folder / "tree.tar", folder / "frozen.tar", overlay))

    def _untracked_hooks(self) -> Files:
        """Return the hooks that no commit holds. A link to a tracked script leads to the commit's version."""
        root, tracked = self._repository.root, self._repository.tree(self._destination.parent)
        source, prefix, files = self._hooks.folder, f"{self._folder}/".removeprefix("./"), {}
        for file in filter(Path.is_file, (*source.glob("*"), *source.glob("*.d/*"))):
            name, target = str(file.relative_to(source)), os.path.relpath(file.resolve(), root)
            if prefix + name in tracked or file.suffix == ".sample":
                continue
            if target in tracked:
                link = os.path.relpath(root / target, (root / self._folder / name).parent)
                files[name] = Blob(LINK, os.fsencode(link))
            else:
                files[name] = Blob(PROGRAM if os.access(file, os.X_OK) else PLAIN, file.read_bytes())
        return moved(files, "", prefix)

    def _steps(self, copy: _Copy, judged: Sequence[Draft]) -> Path:
        """Return an archive of the script and of what it reads. The hook runs on the `judged` commits."""
        repository, folder = self._repository, self._repository.new_folder()
        hooks = "".join(f"sh -c {shlex.quote(command)}\n" for command in self._commands)
        with tarfile.open(folder / "steps.tar", "w") as steps:
            add_bytes(steps, _SCRIPT, (bundled.IMAGES / "subagent" / _SCRIPT).read_bytes())
            if parent := self._destination.parent:
                add_bytes(steps, "parent", joined(copy.names & repository.tree(parent).keys()))
            for number, draft in enumerate(self._drafts, 1):
                written = Overlay(lambda _: False, checked_out(repository, draft.change.written))
                write_copy(folder / "step.tar", None, written)
                steps.add(folder / "step.tar", f"{number}.tar")
                paths = *sorted(draft.change.removed), *written.files
                add_bytes(steps, f"{number}.paths", joined(paths))
                if draft in judged:
                    add_bytes(steps, f"{number}.sh", os.fsencode(hooks))
        return folder / "steps.tar"

    def _refusal(self, failure: Failure, where: str, fix: str) -> HermesError:
        output, _, last = failure.output.rstrip().rpartition("\n")
        subjects = {str(number): draft.subject for number, draft in enumerate(self._drafts, 1)}
        match last.split(" "):
            case ["refused", step] if step in subjects:
                what = f"your pre-commit hook refused the commit of {subjects[step]}{where}"
            case ["rewrote", step] if step in subjects:
                what = f"your pre-commit hook rewrote the work of {subjects[step]}"
                fix = "Land the files without --commit and --branch, and commit them yourself."
            case _:
                what, output = f"your pre-commit hook {failure.how}{where}", failure.output
        return HermesError(what, last_lines(output), fix)
