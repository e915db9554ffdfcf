"""`keys`"""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from orchestrator.agent.account import model_keys, same_url
from orchestrator.cli import options
from orchestrator.cli.asking import confirm, read_secrets
from orchestrator.cli.batch import each
from orchestrator.cli.output import note, say, say_json, say_table
from orchestrator.errors import command
from orchestrator.fleet import grants, lifecycle
from orchestrator.profiles.active import choose
from orchestrator.profiles.keyring import key_id, route_of
from orchestrator.profiles.store import Store
from orchestrator.relay import keys


def add(
    provider: Annotated[
        str, Argument(metavar="PROVIDER", help="openai, anthropic, openrouter, or any name with --base-url.")
    ],
    base_url: Annotated[str | None, Option(metavar="URL", help="Where the key is used.")] = None,
    stdin: Annotated[bool, Option("--stdin", help="Read the key from stdin. A terminal is asked.")] = False,
) -> None:
    """The key is read from stdin, never from an argument.

    Every profile whose model is there uses the relay from its next start. Several keys take turns.
    """
    store, provider = Store(), provider.lower()
    url = keys.address_for(provider, base_url)
    [secret] = read_secrets("API key")
    keys.add_keys(store, provider, url, [secret])
    account = [key for key in keys.list_keys(store) if same_url(key.base_url, url)]
    say(f"The relay has the key {key_id(secret)} for {url}.")
    if not account[0].used_by and store.names():
        note("warning: no profile has its model at that address, so none uses this key yet")
    for name in account[0].used_by:
        profile = store.profile(name)
        say(f"'{name}' uses it.{options.restart_hint(profile) if len(account) == 1 else ''}")
        if model_keys(profile.home):
            note(f"warning: '{name}' still holds a key of its own. Move it: {command(f'keys move {name}')}")
    keys.follow_keyring(store)


def list_keys(as_json: options.AsJson = False) -> None:
    """A key's id is a hash of it."""
    found = keys.list_keys(Store())
    if as_json:
        say_json([asdict(key) for key in found])
    elif not found:
        note(f"The relay has no key. Add one: {command('keys add PROVIDER')}")
    else:
        say_table(
            ("ID", "PROVIDER", "ADDRESS", "STATE", "USED BY", "ALSO HELD BY"),
            (
                (key.id, key.provider, key.base_url, key.state, *map(", ".join, (key.used_by, key.held_by)))
                for key in found
            ),
        )


def remove(
    key: Annotated[str, Argument(metavar="ID", help="A key's id, or a provider for all of its keys.")],
    yes: options.Yes = False,
) -> None:
    """It counts from the next call on. The key itself stays valid at its provider."""
    store = Store()
    doomed = keys.find_keys(store, key)
    ids = ", ".join(one.id for one in doomed)
    served = {name for one in keys.list_keys(store) if one not in doomed for name in one.used_by}
    if stranded := sorted({name for one in doomed for name in one.used_by} - served):
        note(f"warning: the relay will have no key for {', '.join(map(repr, stranded))}")
        note(f"  To give it another: {command('keys add PROVIDER')}")
    confirm(f"Remove {ids} from the relay? It keeps no copy.", yes=yes)
    keys.remove_keys(store, doomed)
    say(f"Removed {ids}.")
    if holders := sorted({name for one in doomed for name in one.held_by}):
        note(f"warning: these profiles still hold it themselves: {', '.join(holders)}")
    keys.follow_keyring(store)


def move(
    names: options.Names = None, everyone: options.Everyone = False, profile: options.Chosen = None
) -> int:
    """The keys of its main model leave .env, config.yaml and auth.json. Other secrets stay."""
    store = Store()
    chosen = options.selected(store, names, everyone, profile)
    done = dict(each(chosen, lambda name: keys.move_keys(store, name)))
    for name, secrets in done.items():
        moved = store.profile(name)
        if not secrets or not (route := route_of(store, moved.home)):
            say(f"'{name}' uses the relay already.")
            continue
        ids, url = ", ".join(map(key_id, secrets)), route.account.base_url
        say(f"Moved {ids} from '{name}' to the relay, for {url}.{options.restart_hint(moved)}")
        if copies := keys.copies_of(moved, secrets):
            note(f"warning: its agent can still read a copy in {moved.data_dir}: {', '.join(copies[:10])}")
    keys.follow_keyring(store)
    return int(len(done) < len(chosen))


def revoke(name: options.OptionalName = None, profile: options.Chosen = None) -> None:
    """The old key stops working at once. A running profile restarts with a new one."""
    store = Store()
    chosen = choose(store, name or profile)
    if not grants.revoke_profile(store, chosen.name):
        say(f"'{chosen.name}' has no stand-in key now. It gets a new one at each start.")
        return
    say(f"Revoked the stand-in key of '{chosen.name}'.")
    if chosen.wanted_marker.exists():
        lifecycle.up(store, chosen.name, restart=True)
