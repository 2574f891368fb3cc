"""A loopback HTTP proxy that makes chosen calls to a real server go wrong.

A fault is a function of one `Exchange`. If it sends no reply, the connection is closed.
"""

import http.client
import json
import socket
import struct
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

HOST = "127.0.0.1"
FORWARD_SECONDS = 120
POLL_SECONDS = 0.02
# A closed connection would stay a minute in the socket table, which every `bind` reads.
NO_LINGER = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
HOP_HEADERS = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


@dataclass
class Reply:
    status: int
    headers: dict  # Names are in lower case.
    body: bytes = b""


class Disconnected(Exception):
    """The client or the server went away, as it may when faults are injected."""


class Exchange:
    """One request, and the means to forward and answer it."""

    def __init__(self, proxy, handler, body):
        self.body = body
        self.closing = proxy.closing
        self.answered = False
        self._target = proxy.target
        self._handler = handler

    def forward(self):
        request, target = self._handler, self._target
        connection = http.client.HTTPConnection(target.hostname, target.port, FORWARD_SECONDS)
        with closing(connection):
            try:
                headers = _end_to_end(request.headers)
                connection.request(request.command, request.path, self.body, headers)
                connection.sock.setsockopt(*NO_LINGER)
                response = connection.getresponse()
                return Reply(response.status, _end_to_end(response.headers), response.read())
            except (OSError, http.client.HTTPException) as error:
                raise Disconnected from error

    def send(self, reply):
        self.send_head(reply, len(reply.body))
        self.write(reply.body)
        self.answered = True

    def send_head(self, reply, length):
        lines = [f"HTTP/1.1 {reply.status} {http.client.responses.get(reply.status, 'Unknown')}"]
        headers = reply.headers | {"content-length": length}
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.write("\r\n".join([*lines, "", ""]).encode("latin-1"))

    def write(self, data):
        try:
            self._handler.wfile.write(data)
        except OSError as error:
            raise Disconnected from error

    def disconnect(self):
        _shut_down(self._handler.connection)


def relay(exchange):
    exchange.send(exchange.forward())


def drop_request(exchange):
    """Close the connection. The server never sees the request."""


def drop_reply(exchange):
    exchange.forward()


def hang_before(exchange):
    exchange.closing.wait()


def hang_after(exchange):
    exchange.forward()
    exchange.closing.wait()


