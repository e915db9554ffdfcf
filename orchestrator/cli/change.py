"""`profile set`"""

import logging
from collections.abc import Iterable
from typing import Annotated

from typer import Option

from orchestrator.agent.providers import ModelChoice
from orchestrator.cli import options
from orchestrator.cli.asking import key_and_token
from orchestrator.cli.output import say, say_json
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.finding import Finding
from orchestrator.fleet.status import status_of
from orchestrator.health.summary import described
from orchestrator.profiles import active
from orchestrator.profiles.changes import Changes
from orchestrator.profiles.edit import set_profile
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

log = logging.getLogger(__name__)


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
    cpus: Annotated[float | None, Option(metavar="N", help="The limit on processor cores.")] = None,
    pids: Annotated[int | None, Option(metavar="N", help="The limit on processes and threads.")] = None,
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
    options.not_both({"--no-bot": no_bot, "--bot-token-stdin": bot_token_stdin})
    options.not_both({"--own-memory": own_memory, "--share-memory-with": share_memory_with})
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
        egress=None if egress is None else _egress(egress.lower()),
        services=None if services is None else options.words(services),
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
        from orchestrator.knowledge.checks import provider_findings

        _advise(changed, provider_findings(store, changed))
    if changes.model != ModelChoice():
        from orchestrator.relay.checks import profile_findings

        _advise(changed, profile_findings(store, changed))
    if as_json:
        say_json(described(store, changed, status_of(store, changed)))
    else:
        say(f"Changed '{name}'.{options.restart_hint(changed)}")


def _egress(text: str) -> str | tuple[str, ...]:
    return text if text in ("open", "none") else options.words(text)


def _advise(profile: Profile, findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.level != "ok":
            log.warning("%s", HermesError(f"'{profile.name}': {finding.what}", fix=finding.fix))
