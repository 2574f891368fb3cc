"""The scripted server's HTTP endpoint, and what it remembers between requests."""

import json
import secrets
import threading
from email.utils import formatdate
from functools import cache
from urllib.parse import urljoin

from tests.support.proxy import FaultProxy, Reply, relay, status
from tests.support.scripted.backend import Backend, HttpFailure, RpcError, slug_of
from tests.support.scripted.catalog import listed_tools
from tests.support.scripted.differences import DIFFERENCES, with_implied
from tests.support.scripted.oracle import shared_oracle
from tests.support.scripted.resources import Resources
from tests.support.scripted.tools import Tools

METHOD_NOT_FOUND = -32601
SCRIPTED_METHODS = (
    "tools/list",
    "tools/call",
    "resources/list",
    "resources/templates/list",
    "resources/read",
)


class Scripted:
    """Plays `differences` inside a `with` block, and keeps its data in `real`, an upstream server.

    It stands in for a `RealServer`: only `url` leads to the script, so `call`, `read` and `sql`
    still give the ground truth. Replacing `differences` plays an upgrade, which keeps the `url`.
    """

    kind = "upstream"

    def __init__(self, real, differences=()):
        self.real = real
        self.differences = differences
        self.page_cap = 2
        self.before_reserve = lambda: None
        self.tokens = {}
        self.idempotency_keys = []
        self.sent = {}
        self.retired = set()
        self.writing = threading.RLock()

    def __getattr__(self, name):
        return getattr(self.real, name)

    @property
    def differences(self):
        return self._differences

    @differences.setter
    def differences(self, names):
        names = frozenset(names)
        if unknown := names - DIFFERENCES.keys():
            raise ValueError(f"Unknown differences: {sorted(unknown)}")
        self._differences = names

    def __enter__(self):
        self.oracle = shared_oracle(self.real.python)
        self.real_tools, self.real_resources = _surface(self.real)
        self._path = "/api/" if "api_endpoint" in self.differences else self.real.path
        self._endpoint = _Endpoint(self.real.url, self._route).__enter__()
        self.url = urljoin(self._endpoint.url, self._path)
        self.calls = self._endpoint.calls
        self.bodies = self._endpoint.bodies
        return self

    def __exit__(self, *exception):
        self._endpoint.__exit__(*exception)

    def token_of(self, project_key, agent):
        return self.tokens.setdefault(
            (slug_of(project_key), agent.lower()), secrets.token_urlsafe()
        )

    def _route(self, request):
        """The fault that answers `request`, whose path becomes the real server's."""
        paths = {self._path.rstrip("/")}
        if "both_endpoints" in self.differences:
            paths |= {"/api", "/mcp"}
        path = request.path.rstrip("/")
        if path not in paths:
            return status(404) if path == self.real.path.rstrip("/") else relay
        request.path = self.real.path
        if self.real.token and request.headers["authorization"] != f"Bearer {self.real.token}":
            return relay
        return self._answer

    def _answer(self, exchange):
        try:
            request = json.loads(exchange.body)
            method, request_id = request["method"], request["id"]
        except (ValueError, KeyError, TypeError):
            method = None
        if method not in SCRIPTED_METHODS:
            relay(exchange)
            return
        backend = Backend(self.real, exchange)
        try:
            answer = {"result": self._result(backend, method, request.get("params") or {})}
        except RpcError as error:
            answer = {"error": {"code": error.code, "message": error.message}}
        except HttpFailure as failure:
            exchange.send(failure.reply)
            return
        body = json.dumps({"jsonrpc": "2.0", "id": request_id, **answer}).encode()
        date = backend.date or formatdate(usegmt=True)
        exchange.send(Reply(200, {"content-type": "application/json", "date": date}, body))

    def _result(self, backend, method, params):
        on = with_implied(self.differences)
        if method == "tools/call":
            return Tools(self, backend, on).call(params.get("name"), params.get("arguments") or {})
        if method == "resources/read":
            return Resources(self, backend, on).read(params.get("uri", ""))
        real_list = backend.rpc(method, {})  # A server that is down or busy lists nothing.
        if method == "tools/list":
            return _page("tools", [*listed_tools(real_list["tools"], on).values()], params, on)
        advertised = Resources(self, backend, on).advertised()
        if method == "resources/list":
            return {"resources": advertised["resources"]}
        if "no_template_list" in on:
            raise RpcError("Method not found", METHOD_NOT_FOUND)
        return _page("resourceTemplates", advertised["resourceTemplates"], params, on)


class _Endpoint(FaultProxy):
    """Lets `route(request)` choose the fault for each request."""

    def __init__(self, target_url, route):
        super().__init__(target_url)
        self._route = route
        self._current = threading.local()
        self.inject("", lambda exchange: self._current.fault(exchange), times=None)

    def serve(self, handler):
        self._current.fault = self._route(handler)
        super().serve(handler)


@cache
def _surface(real):
    """The real server's tools, and the URIs and templates of its resources."""
    real.read("projects")  # This makes the tables of a new database.
    fixed = real.rpc("resources/list", {})["resources"]
    templates = real.rpc("resources/templates/list", {})["resourceTemplates"]
    uris = [entry["uri"] for entry in fixed] + [entry["uriTemplate"] for entry in templates]
    return real.rpc("tools/list", {})["tools"], uris


def _page(name, entries, params, on):
    if "empty_cursor" not in on:
        return {name: entries}
    # The first page is short, so that a client that stops there lacks what it needs.
    if params.get("cursor") is None:
        return {name: entries[:2], "nextCursor": ""}
    if params["cursor"] != "":
        raise RpcError("Invalid cursor", -32602)
    return {name: entries[2:]}
