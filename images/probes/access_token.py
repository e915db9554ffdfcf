"""Prints the access token of a profile's login, renewed first if it is about to expire.

It runs as `python -c SOURCE PROVIDER SECONDS alone|shared` in the profile's container. The agent's own code
renews the token, and its lock is held throughout, so a refresh token is spent once.
"""

import base64
import json
import sys
import time
from typing import Any

from images.probes.internals import internal

Json = dict[str, Any]

_LOCK_SECONDS = 60
_LEAST_SECONDS = 30


def expiry_of(token: str) -> float | None:
    """Return when a JSON web token expires, or None for another kind of token."""
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return None


def lasts(token: Json, seconds: float) -> bool:
    return token["expires"] is None or bool(token["expires"] > time.time() + seconds)


def nous_token(seconds: float) -> Json:
    def resolve(*, force_refresh: bool) -> Json:
        found = internal("resolve_nous_runtime_credentials")(force_refresh=force_refresh)
        return {
            "value": found["api_key"],
            "base_url": found["base_url"],
            "expires": expiry_of(found["api_key"]),
        }

    token = resolve(force_refresh=False)
    return token if lasts(token, seconds) else resolve(force_refresh=True)


def pooled_token(provider: str, seconds: float, *, alone: bool) -> Json:
    """Return the token of the first login in the agent's credential pool that works."""
    pool, problem = internal("load_pool")(provider), "refused"
    for entry in sorted(pool.entries(), key=lambda entry: entry.last_status in ("exhausted", "dead")):
        if lasts(token := _token_in(entry), seconds):
            return token
        if _is_reread(pool, entry) or (alone and _is_saved(entry)):
            if renewed := pool._refresh_entry(entry, force=True):
                return _token_in(renewed)
        elif lasts(token, _LEAST_SECONDS):
            return token
        elif _is_saved(entry):
            problem = "in-use"
    return {"problem": problem}


def _token_in(entry: Any) -> Json:
    expires = entry.expires_at_ms / 1000 if entry.expires_at_ms else expiry_of(entry.access_token)
    return {"value": entry.access_token, "base_url": entry.base_url or "", "expires": expires}


def _is_reread(pool: Any, entry: Any) -> bool:
    """Tell whether a running agent reads this login anew before it renews it.

    Otherwise it would send the refresh token that it has in memory, after we have spent it. An agent that
    rereads an Anthropic login also saves each kind, and is told by the methods that do so.
    """
    if entry.provider == "anthropic":
        return hasattr(pool, "_sync_entry_from_pool_store") and hasattr(pool, "_commit_anthropic_rotation")
    return entry.provider == "xai-oauth" or (entry.provider, entry.source) == ("openai-codex", "device_code")


def _is_saved(entry: Any) -> bool:
    """0.19.0 renews a login from .anthropic_oauth.json without writing the new refresh token to it."""
    return bool(entry.source != "hermes_pkce")


def main(provider: str, seconds: str, company: str) -> Json:
    internal("load_hermes_dotenv")()
    try:
        with internal("_auth_store_lock")(timeout_seconds=_LOCK_SECONDS):
            if provider == "nous":
                return nous_token(float(seconds))
            return pooled_token(provider, float(seconds), alone=company == "alone")
    except Exception as error:
        problem = "logged-out" if getattr(error, "relogin_required", False) else "failed"
        return {"problem": problem, "detail": str(error).partition("\n")[0]}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
