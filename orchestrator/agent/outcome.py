"""Whether a conversation succeeded. The agent itself calls an empty reply "completed"."""

from collections.abc import Mapping


def failure_of(outcome: Mapping[str, object], answer: str, max_turns: int) -> str | None:
    """Why not, or None. Only a turn that ended in text from the model is a success."""
    exit_reason, error = str(outcome.get("exit_reason", "")), str(outcome.get("error", "")).strip()
    if exit_reason.startswith(("max_iterations", "budget_exhausted")):
        return f"it reached its turn limit of {max_turns}"
    if outcome.get("failed") or error:
        return error or answer[:500] or "the agent failed and gave no reason"
    if exit_reason.startswith("empty_response") or not answer.strip():
        return "the model gave an empty reply"
    if not exit_reason.startswith(("text_response", "fallback_prior_turn_content")):
        return f"the agent stopped early ({exit_reason})"
    return None
