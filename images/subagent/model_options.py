"""The settings that shape a model call, which the agent's commands read and its library does not."""

from contextlib import suppress
from typing import Any

from images.probes.internals import UnsupportedAgent, internal

_ROUTING = {
    "only": "providers_allowed",
    "ignore": "providers_ignored",
    "order": "providers_order",
    "sort": "provider_sort",
    "require_parameters": "provider_require_parameters",
    "data_collection": "provider_data_collection",
}


def model_options(model: str) -> dict[str, Any]:
    """Return the arguments for `AIAgent` that `chat` would give it."""
    config = internal("load_config")()
    routing = config.get("provider_routing") or {}
    options = {argument: routing[key] for key, argument in _ROUTING.items() if key in routing}
    options["reasoning_config"] = _reasoning(config, model)
    with suppress(TypeError, ValueError):
        if 0 <= (score := float((config.get("openrouter") or {}).get("min_coding_score", ""))) <= 1:
            options["openrouter_min_coding_score"] = score
    if str((config.get("agent") or {}).get("service_tier")).strip().lower() in ("fast", "priority", "on"):
        options["service_tier"] = "priority"
        options["request_overrides"] = internal("resolve_fast_mode_overrides")(model)
    return options


def _reasoning(config: dict[str, Any], model: str) -> Any:
    try:
        return internal("resolve_reasoning_config")(config, model)
    except UnsupportedAgent:  # before 0.19.0 there is one effort for all models
        return internal("parse_reasoning_effort")((config.get("agent") or {}).get("reasoning_effort"))
