"""Calling tools and reading resources on whichever Agent Mail answers."""

import hashlib
import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from agent_mail_adapter.surfaces.capabilities import TESTED, Capabilities
from agent_mail_adapter.surfaces.mcp.rpc import Rpc
from agent_mail_adapter.surfaces.protocol import Rejected, Unknown, lacks

_GATEWAY = "call_extended_tool"
_TELLING_TOOLS = ("register_agent", "send_message", "fetch_inbox", "whois")


class Offer(NamedTuple):
    release: str
    """The digest that tells one release from another."""
    parameters: dict[str, list[str]]
    """Of each listed tool."""


class Tools:
    def __init__(self, rpc: Rpc) -> None:
        self.rpc = rpc

    @cached_property
    def offer(self) -> Offer:
        """Read on every call, because a server can be upgraded under a live mailbox."""
        tools = {tool["name"]: tool for tool in self._listed()}
        parameters = {
            name: sorted(tool.get("inputSchema", {}).get("properties", ()))
            for name, tool in tools.items()
        }
        telling = [
            (tools[name].get("description", "").split(), parameters[name])
            for name in _TELLING_TOOLS
            if name in tools
        ]
        return Offer(hashlib.sha256(json.dumps(telling).encode()).hexdigest()[:16], parameters)

    def _listed(self) -> Iterator[dict[str, Any]]:
        params: dict[str, Any] = {}
        while True:
            page = self.rpc.call("tools/list", params)
            yield from page["tools"]
            if not page.get("nextCursor"):
                return
            params = {"cursor": page["nextCursor"]}

    @property
    def capabilities(self) -> Capabilities:
        return TESTED.get(self.offer.release, Capabilities())

    def parameters(self, tool: str) -> set[str]:
        return set(self.offer.parameters.get(tool, ()))

    def call(self, tool: str, arguments: dict[str, Any], **optional: Any) -> Any:
        """Call a tool. An `optional` argument is passed only if the tool's schema has it."""
        offered = {name: optional[name] for name in self.parameters(tool) & optional.keys()}
        given = {name: value for name, value in (arguments | offered).items() if value is not None}
        if tool in self.offer.parameters:
            params = {"name": tool, "arguments": given}
        elif _GATEWAY in self.offer.parameters:
            params = {"name": _GATEWAY, "arguments": {"tool_name": tool, "arguments": given}}
        else:
            raise lacks(f"`{tool}` tool")
        result = self.rpc.call("tools/call", params)
        text = "".join(part.get("text", "") for part in result.get("content", ()))
        if result.get("isError"):
            if "Unknown extended tool" in text:
                raise lacks(f"`{tool}` tool")
            raise Rejected("server_error", f"The server said: {self.rpc.quote(text)}")
        value = result.get("structuredContent")
        if value is None:
            value = json.loads(text)
        while isinstance(value, dict) and value.keys() == {"result"}:
            value = value["result"]
        return value

    def read(self, path: str, **query: object) -> Any:
        # A plain query string is dropped silently, which gives default limits or another project.
        uri = f"resource://{path}" + (quote("?" + urlencode(query), safe="") if query else "")
        contents = self.rpc.call("resources/read", {"uri": uri})["contents"]
        if not contents:
            raise Unknown("bad_reply", f"The server's resource {path} came back empty.")
        return json.loads(contents[0]["text"])
