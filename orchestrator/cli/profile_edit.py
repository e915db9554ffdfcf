"""The commands `profile set`, `describe`, `rename`, `delete`, `trash`, `undelete` and `purge`."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from orchestrator import units
from orchestrator.agent.providers import ModelChoice
from orchestrator.cli import options
from orchestrator.cli.output import say, say_json, say_table, say_there_is_no_profile, successes
from orchestrator.cli.prompts import confirm, key_and_token
from orchestrator.errors import command
from orchestrator.files.text import escaped
from orchestrator.gateways.status import describe_profile, describe_profiles, status_of
from orchestrator.machine import Machine
from orchestrator.operations import profile_edit
from orchestrator.operations.bulk_edit import set_all_profiles
from orchestrator.operations.profile_edit import DescribeRequest
from orchestrator.profiles.edit import Changes
from orchestrator.store.profile import Profile
from orchestrator.store.store import Store, choose_profile
from orchestrator.transfer.undelete import undelete_profile


def _trashed_names() -> list[str]:
    """List the deleted profiles, for shell completion."""
    return [item.name for item in profile_edit.list_trash(Store())]


def set_(
    machine: Machine,
    name: options.OptionalName = None,
    everyone: options.Everyone = False,
    model: options.ModelName = None,
    provider: options.Provider = None,
    base_url: options.BaseUrl = None,
    api_key_stdin: options.ApiKeyStdin = False,
    key_in_profile: options.KeyInProfile = False,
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
        str | None,
        Option(metavar="HOSTS", help="What it may reach outside: internet, open, none, or hosts: a,b."),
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
        str | None,
        Option(
            metavar="OTHER",
            help="Use that profile's identity at the memory provider.",
            autocompletion=options.profile_names,
        ),
    ] = None,
    own_memory: Annotated[
        bool, Option("--own-memory", help="Use an identity of its own at the memory provider.")
    ] = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> int:
    options.not_both({"a name": name, "--all": everyone})
    options.not_both({"--no-bot": no_bot, "--bot-token-stdin": bot_token_stdin})
    options.not_both({"--own-memory": own_memory, "--share-memory-with": share_memory_with})
    chosen = None if everyone else choose_profile(machine.store, name or profile)
    api_key, bot_token = key_and_token(api_key_stdin, bot_token_stdin)
    changes = Changes(
        model=ModelChoice(model, provider, base_url, api_key, context_length),
        key_in_profile=key_in_profile,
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
    if chosen is None:
        return _set_all(machine, changes, as_json)
    changed = profile_edit.set_profile(machine, chosen.name, changes)
    if as_json:
        say_json(describe_profile(machine, changed, status_of(machine, changed)))
    else:
        _say_changed(changed)
    return 0


def describe(
    machine: Machine,
    name: options.OptionalName = None,
    text: Annotated[str | None, Option("--text", metavar="TEXT", help="The new description.")] = None,
    auto: Annotated[bool, Option("--auto", help="Let the profile's model write one.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="With --auto: replace one that exists.")] = False,
    everyone: options.Everyone = False,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    selection = options.selection([name] if name else None, everyone, profile)
    request = DescribeRequest(selection=selection, text=text, auto=auto, overwrite=overwrite)
    described = profile_edit.update_descriptions(machine, request)
    descriptions = {one.name: one.config.description for one in described}
    if as_json:
        say_json(descriptions)
        return
    for described_name, description in descriptions.items():
        say(f"{f'{described_name}: ' if everyone else ''}{description or '(no description)'}")


def rename(
    machine: Machine,
    name: options.Name,
    new_name: Annotated[str, Argument(metavar="NEW", help="Its new name.")],
) -> None:
    """A running profile is started again under its new name."""
    profile_edit.rename_profile(machine, name, new_name)
    say(f"'{name}' is now '{new_name}'.")


def delete(machine: Machine, name: options.Name, yes: options.Yes = False) -> None:
    folder = profile_edit.delete_profile(machine, name, partial(confirm, yes=yes))
    say(f"Deleted '{name}'. Its data, keys included, is in {escaped(folder)}")
    say(f"  Bring it back: {command(f'profile undelete {name}')}")
    say(f"  Erase it:      {command(f'profile purge {name}')}")


def list_trash(machine: Machine, as_json: options.AsJson = False) -> None:
    items = profile_edit.list_trash(machine.store)
    if as_json:
        say_json(
            [{"name": item.name, "deleted": item.deleted.isoformat(), "path": item.folder} for item in items]
        )
    elif items:
        rows = ((item.name, units.local_time(item.deleted), item.folder) for item in items)
        say_table(("NAME", "DELETED", "FOLDER"), rows)
    else:
        say("The trash is empty.")


def undelete(
    machine: Machine,
    name: Annotated[str, Argument(metavar="NAME", help="A deleted profile.", autocompletion=_trashed_names)],
) -> None:
    profile, notes = undelete_profile(machine, name)
    for note in notes:
        say(note)
    say(f"'{name}' is back, on port {profile.config.port}. Start it: {command(f'up {name}')}")


def purge(
    machine: Machine,
    name: Annotated[
        str | None,
        Argument(metavar="NAME", help="By default the whole trash.", autocompletion=_trashed_names),
    ] = None,
    yes: options.Yes = False,
) -> None:
    erased = profile_edit.purge_trash(machine.store, name, partial(confirm, yes=yes))
    say(f"Erased {units.counted(len(erased), 'deleted profile')}.")


def _set_all(machine: Machine, changes: Changes, as_json: bool) -> int:
    failed: list[str] = []
    changed = [one for _, one in successes(set_all_profiles(machine, changes), failed)]
    if as_json:
        say_json(describe_profiles(machine, changed))
    elif changed or failed:
        for one in changed:
            _say_changed(one)
    else:
        say_there_is_no_profile()
    return 1 if failed else 0


def _say_changed(profile: Profile) -> None:
    say(f"Changed '{profile.name}'.{options.restart_hint(profile)}")


def _egress(text: str) -> str | tuple[str, ...]:
    return text if text in ("internet", "open", "none") else options.words(text)
