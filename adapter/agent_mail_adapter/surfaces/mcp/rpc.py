"""JSON-RPC over MCP's streamable HTTP: sessions, event streams and what each status proves."""

import json
import re
import time
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from agent_mail_adapter.model.clock import Deadline
from agent_mail_adapter.model.outcome import Outcome, Verdict
from agent_mail_adapter.model.wording import printable
from agent_mail_adapter.surfaces.mcp.http import Connection, Reply
from agent_mail_adapter.surfaces.protocol import NotSent, Rejected, Unknown

_PROTOCOL_VERSION = "2025-06-18"
_GOODBYE_SECONDS = 0.5
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_DENIALS = {
    401: ("unauthorized", "The server wants a valid bearer token (401); check the bound variable."),
    403: ("forbidden", "The server does not allow this with the token given (403)."),
    413: ("request_too_large", "The server, or a proxy before it, refuses this size (413)."),
    429: ("rate_limited", "The server is limiting requests (429); call again later."),
}


class _NeedsSession(Exception):
    pass


class Rpc:
    def __init__(self, connection: Connection, token: str | None) -> None:
        self._connection = connection
        self._headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Accept-Encoding": "identity",
        }
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self.secrets = {token} if token else set()
        self.clock_skew = 0.0
        self._last_id = 0

    def call(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """The known servers need no handshake, so one is made only for a server that objects.

        The first request of a connection is always a read, which is safe to repeat. So is a later
        one that was turned away because its session had ended.
        """
        try:
            return self._request(
                method, params, may_need_session=self._last_id == 0, may_renew=True
            )
        except _NeedsSession:
            self._handshake()
            return self._request(method, params)

    def close(self) -> None:
        if "Mcp-Session-Id" in self._headers:
            remaining = self._connection.deadline.remaining()
            self._connection.deadline = Deadline(min(_GOODBYE_SECONDS, remaining))
            with suppress(Verdict):
                self._connection.request("DELETE", list(self._headers.items()))
        self._connection.close()

    def quote(self, prose: object) -> str:
        """The server's words, short and without secrets, for a receipt."""
        text = str(prose)
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "[token]")
        return printable(" ".join(text[:2000].split())[:400])

    def _handshake(self) -> None:
        client = {"name": "agent-mail-adapter", "version": "1"}
        hello = {"protocolVersion": _PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client}
        agreed = str(self._request("initialize", hello).get("protocolVersion"))
        if not re.fullmatch(r"[\w.-]+", agreed, re.ASCII):
            raise self._not_mcp()
        self._headers["MCP-Protocol-Version"] = agreed
        reply = self._post({"method": "notifications/initialized"})
        self._judge(reply.status)
        b"".join(reply.chunks)

    def _post(self, message: dict[str, Any]) -> Reply:
        body = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode()
        sent = time.time()
        reply = self._connection.request("POST", list(self._headers.items()), body)
        self._read_clock(reply.headers.get("date", ""), sent)
        session = reply.headers.get("mcp-session-id", "")
        if message["method"] == "initialize" and re.fullmatch(r"[!-~]+", session):
            self._headers["Mcp-Session-Id"] = session
        return reply

    def _request(
        self,
        method: str,
        params: dict[str, Any],
        *,
        may_need_session: bool = False,
        may_renew: bool = False,
    ) -> dict[str, Any]:
        self._last_id += 1
        reply = self._post({"id": self._last_id, "method": method, "params": params})
        if may_need_session and reply.status in (400, 422):
            raise _NeedsSession
        if reply.status == 404 and self._headers.pop("Mcp-Session-Id", ""):
            if may_renew:
                raise _NeedsSession
            raise NotSent("session_lost", "The server keeps ending its MCP session; call again.")
        self._judge(reply.status)
        answer = self._answer(reply)
        if isinstance(error := answer.get("error"), dict):
            prose = self.quote(error.get("message"))
            if may_need_session and re.search("initiali[sz]|session|request param", prose, re.I):
                raise _NeedsSession
            raise Rejected("server_error", f"The server said: {prose}")
        if not isinstance(result := answer.get("result"), dict):
            raise self._not_mcp()
        return result

    def _judge(self, status: int) -> None:
        url = self._connection.url
        if status in _DENIALS:
            raise NotSent(*_DENIALS[status], Outcome.REFUSED)
        if 300 <= status < 400:
            fate = Unknown if status == 303 else NotSent  # 303 says that the request was handled.
            raise fate("redirected", f"{url} redirects ({status}), which is never followed.")
        if status in (404, 405):
            raise NotSent(
                "wrong_endpoint",
                f"{url} is no MCP endpoint ({status}); Agent Mail serves /mcp/ or /api/.",
            )
        if status >= 400:
            raise Unknown("http_error", f"{url} answered with HTTP status {status}.")

    def _answer(self, reply: Reply) -> dict[str, Any]:
        streamed = reply.headers.get("content-type", "").lower().startswith("text/event-stream")
        for document in _event_data(reply.chunks) if streamed else [b"".join(reply.chunks)]:
            try:
                message = json.loads(document)
            except (ValueError, RecursionError):
                continue
            is_response = isinstance(message, dict) and "method" not in message
            if is_response and message.get("id") == self._last_id:
                return dict(message)
        raise self._not_mcp()

    def _not_mcp(self) -> Unknown:
        return Unknown("bad_reply", f"The reply from {self._connection.url} is no MCP answer.")

    def _read_clock(self, date: str, sent: float) -> None:
        # Parsed here because importing `email.utils` costs a cold call several milliseconds.
        match = re.fullmatch(r"\w+, (\d\d) (\w{3}) (\d{4}) ([\d:]{8}) GMT", date)
        if not match:
            return
        with suppress(ValueError):
            month = _MONTHS.index(match[2]) // 3 + 1
            shown = datetime.fromisoformat(f"{match[3]}-{month:02}-{match[1]}T{match[4]}Z")
            # The header drops fractions, and servers refresh it about once a second.
            if sent - 3 <= shown.timestamp() <= time.time():
                self.clock_skew = 0.0
            else:
                self.clock_skew = shown.timestamp() + 1 - time.time()


def _event_data(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event, as it completes: the stream may stay open after."""
    line = bytearray()
    data: list[bytes] = []
    after_return = False
    for chunk in chunks:
        # A line may end in CR, LF or both, and a chunk may end between the two.
        pieces = chunk.removeprefix(b"\n" if after_return else b"").splitlines(keepends=True)
        after_return = chunk.endswith(b"\r")
        for piece in pieces:
            line += piece
            if not piece.endswith((b"\r", b"\n")):
                continue
            text = bytes(line).rstrip(b"\r\n").removeprefix(BOM_UTF8)
            line.clear()
            if text.startswith(b"data:"):
                data.append(text[5:])
            elif not text:
                if (event := b"\n".join(data)).strip():
                    yield event
                data.clear()
