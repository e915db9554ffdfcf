"""The relay: takes a virtual key, sends the request on with a real one, and counts the answer.

It talks only to the addresses that the host wrote down, follows no redirect and routes nothing else.
"""

import asyncio
import logging
import math
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

import aiohttp
from aiohttp import web

from images.relay import served
from images.relay.admission import Caller, Refusal, identify
from images.relay.call import Call
from images.relay.forwarding import for_agent, virtual_key_in
from images.relay.ledger_writer import LedgerWriter
from images.relay.outbound import PublicResolver, proxy_for, tls_context
from images.relay.rotation import RATE_LIMITED, Rotation, cooldown_after
from orchestrator.relay.ledger import Spender, Tokens
from orchestrator.relay.prices import price

log = logging.getLogger("relay")

MAX_BODY_BYTES = 48 * 2**20
_MAX_WAITING_BYTES = 2 * MAX_BODY_BYTES
_MAX_WAIT_SECONDS = 20
"""How long a call waits out rate limits before the agent is reported of them."""
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_PREFIXES = ("", "/anthropic", "/{account:[0-9a-f]+}", "/{account:[0-9a-f]+}/anthropic")
"""Before /v1, a URL may name a secondary account, and the protocol for the agent's own sake."""
_SYNC_SECONDS = 2
_STOP_SECONDS = 5


class Relay:
    def __init__(self, config: Path, ledger: Path, max_concurrency: int) -> None:
        self._config = config
        self._writer = LedgerWriter(ledger)
        self._rotation = Rotation()
        self._slots: dict[tuple[str, bool], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(max_concurrency)
        )
        """By account, and apart for the agent's questions about a model, which it does not wait long for."""
        self._held_bytes: Counter[Spender] = Counter()

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        """Keep the client sessions and the ledger's maintenance going while the server runs."""
        self._writer.save_cooldowns({})
        maintenance = asyncio.create_task(self._maintain_ledger())
        async with _client(None) as self._session, _client(PublicResolver()) as self._public_session:
            yield
        maintenance.cancel()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Answer one request, when its account has a free slot."""
        try:
            caller = self._identify(request)
            with self._reserve_memory(
                caller.spender, request.content_length or MAX_BODY_BYTES * request.body_exists
            ):
                path, beside_api = request.match_info["path"], "beside" in request.match_info
                call = Call(self._writer, caller, path, await request.read(), beside_api=beside_api)
                async with self._slots[caller.base_url, call.is_billed]:
                    try:
                        return await self._send(request, call)
                    finally:
                        call.count()
        except Refusal as refusal:
            wait = {"Retry-After": str(math.ceil(refusal.retry_after))} if refusal.retry_after else {}
            return web.json_response(
                refusal.body, status=refusal.status, headers=for_agent(refusal.status, wait)
            )

    def _identify(self, request: web.Request) -> Caller:
        return identify(self._config, virtual_key_in(request.headers), request.match_info.get("account"))

    @contextmanager
    def _reserve_memory(self, spender: Spender, size: int) -> Iterator[None]:
        """Limit the bytes of one agent's open requests, so that it cannot use up the relay's memory."""
        if size > MAX_BODY_BYTES:
            raise Refusal(413, "request_too_large", f"a request may have up to {MAX_BODY_BYTES >> 20} MiB")
        if self._held_bytes[spender] + size > _MAX_WAITING_BYTES:
            raise Refusal(429, "rate_limit_error", "this agent has too many requests open", 1)
        self._held_bytes += Counter({spender: size})
        try:
            yield
        finally:
            self._held_bytes -= Counter({spender: size})

    async def _send(self, request: web.Request, call: Call) -> web.StreamResponse:
        """Try the account's keys until one is accepted. No key changes once an answer has begun."""
        deadline = time.time() + _MAX_WAIT_SECONDS
        failed_keys: set[str] = set()
        failure = web.Response(status=401)
        while True:
            call.caller = self._identify(request)  # a key or a budget may have changed while it waited
            if not (keys := [key for key in call.caller.keys if key not in failed_keys]):
                return failure
            key, wait = self._rotation.choose(keys, call.model, time.time())
            if wait and time.time() + wait > deadline:
                raise Refusal(429, "rate_limit_error", "every key of this account is rate-limited", wait)
            if wait:
                await asyncio.sleep(min(wait, 1))
                continue
            secret = call.caller.keys[key]
            async with await self._open(request, call, secret) as answer:
                if answer.status < 300:
                    if call.is_billed and self._rotation.restore(key):
                        self._writer.save_cooldowns(self._rotation.cooldowns(time.time()))
                    return await _stream_answer(request, call, answer, secret)
                call.void()
                body = await _error_body(answer, secret)
            status = answer.status if answer.status >= 400 else 502
            failure = web.Response(
                status=status, body=body, headers=for_agent(status, answer.headers, secret)
            )
            if not (cooldown := cooldown_after(answer.status, answer.headers, body, time.time())):
                return failure
            if call.is_billed:  # a key may be good for calls and not for the list of models
                log.warning("key %s is %s (HTTP %d)", key, cooldown.why, answer.status)
                self._rotation.cool_down(key, call.model, cooldown)
                self._writer.save_cooldowns(self._rotation.cooldowns(time.time()))
            if not call.is_billed or cooldown.why != RATE_LIMITED or cooldown.until > deadline:
                failed_keys.add(key)

    async def _open(self, request: web.Request, call: Call, secret: str) -> aiohttp.ClientResponse:
        call.begin()
        proxy = proxy_for(self._config, call.url)
        session = self._public_session if call.caller.is_public_only and not proxy else self._session
        try:
            return await session.request(
                request.method,
                call.url,
                params=request.query,
                data=call.body or None,
                headers=call.headers(request.headers, secret),
                allow_redirects=False,
                proxy=proxy,
                ssl=tls_context(self._config),
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, _NEVER_SENT):
                call.void()
            message = f"the relay got no answer from {call.caller.base_url} ({_cause(error)})"
            raise Refusal(502, "api_error", message) from None

    async def _maintain_ledger(self) -> None:
        while True:
            with suppress(OSError):  # a full disk shows when a call is written down
                await asyncio.to_thread(self._writer.sync_and_compact, date.today())
            await asyncio.sleep(_SYNC_SECONDS)


