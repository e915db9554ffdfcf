"""The delegation tools, with which a running agent starts subagents and reads their results.

The caller's name comes from whoever owns the channel, never from the request. The caller chooses no image,
mount or host path, and sees only its own runs.
"""

import base64
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pydantic import Field

from orchestrator.agent import layout
from orchestrator.errors import Busy, HermesError, NotFound
from orchestrator.files.schema import Model, refusal, validate
from orchestrator.machine import Machine
from orchestrator.runs import running
from orchestrator.runs.folder import UNDER_WAY, Run, list_runs
from orchestrator.runs.follow_up import FollowUpRequest, follow_up
from orchestrator.runs.inputs.workspace import RETURNED_PATCHES
from orchestrator.runs.plan import RunPlan, conversation_reference
from orchestrator.runs.report import run_status
from orchestrator.runs.submit import FanoutRequest, Observer, fan_out
from orchestrator.runs.taskfile import parse_plan
from orchestrator.runs.transcript import tail
from orchestrator.store.identity import ProfileIndex
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

MAX_TASKS = 50
MAX_LIVE_RUNS = 4
MAX_WAIT_SECONDS = 300
MAX_PATCH_BYTES = 16 * 2**20
MIN_CONTEXT_BYTES = 20
_ANSWERS_CHARACTERS = 40_000
_TASK_KEYS = (
    "id", "goal", "context", "done_when", "files", "error", "environment", "check", "needs", "profile",
    "skills", "mcp", "mounts",
)  # fmt: skip
_SOURCE = "this call"
_starting = threading.Lock()

Reply = dict[str, Any]


class _StartArguments(Model):
    tasks: list[dict[str, Any]] = Field(min_length=1, max_length=MAX_TASKS)
    context: str = ""


class _RunArguments(Model):
    run: str
    task: str | None = None
    seconds: float = Field(120, ge=0)


class _RetryArguments(Model):
    run: str
    task: str


class _ContinueArguments(_RetryArguments):
    message: str


def answer_call(machine: Machine, caller: str, request: object) -> Reply:
    """Answer one tool call. The reply has `result`, with `files` for the caller's container, or `error`."""
    try:
        if not machine.store.profile(caller).config.delegation.enabled:
            raise HermesError("the user has turned delegation off for this profile")
        match request:
            case {"tool": "start_tasks", "arguments": dict(arguments)}:
                return _start(machine, caller, validate(_StartArguments, arguments, _SOURCE))
            case {"tool": "continue_task", "arguments": dict(arguments)}:
                call = validate(_ContinueArguments, arguments, _SOURCE)
                return _follow_up(machine, caller, call, call.message)
            case {"tool": "retry_task", "arguments": dict(arguments)}:
                return _follow_up(machine, caller, validate(_RetryArguments, arguments, _SOURCE), None)
            case {
                "tool": "wait_for_run" | "read_results" | "cancel_run" as tool,
                "arguments": dict(arguments),
            }:
                return _answer_about_run(
                    machine.store, caller, tool, validate(_RunArguments, arguments, _SOURCE)
                )
        raise NotFound("there is no such tool")
    except HermesError as error:
        return {"error": _in_callers_words(machine.store, caller, str(error))}


def _start(machine: Machine, caller: str, call: _StartArguments) -> Reply:
    machine.runtime.sync(machine.store.profile(caller))
    plan = _plan(machine.store, caller, call)
    run = _in_background(
        machine.store, caller, partial(fan_out, machine, FanoutRequest(tasks=plan, profile=caller))
    )
    return _started(run, [task.id for task in plan.tasks])


def _follow_up(machine: Machine, caller: str, call: _RetryArguments, message: str | None) -> Reply:
    run, profile = _own_run(machine.store, caller, call.run), machine.store.profile(caller)
    worker = run.plan.current_name(ProfileIndex(machine.store.profiles()), run.task(call.task).profile)
    if worker not in (caller, *profile.config.delegation.profiles):
        raise HermesError(f"you may no longer use the profile of task '{call.task}'", fix="Start a new task.")
    if run.is_live:
        raise Busy(f"run {run.id} is still going", fix="Call wait_for_run first.")
    request = FollowUpRequest(run=run.id, task=call.task, message=message)
    return _started(_in_background(machine.store, caller, partial(follow_up, machine, request)), [call.task])


def _started(run: Run, tasks: list[str]) -> Reply:
    return {"result": {"run": run.id, "tasks": tasks, "next": "Call wait_for_run."}}


def _plan(store: Store, caller: str, call: _StartArguments) -> RunPlan:
    """Return the plan that a call asks for, or refuse with every problem, so that the agent can fix all."""
    profile = store.profile(caller)
    if unknown := sorted({key for task in call.tasks for key in task} - set(_TASK_KEYS)):
        raise HermesError(
            f"a task cannot set {', '.join(unknown)}", fix=f"Use only: {', '.join(_TASK_KEYS)}."
        )
    tasks = [_normalized(task) for task in call.tasks]
    plan = parse_plan(
        {"workspace": ".", "context": call.context, "task": tasks}, _SOURCE, profile.workspace_dir
    )
    allowed, problems = (caller, *profile.config.delegation.profiles), []
    for task in plan.tasks:
        label = f"task '{task.id}'"
        if task.profile not in (None, *allowed):
            problems.append(f"{label}: profile: you may name only {', '.join(allowed)}")
        if words := conversation_reference(task.goal, task.context, task.done_when, plan.context):
            problems.append(f'{label}: "{words}" means nothing to a subagent; write out what it refers to')
        if len((plan.context + task.context).strip().encode()) < MIN_CONTEXT_BYTES:
            problems.append(f"{label}: context: too thin; write out what a stranger would need to know")
    if problems:
        raise refusal(_SOURCE, problems)
    return plan.model_copy(update={"caller": caller, "title": f"delegated by {caller}"})


