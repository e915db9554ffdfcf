"""Turns the values that a fleet file names into edits of a profile's draft. Nothing is written.

A file says how things should be, so only what differs is set, and a secret that is not at hand stays.
"""

from dataclasses import dataclass, replace

from orchestrator.agent import releases
from orchestrator.agent.account import OFFICIAL_URLS, endpoint_of, model_url, same_url
from orchestrator.agent.configfile import Key, lookup
from orchestrator.agent.providers import PROVIDERS, ModelChoice, with_model
from orchestrator.agent.registry import BUILT_IN
from orchestrator.agent.secondary import without_keys
from orchestrator.errors import UsageError, did_you_mean
from orchestrator.fleetfile.read import Problems
from orchestrator.fleetfile.secrets import Hidden, Resolver, concealed, references_in
from orchestrator.knowledge.vaults import with_vault_variables
from orchestrator.profiles.draft import Draft
from orchestrator.profiles.edit import MODEL_KEYS, STEPS, edited, with_key_settled
from orchestrator.profiles.spec import Reference, Values
from orchestrator.relay.keyring import Account, key_id
from orchestrator.relay.keys import AccountAddress

_MODEL = ("provider", "base_url", "model", "context_length")
_OTHERS = [name for names in STEPS if names != MODEL_KEYS for name in names]


@dataclass(frozen=True)
class Editor:
    """Applies a fleet file's values to one profile's draft. Each failure is recorded in `problems`."""

    name: str
    wanted: Values
    resolver: Resolver
    problems: Problems

    def edited(self, draft: Draft) -> Draft:
        before = draft
        for group in (*_MODEL, *_OTHERS):
            if changes := self._differing(draft, group):
                with self.problems.of(self.name, group):
                    draft = self._with_model(draft, changes) if group in _MODEL else _with(draft, changes)
        with self.problems.of(self.name, "api_key"):
            return self._with_key(before, draft)
        return draft

    def _differing(self, draft: Draft, group: str) -> Values:
        """Return the wanted values of this top-level key that the draft lacks, with secrets filled in."""
        changes = {}
        for key in (key for key in self.wanted if key[0] == group):
            present = draft.value(key)
            if self.wanted[key] == present is not None:
                continue
            with self.problems.of(self.name, *key):
                value = self._filled(self.wanted[key], _to_keep(draft, key, self.wanted[key]))
                if value != present or (value is None and any(one[:2] == key for one in draft.values)):
                    changes[key] = value
        return changes

    def _filled(self, value: object, present: object) -> object:
        if isinstance(value, list):
            return [self._filled(item, lookup(present, str(index))) for index, item in enumerate(value)]
        return self.resolver.value(value, present) if isinstance(value, Reference) else value

    def _with_model(self, draft: Draft, changes: Values) -> Draft:
        agent_config, fields = draft.agent_config, {key[0]: value for key, value in changes.items()}
        if "base_url" in fields and fields["base_url"] is None:
            gone: Values = {("model", "base_url"): None}
            if draft.values.get(("provider",)) == "custom":
                gone |= {("model", "provider"): None, ("model", "api_key"): None}
            agent_config = agent_config.edited({"CUSTOM_BASE_URL": None}, gone)
        elif fields.keys() & {"provider", "base_url"}:  # each means something else without the other
            url = self._filled(self.wanted.get(("base_url",)), draft.values.get(("base_url",)))
            fields = {"provider": self.wanted.get(("provider",)), "base_url": url}
        provider = fields.get("provider")
        if provider in OFFICIAL_URLS and _is_official(provider, fields["base_url"] or ""):
            provider = PROVIDERS[provider].agent_name  # with any other address, it is a custom one
            return _with_built_in(draft, provider, fields["base_url"])
        if provider is not None and provider not in PROVIDERS:
            if provider not in BUILT_IN:
                raise UsageError(
                    "there is no such provider", fix=did_you_mean(provider, [*PROVIDERS, *BUILT_IN])
                )
            return _with_built_in(draft, provider, fields["base_url"])
        return draft.with_agent(with_model(agent_config, ModelChoice(**fields)))

    def _with_key(self, before: Draft, draft: Draft) -> Draft:
        """Put the model's key where `relay` says: with those of all, in the profile, or else kept for it."""
        relay, reference = (
            self.wanted.get(("relay",), before.value(("relay",)) or None),
            self.wanted.get(("api_key",)),
        )
        url = self.wanted.get(("base_url",)) and model_url(draft.agent_config)
        draft = with_key_settled(before, draft, ModelChoice(base_url=url), in_profile=relay is False)
        key = draft.values.get(("api_key",))
        if reference:
            is_its_own = draft.own_keys or draft.holding.kept
            key = self.resolver.value(reference, key if relay or is_its_own else None)
            if not (key.isascii() and key.isprintable()) or " " in key:
                raise UsageError("the key should be one word, in ASCII")
        if relay:
            return _with_key_in_relay(draft, key)
        if relay is False and draft.value(("relay",)) and not reference:
            raise UsageError("with relay = false, it needs a key of its own")
        if reference and key not in (*draft.own_keys, *draft.holding.kept):
            choice = ModelChoice(api_key=key)
            with_key = draft.with_agent(with_model(draft.agent_config, choice))
            return with_key_settled(draft, with_key, choice, in_profile=relay is False)
        if ("api_key",) in self.wanted and not reference:
            draft = _without_kept_keys(draft)
            return draft.with_agent(without_keys(draft.agent_config)) if draft.own_keys else draft
        return draft


