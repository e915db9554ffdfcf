"""Tasks, the plan that holds them, and the brief: all that a subagent will ever know about its task."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from graphlib import TopologicalSorter
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.agent import layout
from orchestrator.agent.layout import TOOLSETS
from orchestrator.errors import did_you_mean
from orchestrator.files.by_products import NOTES
from orchestrator.files.schema import Model, Seconds, Words
from orchestrator.files.text import escaped
from orchestrator.store.identity import ProfileIndex
from orchestrator.store.settings import INTERNET, Amount, TaskNetwork, allowed_hosts

MAX_TASKS = 5000
MAX_INPUTS = 100
MAX_BRIEF_BYTES = 2**20
_CONVERSATION_REFERENCE = re.compile(
    r"\b(?:(?:we|you|i) (?:just |already )?(?:discussed|talked about|mentioned|spoke about)"
    r"|as (?:discussed|agreed|(?:mentioned|said) (?:before|earlier))"
    r"|(?:that|the|those|this) (?:\w+ ){1,2}from (?:before|earlier|last time)"
    r"|(?:same as|like) last time|(?:our|the) (?:previous|earlier|last) (?:conversation|chat|discussion))\b"
    r"|刚才|刚刚(?:那|说|提)|(?:之前|上次|前面)(?:那|说|提|讨论)|我们(?:讨论|聊|说)过",
    re.I,
)


def _task_id(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,59}", text):
        raise ValueError("should be up to 60 letters, digits, dots, - and _, starting with a letter or digit")
    return text


def _inner_paths(paths: tuple[str, ...]) -> tuple[str, ...]:
    for path in map(PurePosixPath, paths):
        if path.is_absolute() or ".." in path.parts or "\0" in str(path):
            raise ValueError(f"{str(path)!r} should be a path inside the workspace, relative to it")
    return tuple(str(PurePosixPath(path)) for path in paths)


def _toolsets(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in TOOLSETS:
            hint = did_you_mean(name, TOOLSETS)
            raise ValueError(f"a subagent cannot have {name!r}. {hint}Choose from {', '.join(TOOLSETS)}")
    return names


def _shell_text(text: str) -> str:
    if not text.strip() or "\0" in text or len(text.encode()) > 100_000:
        raise ValueError("should be a shell command of up to 100 kB")
    return text


def _names(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > MAX_INPUTS or not all(re.fullmatch(r"[^\0-\x1f]{1,1000}", one.strip()) for one in names):
        raise ValueError(f"should be up to {MAX_INPUTS} names, each one line of text")
    return tuple(name.strip() for name in names)


def _numbers_as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_numbers_as_text(item) for item in value]
    return str(value) if type(value) is int else value


ShellText = Annotated[str, AfterValidator(_shell_text)]
Names = Annotated[Words, AfterValidator(_names)]


class Options(Model):
    """Set at the top of a file for every task, or in a task for itself."""

    profile: str | None = Field(None, description="Whose model settings, keys and SOUL.md it gets.")
    model: str | None = Field(None, min_length=1, description="In place of the profile's model.")
    toolsets: Annotated[Words, AfterValidator(_toolsets)] | None = Field(
        None,
        description="By default the profile's file and terminal, and with a network its web.",
    )
    timeout: Seconds | None = Field(None, ge=1, le=86400, description='The deadline, such as 90 or "15m".')
    max_turns: int | None = Field(None, ge=1, strict=True, description="The most model calls.")
    budget: Amount | None = Field(
        None, description='The most for each task: tokens, or dollars such as "$2".'
    )
    image: str | None = Field(None, min_length=1, description="An image with the project's tools.")
    setup: ShellText | None = Field(None, description="Installs the project's dependencies, once a run.")
    network: TaskNetwork | None = Field(
        None, description='What it reaches: its "model" alone, what its "profile" does, or a list of hosts.'
    )
    history: bool | None = Field(
        None, description="Whether git log and blame work. History can hold secrets."
    )
    skills: Names | None = Field(None, description="Skills of the profile that it gets.")
    mcp: Names | None = Field(None, description="MCP servers of the profile that it gets.")
    mounts: Names | None = Field(
        None, description="Folders that it may read, relative to the task file, or mounts of the profile."
    )


class Task(Options):
    id: Annotated[
        str, BeforeValidator(_numbers_as_text, json_schema_input_type=int), AfterValidator(_task_id)
    ] = Field(description="Its name in results; by default task-1, task-2 and so on.")
    goal: str = Field(description="What to achieve.")
    context: str = Field("", description="What it must know. Required unless the file has a context.")
    files: Annotated[Words, AfterValidator(_inner_paths)] = Field(
        (), description="Where to start. These are copied even if ignored or secret."
    )
    error: str = Field("", description="The error, word for word.")
    environment: str = Field("", description="Versions and constraints.")
    done_when: str = Field(description="How it can tell that it has finished.")
    check: ShellText | None = Field(None, description="Run on the result in a fresh container; 0 is success.")
    needs: Annotated[
        Words, BeforeValidator(_numbers_as_text, json_schema_input_type=list[str | int] | int)
    ] = Field((), description="Tasks whose answers and patches it starts from.")

    def with_defaults(self, defaults: Options) -> Self:
        inherited = {
            key: getattr(defaults, key) for key in Options.model_fields if getattr(self, key) is None
        }
        return self.model_copy(update=inherited)


class Pairing(Model):
    coder: str
    reviewer: str
    rounds: int


class RunPlan(Model):
    """The tasks of a run and what they share, as plan.json holds them."""

    format: int = 1
    title: str
    context: str = ""
    workspace: str | None = None
    tasks: tuple[Task, ...]
    concurrency: int | None = None
    budget: Amount | None = None
    """For all of its tasks together."""
    caller: str | None = None
    """The profile whose agent asked for this run."""
    pairing: Pairing | None = None
    attempts: int | None = None
    """Set if the tasks are that many tries at one goal, of which at most one may land."""
    profile_ids: dict[str, str] | None = None
    """The id of each profile, by the name that it has in this plan. Older runs have none."""
    mount_sources: dict[str, dict[str, str]] | None = None
    """By profile, the host folder for each of `mounts`, which a resolved task holds as container paths."""
    created: datetime | None = Field(None, exclude=True)
    """When its run was made. That is not stored, since the run's id holds it."""

    @property
    def profile_names(self) -> list[str]:
        """The caller and the tasks' profiles, as they were named when the plan was made."""
        names = (self.caller, *(task.profile for task in self.tasks))
        return [name for name in dict.fromkeys(names) if name]

    def current_name(self, index: ProfileIndex, name: str | None) -> str | None:
        """Return today's name of a profile that this plan names, or None if that profile is gone."""
        if name is None:
            return None
        found = index.find((self.profile_ids or {}).get(name), name, self.created or datetime.now(UTC))
        return found.name if found else None

    def mounts_of(self, task: Task) -> dict[str, str]:
        """Return the host folder for each path that a task has mounted, once the plan is resolved."""
        sources = (self.mount_sources or {}).get(task.profile or "", {})
        return {at: sources[at] for at in task.mounts or () if at in sources}

    def in_order(self) -> list[Task]:
        """Return the tasks by the length of their chain of needs, and as given where that is the same."""
        depth: dict[str, int] = {}
        needs = {task.id: task.needs for task in self.tasks}
        for name in TopologicalSorter(needs).static_order():
            depth[name] = max((depth[need] + 1 for need in needs[name]), default=0)
        return sorted(self.tasks, key=lambda task: depth[task.id])

    def ancestors(self, task: Task) -> list[Task]:
        """Return all tasks that a task needs, directly or not, in the order in which their patches apply."""
        if not task.needs:
            return []
        ordered, wanted = self.in_order(), set(task.needs)
        for other in reversed(ordered):
            if other.id in wanted:
                wanted.update(other.needs)
        return [other for other in ordered if other.id in wanted]


