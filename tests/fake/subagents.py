"""What the fake engine's subagents can do, and a look at how far they are."""

import json

from standins import eventually


def add_a_line(work):
    """Adds its goal to GOAL.txt, or in a later turn the first line of the message."""
    line = work.goal if len(work.conversation) == 1 else work.brief.splitlines()[0]
    work.files[f"{work.goal}.txt"] = work.files.get(f"{work.goal}.txt", "") + f"{line}\n"
    work.answer(f"I added {line}.")


def hang(work):
    work.is_removed(within=30)


def by_id(report):
    return {task["id"]: task for task in report["tasks"]}


def status_of(hermes, name):
    shown = hermes.run("runs", "show", "--json").stdout
    return (
        by_id(json.loads(shown))[name]["status"]
        if shown.strip().startswith("{") and "tasks" in shown
        else None
    )


def wait_until_running(hermes, name):
    eventually(lambda: status_of(hermes, name) == "running")


def writing(files, answer="Done."):
    def subagent(work):
        work.files.update(files)
        work.answer(answer)

    return subagent


def write_own_file(work):
    work.files[f"{work.goal}.txt"] = f"{work.goal}\n"
    work.answer(f"I wrote {work.goal}.txt.")
