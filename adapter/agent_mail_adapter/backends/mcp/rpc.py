"""JSON-RPC over MCP's streamable HTTP: revisions, sessions, event streams and statuses."""

import json
import os
import re
import time
from base64 import b64encode
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote, quote_plus

from agent_mail_adapter.backends.http import Connection, Reply
from agent_mail_adapter.backends.protocol import NotSent, Rejected, Unknown
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Code, Outcome, Verdict
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.tables import State

_URI = re.compile(r"resource://\S*")
_NO_SUCH_THING = re.compile(
    r"unknown (resource|(extended )?tool|method)|(method|resource|tool)( '?\S+'?)? not found", re.I
)
_METHOD_NOT_FOUND = -32601
_HANDSHAKE_REVISION = "2025-06-18"
_REVISION = Cached("revision", str)
_ENVELOPE_REVISION = "2026-07-28"
"""From this one on there is no handshake: each request says who asks, and in which revision."""
_CLIENT = {"name": "agent-mail-adapter", "version": "1"}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": _ENVELOPE_REVISION,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_OBJECTION = re.compile("initiali[sz]|session|request param|protocol.?version|_meta", re.IGNORECASE)
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 2.0
_GOODBYE_SECONDS = 0.5
_DATE = re.compile(r"\w+, (\d\d) (\w{3}) (\d{4}) ([\d:]{8}) GMT")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_DENIALS: dict[int, tuple[Code, str]] = {
    401: ("unauthorized", "The server wants a valid bearer token (401); run `ama doctor`."),
    403: ("forbidden", "The token's role does not allow this (403); see HTTP_RBAC_DEFAULT_ROLE."),
    413: (
        "request_too_large",
        "The server or its proxy refuses this size (413); send less at once.",
    ),
    429: ("rate_limited", "The server limited requests (429) until time ran out; try again later."),
}


class ServerError(Rejected):
    def __init__(self, words: str, number: object = None) -> None:
        super().__init__("server_error", f"The server said: {words}")
        self._words, self._number = _URI.sub("", words), number

    def says(self, pattern: str) -> bool:
        """Search the words, without the resource's address that errors often repeat."""
        return re.search(pattern, self._words, re.IGNORECASE) is not None

    @property
    def is_unknown_request(self) -> bool:
        """Tell whether the tool, resource or method is what does not exist."""
        is_about_data = self.says(r"\b(project|agent|message|product)\b.*not found")
        is_worded_so = bool(_NO_SUCH_THING.search(self._words)) and not is_about_data
        return self._number == _METHOD_NOT_FOUND or is_worded_so

    def lacks(self, subject: str) -> bool:
        """Tell whether it says that this project, message or product does not exist."""
        return self.says(rf"\b{subject}\b.*(not found|does not exist)|(unknown|no such) {subject}")