def _with(draft: Draft, changes: Values) -> Draft:
    # At its first start, a profile trades `latest` for the digest that it stood for.
    is_pinned = releases.is_official(draft.config.image) and "@" in draft.config.image
    if is_pinned and changes == {("image",): releases.official_image(releases.LATEST)}:
        return draft
    if changes == {("memory_provider",): "none"} and ("memory_provider",) not in draft.values:
        return draft
    if ("vault",) in changes:
        draft = draft.with_agent(with_vault_variables(draft.agent_config, changes["vault",]))
    return edited(draft, changes)


def _without_kept_keys(draft: Draft) -> Draft:
    if not (gone := set(map(key_id, draft.holding.kept))):
        return draft
    ids = tuple(one for one in draft.config.relay_keys if one not in gone)
    return draft.with_settings({"relay_keys": ids or None})


def _is_official(provider: str, url: str) -> bool:
    return same_url(url, OFFICIAL_URLS.get(provider, ""))


def _with_built_in(draft: Draft, provider: str, url: str | None) -> Draft:
    """Name one of the agent's own providers, with its address as the file gives it."""
    model = {"provider": provider, "base_url": url, "api_key": None, "api_mode": None}
    config: Values = {("model", key): value for key, value in model.items()}
    return draft.with_agent(draft.agent_config.edited(config=config))


def _to_keep(draft: Draft, key: Key, wanted: object) -> object:
    """Return the present value, which a reference keeps while its secret is not at hand.

    In a list, only its place tells which item a reference stands for. So a list that changes offers only
    its secrets, and only those before the first change. One that gains or loses a secret offers none.
    """
    present = draft.value(key)
    if not (isinstance(wanted, list) and isinstance(present, list)):
        return present
    same = [isinstance(new, Reference) or new == old for new, old in zip(wanted, present, strict=False)]
    if all(same) and len(wanted) == len(present):
        return present
    secrets = {
        index: item.value
        for index, item in enumerate(concealed(draft, key, present))
        if isinstance(item, Hidden) and item.value not in wanted
    }
    if len(secrets) != len(references_in(wanted)):
        return None
    return [secrets.get(index) for index in range([*same, False].index(False))]


def _with_key_in_relay(draft: Draft, key: str | None) -> Draft:
    """Move the profile's keys as `keys move` does. A key that it does not have replaces its first."""
    if key is None:
        raise UsageError("the relay has no key for this model", fix='Give one: api_key = { env = "NAME" }')
    draft = _without_kept_keys(draft)
    account = draft.route.account if draft.route else _new_account(draft)
    grown = account.with_keys(draft.own_keys if key in draft.own_keys else draft.own_keys[1:])
    if key not in (*draft.own_keys, *draft.relay_keys):
        grown = grown.with_keys([key], first=True)
    if grown != account:
        others = (one for one in draft.keyring.accounts if one != account)
        draft = replace(draft, keyring=draft.keyring.model_copy(update={"accounts": (*others, grown)}))
    return draft.with_agent(without_keys(draft.agent_config)) if draft.own_keys else draft


def _new_account(draft: Draft) -> Account:
    if not (endpoint := endpoint_of(draft.agent_config)) or not endpoint.url:
        raise UsageError("the relay needs the model's address", fix="Give provider or base_url.")
    AccountAddress.parse("custom", endpoint.url)
    return Account.at(endpoint)
