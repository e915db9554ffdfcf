"""Whether a conversation succeeded. The agent itself calls an empty or cut-off reply "completed"."""

import re
from collections.abc import Mapping

_EMPTY = "the model gave an empty reply"
_CUT_OFF = "the model's reply was cut off"
_TURN_LIMIT = ("max_iterations_reached", "budget_exhausted")
_EXPLANATIONS = {
    "empty_response_exhausted": _EMPTY,
    # The agent gives what the model said before its last tool call as the answer.
    "fallback_prior_turn_content": _EMPTY,
    "partial_stream_recovery": _CUT_OFF,
    "all_retries_exhausted_no_response": "the model did not reply, after every retry",
    "guardrail_halt": "the agent stopped a loop of tool calls that made no progress",
}
# Providers' words for a reply that the model ended by itself.
_COMPLETE = ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed")
_BLOCKED = re.compile(r"[\s#*_`]*blocked[ *_`]*[:：\r\n](?:[*_`]+(?=\s|$))?", re.I)
_REASON_CHARACTERS = 500


def blocked_reason(answer: str) -> str | None:
    """Return up to 500 characters of the paragraph after an opening "BLOCKED:", or None without that mark.

    The mark may be plain or in Markdown.
    """
    if not (mark := _BLOCKED.match(f"{answer}\n")):
        return None
    paragraph = answer[mark.end() :].strip().partition("\n\n")[0]
    return " ".join(paragraph.split()).removesuffix("**")[:_REASON_CHARACTERS] or "it gave no reason"


def failure_of(outcome: Mapping[str, object], answer: str, max_turns: int) -> str | None:
    """Return why a conversation failed, or None if it ended in a complete reply.

    An unknown exit reason counts as a failure.
    """
    exit_reason, error = str(outcome.get("exit_reason") or ""), str(outcome.get("error") or "").strip()
    if exit_reason.startswith(_TURN_LIMIT):
        return f"it reached its turn limit of {max_turns}"
    if outcome.get("failed") or error:
        return error or answer[:500] or "the agent failed and gave no reason"
    if not (reply := re.fullmatch(r"text_response\(finish_reason=(.*)\)", exit_reason)):
        return _EXPLANATIONS.get(exit_reason, f"the agent stopped early ({exit_reason or 'no reason given'})")
    if answer.strip() in ("", "(empty)"):  # the agent's filler for an empty turn, which models repeat
        return _EMPTY
    return None if reply[1].lower() in _COMPLETE else f"{_CUT_OFF} ({reply[1]})"