def in_words(text: str) -> str:
    """Unwrap a tool's error, which some servers put in JSON."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        error = json.loads(text)["error"]
        return f"{error['message']} ({error['type']})"
    return text


def token_needed(agent: str, error: ServerError, *, presented: bool) -> Rejected:
    state = "this host's is not accepted" if presented else "this host has none"
    return Rejected(
        "agent_token_needed",
        f"The server wants {agent}'s token, and {state}; hand it over with `ama agent-token "
        f"--agent {agent} --token-env VAR`. {error.summary}",
    )


class _Objection(Exception):
    """The server did not take the request, for how it was framed."""


class Rpc:
    def __init__(self, connection: Connection, token: str | None, learned: State) -> None:
        self._connection = connection
        self._learned = learned
        self._uses_envelope = learned.cached(_REVISION) == _ENVELOPE_REVISION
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

    @property
    def revision(self) -> str | None:
        """Return the revision of MCP in use, or None where the server needed none named."""
        agreed = self._headers.get("MCP-Protocol-Version")
        return _ENVELOPE_REVISION if self._uses_envelope else agreed

    def call(
        self, method: str, params: dict[str, Any], mirrored: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Send a request, and try a handshake or an envelope only if the server objects.

        The first request of a connection is always a read, which is safe to repeat. So is a later
        one that was turned away because its session had ended.
        """
        is_first = self._last_id == 0
        try:
            return self._request(method, params, mirrored, may_object=is_first, may_renew=True)
        except _Objection:
            if self._uses_envelope:
                self._uses_envelope, self._last_id = False, 0
                self._learned.cache(_REVISION, None)
                return self.call(method, params, mirrored)
        try:
            self._handshake()
        except _Objection:
            self._uses_envelope = True
        result = self._request(method, params, mirrored)
        if self._uses_envelope:
            self._learned.cache(_REVISION, _ENVELOPE_REVISION)
        return result

    def listed(self, method: str, name: str) -> list[Any]:
        """Read every page of a list. An empty cursor counts too, unless it leads in a circle."""
        found: list[Any] = []
        params: dict[str, Any] = {}
        seen = set()
        while True:
            page = self.call(method, params)
            cursor = page.get("nextCursor")
            if cursor in seen:
                return found + [row for row in page[name] if row not in found]
            found += page[name]
            if cursor is None:
                return found
            seen.add(cursor)
            params = {"cursor": cursor}

    def close(self) -> None:
        if "Mcp-Session-Id" in self._headers:
            remaining = self._connection.deadline.remaining()
            self._connection.deadline = Deadline(min(_GOODBYE_SECONDS, remaining))
            with suppress(Verdict):
                self._connection.request("DELETE", list(self._headers.items()))
        self._connection.close()

    def quote(self, prose: object) -> str:
        """Return the server's words, short and without secrets, for a receipt."""
        text = str(prose)
        forms = {form for s in self.secrets for form in (s, quote_plus(s), quote(quote_plus(s)))}
        for secret in sorted(forms, key=len, reverse=True):
            text = text.replace(secret, "[token]")
        return printable(" ".join(text[:2000].split())[:400])

    def _handshake(self) -> None:
        hello = {"protocolVersion": _HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": _CLIENT}
        try:
            agreed = str(self._request("initialize", hello, may_object=True).get("protocolVersion"))
        except ServerError:
            raise _Objection from None
        if not re.fullmatch(r"[\w.-]+", agreed, re.ASCII):
            raise self._not_mcp()
        self._headers["MCP-Protocol-Version"] = agreed
        reply = self._post({"method": "notifications/initialized"}, {})
        self._judge(reply.status)
        b"".join(reply.chunks)

    def _post(self, message: dict[str, Any], routing: dict[str, str]) -> Reply:
        """Post a message, and again after a rate limit, as the server then ran nothing."""
        body = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode()
        backoff = _FIRST_BACKOFF
        while True:
            sent = time.time()
            reply = self._connection.request("POST", [*(self._headers | routing).items()], body)
            self._read_clock(reply.headers.get("date", ""), sent)
            if reply.status != 429:
                break
            asked = reply.headers.get("retry-after", "")
            # Spread out, so that callers who were turned away together do not return together.
            pause = backoff * (0.5 + os.urandom(1)[0] / 255)
            pause = max(pause, int(asked) if re.fullmatch("[0-9]{1,9}", asked) else 0)
            if pause + _FIRST_BACKOFF > self._connection.deadline.remaining():
                break
            self._connection.close()
            time.sleep(pause)
            backoff = min(backoff * 2, _LONGEST_BACKOFF)
        session = reply.headers.get("mcp-session-id", "")
        if message["method"] == "initialize" and re.fullmatch(r"[!-~]+", session):
            self._headers["Mcp-Session-Id"] = session
        return reply

    def _request(
        self,
        method: str,
        params: dict[str, Any],
        mirrored: Mapping[str, Any] | None = None,
        *,
        may_object: bool = False,
        may_renew: bool = False,
    ) -> dict[str, Any]:
        self._last_id += 1
        routing = _routing(method, params, mirrored or {}) if self._uses_envelope else {}
        params = params | {"_meta": _ENVELOPE} if self._uses_envelope else params
        reply = self._post({"id": self._last_id, "method": method, "params": params}, routing)
        if reply.status == 404 and self._headers.pop("Mcp-Session-Id", ""):
            if may_renew:
                raise _Objection
            raise NotSent("session_lost", "The server keeps ending its MCP session; call again.")
        if may_object and reply.status in (400, 422) and not self._uses_envelope:
            raise _Objection
        # From the envelope's revision on, an error of JSON-RPC can come with one of these.
        may_be_an_error = reply.status in (400, 404)
        if not may_be_an_error:
            self._judge(reply.status)
        answer = self._answer(reply)
        if isinstance(error := answer.get("error"), dict):
            prose = self.quote(error.get("message"))
            if may_object and _OBJECTION.search(prose):
                raise _Objection
            raise ServerError(prose, error.get("code"))
        if may_object and reply.status == 400:
            raise _Objection
        self._judge(reply.status)
        if not isinstance(result := answer.get("result"), dict):
            raise self._not_mcp()
        if result.get("resultType", "complete") != "complete":
            raise Unknown("bad_reply", "The server asks for input, which the adapter cannot give.")
        return result

    def _judge(self, status: int) -> None:
        url = self._connection.url
        if status in _DENIALS:
            raise NotSent(*_DENIALS[status], Outcome.REFUSED)
        if 300 <= status < 400:
            fate = Unknown if status == 303 else NotSent  # 303 says that the request was handled.
            advice = "give the final address to `ama-admin rebind`"
            raise fate(
                "redirected", f"{url} redirects ({status}), which is never followed; {advice}."
            )
        if status in (404, 405):
            raise NotSent(
                "wrong_endpoint",
                f"{url} is no MCP endpoint ({status}); Agent Mail serves /mcp/ or /api/.",
            )
        if status >= 400:
            raise Unknown("http_error", f"{url} answered with HTTP status {status}; see its log.")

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
        return {}

    def _not_mcp(self) -> Unknown:
        cause = f"The reply from {self._connection.url} is no MCP answer"
        return Unknown("bad_reply", f"{cause}; check that Agent Mail is what listens there.")

    def _read_clock(self, date: str, sent: float) -> None:
        # Parsed here because importing `email.utils` costs a cold call several milliseconds.
        match = _DATE.fullmatch(date)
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


def _routing(method: str, params: dict[str, Any], mirrored: Mapping[str, Any]) -> dict[str, str]:
    """Build the headers that repeat a request for whatever routes it."""
    values = {"MCP-Protocol-Version": _ENVELOPE_REVISION, "Mcp-Method": method}
    if name := params.get("name") or params.get("uri"):
        values["Mcp-Name"] = name
    for header, value in mirrored.items():
        values[f"Mcp-Param-{header}"] = value if isinstance(value, str) else json.dumps(value)
    return {
        header: text
        if re.fullmatch(r"(?!=\?)[!-~]*", text)
        else f"=?base64?{b64encode(text.encode()).decode()}?="
        for header, text in values.items()
    }


def _event_data(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the data of each server-sent event as it completes: the stream may stay open."""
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
