"""Reads resources in the way that this server wants: its names, parameters and query form.

A tested release needs no asking. Any other is asked once, and again when its tools change or it
turns down a resource that it had.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from agent_mail_adapter.backends.capabilities import QueryForm
from agent_mail_adapter.backends.mcp.rpc import Rpc, ServerError
from agent_mail_adapter.backends.mcp.tools import Tools
from agent_mail_adapter.backends.protocol import Unknown, lacks, slug_of
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.tables import State

SCHEME = "resource://"
PROBE = "ama-probe-0f5c"
"""The name of no project, thread or agent."""
_FORMS: tuple[QueryForm, ...] = ("plain", "encoded")
_TAKING_A_PROJECT = ("thread", "message", "views/ack-required", "inbox", "outbox")


class Catalog(NamedTuple):
    tools: str = ""
    """The digest of the tools that the server had when this was learned."""
    advertised: dict[str, list[str] | None] | None = None
    """Each resource with its query parameters, where it names them. None if it lists nothing."""
    missing: tuple[str, ...] = ()
    """Those that it turned down."""
    form: QueryForm | None = None
    """The form in which a query was seen to take effect."""
    is_probed: bool = False
    templates: tuple[str, ...] = ()
    """Those of the advertised that are not fixed addresses."""

    def may_have(self, name: str) -> bool:
        return name not in self.missing and (self.advertised is None or name in self.advertised)

    def parameters(self, name: str) -> list[str] | None:
        return (self.advertised or {}).get(name)


_CATALOG = Cached("catalog", Catalog)
_TESTED = Catalog(missing=("tooling/projects",), form="encoded", is_probed=True)


def _listed(rpc: Rpc, method: str, kind: str, field: str) -> dict[str, list[str] | None]:
    try:
        addresses = [row[field] for row in rpc.listed(method, kind)]
    except ServerError:
        return {}
    found: dict[str, list[str] | None] = {}
    for address in addresses:
        name = re.split(r"[{?]", address.removeprefix(SCHEME))[0].rstrip("/")
        lists = re.findall(r"\{[?&]([^}]*)\}", address)
        named = [*(found.get(name) or ()), *(word for part in lists for word in part.split(","))]
        found[name] = sorted(set(named)) or None
    return found


class Resources:
    def __init__(self, tools: Tools, learned: State) -> None:
        self._tools, self._learned = tools, learned
        self._catalog: Catalog | None = None
        self.is_fresh = False

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None:
            kept = self._learned.cached(_CATALOG)
            if kept and kept.tools == self._tools.offer.digest:
                self._catalog = kept
            else:
                self.ask_again()
        return self._catalog or _TESTED

    def ask_again(self) -> bool:
        """Forget what was learned before this call. False if there was nothing of the kind."""
        if self.is_fresh:
            return False
        if form := self._tools.capabilities.query_form:
            self._catalog = _TESTED._replace(form=form)
            if self._learned.cached(_CATALOG):
                self._learned.cache(_CATALOG, None)
        else:
            self._keep(self._ask())
        self.is_fresh = True
        return True

    def _keep(self, catalog: Catalog) -> None:
        self._catalog = catalog
        if catalog.tools:
            self._learned.cache(_CATALOG, catalog)

    def _ask(self) -> Catalog:
        rpc, digest = self._tools.rpc, self._tools.offer.digest
        templates = _listed(rpc, "resources/templates/list", "resourceTemplates", "uriTemplate")
        if not templates:
            return Catalog(digest)
        fixed = _listed(rpc, "resources/list", "resources", "uri")
        return Catalog(digest, fixed | templates, templates=tuple(templates))

    def has(self, name: str, *, takes_a_value: bool) -> bool:
        """Say whether the server has the resource. If it advertises none, try this one."""
        if self.catalog.advertised is None and self.catalog.tools and self.catalog.may_have(name):
            try:
                self._get(name, PROBE if takes_a_value else "", {}, "plain")
            except ServerError as error:
                return not error.is_unknown_request
        return self.catalog.may_have(name)

    def takes(self, name: str, parameter: str) -> bool | None:
        """Say whether the resource takes the parameter. None where the server does not say."""
        named = self.catalog.parameters(name)
        return None if named is None else parameter in named

    def read(
        self,
        name: str,
        value: object = "",
        query: Mapping[str, object] | None = None,
        *,
        unasked: Mapping[str, object] | None = None,
        proof: Callable[[Any], bool] | None = None,
    ) -> Any:
        """Read a resource, with as much of `query` as the server advertises, and all of `unasked`.

        `proof` tells from a reply that its query took effect.
        """
        query, unasked = query or {}, unasked or {}
        is_unread = self._tools.offer_if_read is None and self._catalog is None
        if is_unread and (proof or not (query or unasked)) and not self._learned.cached(_CATALOG):
            # A reply that speaks for itself spares the tested releases the list of tools.
            try:
                reply = self._get(name, value, {**query, **unasked}, "encoded")
                if proof is None or proof(reply) or self.catalog == _TESTED:
                    return reply
            except ServerError as error:
                if not error.is_unknown_request and (not query or self.catalog == _TESTED):
                    raise
        try:
            return self._read(name, value, query, unasked)
        except ServerError as error:
            if not (error.is_unknown_request or error.says("parameter is required")):
                raise
            if self.catalog.tools and self.ask_again():
                return self.read(name, value, query, unasked=unasked)
            if not error.is_unknown_request:
                raise
        self._keep(self.catalog._replace(missing=(*self.catalog.missing, name)))
        raise lacks(f"`{name}` resource")

    def _read(
        self, name: str, value: object, query: Mapping[str, object], unasked: Mapping[str, object]
    ) -> Any:
        if not self.catalog.may_have(name):
            raise lacks(f"`{name}` resource")
        taken = {key: item for key, item in query.items() if self.takes(name, key) is not False}
        taken |= unasked
        if not taken:
            return self._get(name, value, self._format(name), "plain")
        form = self.form(str(query.get("project", ""))) or "plain"
        return self._get(name, value, taken | self._format(name), form)

    def _format(self, name: str) -> dict[str, object]:
        """Ask for JSON. A template without a variable also matches only an address with a query."""
        return {"format": "json"} if self.takes(name, "format") else {}

    def form(self, slug: str = "") -> QueryForm | None:
        """Find the form of query that works. The wrong one is dropped without a word."""
        if not self.catalog.is_probed:
            form = next((form for form in _FORMS if self._takes_effect(form, slug)), None)
            self._keep(self.catalog._replace(form=form, is_probed=True))
        return self.catalog.form

    def _takes_effect(self, form: QueryForm, slug: str) -> bool:
        """Try a form: only the query can have told the server the project that it names."""
        probes = [("thread", slug)] if slug else []
        probes += [(name, PROBE) for name in _TAKING_A_PROJECT]
        for name, project in (probe for probe in probes if self.catalog.may_have(probe[0])):
            try:
                reply = self._get(
                    name, 0 if name == "message" else "Probe", {"project": project}, form
                )
            except ServerError as error:
                if error.lacks("project") and error.says(rf"(?<![=D]){re.escape(project)}"):
                    return True
            else:
                if name == "thread" and is_thread(reply, "Probe", project):
                    return True
        return False

    def _get(self, name: str, value: object, query: Mapping[str, object], form: QueryForm) -> Any:
        tail = "?" + urlencode(query) if query else ""
        path = f"{name}/{value}" if value != "" else name
        uri = SCHEME + path + (quote(tail, safe="") if form == "encoded" else tail)
        contents = self._tools.rpc.call("resources/read", {"uri": uri})["contents"]
        if not contents:
            raise Unknown("bad_reply", f"The server's resource {path} came back empty.")
        return json.loads(contents[0]["text"])


def is_thread(reply: Any, thread: str, slug: str) -> bool:
    """Say whether the reply is for this thread and project, and so the query was understood."""
    return str(reply.get("thread_id", thread)) == thread and slug_of(reply["project"]) == slug
