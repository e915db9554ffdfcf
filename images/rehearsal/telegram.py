"""A stand-in for Telegram's Bot API: as much as the agent's gateway uses, for any number of bots.

It runs as `python -c SOURCE` in the agent image, so it is one file on the standard library.

    /botTOKEN/METHOD                 the Bot API
    POST /control/TOKEN/send         {"user_id": 42, "text": "hi"}: a user writes to the bot
    GET  /control/TOKEN/sent         what the bot sent, as its readers now see it
    POST /control/TOKEN/revoke       every call gets 401; {"on": false} undoes it
    POST /control/TOKEN/conflict     getUpdates gets 409; {"on": false} undoes it

Unlike Telegram, it never drops pending updates, so a test need not wait for the bot to poll.
"""

import json
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

Json = dict[str, Any]

PORT = 8081

_CONFLICT = (
    "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running"
)


class Refusal(Exception):
    def __init__(self, status: int, description: str) -> None:
        super().__init__(description)
        self.status = status


@dataclass
class Bot:
    updates: list[Json] = field(default_factory=list)
    sent: dict[int, Json] = field(default_factory=dict)
    revoked: bool = False
    conflicting: bool = False


class Telegram:
    def __init__(self) -> None:
        self._bots: defaultdict[str, Bot] = defaultdict(Bot)
        self._ids = count(1)
        self._changed = threading.Condition()

    def control(self, token: str, action: str, given: Json) -> object:
        with self._changed:
            bot = self._bots[token]
            match action:
                case "sent":
                    return list(bot.sent.values())
                case "send":
                    number, user = next(self._ids), int(given["user_id"])
                    author = {"id": user, "is_bot": False, "first_name": f"User {user}"}
                    message = _message(number, user, author, given["text"])
                    bot.updates.append({"update_id": number, "message": message})
                case "revoke":
                    bot.revoked = given.get("on", True)
                case "conflict":
                    bot.conflicting = given.get("on", True)
                case _:
                    raise Refusal(404, "Not Found")
            self._changed.notify_all()
            return True

    def call(self, token: str, method: str, given: Json) -> object:
        with self._changed:
            bot, number = self._bots[token], token.partition(":")[0]
            if bot.revoked or not number.isdecimal():
                raise Refusal(401, "Unauthorized")
            me = {"id": int(number), "is_bot": True, "first_name": "Stand-in", "username": f"b{number}_bot"}
            match method:
                case "getMe":
                    return me
                case "getUpdates":
                    return self._poll(bot, given)
                case "getWebhookInfo":
                    return {
                        "url": "",
                        "has_custom_certificate": False,
                        "pending_update_count": len(bot.updates),
                    }
                case "sendMessage" | "editMessageText":
                    message_id, chat = int(given.get("message_id") or next(self._ids)), int(given["chat_id"])
                    bot.sent[message_id] = {"chat_id": chat, "text": _as_shown(given)}
                    return _message(message_id, chat, me, given["text"])
                case _ if method.startswith("sendRich"):
                    # An "ok" would swallow the text. On a 404 the agent falls back to sendMessage.
                    raise Refusal(404, "Not Found")
            return True

    def _poll(self, bot: Bot, given: Json) -> list[Json]:
        bot.updates = [update for update in bot.updates if update["update_id"] >= int(given.get("offset", 0))]
        self._changed.wait_for(
            lambda: bot.updates or bot.revoked or bot.conflicting, float(given.get("timeout", 0))
        )
        if bot.revoked:
            raise Refusal(401, "Unauthorized")
        if bot.conflicting:
            raise Refusal(409, _CONFLICT)
        return list(bot.updates)


def _message(number: int, chat: int, author: Json, text: str) -> Json:
    message = {"message_id": number, "date": int(time.time()), "chat": {"id": chat, "type": "private"}}
    entities = [
        {"type": "bot_command", "offset": 0, "length": len(word)} for word in re.findall(r"^/\w+", text)
    ]
    return {**message, "from": author, "text": text, "entities": entities}


def _as_shown(given: Json) -> str:
    text: str = given["text"]
    return re.sub(r"\\(.)", r"\1", text) if given.get("parse_mode") == "MarkdownV2" else text


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__(address, Handler)
        self.telegram = Telegram()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self.do_POST()

    def do_POST(self) -> None:
        try:
            status, answer = 200, {"ok": True, "result": self._route()}
        except (Refusal, ValueError, KeyError) as error:
            status = error.status if isinstance(error, Refusal) else 400
            answer = {"ok": False, "error_code": status, "description": str(error)}
        body = json.dumps(answer).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def _route(self) -> object:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        given: Json = dict(parse_qsl(url.query))
        if self.headers.get_content_type() == "application/json":
            given |= json.loads(body or "{}")
        elif self.headers.get_content_type() == "application/x-www-form-urlencoded":
            given.update(parse_qsl(body.decode()))
        match unquote(url.path).split("/")[1:]:
            case ["control", token, action]:
                return self.server.telegram.control(token, action, given)
            case [bot, method] if bot.startswith("bot"):
                return self.server.telegram.call(bot.removeprefix("bot"), method, given)
        raise Refusal(404, "Not Found")

    def log_message(self, format: str, *args: Any) -> None:
        """Every path holds a token."""


if __name__ == "__main__":
    with Server(("0.0.0.0", PORT)) as server:
        server.serve_forever()
