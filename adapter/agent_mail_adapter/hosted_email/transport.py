"""Carries the SDK's requests on the adapter's own connection.

httpx times each read, so a dripping reply would outlast the call. This connection has one deadline,
bounds a reply's size, and tells a request that never left from one that got no answer.
"""

import httpx

from agent_mail_adapter.backends.mcp.http import Connection
from agent_mail_adapter.backends.protocol import NotSent
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome

# The connection sets the first two, and a compressed reply would escape its bound.
_LEFT_OUT = ("host", "content-length", "accept-encoding")


class Transport(httpx.BaseTransport):
    def __init__(self, url: str, deadline: Deadline) -> None:
        self._connection = Connection(url, deadline)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        headers = [header for header in request.headers.items() if header[0] not in _LEFT_OUT]
        headers.append(("accept-encoding", "identity"))
        target = request.url.raw_path.decode()
        try:
            reply = self._connection.request(request.method, headers, request.read(), target)
        except NotSent as failure:
            if failure.outcome is not Outcome.UNAVAILABLE:
                raise
            where = f"{self._connection.url} ({failure.__context__})"
            summary = f"The email service was not reached at {where}; nothing was sent."
            raise NotSent(failure.code or "unreachable", summary) from None
        return httpx.Response(reply.status, content=b"".join(reply.chunks))

    def close(self) -> None:
        self._connection.close()
