"""Works out what a profile will be once it has the values that a fleet file names. Nothing is written.

Each step takes a state and returns the next, and leaves alone whatever already has its value.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.agent import cron, releases
from orchestrator.agent.account import OFFICIAL_URLS, endpoint_of, model_url, same_url
from orchestrator.agent.configfile import Key, lookup, with_changes
from orchestrator.agent.providers import PROVIDERS, ModelChoice
from orchestrator.agent.registry import BUILT_IN
from orchestrator.agent.secondary import without_keys
from orchestrator.errors import UsageError, did_you_mean
from orchestrator.fleetfile.read import Problems, Values
from orchestrator.fleetfile.secrets import Hidden, Reference, Resolver, references_in
from orchestrator.fleetfile.state import CONFIG_KEYS, State
from orchestrator.knowledge.vaults import with_vault_variables
from orchestrator.profiles.edit import Changes
from orchestrator.relay.keyring import Account, key_id
from orchestrator.relay.keys import AccountAddress
from orchestrator.relay.own_keys import settled
from orchestrator.store.profile import ProfileConfig

_AS_FLAGS = ("bot_token", "allowed_users", "timezone", "nudge_interval", "memory_provider", "port")


@dataclass(frozen=True)
class Editor:
    """Applies a fleet file's values to one profile's state. Each failure is recorded in `problems`."""

    name: str
    wanted: Values
    resolver: Resolver
    problems: Problems
    has_relay: bool
    """False on a cluster, where a profile holds its own key."""

    def edited(self, state: State) -> State:
        steps: dict[str, Callable[[State, Values], State]] = {
            **dict.fromkeys(("provider", "base_url", "model", "context_length"), self._with_model),
            **dict.fromkeys(_AS_FLAGS, _with_flag),
            "vault": _with_mounts,
            "mounts": _with_mounts,
            "env": _with_variables,
            "mcp_servers": _with_mcp_servers,
            "jobs": _with_jobs,
            "soul": lambda state, changes: replace(state, soul=changes["soul",]),
        }
        before = state
        for group, step in steps.items():
            if changes := self._differing(state, group):
                with self.problems.at("profiles", self.name, group):
                    state = step(state, changes)
        with self.problems.at("profiles", self.name, "api_key"):
            state = self._with_key(before, state)
        return _with_config(state, self._differing(state, *CONFIG_KEYS))

    def _differing(self, state: State, *groups: str) -> Values:
        """Return the wanted values of these top-level keys that the state lacks, with secrets filled in."""
        changes = {}
        for key in (key for key in self.wanted if key[0] in groups):
            present = state.value(key)
            if self.wanted[key] == present is not None:
                continue
            with self.problems.at("profiles", self.name, *key):
                value = self._filled(self.wanted[key], _to_keep(state, key, self.wanted[key]))
                if value != present or (value is None and any(one[:2] == key for one in state.values)):
                    changes[key] = value
        return changes

    def _filled(self, value: object, present: object) -> object:
        if isinstance(value, list):
            return [self._filled(item, lookup(present, str(index))) for index, item in enumerate(value)]
        return self.resolver.value(value, present) if isinstance(value, Reference) else value

    def _with_model(self, state: State, changes: Values) -> State:
        agent_config, fields = state.agent_config, {key[0]: value for key, value in changes.items()}
        if "base_url" in fields and fields["base_url"] is None:
            gone: Values = {("model", "base_url"): None}
            if state.values.get(("provider",)) == "custom":
                gone |= {("model", "provider"): None, ("model", "api_key"): None}
            agent_config = agent_config.edited({"CUSTOM_BASE_URL": None}, gone)
        elif fields.keys() & {"provider", "base_url"}:  # each means something else without the other
            url = self._filled(self.wanted.get(("base_url",)), state.values.get(("base_url",)))
            fields = {"provider": self.wanted.get(("provider",)), "base_url": url}
        provider = fields.get("provider")
        if provider in OFFICIAL_URLS and _is_official(provider, fields["base_url"] or ""):
            provider = PROVIDERS[provider].agent_name  # with any other address, it is a custom one
            return _with_built_in(state, provider, fields["base_url"])
        if provider is not None and provider not in PROVIDERS:
            if provider not in BUILT_IN:
                raise UsageError(
                    "there is no such provider", fix=did_you_mean(provider, [*PROVIDERS, *BUILT_IN])
                )
            return _with_built_in(state, provider, fields["base_url"])
        return replace(state, agent_config=Changes(model=ModelChoice(**fields)).applied_to(agent_config))

    def _with_key(self, before: State, state: State) -> State:
        """Put the model's key where `relay` says: with those of all, in the profile, or else kept for it."""
        relay, reference = (
            self.wanted.get(("relay",), before.value(("relay",)) or None),
            self.wanted.get(("api_key",)),
        )
        url = self.wanted.get(("base_url",)) and model_url(state.agent_config)
        state = self._settled(before, state, ModelChoice(base_url=url), in_profile=relay is False)
        key = state.values.get(("api_key",))
        if reference:
            is_its_own = state.own_keys or state.holding.kept
            key = self.resolver.value(reference, key if relay or is_its_own else None)
            if not (key.isascii() and key.isprintable()) or " " in key:
                raise UsageError("the key should be one word, in ASCII")
        if relay:
            return _with_key_in_relay(state, key)
        if relay is False and state.value(("relay",)) and not reference:
            raise UsageError("with relay = false, it needs a key of its own")
        if reference and key not in (*state.own_keys, *state.holding.kept):
            choice = ModelChoice(api_key=key)
            edited = replace(state, agent_config=Changes(model=choice).applied_to(state.agent_config))
            return self._settled(state, edited, choice, in_profile=relay is False)
        if ("api_key",) in self.wanted and not reference:
            state = _without_kept_keys(state)
            return replace(state, agent_config=without_keys(state.agent_config)) if state.own_keys else state
        return state

    def _settled(self, before: State, state: State, choice: ModelChoice, *, in_profile: bool) -> State:
        holding = before.holding._replace(config=state.config)
        in_profile = in_profile or not self.has_relay
        return replace(state, **settled(holding, state.agent_config, choice, in_profile=in_profile)._asdict())


