"""Takes a plan's tasks through their attempts, each after those that it needs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from orchestrator.profiles.settings import MAX_CONCURRENCY
from orchestrator.subagents.attempt import Attempt, Job, Watcher
from orchestrator.subagents.bench import Bench
from orchestrator.subagents.brief import answers_section, write_brief
from orchestrator.subagents.result import Result, Status
from orchestrator.subagents.task import Task

_UNDER_WAY = ("queued", "running")


def schedule(bench: Bench, tasks: Sequence[Task], watch: Watcher) -> None:
    run, todo = bench.run, list(tasks)
    statuses: dict[str, Status] = {task.id: run.result(task).status for task in run.plan.tasks}
    statuses |= {task.id: "queued" for task in todo}
    flying: dict[Future[Result], Task] = {}

    def pass_over(task: Task, status: Status, reason: str = "") -> None:
        statuses[task.id] = status
        run.files(task).record(result := Result(status=status, reason=reason))
        watch(task.id, result)

    with ThreadPoolExecutor(2 * MAX_CONCURRENCY) as pool:
        try:
            while flying or (todo and not bench.stop.is_set()):
                # As many warm up as may work, so that a slot never waits for a start-up.
                while len(flying) < 2 * bench.slots.pace.limit and (task := _next(bench, todo, statuses)):
                    if blocker := next((need for need in task.needs if statuses[need] != "succeeded"), None):
                        pass_over(task, "skipped", f"it needs {blocker}, which did not succeed")
                    else:
                        flying[pool.submit(Attempt(bench, _job(bench, task), watch).perform)] = task
                for future in wait(flying, 0.5, FIRST_COMPLETED).done:
                    statuses[flying.pop(future).id] = future.result().status
        except BaseException:
            bench.stop.set()
            raise
    for task in todo:
        pass_over(task, "cancelled")


def _next(bench: Bench, todo: list[Task], statuses: Mapping[str, Status]) -> Task | None:
    """Takes out the first task whose needs have all ended."""
    if not bench.stop.is_set():
        for index, task in enumerate(todo):
            if not any(statuses[need] in _UNDER_WAY for need in task.needs):
                return todo.pop(index)
    return None


def _job(bench: Bench, task: Task) -> Job:
    run = bench.run
    answers = answers_section({need: run.files(need).read_answer() for need in task.needs})
    return Job(task=task, brief=write_brief(run.plan, task, answers), after=run.plan.ancestors(task))
