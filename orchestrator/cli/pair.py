"""`pair`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.asking import confirm
from orchestrator.cli.budget import ForARun, amount
from orchestrator.cli.output import note
from orchestrator.cli.progress import execute
from orchestrator.cli.run_report import say_run
from orchestrator.errors import HermesError, command
from orchestrator.files.schema import validate
from orchestrator.profiles.create import create_for_role
from orchestrator.profiles.store import Store
from orchestrator.subagents import running
from orchestrator.subagents.pair import MAX_ROUNDS, pair_plan
from orchestrator.subagents.task import Options, Pairing


def pair(
    goal: Annotated[str, Argument(metavar="GOAL", help="What is to be done, written out.")],
    repo: Annotated[Path, Option(metavar="DIR", help="The project. It does not change until `runs apply`.")],
    coder: Annotated[str, Option(metavar="P", help="The profile that writes.")] = "coder",
    reviewer: Annotated[str, Option(metavar="P", help="The profile that reviews.")] = "reviewer",
    rounds: Annotated[
        int, Option(min=1, max=MAX_ROUNDS, metavar="N", help=f"The most rounds, up to {MAX_ROUNDS}.")
    ] = 3,
    check: Annotated[str | None, Option(metavar="CMD", help="Must exit 0 on the result.")] = None,
    context: Annotated[str, Option(metavar="TEXT", help="Background for both sides.")] = "",
    setup: Annotated[
        str | None, Option(metavar="CMD", help="Installs the project's dependencies, once.")
    ] = None,
    image: Annotated[
        str | None, Option("--image", metavar="IMAGE", help="An image with the project's tools.")
    ] = None,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="The deadline of each step, such as 15m.")
    ] = None,
    max_turns: Annotated[
        int | None, Option(min=1, metavar="N", help="The most model calls in a step.")
    ] = None,
    budget: ForARun = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
) -> int:
    """Each side works as its own profile. The exit code is 0 only when the work is approved."""
    store = Store()
    asked = {"setup": setup, "image": image, "timeout": timeout, "max_turns": max_turns}
    pairing = Pairing(coder=coder, reviewer=reviewer, rounds=rounds)
    plan = pair_plan(goal, repo, pairing, validate(Options, asked, "the request"), context, check)
    plan = plan.model_copy(update={"budget": amount("--budget", budget)})
    for role, name, partner in (("coder", coder, reviewer), ("reviewer", reviewer, coder)):
        if name == role and not store.exists(name):
            _offer(store, role, partner, yes)
    run = running.prepare(store, running.settle(store, plan))
    execute(store, run)
    return say_run(run, as_json)


def _offer(store: Store, role: str, partner: str, yes: bool) -> None:
    try:
        confirm(f"There is no profile '{role}'. Make it from the {role} template?", yes=yes)
    except HermesError:
        raise HermesError(
            f"there is no profile named '{role}'",
            fix=f"Add --yes, name another with --{role}, or: {command(f'profile create {role}')}",
        ) from None
    note(f"Created '{role}' from {create_for_role(store, role, partner).source}.")
