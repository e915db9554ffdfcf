"""Serves the status page and the metrics on the loopback, to whoever has the token."""

import secrets
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client.exposition import choose_encoder

from orchestrator.app import App
from orchestrator.errors import Conflict, HermesError, command
from orchestrator.host import Address, load_address, note_visit, save_address, server_name
from orchestrator.store import Store
from orchestrator.web.metrics import StoreCollector
from orchestrator.web.pages import render_page

_ANY_PORT = 0
_HANDOVER_SECONDS = 10
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Page:
    """The supervisor's job that serves the page. The port and token are saved, so bookmarks last."""

    def __init__(self) -> None:
        self._server: _Server | None = None
        self._started = time.monotonic()

    def tick(self, app: App) -> None:
        """Start the server, or restart it if its saved address or `page_port` has changed."""
        wanted, saved = app.store.settings.supervisor.page_port, load_address(app.store)
        if self._server and saved == self._server.address and wanted in (None, self._server.address.port):
            return
        self.close()
        token = saved.token if saved else secrets.token_urlsafe(24)
        # A supervisor that this one takes over from needs a moment to release the port.
        in_handover = saved is not None and time.monotonic() - self._started < _HANDOVER_SECONDS
        ports = [wanted or (saved.port if saved else _ANY_PORT)]
        if not wanted and not in_handover:
            ports.append(_ANY_PORT)
        for port in ports:
            with suppress(OSError):
                self._server = _Server(app, port, token)
                break
        if self._server is None:
            if in_handover:
                return
            raise Conflict(
                f"the status page cannot have port {wanted}", fix="Choose another [supervisor] page_port."
            )
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        save_address(app.store, self._server.address)

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, app: App, port: int, token: str) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.root = app.store.root
        self.address = Address(self.server_address[1], token)
        self.collector = StoreCollector(app)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        if self._asks_for_metrics():
            note_visit(Store(self.server.root))
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._send(HTTPStatus.OK, content_type, encode(self.server.collector))
        else:
            status, text = self._content()
            kind = "html" if status == HTTPStatus.OK else "plain"
            self._send(status, f"text/{kind}; charset=utf-8", text.encode(errors="replace"))

    def _asks_for_metrics(self) -> bool:
        """Tell whether this is /TOKEN/metrics, or /metrics with a bearer token, and the token is right."""
        in_path, _, name = self.path.partition("?")[0].removeprefix("/").rpartition("/")
        given = in_path or self.headers.get("Authorization", "").removeprefix("Bearer ")
        tokens = (self.server.address.metrics_token, self.server.address.token)
        return name == "metrics" and any(secrets.compare_digest(given.encode(), t.encode()) for t in tokens)

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            own = {"Content-Type": content_type, "Content-Length": str(len(body))}
            for name, value in (_HEADERS | own).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _content(self) -> tuple[HTTPStatus, str]:
        token, slash, rest = self.path.partition("?")[0].removeprefix("/").partition("/")
        if not slash or not secrets.compare_digest(token.encode(), self.server.address.token.encode()):
            return HTTPStatus.FORBIDDEN, f"This page needs its token. For the address, run: {command('page')}"

        app = App(self.server.root)
        note_visit(app.store)
        try:
            page = render_page(app, rest)
        except (HermesError, OSError) as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
        return (HTTPStatus.OK, page) if page else (HTTPStatus.NOT_FOUND, "There is no such page.")

    def version_string(self) -> str:
        return server_name(App(self.server.root).runtime)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since every path holds the token."""
