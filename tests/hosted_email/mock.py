"""A loopback stand-in for the hosted service, with the routes and shapes that its SDK describes.

It deliberately does not honour a send's idempotency key: a send made twice shows as two emails.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

KEY = "am_test_5f1c0b7e9d"
INBOX = "shop@mail.test"
HIDDEN = {"spam", "trash", "blocked", "unauthenticated"}
AT = "2026-03-01T09:30:00Z"


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: dict | None


class Fault(NamedTuple):
    """`answer` is a status with a body, `drop` or `drip`. With `applied`, the work is done."""

    method: str
    answer: object
    applied: bool


class MockService:
    def __init__(self):
        self.seen, self.messages, self.drafts, self.faults = [], [], [], []
        self.ignores_labels = False
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, method, answer, *, applied=False):
        self.faults.append(Fault(method, answer, applied))

    def posts(self):
        return [seen for seen in self.seen if seen.method == "POST"]

    def add(self, **fields):
        number = len(self.messages) + 1
        message = {
            "inbox_id": INBOX,
            "message_id": f"<m{number}@mail.test>",
            "thread_id": f"thd_{number}",
            "labels": ["received", "unread"],
            "from": "Orders <orders@example.test>",
            "to": [INBOX],
            "size": 1,
            **dict.fromkeys(("timestamp", "created_at", "updated_at"), AT),
            **fields,
        }
        self.messages.append({"preview": message.get("text", "")[:40], **message})
        return message

    def answer(self, seen):
        if seen.headers.get("authorization") != f"Bearer {KEY}":
            return 401, {"message": f"Unauthorized: {seen.headers.get('authorization')}"}
        parts = urlsplit(seen.target)
        query = parse_qs(parts.query)
        path = [unquote(part) for part in parts.path.split("/")[2:]]
        by_id = {message["message_id"]: message for message in self.messages}
        if path == ["inboxes"]:
            inbox = {"pod_id": "p", "inbox_id": INBOX, "email": INBOX, "display_name": "Shop"}
            return self._page("inboxes", [inbox], query)
        match seen.method, *(path[2:] if path[:2] == ["inboxes", INBOX] else ()):
            case "GET", "messages":
                hidden = {name for name in HIDDEN if query.get(f"include_{name}") != ["true"]}
                brief = [
                    {name: value for name, value in message.items() if name not in ("text", "html")}
                    for message in reversed(self.messages)
                    if hidden.isdisjoint(message["labels"])
                ]
                return self._page("messages", brief, query)
            case "GET", "messages", id if id in by_id:
                return 200, by_id[id]
            case "GET", "threads", id if any(m["thread_id"] == id for m in self.messages):
                on_thread = [message for message in self.messages if message["thread_id"] == id]
                return self._page("messages", on_thread, query)
            case "GET", "drafts":
                return self._page("drafts", self.drafts, query)
            case "POST", "drafts":
                return self._draft(seen.body)
            case "POST", "messages", "send":
                return self._send(seen.body)
            case "POST", "messages", id, "reply" if id in by_id:
                return self._send(seen.body, thread_id=by_id[id]["thread_id"], in_reply_to=id)
        return 404, {"name": "NotFoundError", "message": "Not found"}

    def _draft(self, letter):
        for first in self.drafts:
            if first["client_id"] == letter["client_id"]:
                return 200, first
        self.drafts.append({"draft_id": f"d{len(self.drafts) + 1}", **letter})
        return 200, self.drafts[-1]

    def _send(self, letter, **fields):
        sent = self.add(**letter | {"from": INBOX, "labels": ["sent", *letter["labels"]]}, **fields)
        return 200, {name: sent[name] for name in ("message_id", "thread_id")}

    def _page(self, name, items, query):
        wanted = set(() if self.ignores_labels else json.loads(query.get("labels", ["[]"])[0]))
        items = [item for item in items if wanted <= set(item.get("labels", ()))]
        start = int(query.get("page_token", [0])[0])
        end = start + int(query.get("limit", [100])[0])
        more = {"next_page_token": str(end)} if end < len(items) else {}
        return 200, {"count": len(items[start:end]), name: items[start:end], **more}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        mock = self.server.mock
        content = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.path, headers, json.loads(content or "null"))
        mock.seen.append(seen)
        fault = next((fault for fault in mock.faults if fault.method == self.command), None)
        answer = mock.answer(seen) if not fault or fault.applied else None
        if fault:
            mock.faults.remove(fault)
            answer = fault.answer
        with suppress(OSError):
            if answer == "drip":
                self._head(200, 1 << 20)
                while not mock.closing.wait(0.02):
                    self.wfile.write(b" ")
            elif answer != "drop":
                status, body = answer
                content = body if isinstance(body, bytes) else json.dumps(body).encode()
                self._head(status, len(content))
                self.wfile.write(content)

    do_POST = do_GET

    def _head(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Location", f"{self.server.mock.url}/elsewhere")
        self.send_header("Retry-After", "0")
        self.end_headers()
