"""Both ends of the relay's benchmark. It runs in the agent image: `python -c SOURCE serve | measure URL`."""

import asyncio
import json
import sys
import time
from pathlib import Path

import aiohttp
from aiohttp import web

STREAMS = 100
EVENTS_A_SECOND = 20
SAMPLES = 300
PROMPT_BYTES = 47_000  # the agent's first request, with its default tools
RELAY = "http://hermesctl-relay:8790/v1"
_EVENT = b'data: {"id": "c", "choices": [{"index": 0, "delta": {"content": " word"}}]}\n\n'
_END = b'data: {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}\n\ndata: [DONE]\n\n'


async def answer(request: web.Request) -> web.StreamResponse:
    await request.read()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(_EVENT)
    while "endless" in request.query:
        await asyncio.sleep(1 / EVENTS_A_SECOND)
        await response.write(_EVENT)
    await asyncio.sleep(0.005)
    await response.write(_END)
    return response


async def measure(direct: str) -> dict[str, list[float]]:
    """Seconds to the first byte of an answer, by each way in turns."""
    key = Path("/etc/hermes/.env").read_text().partition("HERMESCTL_RELAY_API_KEY=")[2].split()[0]
    messages = [{"role": "user", "content": "word " * 20}] * (PROMPT_BYTES // 133)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    body = json.dumps({"model": "gpt-4o", "messages": messages, **options}).encode()
    times: dict[str, list[float]] = {"direct": [], "relayed": []}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Authorization": f"Bearer {key}"},
        raise_for_status=True,
    ) as session:
        streams = [await session.post(f"{RELAY}/chat/completions?endless", data=body) for _ in range(STREAMS)]
        readers = [asyncio.create_task(stream.read()) for stream in streams]
        for _ in range(SAMPLES):
            for way, url in (("direct", direct), ("relayed", RELAY)):
                start = time.perf_counter()
                async with session.post(f"{url}/chat/completions", data=body) as response:
                    await response.content.readany()
                    times[way].append(time.perf_counter() - start)
                    await response.read()
                await asyncio.sleep(0.005)
        if any(reader.done() for reader in readers):
            sys.exit("a stream ended before the measurement did")
        for reader in readers:
            reader.cancel()
    return times


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        app = web.Application()
        app.add_routes([web.post("/v1/chat/completions", answer)])
        web.run_app(app, port=8000, access_log=None, handler_cancellation=True)
    else:
        print(json.dumps(asyncio.run(measure(sys.argv[2]))))
