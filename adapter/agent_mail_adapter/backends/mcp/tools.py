"""Calls the tools that a server offers."""

import hashlib
import json
from typing import Any, NamedTuple

from agent_mail_adapter.backends.capabilities import TESTED, Capabilities
from agent_mail_adapter.backends.mcp.rpc import Rpc, ServerError, in_words
from agent_mail_adapter.backends.protocol import lacks

_GATEWAY = "call_extended_tool"
_TELLING_TOOLS = ("register_agent", "send_message", "fetch_inbox", "whois")
# A gateway hides its tools' names, so these are the ones that it is known to have.
_BEHIND_GATEWAY = frozenset(
    {
        *("file_reservation_paths", "renew_file_reservations", "release_file_reservations"),
        *("force_release_file_reservation", "acknowledge_message", "search_messages"),
        *("request_contact", "respond_contact", "list_contacts", "set_contact_policy"),
        "mark_message_read",
    }
)


class Offer(NamedTuple):
    """What a server's list of tools shows."""

    release: str
    """The digest that tells one release from another."""
    parameters: dict[str, list[str]]
    """Of each listed tool."""
    mirrored: dict[str, dict[str, str]]
    """The arguments that a tool also wants as headers, with each header's name."""
    promises_a_pure_fetch: bool

    @property
    def digest(self) -> str:
        """Digest the release together with its choice of tools."""
        return _digest([self.release, sorted(self.parameters.items())])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _offer(listed: list[Any]) -> Offer:
    schemas = {tool["name"]: tool.get("inputSchema", {}).get("properties", {}) for tool in listed}
    texts = {tool["name"]: (tool.get("description") or "").split() for tool in listed}
    parameters = {name: sorted(schema) for name, schema in schemas.items()}
    mirrored: dict[str, dict[str, str]] = {}
    for tool, schema in schemas.items():
        for name, field in schema.items():
            if isinstance(field, dict) and "x-mcp-header" in field:
                mirrored.setdefault(tool, {})[name] = field["x-mcp-header"]
    telling = [(texts[name], parameters[name]) for name in _TELLING_TOOLS if name in texts]
    is_pure = "without mutating" in " ".join(texts.get("fetch_inbox", ()))
    return Offer(_digest(telling), parameters, mirrored, is_pure)


class Tools:
    def __init__(self, rpc: Rpc) -> None:
        self.rpc = rpc
        self.offer_if_read: Offer | None = None

    @property
    def offer(self) -> Offer:
        """Read the list, anew in each call: a server can be upgraded under a live mailbox."""
        if self.offer_if_read is None:
            self.offer_if_read = _offer(self.rpc.listed("tools/list", "tools"))
        return self.offer_if_read

    @property
    def capabilities(self) -> Capabilities:
        return TESTED.get(self.offer.release, Capabilities())

    def has(self, tool: str) -> bool:
        listed = self.offer.parameters
        return tool in listed or (_GATEWAY in listed and tool in _BEHIND_GATEWAY)

    def parameters(self, tool: str) -> set[str]:
        return set(self.offer.parameters.get(tool, ()))

    def call(self, tool: str, arguments: dict[str, Any], **optional: Any) -> Any:
        """Call a tool. An `optional` argument is passed only if the tool's schema has it."""
        optional = {"format": "json", **optional}  # A server can be set to another by default.
        offered = {name: optional[name] for name in self.parameters(tool) & optional.keys()}
        given = {name: value for name, value in (arguments | offered).items() if value is not None}
        if tool in self.offer.parameters:
            params = {"name": tool, "arguments": given}
        elif _GATEWAY in self.offer.parameters:
            params = {"name": _GATEWAY, "arguments": {"tool_name": tool, "arguments": given}}
        else:
            raise lacks(f"`{tool}` tool")
        mirrored = self.offer.mirrored.get(tool, {})
        headers = {header: given[name] for name, header in mirrored.items() if name in given}
        try:
            result = self.rpc.call("tools/call", params, headers)
            text = "".join(part.get("text", "") for part in result.get("content", ()))
            if result.get("isError"):
                raise ServerError(self.rpc.quote(in_words(text)))
        except ServerError as error:
            if error.is_unknown_request:
                raise lacks(f"`{tool}` tool") from None
            raise
        value = result.get("structuredContent")
        if value is None:
            value = json.loads(text)
        while isinstance(value, dict) and value.keys() == {"result"}:
            value = value["result"]
        return value
