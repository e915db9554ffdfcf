"""A model provider that checks keys, speaks all three protocols, and keeps its own count.

It runs in a container. A word in the request chooses what it does:

    LOOP          call a tool, for ever (chat)
    RUN<command>  run the command with the terminal tool, then say what it printed (chat)
    USAGE<{'a': 1}>  add these fields to the usage (chat)
    SLOW          answer after half a second
    HANG, CUT     stream 400 characters, then fall silent or drop the connection

POST /keys sets what a key gets: {KEY: {"status": 429, "headers": {...}, "message": "...", "times": 1}}.
Once it accepts what the agent sends for no key, it also answers /api/tags and /api/show as Ollama does.
Any other path answers with the Host header, like a web site.
"""

import asyncio
import json
import re
import time

from aiohttp import web

INPUT, CACHED, WRITTEN, OUTPUT = 4000, 5000, 900, 100
NO_KEY = "no-key-required"
keys, calls = {}, []


def chat(request, body):
    usage = {
        "prompt_tokens": INPUT + CACHED + WRITTEN,
        "completion_tokens": OUTPUT,
        "total_tokens": INPUT + CACHED + WRITTEN + OUTPUT,
        "prompt_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN},
    }
    usage |= json.loads(found[1].replace("'", '"')) if (found := re.search(r"USAGE<(.*?)>", body)) else {}
    last, message = request["messages"][-1], {"role": "assistant", "content": "chat " * 80}
    asked = re.search(r"RUN<(.*)>", str(last["content"])) if last["role"] == "user" else None
    if asked or "LOOP" in body:
        command = asked[1] if asked else f"echo {len(calls)}"
        function = {"name": "terminal", "arguments": json.dumps({"command": command})}
        call = {"index": 0, "id": f"call_{len(calls)}", "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
    elif last["role"] == "tool":
        message["content"] = last["content"]
    finish = "tool_calls" if "tool_calls" in message else "stop"
    head = {"id": "c", "model": request["model"], "created": 1}
    events = [
        {**head, "choices": [{"index": 0, "delta": message}], "usage": None},
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": None},
    ]
    if request.get("stream_options", {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    whole = {**head, "choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    return whole, events[:1], [*events[1:], "[DONE]"]


def responses(request, _):
    text = {"type": "output_text", "text": "responses " * 40, "annotations": []}
    item = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
    usage = {
        "input_tokens": INPUT + WRITTEN + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": 60},
        "total_tokens": INPUT + CACHED + WRITTEN + OUTPUT,
    }
    whole = {"id": "r", "model": request["model"], "status": "completed", "output": [item], "usage": usage}
    start = [
        {"type": "response.created", "response": {"id": "r", "usage": None}},
        {"type": "response.output_text.delta", "delta": text["text"]},
    ]
    end = [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, start, end


def messages(request, _):
    usage = {"input_tokens": INPUT, "cache_read_input_tokens": CACHED, "cache_creation_input_tokens": WRITTEN}
    head = {"id": "m", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    text = "messages, " * 40
    start = [
        {"type": "message_start", "message": {**head, "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
    ]
    last = {"input_tokens": None, "output_tokens": OUTPUT}
    end = [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
        {"type": "message_stop"},
    ]
    content = [{"type": "text", "text": text}]
    whole = {
        **head,
        "content": content,
        "stop_reason": "end_turn",
        "usage": {**usage, "output_tokens": OUTPUT},
    }
    return whole, start, end


PROTOCOLS = {"/v1/chat/completions": chat, "/v1/responses": responses, "/v1/messages": messages}


async def answer(request):
    body = await request.text()
    key = request.headers.get("x-api-key") or request.headers.get("Authorization", "").removeprefix("Bearer ")
    rule = keys.get(key, {"status": 401})
    rule["times"] = rule.get("times", 10**6) - 1
    status = rule.get("status", 200) if rule["times"] >= 0 else 200
    call = {"path": request.path, "key": key, "status": status, "body": body, "started": time.time()}
    call |= {
        "headers": dict(request.headers),
        "beside": sum(not one["ended"] for one in calls),
        "ended": False,
    }
    calls.append(call)
    try:
        if status != 200:
            error = {"message": rule.get("message", f"Incorrect API key provided: {key}")}
            return web.json_response({"error": error}, status=status, headers=rule.get("headers"))
        await asyncio.sleep(0.5 * ("SLOW" in body))
        return await reply(request, body)
    finally:
        call["ended"] = True


async def reply(request, body):
    whole, start, end = PROTOCOLS[request.path.removeprefix("/api")](json.loads(body), body)
    if not json.loads(body).get("stream"):
        return web.json_response(whole)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(framed(start))
    await asyncio.sleep(600 * ("HANG" in body))
    if "CUT" in body:
        await asyncio.sleep(0.2)
        request.transport.close()
    else:
        await response.write(framed(end))
    return response


def framed(events):
    text = ""
    for event in events:
        text += f"event: {event['type']}\n" if "type" in event else ""
        text += f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
    return text.encode()


async def control(request):
    if request.path == "/keys":
        keys.update(await request.json())
    return web.json_response(calls if request.path == "/calls" else {"site": request.host})


async def ollama(request):
    shown = {"model_info": {"llama.context_length": 77_000}, "capabilities": ["completion", "tools"]}
    if request.headers.get("Authorization", "").removeprefix("Bearer ") != NO_KEY or NO_KEY not in keys:
        raise web.HTTPNotFound
    return web.json_response(shown if request.method == "POST" else {"models": []})


def application():
    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post(path, answer) for path in (*PROTOCOLS, "/api/v1/chat/completions")])
    app.add_routes([web.get("/api/tags", ollama), web.post("/api/show", ollama)])
    app.add_routes([web.route("*", "/{name:[a-z]*}", control)])
    return app


if __name__ == "__main__":
    web.run_app(application(), port=8000, handler_cancellation=True)
