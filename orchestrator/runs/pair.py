"""The coder and reviewer pair: write, review, repeat.

Each round's patch is against the original folder. The sides exchange only the patch, the check's output and
the findings.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import HermesError, NotFound, UsageError
from orchestrator.files.atomic import write_file
from orchestrator.files.schema import validate
from orchestrator.files.text import listed
from orchestrator.runs.attempt import Assignment, Attempt, Watcher
from orchestrator.runs.commit_message import message_section
from orchestrator.runs.context import RunContext
from orchestrator.runs.folder import Result, Run
from orchestrator.runs.inputs.workspace import frozen_subjects
from orchestrator.runs.plan import MAX_BRIEF_BYTES, Options, Pairing, RunPlan, Task, fenced, write_brief
from orchestrator.runs.transcript import tail

VERDICT_FORMAT = """End your answer with one JSON object in this form, and write no other like it:

{"verdict": "approve or reject",
 "findings": [{"file": "path", "line": 1, "problem": "what is wrong", "fix": "what to do"}]}

The coder will see your findings and nothing else of your work, so write each one out in full."""
_VERDICT_WORDS = {
    **dict.fromkeys(("approve", "approved"), True),
    **dict.fromkeys(("reject", "rejected", "request_changes", "changes_requested"), False),
}
_MAX_CANDIDATES = 1000
MAX_ROUNDS = 20
REPORT = "REVIEW.md"
_CHECK_OUTPUT_BYTES = 20_000
_WORTH_REVIEWING = ("succeeded", "check-failed")


@dataclass(frozen=True)
class Verdict:
    approves: bool
    findings: tuple[str, ...]


@dataclass(frozen=True)
class Round:
    """One turn of the coder and the review of it."""

    number: int
    code: Task
    review: Task
    coded: Result
    reviewed: Result
    verdict: Verdict | None

    @property
    def approved(self) -> bool:
        return self.coded.status == "succeeded" and self.verdict is not None and self.verdict.approves

    @property
    def is_last(self) -> bool:
        """Whether the work is approved, or the coder has no finding, failed check or secret to act on."""
        has_leaked = self.coded.status == "succeeded" and self.coded.secret_files
        is_fixable = self.verdict is not None or self.coded.status == "check-failed" or has_leaked
        return self.approved or not is_fixable

    @property
    def summary(self) -> str:
        if self.coded.status == "blocked":
            return f"the coder is blocked: {self.coded.reason}"
        if self.coded.status not in _WORTH_REVIEWING:
            return f"the coder's work ended as {self.coded.status}. {self.coded.reason}".strip()
        if self.coded.secret_files:
            return f"the coder's work was not reviewed: {self.coded.reason}"
        if self.reviewed.status == "blocked":
            review = f"the reviewer is blocked: {self.reviewed.reason}"
        elif self.reviewed.status != "succeeded":
            review = f"the review ended as {self.reviewed.status}. {self.reviewed.reason}".strip()
        elif self.verdict is None:
            review = "the reviewer gave no readable verdict"
        else:
            review = f"the reviewer {'approves' if self.verdict.approves else 'rejects it'}"
        return review if self.coded.status == "succeeded" else f"{self.coded.reason}; {review}"


def pair_plan(
    goal: str, repo: Path, pairing: Pairing, options: Options, context: str, check: str | None
) -> RunPlan:
    """Return a plan with a coding task and a review task for each round."""
    if pairing.coder == pairing.reviewer:
        raise HermesError(
            f"'{pairing.coder}' cannot review its own work",
            fix="Name two profiles, with --coder and --reviewer.",
        )
    if not goal.strip() or not 1 <= pairing.rounds <= MAX_ROUNDS:
        raise UsageError(f"a pair needs a goal and 1 to {MAX_ROUNDS} rounds", fix="Say what is to be done.")
    if not repo.is_dir():
        raise NotFound(f"{repo} is not a folder", fix="Name the project's folder with --repo.")
    sides: dict[str, dict[str, str | None]] = {
        "code": {"profile": pairing.coder, "goal": goal, "check": check, "done_when": "The goal is met."},
        "review": {
            "profile": pairing.reviewer,
            "goal": "Review the patch below. It is already applied in your copy, which is read-only.",
            "context": f"The patch was written for this goal:\n\n{fenced(goal)}",
            "done_when": f"You have judged whether it meets that goal, correctly.\n\n{VERDICT_FORMAT}",
        },
    }
    tasks = tuple(
        validate(Task, {"id": f"{side}-{number}", **fields}, "the request").with_defaults(options)
        for number in range(1, pairing.rounds + 1)
        for side, fields in sides.items()
    )
    title = " ".join(goal.split())[:80]
    return RunPlan(title=title, context=context, workspace=str(repo.resolve()), tasks=tasks, pairing=pairing)


def run_rounds(context: RunContext, watch: Watcher) -> None:
    """Run a pair's rounds and write REVIEW.md. A resume goes on from the saved results."""
    run, previous = context.run, None
    try:
        for number in range(1, len(run.plan.tasks) // 2 + 1):
            if (current := _round(run, number)).coded.status == "queued":
                Attempt(context, _coding(run, current, previous), watch).perform()
            current = _round(run, number)
            if current.coded.status in _WORTH_REVIEWING and current.reviewed.status == "queued":
                Attempt(context, _reviewing(run, current), watch).perform()
            previous = _round(run, number)
            if previous.is_last or context.stop.is_set():
                break
    finally:
        write_file(run.folder / REPORT, "\n\n".join(_report(run)) + "\n")


def rounds(run: Run) -> list[Round]:
    """Return the rounds that have begun."""
    begun = [_round(run, number) for number in range(1, len(run.plan.tasks) // 2 + 1)]
    return [one for one in begun if one.coded.status != "queued"]


def goes_on(run: Run, last: Round) -> bool:
    """Return whether the pair has work left: the review of this round, or another round."""
    awaits_review = last.coded.status in _WORTH_REVIEWING and last.reviewed.status == "queued"
    return awaits_review or (not last.is_last and 2 * last.number < len(run.plan.tasks))


def read_verdict(answer: str) -> Verdict | None:
    """Return the verdict in a reviewer's answer, or None if that is unclear. None is not approval."""
    found = [verdict for candidate in _objects(answer) if (verdict := _verdict(candidate, answer))]
    # The reviewer may have quoted a patch that holds a verdict of its own.
    return found[-1] if len({verdict.approves for verdict in found}) == 1 else None


def _objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects that stand in a text."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for start in list(re.finditer(r'\{\s*"', text))[-_MAX_CANDIDATES:]:
        if start.start() >= end:
            try:
                candidate, end = decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                continue
            yield candidate


def _verdict(candidate: dict[str, Any], answer: str) -> Verdict | None:
    approves = _VERDICT_WORDS.get(re.sub(r"[ -]", "_", str(candidate.get("verdict")).strip().lower()))
    if approves is None:
        return None
    listed = candidate.get("findings") or []
    findings = tuple(map(_written_out, listed if isinstance(listed, list) else [listed]))
    return Verdict(approves, findings or (() if approves else (answer,)))


def _written_out(finding: object) -> str:
    if not isinstance(finding, dict):
        return str(finding)
    return "; ".join(f"{key}: {value}" for key, value in finding.items() if value not in (None, ""))


def _round(run: Run, number: int) -> Round:
    code, review = run.plan.tasks[2 * number - 2 : 2 * number]
    reviewed = run.result(review)
    verdict = read_verdict(run.files(review).read_answer()) if reviewed.status == "succeeded" else None
    return Round(number, code, review, run.result(code), reviewed, verdict)


def _coding(run: Run, current: Round, previous: Round | None) -> Assignment:
    more = {}
    if previous:
        more = {
            "Your earlier try": "Its changes are in your copy. It was not accepted, for the reasons below.",
            "The reviewer's findings": _findings(previous),
            "Take the key or password out of these files": listed(previous.coded.secret_files, 100),
            **_check_section(run, previous),
        }
    message = run.files(previous.code).commit_message if previous else None
    brief = write_brief(
        run.plan, current.code, more | message_section(frozen_subjects(run, current.code), message)
    )
    after = [previous.code] if previous else []
    return Assignment(
        task=current.code, brief=brief, after=after, amends=True, as_profile=True, commit_message=message
    )


def _reviewing(run: Run, current: Round) -> Assignment:
    path, room = run.files(current.code).patch, MAX_BRIEF_BYTES // 2
    if not path.exists():
        patch = "The coder changed nothing."
    elif current.coded.secret_files:  # the review will be skipped, but its brief is saved
        patch = "It is withheld."
    else:
        with path.open("rb") as file:
            patch = fenced(file.read(room).decode(errors="ignore"))
        patch += "\n\nThe patch goes on beyond this point." * (path.stat().st_size > room)
    brief = write_brief(run.plan, current.review, {"The patch": patch, **_check_section(run, current)})
    return Assignment(task=current.review, brief=brief, after=[current.code], read_only=True, as_profile=True)


def _check_section(run: Run, checked: Round) -> dict[str, str]:
    if not checked.code.check:
        return {}
    output = tail(run.files(checked.code).check_log, _CHECK_OUTPUT_BYTES)
    ending = "passed" if checked.coded.status == "succeeded" else f"failed: {checked.coded.reason}"
    session = fenced(f"$ {checked.code.check}\n{output}")
    return {"The check's output": f"The check {ending}.\n\n{session}"}


def _findings(reviewed: Round) -> str:
    findings = reviewed.verdict.findings if reviewed.verdict else ()
    return "\n".join(f"{number}. {finding}" for number, finding in enumerate(findings, 1))


def _report(run: Run) -> Iterator[str]:
    done = rounds(run)
    yield f"# Review: {'approved' if done and done[-1].approved else 'not approved'}"
    yield fenced(run.plan.tasks[0].goal)
    for one in done:
        yield f"## Round {one.number}"
        yield fenced(one.summary)
        if words := run.files(one.review).read_answer().strip():
            yield f"The reviewer wrote:\n\n{fenced(words)}"
        if (findings := _findings(one)) and words not in findings:
            yield f"Findings:\n\n{fenced(findings)}"
        yield from _check_section(run, one).values()
