"""Opens the status page, and keeps its address and the time of its last visit.

The token is in the path, since a cookie would also be sent to every agent's port on this host.
"""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from orchestrator.digest import short_digest
from orchestrator.errors import Conflict, HermesError
from orchestrator.files.atomic import make_private_folder, write_file
from orchestrator.host.supervision import ensure_supervisor, log_file
from orchestrator.profiles.claims import port_listener
from orchestrator.runtime import Runtime
from orchestrator.store.store import Store

_LINGER_SECONDS = 900
_START_SECONDS = 60


@dataclass(frozen=True)
class Address:
    port: int
    token: str

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/{self.token}/"

    @property
    def metrics_token(self) -> str:
        """A token for the metrics alone, so that a Prometheus configuration cannot open the page."""
        return short_digest(f"metrics {self.token}", 32)

    @property
    def metrics_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/{self.metrics_token}/metrics"


def open_page(store: Store, runtime: Runtime) -> Address:
    """Return the status page's address once it answers. Start the supervisor, which serves it, if needed."""
    port = store.settings.supervisor.page_port
    if port and (listener := port_listener(port)) and not is_served(runtime, port):
        raise Conflict(
            f"the status page cannot have port {port}, which is in use by {listener}",
            fix=f"Choose another [supervisor] page_port in {store.settings_file}",
        )
    note_visit(store)
    ensure_supervisor(store, runtime)
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        address = load_address(store)
        if address and port in (None, address.port) and is_served(runtime, address.port):
            return address
        time.sleep(0.1)
    raise HermesError("the status page does not answer", fix=f"The cause is in {log_file(store)}")


def load_address(store: Store) -> Address | None:
    """Return the saved address, or None if there is none or it cannot be read."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(_file(store).read_bytes())
        return Address(int(saved["port"]), str(saved["token"]))
    return None


def save_address(store: Store, address: Address) -> None:
    make_private_folder(_file(store).parent)
    write_file(_file(store), json.dumps({"format": 1, **asdict(address)}))


def note_visit(store: Store) -> None:
    """Save the time of a visit, for `has_visitors`."""
    with suppress(OSError):
        (make_private_folder(_file(store).parent) / "visited").touch(0o600)


def has_visitors(store: Store) -> bool:
    """Return whether the page was visited lately. That keeps the supervisor alive with no profile up."""
    with suppress(FileNotFoundError):
        return time.time() - _file(store).with_name("visited").stat().st_mtime < _LINGER_SECONDS
    return False


def is_served(runtime: Runtime, port: int) -> bool:
    """Return whether this store's page answers on a port.

    The token is not sent, since another program may have the port by now.
    """
    connection = HTTPConnection("127.0.0.1", port, timeout=2)
    try:
        connection.request("HEAD", "/")
        return connection.getresponse().getheader("Server", "").strip() == server_name(runtime)
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def server_name(runtime: Runtime) -> str:
    """Return the Server header by which this store's page is recognised."""
    return f"hermesctl/{runtime.id}"


def _file(store: Store) -> Path:
    return store.supervisor_dir / "page.json"