def write_brief(plan: RunPlan, task: Task, more: Mapping[str, str] | None = None) -> str:
    """Return a task's brief as Markdown. `more` holds further sections, by heading."""
    sections = {
        "Goal": task.goal,
        "Context": "\n\n".join(text for text in (plan.context, task.context) if text.strip()),
        "Files to start from": "\n".join(f"- {escaped(name)}" for name in task.files),
        "The error": fenced(task.error),
        "Environment": task.environment,
        "What you are given": "\n".join(f"- {escaped(line)}" for line in _given(plan, task)),
        **(more or {}),
        "Done when": task.done_when,
        "The check": task.check
        and f"This runs on your result, with no network, and must exit 0.\n\n{fenced(task.check)}",
        "How you work": _ground_rules(plan, task),
    }
    return "\n".join(
        f"# {heading}\n\n{text}\n" for heading, text in sections.items() if text and text.strip()
    )


def asked_for(plan: RunPlan, task: Task, *messages: str) -> list[str]:
    """Return the files that a task names, with an agent's notes if it or a later message mentions them."""
    words = (plan.context, task.goal, task.context, task.done_when, task.check or "", *messages)
    return [*task.files, NOTES] if any(NOTES in text for text in words) else [*task.files]


def answers_section(answers: Mapping[str, str]) -> dict[str, str]:
    """Return the sections of a brief that hold the answers of earlier tasks."""
    return {
        f"The answer of task {name}, whose changes are already in your copy": answer or "(none)"
        for name, answer in answers.items()
    }


def fenced(text: str) -> str:
    """Return text as a Markdown code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text}\n{fence}" if text.strip() else ""


def conversation_reference(*texts: str) -> str | None:
    """Return the first words that refer to a conversation, which a subagent has never seen."""
    return next((found[0] for text in texts if (found := _CONVERSATION_REFERENCE.search(text))), None)


def _given(plan: RunPlan, task: Task) -> Iterator[str]:
    for name in task.skills or ():
        yield f"The skill {name}. Read it with skill_view if it bears on the goal."
    for name in task.mcp or ():
        yield f"The tools of the MCP server {name}."
    for at, source in plan.mounts_of(task).items():
        yield f"The folder {at}, read-only." + ("" if plan.caller else f" Outside it is {source}.")


def _network_rule(task: Task) -> str:
    if task.network == "profile":
        return "You reach on the network what your profile may, and nothing else."
    if not isinstance(task.network, tuple) or not task.network:
        return "You have no network: you reach only your model, so you can download and install nothing."
    hosts = ("the public internet" if host == INTERNET else host for host in allowed_hosts(task.network))
    return f"Besides your model, on the network you reach only {', '.join(hosts)}."


def _ground_rules(plan: RunPlan, task: Task) -> str:
    history = "with its history for git log and git blame" if task.history else "without its git history"
    workspace = f"a private copy of the project, {history}" if plan.workspace else "an empty folder"
    return (
        "This brief is all that you know. "
        f"You work in {layout.WORKSPACE}, {workspace}. What you change there goes back as a patch, "
        "so keep scratch and status files in /tmp. "
        f"{_network_rule(task)} "
        "End with your answer: what you found or did, and what you could not do. "
        'If you cannot finish, or must ask something first, start that answer with "BLOCKED:" and the '
        "reason or the question."
    )
