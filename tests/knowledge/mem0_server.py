"""A self-hosted Mem0 server in outline. GET lists who has called it."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

memories = {}
callers = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(callers)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        user = body.get("user_id") or body["filters"]["user_id"]
        callers.append(user)
        kept = memories.setdefault(user, [])
        kept += [message["content"] for message in body.get("messages", ())]
        self.answer({"results": [{"id": str(n), "memory": text, "score": 1} for n, text in enumerate(kept)]})

    def answer(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


ThreadingHTTPServer(("", 8888), Handler).serve_forever()