def _without_kept_keys(state: State) -> State:
    if not (gone := set(map(key_id, state.holding.kept))):
        return state
    ids = tuple(one for one in state.config.relay_keys if one not in gone)
    return replace(state, config=state.config.model_copy(update={"relay_keys": ids}))


def _is_official(provider: str, url: str) -> bool:
    return same_url(url, OFFICIAL_URLS.get(provider, ""))


def _with_built_in(state: State, provider: str, url: str | None) -> State:
    """Name one of the agent's own providers, with its address as the file gives it."""
    model = {"provider": provider, "base_url": url, "api_key": None, "api_mode": None}
    config: Values = {("model", key): value for key, value in model.items()}
    return replace(state, agent_config=state.agent_config.edited(config=config))


def _to_keep(state: State, key: Key, wanted: object) -> object:
    """Return the present value, which a reference keeps while its secret is not at hand.

    In a list, only its place tells which item a reference stands for. So a list that changes offers only
    its secrets, and only those before the first change. One that gains or loses a secret offers none.
    """
    present = state.value(key)
    if not (isinstance(wanted, list) and isinstance(present, list)):
        return present
    same = [isinstance(new, Reference) or new == old for new, old in zip(wanted, present, strict=False)]
    if all(same) and len(wanted) == len(present):
        return present
    secrets = {
        index: item.value
        for index, item in enumerate(state.concealed(key, present))
        if isinstance(item, Hidden) and item.value not in wanted
    }
    if len(secrets) != len(references_in(wanted)):
        return None
    return [secrets.get(index) for index in range([*same, False].index(False))]


def _with_key_in_relay(state: State, key: str | None) -> State:
    """Move the profile's keys as `keys move` does. A key that it does not have replaces its first."""
    if key is None:
        raise UsageError("the relay has no key for this model", fix='Give one: api_key = { env = "NAME" }')
    state = _without_kept_keys(state)
    account = state.route.account if state.route else _new_account(state)
    grown = account.with_keys(state.own_keys if key in state.own_keys else state.own_keys[1:])
    if key not in (*state.own_keys, *state.relay_keys):
        grown = grown.with_keys([key], first=True)
    if grown != account:
        others = (one for one in state.keyring.accounts if one != account)
        state = replace(state, keyring=state.keyring.model_copy(update={"accounts": (*others, grown)}))
    return replace(state, agent_config=without_keys(state.agent_config)) if state.own_keys else state


def _new_account(state: State) -> Account:
    if not (endpoint := endpoint_of(state.agent_config)) or not endpoint.url:
        raise UsageError("the relay needs the model's address", fix="Give provider or base_url.")
    AccountAddress.parse("custom", endpoint.url)
    return Account.at(endpoint)


def _with_flag(state: State, changes: Values) -> State:
    """Make a change as `profile set` does."""
    [((name,), value)] = changes.items()
    fields: dict[str, Any] = {name: "" if value is None else value}
    if name == "allowed_users":
        fields = {name: ",".join(map(str, value))}
    elif name == "memory_provider" and value == "none" and (name,) not in state.values:
        return state
    return replace(state, agent_config=Changes(**fields).applied_to(state.agent_config))


def _with_mounts(state: State, changes: Values) -> State:
    values = state.values | changes
    vault = values.get(("vault",))
    config = state.config.model_copy(update={"mounts": (*values["mounts",], *filter(None, [vault]))})
    if ("vault",) in changes:
        state = replace(state, agent_config=with_vault_variables(state.agent_config, vault))
    return replace(state, config=config)


def _with_variables(state: State, changes: Values) -> State:
    variables = {key[1]: value for key, value in changes.items()}
    return replace(state, agent_config=state.agent_config.edited(variables).checked())


def _with_mcp_servers(state: State, changes: Values) -> State:
    replaced = {"url": ("command", "args"), "command": ("url",)}  # a server is either local or remote
    gone: dict[Key, object] = {
        (*key[:2], other): None for key in changes if len(key) == 3 for other in replaced.get(key[2], ())
    }
    state = replace(state, agent_config=state.agent_config.edited(config=gone | changes))
    for server in {key[:2] for key, value in changes.items() if value is not None}:
        if ((*server, "command") in state.values) == ((*server, "url") in state.values):
            raise UsageError(f"{server[1]!r} needs either a command or a url")
    return state


def _with_jobs(state: State, changes: Values) -> State:
    jobs = state.jobs
    for name in dict.fromkeys(key[1] for key in changes):
        fields = {key[2]: value for key, value in changes.items() if key[1] == name and len(key) == 3}
        jobs = cron.with_job(jobs, name, fields or None)
    return replace(state, jobs=jobs)


def _with_config(state: State, changes: Values) -> State:
    # At its first start, a profile trades `latest` for the digest that it stood for.
    is_pinned = releases.is_official(state.config.image) and "@" in state.config.image
    if is_pinned and changes.get(("image",)) == releases.official_image(releases.LATEST):
        del changes["image",]
    if not changes:
        return state
    return replace(
        state, config=ProfileConfig.model_validate(with_changes(state.config.model_dump(), changes))
    )