def _client(resolver: PublicResolver | None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, resolver=resolver),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        timeout=aiohttp.ClientTimeout(total=4 * 3600, sock_connect=15, sock_read=1800),
    )


def _cause(error: Exception) -> str:
    """Say why a request failed. The error's own text may hold the proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted; name its authority in SSL_CERT_FILE, then run `hermesctl up`"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}; check HTTPS_PROXY, then run `hermesctl up`"
    return type(error).__name__


async def _stream_answer(
    request: web.Request, call: Call, answer: aiohttp.ClientResponse, secret: str
) -> web.StreamResponse:
    call.meter.streams = answer.content_type == "text/event-stream"
    response = web.StreamResponse(
        status=answer.status, headers=for_agent(answer.status, answer.headers, secret)
    )
    try:
        await response.prepare(request)
        async for chunk in answer.content.iter_any():
            call.count_chunk(chunk)
            await response.write(chunk)
        call.meter.finish()
    except (aiohttp.ClientError, TimeoutError, ConnectionError):
        if request.transport:
            request.transport.close()  # with no last chunk, so half an answer cannot pass for a whole one
    return response


async def _error_body(answer: aiohttp.ClientResponse, secret: str) -> bytes:
    """Read a provider's error, with the key redacted: a provider may quote the key that it rejects."""
    with suppress(aiohttp.ClientError, TimeoutError):
        body = await answer.read()
        return body.replace(secret.encode(), b"[redacted]") if secret else body
    return b""


def main() -> None:
    config, ledger, port, max_concurrency = sys.argv[1:]
    os.umask(0o077)
    logging.basicConfig(format="%(asctime)s %(message)s")
    price("openai", "", "gpt-4o", Tokens())  # loads the list, which the first call must not wait for
    tls_context(Path(config))
    relay = Relay(Path(config), Path(ledger), int(max_concurrency))
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.cleanup_ctx.append(relay.running)
    for prefix in _PREFIXES:
        for folder, posts, gets in (
            ("v1", served.API_POSTS, served.API_GETS),
            ("{beside:server}", served.SERVER_POSTS, served.SERVER_GETS),
        ):
            app.router.add_post(f"{prefix}/{folder}/{{path:{posts}}}", relay.handle)
            app.router.add_get(f"{prefix}/{folder}/{{path:{gets}}}", relay.handle, allow_head=False)
    web.run_app(
        app,
        host="0.0.0.0",
        port=int(port),
        access_log=None,
        handler_cancellation=True,  # an agent that hangs up ends the provider's work too
        shutdown_timeout=_STOP_SECONDS,
        print=lambda _: print("ready", flush=True),
    )
