"""The area Fleet: the list of profiles, starting and stopping them, and making new ones."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import get_args
from urllib.parse import urlencode, urlsplit

from flask import Blueprint, render_template, request, url_for
from werkzeug.wrappers import Response

from orchestrator.control import start_profiles, stop_profiles
from orchestrator.errors import HermesError, UsageError
from orchestrator.gateways import BrowseRequest, FleetReader, Group
from orchestrator.profiles import Clone, ProfileSpec, template_names
from orchestrator.roster import create_profile, creation_report
from orchestrator.store import Selection
from orchestrator.web.console.actions import Action, Link, start_action
from orchestrator.web.console.context import current_runtime, current_store, kept

blueprint = Blueprint("fleet", __name__)

_KEPT_FIELDS = ("name", "description", "mode", "template", "source", "with_memory", "with_skills", "model")
"""The form's fields that may go into a URL. A key may not, nor a base URL, which can hold a password."""


@blueprint.get("/")
def index() -> str:
    asked = BrowseRequest(
        search=request.args.get("search", ""),
        group=next((one for one in get_args(Group) if one == request.args.get("group")), "all"),
        page=request.args.get("page", 1, type=int),
    )
    fleet = kept(FleetReader).page(current_store(), current_runtime(), asked)
    return render_template("fleet/index.html", fleet=fleet, asked=asked)


@blueprint.post("/profiles/<name>/<any(start, stop, restart):verb>")
def switch(name: str, verb: str) -> Response:
    selection = Selection((current_store().profile(name).name,))

    def work(action: Action) -> str:
        if verb == "stop":
            [outcome] = stop_profiles(current_store(), current_runtime(), selection)
        else:
            [outcome] = start_profiles(
                current_store(), current_runtime(), selection, restart=verb == "restart"
            )
        if outcome.error:
            raise outcome.error
        state, reason = outcome.profile["state"], outcome.profile["reason"]
        return f"'{name}' is {state}{f': {reason}' if reason else '.'}"

    return start_action(f"{verb.capitalize()} {name}", work, then=_page_of_the_button())


@blueprint.get("/new-profile")
def form() -> str:
    return _form(request.args)


@blueprint.post("/new-profile")
def create() -> Response | tuple[str, int]:
    try:
        name, spec, clone = _read_form(request.form)
    except HermesError as error:
        return _form(request.form, error), HTTPStatus.BAD_REQUEST

    def work(action: Action) -> str:
        try:
            created = create_profile(current_store(), current_runtime(), name, spec, clone=clone)
        except HermesError:
            harmless = {key: value for key, value in request.form.items() if key in _KEPT_FIELDS}
            action.link = Link("Back to the form", f"{url_for('.form')}?{urlencode(harmless)}")
            raise
        action.link = Link("Open it", url_for("profile.overview", name=name))
        return "\n".join(creation_report(created, clone or Clone()))

    return start_action(f"Create {name}", work)


def _form(values: Mapping[str, str], error: HermesError | None = None) -> str:
    names = current_store().names()
    return render_template(
        "fleet/new.html", given=values, error=error, names=names, templates=template_names()
    )


def _read_form(form: Mapping[str, str]) -> tuple[str, ProfileSpec, Clone | None]:
    """Read the form. The command also takes folders as templates and sources, which the console may not."""
    store, given = (
        current_store(),
        {key: value.strip() for key, value in form.items() if value.strip()},
    )
    store.require_free_name(name := given.get("name", ""))
    keys = {key: given.get(key) for key in ("model", "base_url", "api_key", "description")}
    if given.get("mode") in ("clone", "clone-all"):
        clone = Clone(
            source=store.profile(given.get("source", "")).name,
            everything=given["mode"] == "clone-all",
            with_memory="with_memory" in given,
            with_skills="with_skills" in given,
        )
        return name, ProfileSpec.given(**keys), clone
    if (template := given.get("template")) not in (None, *template_names()):
        raise UsageError("the console uses only bundled templates", fix="Choose one from the list.")
    return name, ProfileSpec.given(**keys, template=template), None


def _page_of_the_button() -> str:
    """Return the page that the request came from, with its search, if it is one of ours."""
    home, came_from = url_for(".index"), urlsplit(request.referrer or "")
    return came_from._replace(scheme="", netloc="").geturl() if came_from.path.startswith(home) else home
