"""Finds the user's hooks, and runs those that see only a commit's message, and the editor, on the host.

They get the user's own files and index, and never the commit's. A hook may check out what is staged, as the
pre-commit framework does, and would then run a task's scripts.
"""

import os
import shlex
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from orchestrator.errors import HermesError, UsageError
from orchestrator.runs.landing.branches import Destination
from orchestrator.runs.landing.repository import Repository, is_named_hook

_OUTPUT_BYTES = 2000
_SCISSORS = "# ------------------------ >8 ------------------------\n"
_EDITOR_HINT = "# All from the line above on is left out. An empty message lands nothing.\n"
_OWN_TO_A_GIT_DIR = ("HEAD", "config", "refs", "packed-refs", "reftable", "logs", "index", "commondir")
_LAYOUT = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {}\n"
_LAYOUT_SETTINGS = ("include", "extensions.", "core.bare", "core.worktree", "core.repositoryformatversion")
_OFF = ("false", "no", "off", "0")


class Hooks:
    """The hooks of a repository, as they run for commits to one destination."""

    def __init__(self, repository: Repository, destination: Destination) -> None:
        self._repository = repository
        self._destination = destination
        self.folder = Path(os.path.normpath(repository.path("hooks")))

    def commands(self, event: str, folder: str | None = None) -> list[str]:
        """Return the shell commands that git would run on an event. `folder` stands for that of the hooks."""
        settings, names = self._repository.settings, list[str]()
        for key, value in self._repository.all_settings:
            if is_named_hook(key) and value in (event, ""):  # an empty value clears the events before it
                name = key.removesuffix("event")
                names = [other for other in names if other != name] + [name] * bool(value)
        enabled = (name for name in names if settings.get(f"{name}enabled", "true").lower() not in _OFF)
        commands = [settings[f"{name}command"] for name in enabled if f"{name}command" in settings]
        if (file := self.folder / event).is_file() and os.access(file, os.X_OK):
            commands.append(shlex.quote(f"{folder or self.folder}/{event}"))
        return [] if settings.get(f"hook.{event}.enabled", "true").lower() in _OFF else commands

    def settle_message(self, text: str, subject: str, *, edit: bool, verify: bool) -> str:
        """Return a message as the hooks and, with `edit`, the user leave it. `subject` names it in errors."""
        file = self._message_file
        file.write_bytes(os.fsencode(text + (f"\n{_SCISSORS}{_EDITOR_HINT}" if edit else "")))
        fix = "Word it yourself with --edit or --message TEXT"
        if output := self.run("prepare-commit-msg", str(file), "message"):
            raise HermesError(
                f"your prepare-commit-msg hook refused the commit of {subject}", output, f"{fix}."
            )
        if edit:
            self._edit(file)
        if verify and (output := self.run("commit-msg", str(file))):
            what = f"your commit-msg hook refused the commit of {subject}"
            raise HermesError(what, output, f"{fix}, or skip the hook with --no-verify.")
        settled = os.fsdecode(file.read_bytes())
        return (
            text if settled == text else self._repository.text("stripspace", stdin=file.read_bytes()) + "\n"
        )

    def run(self, event: str, *arguments: str) -> str | None:
        """Run an event's hooks on the host. Return what the first that fails says, or None."""
        for command in self.commands(event):
            done = subprocess.run(
                ["/bin/sh", "-c", f'{command} "$@"', event, *arguments],
                cwd=self._repository.root,
                env=self._env | {"GIT_EDITOR": ":"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            if done.returncode:
                said = os.fsdecode(done.stdout[-_OUTPUT_BYTES:]).strip()
                return said or f"It exited with code {done.returncode}."
        return None

    def _edit(self, file: Path) -> None:
        if not (editor := self._repository.checkout.ask("var", "GIT_EDITOR")):
            raise UsageError("git knows no editor", fix="Set one: git config core.editor PROGRAM")
        command, env = ["/bin/sh", "-c", f'{editor} "$@"', editor, str(file)], self._env
        if subprocess.run(command, cwd=self._repository.root, env=env).returncode:
            raise HermesError(f"the editor {editor} failed", fix="Give the message with --message TEXT.")
        file.write_bytes(message := file.read_bytes().partition(_SCISSORS.encode())[0])
        if not message.strip():
            raise HermesError("the commit message is empty")

    @cached_property
    def _message_file(self) -> Path:
        return self._repository.new_folder() / "COMMIT_EDITMSG"

    @cached_property
    def _env(self) -> dict[str, str]:
        repository = self._repository
        if self._destination.is_head:
            return repository.checkout.environment()
        settings = [pair for pair in repository.all_settings if not pair[0].startswith(_LAYOUT_SETTINGS)]
        places = {"GIT_DIR": str(self._git_dir_on_the_branch()), "GIT_WORK_TREE": str(repository.root)}
        return repository.checkout.environment(settings) | places

    def _git_dir_on_the_branch(self) -> Path:
        """Make a git folder that is the user's, as `git switch -c BRANCH` would leave it, but is a copy."""
        repository, ref = self._repository, f"refs/heads/{self._destination.branch}"
        git_dir, common = repository.new_folder(), repository.path("config").parent
        for name, entry in {
            one.name: one for top in (common, repository.git_dir) for one in top.iterdir()
        }.items():
            if name not in _OWN_TO_A_GIT_DIR:
                (git_dir / name).symlink_to(entry)
        if (index := repository.path("index")).exists():
            shutil.copy2(index, git_dir / "index")
        rows = repository.text("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        refs = dict(row.split(" ") for row in rows) | {ref: repository.head().commit or ""}
        files = {
            "HEAD": f"ref: {ref}\n",
            "packed-refs": "".join(f"{commit} {name}\n" for name, commit in refs.items() if commit),
            "config": _LAYOUT.format(repository.hash_name),
        }
        for name, content in files.items():
            (git_dir / name).write_bytes(os.fsencode(content))
        (git_dir / "refs").mkdir()
        return git_dir
