"""Opens a pair of format 1, whose rounds were stored as tasks: code-1, review-1, code-2 and so on."""

import os
import shutil
from pathlib import Path
from typing import Any

from orchestrator.files import atomic
from orchestrator.runs.results import TaskFiles, Usage
from orchestrator.runs.rounds import Count
from orchestrator.runs.spec import PAIR_TASK


def as_one_task(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the pair's plan.json as that of one task with a reviewer."""
    spec = dict(stored)
    pairing, (code, review, *_) = spec.pop("pairing"), spec["tasks"]
    both = {"id": PAIR_TASK, "memory": True}
    task = code | both | {"reviewer": pairing["reviewer"], "rounds": pairing["rounds"]}
    return spec | {"tasks": [task], "reviews": [review | both]}


def copy_as_versions(tasks: Path, rounds: int, target: TaskFiles) -> None:
    """Copy the rounds that have begun to `target`, as the versions of one task. No content is duplicated."""
    begun = [n for n in range(1, rounds + 1) if TaskFiles(tasks / f"code-{n}").result.exists()]
    spent = Usage()
    for number in begun:
        version = target if number == begun[-1] else TaskFiles(target.folder / "versions" / str(number))
        for name, files in (("code", version), ("review", version.review)):
            if (old := TaskFiles(tasks / f"{name}-{number}")).result.exists():
                shutil.copytree(old.folder, files.folder, copy_function=os.link, dirs_exist_ok=True)
                spent += (result := old.read_result()).usage
                files.save_result(result.model_copy(update={"version": number, "usage": spent}))
        atomic.write_file(version.round, Count(number=number, last=rounds).model_dump_json())