def _normalized(task: Mapping[str, Any]) -> dict[str, Any]:
    """Drop empty fields and make paths relative, since models send both blanks and full paths."""
    given = {key: value for key, value in task.items() if value not in (None, "")}
    if isinstance(files := given.get("files"), list):
        given["files"] = [str(name).removeprefix(f"{layout.WORKSPACE}/") for name in files]
    return given


def _in_background(store: Store, caller: str, operation: Callable[[Observer], object]) -> Run:
    """Start an operation in a thread, and return its run once that is live. A refusal is raised here."""
    started: Future[Run] = Future()

    @contextmanager
    def observe(run: Run) -> Iterator[None]:
        started.set_result(run)
        try:
            yield
        except (HermesError, OSError) as error:
            _fail_unfinished_tasks(run, error)

    def work() -> None:
        try:
            operation(observe)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    with _starting:
        live = [run for run in list_runs(store) if run.is_live]
        if sum(_caller_of(store, run) == caller for run in live) >= MAX_LIVE_RUNS:
            raise Busy(f"you have {MAX_LIVE_RUNS} runs going", fix="Wait for one, or cancel one.")
        threading.Thread(target=work, daemon=False).start()
        return started.result()


def _fail_unfinished_tasks(run: Run, error: Exception) -> None:
    """Save a failure of the whole run as each task's result, since nobody watches this run's output."""
    log.warning("run %s stopped: %s", run.id, error)
    for task in run.plan.tasks:
        if run.result(task).status in UNDER_WAY and run.drafted in (None, task.id):
            run.files(task).save_result(run.files(task).new_result("failed", str(error)))


def _own_run(store: Store, caller: str, name: str) -> Run:
    run = next((run for run in list_runs(store) if run.id == name), None)
    if run is None or _caller_of(store, run) != caller:
        raise NotFound(f"you have no run {name[:80]!r}", fix="Use the id that start_tasks gave you.")
    return run


def _answer_about_run(store: Store, caller: str, tool: str, call: _RunArguments) -> Reply:
    run = _own_run(store, caller, call.run)
    if tool == "cancel_run":
        running.cancel(run)
    elif tool == "wait_for_run":
        run.wait(min(call.seconds, MAX_WAIT_SECONDS))
    return _results(store, caller, run.in_progress(), call.task and run.task(call.task).id)


def _caller_of(store: Store, run: Run) -> str | None:
    """Return the caller's present name. A deleted profile's runs do not pass to a new one of its name."""
    return run.plan.current_name(ProfileIndex(store.profiles()), run.plan.caller)


def _results(store: Store, caller: str, run: Run, only: str | None) -> Reply:
    """Return the results of a run, or of one task, within the limits on a reply's size."""
    results = run.results()
    rows, files, room = [], {}, MAX_PATCH_BYTES
    for name, result in ({only: results[only]} if only else results).items():
        own, limit = run.files(name), None if only else _ANSWERS_CHARACTERS // len(results)
        text = own.read_answer()
        row: Reply = {
            "id": name,
            "status": result.status,
            "reason": _in_callers_words(store, caller, result.reason),
        }
        row["answer"] = (
            text if text[:limit] == text else f"{text[:limit]} [cut; read this task alone for all]"
        )
        row["version"] = result.version
        if name != run.drafted and (draft := run.draft(name)).result.exists():
            why = _in_callers_words(store, caller, draft.read_result().reason or "it was stopped")
            row["follow_up_failed"] = f"{why}; this is the result from before it"
        if result.status == "check-failed":
            row["check_output"] = tail(own.check_log, 2000)
        with suppress(FileNotFoundError):
            size = own.patch.stat().st_size
            # Read anew: a patch may have arrived since `results`, and its secrets are recorded before it.
            if warning := own.read_result().secret_warning:
                row["patch_withheld"] = f"{warning}; run the task again without that, or tell the user"
            elif size > room:
                row["patch_withheld"] = "too large for this reply; read this task alone, or tell the user"
            else:
                row["patch"] = path = f"{layout.WORKSPACE}/{RETURNED_PATCHES}/{run.id}/{name}.patch"
                files[path], room = base64.b64encode(own.patch.read_bytes()).decode(), room - size
        rows.append({key: value for key, value in row.items() if value} | {"changed": own.patch.exists()})
    return {"result": {"run": run.id, "status": run_status(run, results), "tasks": rows}, "files": files}


def _in_callers_words(store: Store, caller: str, text: str) -> str:
    """Replace the host's paths by what the caller knows them as."""
    workspace = store.profiles_dir / caller / "workspace"
    return text.replace(str(workspace), layout.WORKSPACE).replace(str(store.root), "the store")
