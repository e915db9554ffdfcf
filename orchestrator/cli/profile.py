"""`profile use`, `describe`, `set` and `rename`"""

import logging
from typing import Annotated

from typer import Argument, Option

from orchestrator.agent.providers import ModelChoice
from orchestrator.cli import options
from orchestrator.cli.asking import key_and_token
from orchestrator.cli.listing import described
from orchestrator.cli.output import say, say_json
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.fleet.describe import ask_description
from orchestrator.fleet.retire import rename_profile
from orchestrator.fleet.status import status_of
from orchestrator.profiles import active
from orchestrator.profiles.changes import Changes
from orchestrator.profiles.edit import set_profile
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

log = logging.getLogger(__name__)


def use(name: options.Name) -> None:
    active.use(Store(), name)
    say(f"Commands now mean '{name}' unless they name another.")


def describe(
    name: options.OptionalName = None,
    text: Annotated[str | None, Option(help="The new description.")] = None,
    auto: Annotated[bool, Option("--auto", help="Let the profile's model write one.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="With --auto: replace one that exists.")] = False,
    everyone: options.Everyone = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    if text is not None and (auto or everyone):
        raise UsageError("--text goes with neither --auto nor --all", fix="Drop one option.")
    store = Store()
    descriptions = {}
    for one in map(store.profile, options.selected(store, [name] if name else None, everyone, profile)):
        wanted = ask_description(store, one) if auto and (overwrite or not one.record.description) else text
        changed = one if wanted is None else set_profile(store, one.name, Changes(description=wanted))
        descriptions[one.name] = changed.record.description
    if as_json:
        say_json(descriptions)
        return
    for described_name, description in descriptions.items():
        say(f"{f'{described_name}: ' if everyone else ''}{description or '(no description)'}")


def set_(
    name: options.OptionalName = None,
    model: options.ModelName = None,
    provider: options.Provider = None,
    base_url: options.BaseUrl = None,
    api_key_stdin: options.ApiKeyStdin = False,
    context_length: options.ContextLength = None,
    bot_token_stdin: options.BotTokenStdin = False,
    no_bot: Annotated[bool, Option("--no-bot", help="Remove the Telegram bot token.")] = False,
    allowed_users: options.AllowedUsers = None,
    port: options.PortOption = None,
    timezone: options.Timezone = None,
    description: options.Description = None,
    image: options.ImageName = None,
    memory: Annotated[str | None, Option(metavar="SIZE", help="The memory limit, such as 2g.")] = None,
    cpus: Annotated[float | None, Option(help="The limit on processor cores.")] = None,
    pids: Annotated[int | None, Option(help="The limit on processes and threads.")] = None,
    egress: Annotated[
        str | None, Option(metavar="HOSTS", help="What it may reach outside: open, none, or hosts: a,b.")
    ] = None,
    services: Annotated[
        str | None, Option(metavar="NAMES", help="Containers to join its network: a,b.")
    ] = None,
    snapshot_every: Annotated[
        str | None, Option(metavar="TIME", help="Its snapshot schedule: 6h, daily, weekly or off.")
    ] = None,
    nudge_interval: Annotated[
        int | None,
        Option(
            min=0,
            metavar="TURNS",
            help="Turns between reviews of its memory: 3-5 for small models, 5-10 for ordinary ones, "
            "10-15 for large contexts, 0 for never.",
        ),
    ] = None,
    memory_provider: Annotated[
        str | None, Option(metavar="P", help="Its one external memory, such as mem0 or holographic; or none.")
    ] = None,
    share_memory_with: Annotated[
        str | None, Option(metavar="OTHER", help="Use that profile's identity at the memory provider.")
    ] = None,
    own_memory: Annotated[
        bool, Option("--own-memory", help="Use an identity of its own at the memory provider.")
    ] = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    if no_bot and bot_token_stdin:
        raise UsageError("both --no-bot and --bot-token-stdin were given", fix="Drop one option.")
    if own_memory and share_memory_with:
        raise UsageError("both --own-memory and --share-memory-with were given", fix="Drop one option.")
    store = Store()
    name = active.choose(store, name or profile).name
    api_key, bot_token = key_and_token(api_key_stdin, bot_token_stdin)
    changes = Changes(
        model=ModelChoice(model, provider, base_url, api_key, context_length),
        bot_token="" if no_bot else bot_token,
        allowed_users=allowed_users,
        port=port,
        timezone=timezone,
        description=description,
        image=image,
        memory=memory,
        cpus=cpus,
        pids=pids,
        egress=egress if egress in (None, "open", "none") else _words(egress or ""),
        services=None if services is None else _words(services),
        snapshot_every=snapshot_every,
        nudge_interval=nudge_interval,
        memory_provider=memory_provider,
        share_memory_with=share_memory_with,
        own_memory=own_memory,
    )
    if changes == Changes():
        raise UsageError(
            "no change was asked for", fix=f"See what can be set: {command('profile set --help')}"
        )
    changed = set_profile(store, name, changes)
    if memory_provider or share_memory_with or own_memory:
        _advise_on_memory(store, changed)
    if as_json:
        say_json(described(store, changed, status_of(store, changed)))
    else:
        say(f"Changed '{name}'.{options.restart_hint(changed)}")


def rename(
    name: options.Name, new_name: Annotated[str, Argument(metavar="NEW", help="Its new name.")]
) -> None:
    """A running profile is started again under its new name."""
    rename_profile(Store(), name, new_name)
    say(f"'{name}' is now '{new_name}'.")


def _words(listed: str) -> tuple[str, ...]:
    return tuple(listed.replace(",", " ").split())


def _advise_on_memory(store: Store, profile: Profile) -> None:
    from orchestrator.knowledge.checks import provider_findings

    for finding in provider_findings(store, profile):
        if finding.level != "ok":
            log.warning("%s", HermesError(f"'{profile.name}': {finding.what}", fix=finding.fix))
