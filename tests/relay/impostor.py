"""Makes provider.py answer for the real providers' addresses too, as a proxy that ends TLS itself.

It is appended to provider.py. Nothing leaves its container.
"""

import asyncio
import ssl
import subprocess
from pathlib import Path

from aiohttp import web

PROXY_PORT, TLS_PORT = 8001, 8443
CERTIFICATE, KEY = Path("/dev/shm/site.pem"), Path("/dev/shm/key.pem")
CERTIFY = (
    f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a-test -keyout {KEY} -out {CERTIFICATE} "
    "-addext subjectAltName=DNS:openrouter.ai,DNS:api.anthropic.com,DNS:api.openai.com"
)


async def certificate(_):
    return web.json_response(CERTIFICATE.read_text())


async def pipe(reader, writer):
    try:
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()
    finally:
        writer.close()


async def tunnel(reader, writer):
    await reader.readuntil(b"\r\n\r\n")
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", TLS_PORT)
    await asyncio.gather(pipe(reader, inner_writer), pipe(inner_reader, writer), return_exceptions=True)


async def serve(app):
    subprocess.run(CERTIFY.split(), check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(CERTIFICATE, KEY)
    app.router.add_get("/the/certificate", certificate)
    await (runner := web.AppRunner(app, handler_cancellation=True)).setup()
    await web.TCPSite(runner, "127.0.0.1", TLS_PORT, ssl_context=context).start()
    proxy = await asyncio.start_server(tunnel, port=PROXY_PORT)
    await web.TCPSite(runner, port=8000).start()
    await proxy.serve_forever()
