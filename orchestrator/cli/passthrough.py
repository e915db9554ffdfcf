"""Runs any command that is not ours in the profile's container, with hints for typos and old habits."""

import sys
from collections.abc import Collection
from difflib import get_close_matches

from orchestrator.agent import AGENT_COMMANDS
from orchestrator.app import App
from orchestrator.cli.catalog import COMMANDS
from orchestrator.cli.dispatch import dispatch, load
from orchestrator.cli.output import note
from orchestrator.cli.terminal import KILLED, run_on_terminal
from orchestrator.errors import HermesError, UsageError, command
from orchestrator.images import agent_command
from orchestrator.store import Profile, Store, choose_profile

_OURS = {"agent", *(name.split()[0] for name in COMMANDS)}
_ALL = "--all"
_SYNONYMS = {"start": "up", "stop": "down", "list": "profile list", "ls": "profile list"}
_WRONG_USAGE = 2
_ALLOW_DOWNGRADE = "--allow-downgrade"


def pass_through(app: App, name: str | None, arguments: list[str]) -> int:
    """Run the agent in the profile's container, on the user's terminal. Return its exit code.

    A stopped profile gets a temporary container. `update`, `gateway run` and a bare `backup` are refused.
    """
    if name is None and not arguments and not app.store.names():
        return dispatch(["--help"], app)
    if arguments[:1] == ["update"]:
        raise _update_advice(name)
    allow_downgrade = _ALLOW_DOWNGRADE in arguments
    arguments = [one for one in arguments if one != _ALLOW_DOWNGRADE]
    profile = _default_profile(app.store, arguments) if name is None else app.store.profile(name)
    arguments = arguments[1:] if (is_for_agent := arguments[:1] == ["agent"]) else arguments
    _refuse_if_harmful(arguments, profile.name)
    if not is_for_agent and (hint := _suggest_command(arguments, app.store.names())):
        _require_agents_command(app, profile, arguments[0], hint)
    words = agent_command(*arguments)
    if gateway := app.runtime.running_gateway(profile):
        code = run_on_terminal(app.runtime.engine, gateway, words)
    else:
        code = load("interactive.run_in")(app, profile, words, allow_downgrade=allow_downgrade)
    if hint := _hint(app.store, profile.name, arguments, code):
        sys.stdout.flush()
        note(hint)
    return code


def _hint(store: Store, profile: str, arguments: list[str], exit_code: int) -> str:
    if exit_code == _WRONG_USAGE:
        return _misplaced_profile(arguments, store.names())
    if exit_code == KILLED:
        return (
            f"It was killed: '{profile}' was stopped or restarted, or ran out of memory.\n"
            f"A chat goes on with: {command(f'-p {profile} chat --continue')}"
        )
    return _corrected_advice(arguments, profile)


def _default_profile(store: Store, arguments: list[str]) -> Profile:
    """Return the active profile. If there is none, suspect a typo before anything else."""
    try:
        return choose_profile(store)
    except HermesError as error:
        if hint := _suggest_command(arguments, store.names()):
            raise UsageError(f"there is no command {arguments[0][:80]!r}", fix=hint) from None
        if hint := _misplaced_profile(arguments, store.names()):
            raise UsageError(error.what, fix=hint) from None
        raise


def _require_agents_command(app: App, profile: Profile, word: str, hint: str) -> None:
    """Refuse a word that looks like a typo, unless a plugin or a later release has made it a command."""
    if not load("interactive.has_command")(app, profile, word):
        raise UsageError(f"there is no command {word[:80]!r}", fix=hint)


def _suggest_command(arguments: list[str], profiles: Collection[str]) -> str:
    """Suggest what an unknown command may have meant. Return "" if nothing is close."""
    word, *rest = arguments or ["-"]
    if word.startswith("-") or word in (*_OURS, *AGENT_COMMANDS):
        return ""
    if word in profiles:
        return _did_you_mean("-p", word, *rest[:1] or ["chat"])
    close = get_close_matches(word, [*_OURS, *AGENT_COMMANDS], n=1, cutoff=0.75)
    meant = _SYNONYMS.get(word) or next(iter(close), None)
    return _did_you_mean(meant) if meant else ""


def _misplaced_profile(arguments: list[str], profiles: Collection[str]) -> str:
    """Suggest `-p coder chat` for `chat coder`."""
    match arguments:
        case [word, name, *_] if word in AGENT_COMMANDS and name in profiles:
            return _did_you_mean("-p", name, word)
    return ""


def _refuse_if_harmful(arguments: list[str], profile: str) -> None:
    """Refuse a second gateway, and a backup that would be lost with the container."""
    if {"-h", "--help", "-z", "--oneshot"} & set(arguments):
        return
    if [word for word in arguments if not word.startswith("-")][:2] in (["gateway"], ["gateway", "run"]):
        raise HermesError(
            "the gateway is started by `up`",
            "A second one would share the first one's data directory and bot.",
            f"Use: {command(f'up {profile}')}",
        )
    if arguments == ["backup"]:
        raise HermesError(
            "the agent would write its backup inside the container, where it is lost at the next stop",
            fix=f"Use: {command(f'snapshot create {profile}')}\n"
            f"Or, for its own zip file: {command(f'-p {profile} backup -o /workspace/backup.zip')}",
        )


def _update_advice(profile: str | None) -> HermesError:
    return HermesError(
        "an agent is updated by changing its profile's image",
        "The image is checked first, and a failed upgrade is rolled back.",
        f"Use: {command(f'profile upgrade {profile or _ALL} --agent-version latest')}",
    )


def _corrected_advice(arguments: list[str], profile: str) -> str:
    """Return a correction for a command whose own advice does not hold in our containers."""
    match arguments:
        case ["update", *_]:
            return f"Here, use: {command(f'profile upgrade {profile} --agent-version latest')}"
        case ["tools", "enable", *names] if "delegation" in names:
            return (
                "That toolset stays off here. The agent delegates with start_tasks, under the machine's cap."
            )
        case ["uninstall", *_]:
            return f"Here, use: {command(f'profile delete {profile}')}"
        case ["backup" | "import", *_]:
            return (
                "Those paths are the container's. Only /data and /workspace are on this machine: "
                + command(f"profile show {profile}")
            )
    return ""


def _did_you_mean(*words: str) -> str:
    return f"Did you mean: {command(' '.join(words))}"
