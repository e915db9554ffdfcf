"""Serves the page on the loopback, to whoever has its token."""

import logging
import secrets
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from orchestrator.errors import HermesError, command
from orchestrator.health.page.address import Address, load_address, note_visit, save_address, server_name
from orchestrator.profiles.store import Store

log = logging.getLogger(__name__)
_HANDOVER_SECONDS = 10
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Page:
    """The port and the token outlast the supervisor, so that a bookmark keeps working."""

    def __init__(self) -> None:
        self._server: _Server | None = None
        self._born = time.monotonic()

    def take_turn(self, store: Store) -> None:
        wanted, saved = store.settings.supervisor.page_port, load_address(store)
        if self._server and saved == self._server.address and wanted in (None, self._server.address.port):
            return
        self.close()
        token = saved.token if saved else secrets.token_urlsafe(24)
        # A supervisor that this one takes over from needs a moment to let go of the port.
        patient = saved is not None and time.monotonic() - self._born < _HANDOVER_SECONDS
        for port in [wanted] if wanted else [saved.port if saved else 0, *[0] * (not patient)]:
            with suppress(OSError):
                self._server = _Server(store, port, token)
                break
        if self._server is None:
            if patient:
                return
            raise HermesError(
                f"the status page cannot have port {wanted}", fix="Choose another [supervisor] page_port."
            )
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        save_address(store, self._server.address)

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, store: Store, port: int, token: str) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.root = store.root
        self.address = Address(self.server_address[1], token)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        status, text = self._content()
        body = text.encode(errors="replace")
        with suppress(ConnectionError):
            self.send_response(status)
            kind = "html" if status == HTTPStatus.OK else "plain"
            own = {"Content-Type": f"text/{kind}; charset=utf-8", "Content-Length": str(len(body))}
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
        from orchestrator.health.page.views import render  # most supervisors never show a page

        store = Store(self.server.root)
        note_visit(store)
        try:
            page = render(store, rest)
        except (HermesError, OSError) as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
        return (HTTPStatus.OK, page) if page else (HTTPStatus.NOT_FOUND, "There is no such page.")

    def version_string(self) -> str:
        return server_name(Store(self.server.root))

    def log_message(self, format: str, *args: Any) -> None:
        """Every path holds the token."""
