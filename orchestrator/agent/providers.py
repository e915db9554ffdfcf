"""How the agent is told which model to use, and with which key."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from orchestrator.agent import layout
from orchestrator.agent.configfile import Key
from orchestrator.agent.home import Home
from orchestrator.errors import UsageError, command, did_you_mean

MIN_CONTEXT_LENGTH = 64_000
CUSTOM_CONTEXT_LENGTH = 128_000
NO_PROVIDER = "its model's name does not say who serves it"
_ANY_KEY = r"\w+_API_KEY|(?!\w+_BOT_)\w+_TOKEN"


class Provider(NamedTuple):
    agent_name: str
    key_variable: str


PROVIDERS = {
    "openai": Provider("openai-api", "OPENAI_API_KEY"),
    "anthropic": Provider("anthropic", "ANTHROPIC_API_KEY"),
    "openrouter": Provider("openrouter", "OPENROUTER_API_KEY"),
    # The agent does not send OPENAI_API_KEY to a host of the user's, so config.yaml names this one.
    "custom": Provider("custom", "LLM_API_KEY"),
}


class ModelChoice(NamedTuple):
    """What the user asked for. None leaves a setting as it is."""

    model: str | None = None
    provider: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    context_length: int | None = None

    def __repr__(self) -> str:
        return f"ModelChoice(model={self.model!r}, provider={self.provider!r})"


def model_name(home: Home) -> str:
    return home.setting("model", "default") or home.setting("model", "model") or home.setting("model")


def base_url(home: Home) -> str:
    return home.env.get("CUSTOM_BASE_URL") or home.setting("model", "base_url")


def missing_key(home: Home) -> str | None:
    """The variable that the chosen provider needs and .env lacks."""
    provider = _current(home)
    if provider is None or provider.agent_name == "custom" or home.env.get(provider.key_variable):
        return None
    return provider.key_variable


def lacks_provider(home: Home) -> bool:
    """Left to choose, the agent goes by whichever key or login it finds."""
    if home.setting("model", "provider") not in ("", "auto") or base_url(home):
        return False
    has_key = any(key for name, key in home.env.items() if re.fullmatch(_ANY_KEY, name))
    return not (has_key or guess_provider(model_name(home)) or home.read(layout.AUTH))


def provider_fix(profile: str) -> str:
    return command(f"profile set {profile} --base-url URL") + ", or --provider in its place"


def with_model(home: Home, choice: ModelChoice) -> Home:
    if choice == ModelChoice():
        return home
    _check(choice)
    current = _current(home)
    provider = _wanted(home, choice)
    model: dict[str, object] = {"default": choice.model or model_name(home) or None}
    env: dict[str, str | None] = {}
    if provider is not None:
        if provider != current:
            model |= {"provider": provider.agent_name, "base_url": None, "api_key": None, "api_mode": None}
        if choice.api_key:
            env[provider.key_variable] = choice.api_key
            model["api_key"] = f"${{{provider.key_variable}}}" if provider.agent_name == "custom" else None
    if choice.base_url:
        model["base_url"] = choice.base_url
        if choice.provider == "anthropic":
            model["api_mode"] = "anthropic_messages"
        if not home.setting("model", "context_length"):
            # Without it the agent asks openrouter.ai about the model at each start.
            model["context_length"] = CUSTOM_CONTEXT_LENGTH
    if choice.context_length:
        model["context_length"] = choice.context_length
    config: dict[Key, object] = {("model", key): value for key, value in model.items()}
    return home.edited(env, config)


def _current(home: Home) -> Provider | None:
    name = home.setting("model", "provider")
    return next((provider for provider in PROVIDERS.values() if provider.agent_name == name), None)


def _wanted(home: Home, choice: ModelChoice) -> Provider | None:
    if choice.base_url:
        return PROVIDERS["custom"]
    if choice.provider == "custom" and not base_url(home):
        raise UsageError(
            "a custom provider needs its address", fix="Add --base-url, such as http://ollama:11434/v1"
        )
    if choice.provider:
        return PROVIDERS[choice.provider]
    if home.setting("model", "provider") not in ("", "auto"):
        provider = _current(home)
    else:
        provider = guess_provider(choice.model or model_name(home))
    if provider is None and choice.api_key:
        raise UsageError(
            "it is not clear which provider this key is for",
            fix="Add --provider (openai, anthropic or openrouter) or --base-url.",
        )
    return provider


def guess_provider(model: str) -> Provider | None:
    if "/" in model:
        return PROVIDERS["openrouter"]
    if model.startswith("claude"):
        return PROVIDERS["anthropic"]
    return PROVIDERS["openai"] if model.startswith(("gpt-", "o1", "o3", "o4")) else None


def _check(choice: ModelChoice) -> None:
    if choice.provider is not None and choice.provider not in PROVIDERS:
        raise UsageError(
            f"unknown provider '{choice.provider}'",
            fix=f"{did_you_mean(choice.provider, PROVIDERS)}Choose from {', '.join(PROVIDERS)}.",
        )
    if choice.base_url is not None and not is_plain_url(choice.base_url):
        raise UsageError(
            "the base URL is not an http or https address without a password",
            fix="Write it like http://ollama:11434/v1, and give the key with --api-key-stdin.",
        )
    check_is_a_base(choice.base_url or "")
    if choice.context_length is not None and choice.context_length < MIN_CONTEXT_LENGTH:
        raise UsageError(
            f"the agent needs a context length of at least {MIN_CONTEXT_LENGTH}", fix="Choose a larger one."
        )


def check_is_a_base(url: str) -> None:
    if route := re.search(r"/(chat/completions|responses|messages)/?$", url):
        raise UsageError("the base URL names one route of the server", fix=f"Leave its {route[0]} off.")


def is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in ("http", "https")
            and bool(parts.hostname)
            and parts.port != 0
            and not parts.password
        )
    except ValueError:
        return False