def cut_reply(exchange):
    reply = exchange.forward()
    exchange.send_head(reply, len(reply.body))
    exchange.write(reply.body[: len(reply.body) // 2])


def drip(exchange, seconds_per_byte=0.1):
    """Send the true reply a byte at a time, so that only an overall deadline ends the wait."""
    reply = exchange.forward()
    exchange.send_head(reply, len(reply.body))
    for byte in reply.body:
        if exchange.closing.wait(seconds_per_byte):
            return
        exchange.write(bytes([byte]))


def oversized(exchange, mebibytes=256):
    """Send the true reply after a great deal of white space: only its size is wrong."""
    reply = exchange.forward()
    padding = b" " * 2**20
    exchange.send_head(reply, mebibytes * len(padding) + len(reply.body))
    for _ in range(mebibytes):
        exchange.write(padding)
    exchange.write(reply.body)


def html(exchange):
    """Answer with a login page, without forwarding."""
    exchange.send(Reply(200, {"content-type": "text/html"}, b"<html><h1>Sign in</h1></html>"))


def redirect(location):
    return lambda exchange: exchange.send(Reply(307, {"location": location}))


def status(code, forward=False):
    def fault(exchange):
        if forward:
            exchange.forward()
        body = json.dumps({"detail": http.client.responses.get(code, "Unknown")}).encode()
        exchange.send(Reply(code, {"content-type": "application/json"}, body))

    return fault


def rate_limit(seconds):
    return lambda exchange: exchange.send(Reply(429, {"retry-after": seconds}))


def delay_forward(event, close=True):
    """Close the connection, or leave it to time out, and forward once `event` is set.

    The fault's own `landed` event is set when the server has answered the late request.
    """

    def fault(exchange):
        if close:
            exchange.disconnect()
        while not event.wait(POLL_SECONDS):
            if exchange.closing.is_set():
                return
        exchange.forward()
        fault.landed.set()

    fault.landed = threading.Event()
    return fault


def before(callback):
    """Run `callback()` before the server sees the request."""

    def fault(exchange):
        callback()
        relay(exchange)

    return fault


def after(callback):
    """Run `callback()` after the server has answered, and before the client hears of it."""
    return _edit_reply(lambda reply: callback())


def rewrite(function):
    """Pass the decoded JSON-RPC reply to `function`, which edits it or returns another."""

    def edit(reply):
        message = json.loads(reply.body)
        replacement = function(message)
        reply.body = json.dumps(message if replacement is None else replacement).encode()

    return _edit_reply(edit)


def rewrite_payload(change):
    """Rewrite the JSON inside a resource's or a tool's reply."""

    def edit(message):
        result = message["result"]
        result.pop("structuredContent", None)
        [part] = result.get("contents") or result["content"]
        part["text"] = json.dumps(change(json.loads(part["text"])))

    return rewrite(edit)


def date(offset_seconds):
    """Make the Date header show a server clock that is ahead by so much."""
    return _edit_reply(
        lambda reply: reply.headers.update(
            date=formatdate(time.time() + offset_seconds, usegmt=True)
        )
    )


def _edit_reply(edit):
    def fault(exchange):
        reply = exchange.forward()
        edit(reply)
        exchange.send(reply)

    return fault


@dataclass
class _Rule:
    prefix: str
    fault: object
    skip: int
    times: int | None


class FaultProxy:
    """Relays to `target_url` inside a `with` block, over TLS if given a server context.

    `calls`, `headers` and `bodies` have an entry for each request, and `connections` one for each
    connection. An exception in a fault or its callback is raised when the block ends.
    """

    def __init__(self, target_url, tls=None):
        self.target = urlsplit(target_url)
        self.tls = tls
        self.calls = []
        self.headers = []
        self.bodies = []
        self.connections = []
        self.closing = threading.Event()
        self._rules = []
        self._errors = []
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(self)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if self.tls else 'http'}://{HOST}:{self.port}{self.target.path}"
        threading.Thread(
            target=self._server.serve_forever, args=(POLL_SECONDS,), daemon=True
        ).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._server.shutdown()
        for connection in self.connections:
            _shut_down(connection)
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    def inject(self, name, fault, *, skip=0, times=1):
        """Apply `fault` to `times` calls (None: all) that start with `name`, after `skip` of them.

        When several faults are due, the one injected first applies.
        """
        with self._lock:
            self._rules.append(_Rule(name, fault, skip, times))

    def clear(self):
        """Forget the injected faults. The record of calls stays."""
        with self._lock:
            self._rules.clear()

    def serve(self, handler):
        body = handler.rfile.read(int(handler.headers.get("content-length", 0)))
        name = call_name(body) or f"{handler.command} {handler.path}"
        with self._lock:
            self.calls.append(name)
            self.headers.append(handler.headers)
            self.bodies.append(body)
            fault = self._take_fault(name)
        exchange = Exchange(self, handler, body)
        try:
            fault(exchange)
        except Disconnected:
            pass
        except BaseException as error:  # pytest.fail raises no Exception.
            self._errors.append(error)
        if not exchange.answered:
            handler.close_connection = True

    def _take_fault(self, name):
        due = []
        for rule in self._rules:
            if name.startswith(rule.prefix) and rule.times != 0:
                if rule.skip:
                    rule.skip -= 1
                else:
                    due.append(rule)
        if not due:
            return relay
        if due[0].times is not None:
            due[0].times -= 1
        return due[0].fault


def call_name(body):
    """The tool, the resource's path or else the method that a JSON-RPC request names."""
    try:
        request = json.loads(body)
        method, params = request["method"], request.get("params")
        if method == "resources/read":
            return unquote(params["uri"].removeprefix("resource://")).partition("?")[0]
        if method != "tools/call":
            return method
        extended = params["name"] == "call_extended_tool"
        return params["arguments"]["tool_name"] if extended else params["name"]
    except (ValueError, KeyError, TypeError):
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A client may reset the connection, or refuse the certificate.
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        self.server.proxy.serve(self)

    do_GET = do_DELETE = do_POST


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    daemon_threads = False  # So that closing waits for each fault, and sees its exception.

    def __init__(self, proxy):
        super().__init__((HOST, 0), _Handler)
        self.proxy = proxy

    def get_request(self):
        connection, address = super().get_request()
        if self.proxy.tls:
            connection = self.proxy.tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        self.proxy.connections.append(connection)
        return connection, address


def _end_to_end(headers):
    return {
        name.lower(): value for name, value in headers.items() if name.lower() not in HOP_HEADERS
    }


def _shut_down(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
