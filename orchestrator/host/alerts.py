"""Sends alerts. Each waits in an outbox on disk until it is delivered, since an outage hits alerts too."""

import json
import logging
import time
from pathlib import Path
from urllib.parse import urlsplit

import apprise
import requests

from orchestrator.digest import short_digest
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.store.store import Store

log = logging.getLogger(__name__)
logging.getLogger("apprise").disabled = True  # its log quotes addresses
_KEEP_SECONDS = 86400
_MAX_BODY = 1500


def post_alert(store: Store, title: str, body: str, *, good: bool) -> None:
    """Put an alert in the outbox for each alert URL, its body cut to _MAX_BODY. `good` marks a recovery."""
    for url in store.settings.supervisor.alerts:
        alert = {"format": 1, "title": title, "body": body[:_MAX_BODY], "good": good}
        folder = make_private_folder(_outbox(store))
        write_file(folder / f"{time.time_ns()}-{_digest(url)}.json", json.dumps(alert))


def deliver_outbox(store: Store) -> bool:
    """Send the waiting alerts, in order for each address. Return False if a send failed.

    An alert is dropped if it is too old, or if its address has been removed.
    """
    urls = {_digest(url): url for url in store.settings.supervisor.alerts}
    with store.lock("outbox"):  # a run's worker sends too
        return _deliver(waiting_alerts(store), urls)


def _deliver(waiting: list[Path], urls: dict[str, str]) -> bool:
    failing: set[str] = set()
    for path in waiting:
        url = urls.get(path.stem.partition("-")[2])
        if url is None or time.time() - path.stat().st_mtime > _KEEP_SECONDS:
            path.unlink()
        elif url not in failing and (alert := _load(path)):
            title, body, good = alert
            if send_alert_now(url, title, body, good=good):
                path.unlink()
            else:
                failing.add(url)
    return not failing


def waiting_alerts(store: Store) -> list[Path]:
    """Return the files in the outbox, oldest first."""
    return sorted(_outbox(store).glob("*.json"))


def send_alert_now(url: str, title: str, body: str, *, good: bool) -> bool:
    """Send one alert now, bypassing the outbox. Return whether the address accepted it."""
    kind = apprise.NotifyType.SUCCESS if good else apprise.NotifyType.FAILURE
    notifier = apprise.Apprise()
    return bool(notifier.add(url)) and bool(
        notifier.notify(body, title, notify_type=kind, body_format=apprise.NotifyFormat.TEXT)
    )


def is_understood(url: str) -> bool:
    """Return whether apprise can send to this URL."""
    return bool(apprise.Apprise().add(url))


def label(url: str) -> str:
    """Return the part of an address that may be shown: its scheme. The rest is a password."""
    try:
        return f"{urlsplit(url).scheme}://..." if "://" in url else "..."
    except ValueError:
        return "..."


def ping_switch(url: str) -> bool:
    """Fetch the URL of a dead man's switch, and return whether it accepted the request."""
    try:
        with requests.get(url, timeout=10, stream=True) as reply:
            return reply.ok
    except (requests.RequestException, ValueError):
        return False


def _load(path: Path) -> tuple[str, str, bool] | None:
    """Return an alert's title, body and kind. Drop a damaged one, or it would block all that follow."""
    try:
        alert = json.loads(path.read_bytes())
        return alert["title"], alert["body"], alert["good"]
    except (ValueError, KeyError, TypeError):
        log.warning("the alert %s is damaged, and was dropped", path.name)
        path.unlink()
        return None


def _outbox(store: Store) -> Path:
    return store.supervisor_dir / "outbox"


def _digest(url: str) -> str:
    """Return a hash of an address, for file names. The address itself is a password."""
    return short_digest(url, 12)
