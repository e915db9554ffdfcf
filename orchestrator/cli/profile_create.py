"""The command `profile create`."""

from typing import Annotated

from typer import Argument, Option

from orchestrator.app import App
from orchestrator.cli import options
from orchestrator.cli.output import say, say_json
from orchestrator.cli.prompts import key_and_token, offer_secret
from orchestrator.errors import UsageError, command
from orchestrator.files.text import escaped
from orchestrator.gateways import Status, describe_profile
from orchestrator.profiles import Clone, ProfileSpec, template_names
from orchestrator.roster import create_profile, creation_report


def create(
    app: App,
    name: Annotated[str, Argument(metavar="NAME", help="The new profile's name.")],
    stray: Annotated[str | None, Argument(hidden=True)] = None,
    clone: Annotated[bool, Option("--clone", help="Copy a source's settings, SOUL.md and keys.")] = False,
    clone_all: Annotated[bool, Option("--clone-all", help="Copy its memory, history and files too.")] = False,
    clone_from: Annotated[
        str | None,
        Option(metavar="SRC", help="The source; implies --clone.", autocompletion=options.profile_names),
    ] = None,
    with_memory: Annotated[bool, Option("--with-memory", help="--clone, with the memory.")] = False,
    with_skills: Annotated[bool, Option("--with-skills", help="--clone, with the skills.")] = False,
    template: Annotated[
        str | None,
        Option(
            metavar="T",
            help="A bundled template or a folder; by default NAME's, or `default`.",
            autocompletion=template_names,
        ),
    ] = None,
    no_skills: Annotated[bool, Option("--no-skills", help="Leave the template's skills out.")] = False,
    no_alias: Annotated[
        bool, Option("--no-alias", help="Accepted from habit: no alias is ever made.")
    ] = False,
    description: options.Description = None,
    model: options.ModelName = None,
    provider: options.Provider = None,
    base_url: options.BaseUrl = None,
    api_key_stdin: options.ApiKeyStdin = False,
    key_in_profile: options.KeyInProfile = False,
    context_length: options.ContextLength = None,
    bot_token_stdin: options.BotTokenStdin = False,
    allowed_users: options.AllowedUsers = None,
    port: options.PortOption = None,
    timezone: options.Timezone = None,
    image: options.ImageName = None,
    agent_version: options.AgentVersion = None,
    profile: options.Chosen = None,
    as_json: options.AsJson = False,
) -> None:
    """A clone never gets its source's bot, logins, port or mounts.

    The source is the first of: --clone-from, the chosen profile, `default`, your own ~/.hermes,
    the oldest profile, the default template.
    """
    if stray is not None:
        source = f"--clone-from {stray if app.store.exists(stray) else 'SRC'}{' --clone-all' * clone_all}"
        fix = f"To clone another: {command(f'profile create {name} {source}')}"
        raise UsageError("a profile has one name", fix=fix)
    app.store.require_free_name(name)  # before the user is asked for a secret
    cloning = clone or clone_all or with_memory or with_skills or clone_from is not None
    api_key, bot_token = key_and_token(api_key_stdin, bot_token_stdin)
    if (model or provider or base_url) and not (api_key or cloning):
        api_key = offer_secret("API key")
    spec = ProfileSpec.given(
        template=template,
        model=model,
        provider=provider,
        base_url=base_url,
        api_key=api_key,
        context_length=context_length,
        relay=False if key_in_profile else None,
        bot_token=bot_token,
        allowed_users=allowed_users,
        port=port,
        timezone=timezone,
        description=description,
        image=options.chosen_image(image, agent_version),
    )
    how = Clone(
        source=clone_from or profile, everything=clone_all, with_memory=with_memory, with_skills=with_skills
    )
    created = create_profile(
        app.store, app.runtime, name, spec, clone=how if cloning else None, template_skills=not no_skills
    )
    if as_json:
        row = describe_profile(app.store, app.runtime, created.profile, Status("stopped"))
        say_json({**row, "source": created.source, "left_behind": vars(created.left_behind)})
    else:
        say("\n".join(map(escaped, creation_report(created, how))))
