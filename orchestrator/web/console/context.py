"""What every view works with: the app, the folders that the user named, and the masking of secrets."""

from pathlib import Path
from typing import TypeVar

from flask import current_app, g

from orchestrator.app import App
from orchestrator.host import load_allowed
from orchestrator.relay import RedactorCache
from orchestrator.runtime import Runtime
from orchestrator.store import Store

T = TypeVar("T")


def this_app() -> App:
    """Return the app of this request or action. Its settings are read anew for each."""
    if "app" not in g:
        g.app = current_app.extensions["app"].reopened()
    app: App = g.app
    return app


def current_store() -> Store:
    return this_app().store


def current_runtime() -> Runtime:
    return this_app().runtime


def kept(kind: type[T]) -> T:
    """Return this console's one instance of a class, such as a cache."""
    if kind.__qualname__ not in current_app.extensions:
        current_app.extensions.setdefault(kind.__qualname__, kind())
    instance: T = current_app.extensions[kind.__qualname__]
    return instance


def named_folders() -> list[Path]:
    """Return the folders that were given to `hermes console`, resolved, the latest first."""
    return [Path(folder) for folder in load_allowed(current_store()).folders]


def redact(text: str) -> str:
    """Mask every secret of the store.

    Templates do this to each value that they print. Call it yourself before text is cut or turned into
    `Markup`, since a secret is no longer recognised after that.
    """
    if "redactor" not in g:
        g.redactor = kept(RedactorCache).redactor(current_store())
    masked: str = g.redactor(text)
    return masked
