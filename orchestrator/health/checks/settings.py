"""Settings that the agent ignores or misreads without a word."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from orchestrator.agent import layout, providers
from orchestrator.agent.exposure import texts
from orchestrator.agent.relaying import auxiliaries_at
from orchestrator.errors import command
from orchestrator.finding import Finding
from orchestrator.profiles.keyring import route_of
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

_IN_EVERY_CONTAINER = ("HOME", "PATH", "TZ", "LANG", "HERMES_HOME")


def variables(store: Store, profile: Profile) -> Iterator[Finding]:
    home, route = profile.home, route_of(store, profile.home)
    relayed = (
        [("model",), *(("auxiliary", task) for task in auxiliaries_at(home, route.endpoint))] if route else []
    )
    for key, text in texts(home.config):
        if key[-1] == "api_key" and key[:-1] in relayed:
            continue
        for name in re.findall(r"\$\{(?:env:)?(\w+)}", text):
            if name not in home.env and name not in _IN_EVERY_CONTAINER:
                what = f"{'.'.join(map(str, key))} uses ${{{name}}}, which is not set and is sent as written"
                yield Finding("error", "settings.variable", what, f"Set {name} in {home.folder / layout.ENV}")


def model(store: Store, profile: Profile) -> Iterator[Finding]:
    home, change = profile.home, command(f"profile set {profile.name}")
    if not (name := providers.model_name(home)):
        yield Finding("error", "settings.model", "it has no model", f"Choose one: {change} --model MODEL")
        return
    problems = [*_context_length(profile, change), *(() if route_of(store, home) else _key(profile, change))]
    yield from problems or [Finding("ok", "settings.model", f"its model is {name}")]


def _context_length(profile: Profile, change: str) -> Iterator[Finding]:
    length, least = profile.home.setting("model", "context_length"), providers.MIN_CONTEXT_LENGTH
    fix = f"Give the model's real one: {change} --context-length N"
    if length and not re.fullmatch(r"[0-9]{1,12}", length):
        what = f"the agent ignores model.context_length {length[:40]!r}, which is not a plain number"
        yield Finding("warning", "settings.context-length", what, fix)
    elif length and int(length) < least:
        what = f"model.context_length is {length}; below {least} the agent refuses every chat"
        yield Finding("error", "settings.context-length", what, fix)


def _key(profile: Profile, change: str) -> Iterator[Finding]:
    home, fix = profile.home, f"Give it the key: {change} --api-key-stdin"
    provider, url = home.setting("model", "provider"), providers.base_url(home)
    if providers.lacks_provider(home):
        yield Finding("error", "settings.model", providers.NO_PROVIDER, providers.provider_fix(profile.name))
    if variable := providers.missing_key(home):
        # A login in auth.json may serve in its place.
        what = f"its provider needs {variable}, which is not set"
        yield Finding("warning" if home.read(layout.AUTH) else "error", "settings.key", what, fix)
    if provider == "custom" and url and not home.setting("model", "api_key"):
        unsent = [name for name in ("OPENAI_API_KEY", home.setting("model", "key_env")) if home.env.get(name)]
        if unsent and (host := _host(url)) != "api.openai.com":
            yield Finding("warning", "settings.key", f"the agent does not send {unsent[-1]} to {host}", fix)
    is_honoured = _host(url) == "api.anthropic.com" or url.rstrip("/").endswith("/anthropic")
    if provider == "anthropic" and url and not is_honoured:
        what = f"the agent ignores model.base_url ({_host(url)}) and calls api.anthropic.com"
        fix = f"Set it so that it counts: {change} --provider anthropic --base-url URL"
        yield Finding("error", "settings.base-url", what, fix)


def _host(url: str) -> str:
    try:
        return urlsplit(url).hostname or "its host"
    except ValueError:
        return "its host"
