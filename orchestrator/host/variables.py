"""Keeps the shell's variables that the supervisor needs, since a service inherits none.

Some are secrets. They go in a private file of the store, because every user can read a unit.
"""

import json
import logging
import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from orchestrator.errors import HermesError, command
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.files.schema import Model, load_json
from orchestrator.files.text import is_utf8, listed
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
SSH_AGENT = "SSH_AUTH_SOCK"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_ALWAYS = (
    *_PROXIES, *map(str.lower, _PROXIES), "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE", "KUBECONFIG", "XDG_CONFIG_HOME", "XDG_CACHE_HOME",
)  # fmt: skip
# By the scheme of the restic repository, so that no key is saved for a service that it does not use.
_BACKENDS = {
    "azure": ("AZURE_*",),
    "b2": ("B2_*",),
    "gs": ("GOOGLE_PROJECT_ID", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_ACCESS_TOKEN"),
    "rclone": ("RCLONE_*",),
    "s3": ("AWS_*", "MINIO_*"),
    "sftp": (SSH_AGENT,),
    "swift": ("OS_*", "ST_*"),
}


class _Saved(Model):
    format: Literal[1] = 1
    variables: dict[str, str]


def variables_file(store: Store) -> Path:
    return store.supervisor_dir / "variables.json"


def needed_variables(store: Store) -> dict[str, str]:
    """Return those of this process's variables that the supervisor would use, with the present settings."""
    patterns: tuple[str, ...] = _ALWAYS
    if repository := store.settings.snapshots.restic_repository:
        patterns += ("RESTIC_*", *_BACKENDS.get(repository.partition(":")[0], ()))
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns) and is_utf8(name + value)
    }


def saved_variables(store: Store) -> dict[str, str]:
    if not (path := variables_file(store)).exists():
        return {}
    return load_json(_Saved, path, f"Delete it, then run: {command('service install')}").variables


def save_variables(store: Store) -> None:
    """Add this shell's variables to the service's. Earlier ones stay, since another shell may lack them.

    It comes before a system unit's demand for root, as sudo drops the variables.
    """
    if store.root.exists() and store.root.stat().st_uid != os.getuid():
        if not variables_file(store).exists():
            log.warning(
                "the service gets no proxy settings or restic credentials from a shell under sudo.\n"
                "  If it needs some, run this as the store's owner: %s",
                command("service install --system"),
            )
        return
    saved = saved_variables(store) | needed_variables(store)
    make_private_folder(store.supervisor_dir)
    write_file(variables_file(store), json.dumps(_Saved(variables=saved).model_dump(), indent=2))
    if saved:
        log.info("The service gets %s from %s", listed(saved, 50), variables_file(store))
    if SSH_AGENT in saved:
        log.warning(
            "your SSH agent may end when you log out, and scheduled snapshots would then fail.\n"
            "  To be safe, give the repository's host a key without a passphrase in ~/.ssh/config."
        )


def load_service_variables(store: Store) -> None:
    """Give this process the variables that were saved for the service, unless it has them already."""
    try:
        for name, value in saved_variables(store).items():
            os.environ.setdefault(name, value)
    except (HermesError, OSError) as error:  # profiles must be watched even so
        log.warning("the service runs without its variables: %s", error)
