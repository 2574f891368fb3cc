"""The subjects that only MCP servers have: contacts, read marks, products and build slots."""

from typing import Any

from agent_mail_adapter.backends.mcp.mailboxes import McpMailboxes
from agent_mail_adapter.backends.mcp.rpc import ServerError
from agent_mail_adapter.backends.protocol import (
    Link,
    Product,
    ProductMail,
    Rejected,
    SlotReservation,
    Unsupported,
    lacks,
)
from agent_mail_adapter.backends.shapes import as_flag, as_rows, as_text, rows_in, understood
from agent_mail_adapter.models.names import same_name

_MARK_READ = "mark_message_read"
_PAGE = 1000


class _Subject:
    def __init__(self, server: McpMailboxes) -> None:
        self._server = server


class McpContacts(_Subject):
    @understood
    def links(self, agent: str) -> list[Link]:
        return [
            Link(
                as_text(row["to"]),
                as_text(row["status"]),
                as_text(row.get("reason") or ""),
                self._server.time_of(row["updated_ts"]),
                self._server.time_of(row["expires_ts"]) if row.get("expires_ts") else None,
            )
            for row in as_rows(self._server.act("list_contacts", agent, {"agent_name": agent}))
        ]

    @understood
    def request(self, agent: str, to: str, project: str, reason: str, ttl: int) -> None:
        whom = {"from_agent": agent, "to_agent": to, "to_project": project}
        terms = {"reason": reason, "ttl_seconds": ttl, "register_if_missing": False}
        self._server.act("request_contact", agent, whom | terms)

    @understood
    def respond(self, agent: str, asker: str, project: str, accept: bool, ttl: int | None) -> bool:
        whom = {"to_agent": agent, "from_agent": asker, "from_project": project}
        terms = {"accept": accept, "ttl_seconds": ttl}
        reply = self._server.act("respond_contact", agent, whom | terms)
        return as_flag(reply["updated"]) and as_flag(reply["approved"]) == accept

    @understood
    def set_policy(self, agent: str, policy: str) -> str:
        arguments = {"agent_name": agent, "policy": policy}
        return as_text(self._server.act("set_contact_policy", agent, arguments)["policy"])


class McpReadMarks(_Subject):
    @understood
    def unread_ids(self, agent: str) -> set[int] | None:
        if not {"unread_only", "mark_read"} <= self._server.tools.parameters("fetch_inbox"):
            return None
        query = {"agent_name": agent, "limit": _PAGE, "unread_only": True, "mark_read": False}
        rows = rows_in(self._server.act("fetch_inbox", agent, query), "messages")
        return {int(row["id"]) for row in rows} if len(rows) < _PAGE else None

    @understood
    def unread_count(self, agent: str) -> int | None:
        try:
            reply = self._server.resources.read("agents", self._server.binding.slug)
        except (Rejected, Unsupported):
            return None
        rows = as_rows(reply["agents"])
        count = next((r.get("unread_count") for r in rows if same_name(r["name"], agent)), None)
        return None if count is None else int(count)

    @understood
    def require_marking(self) -> None:
        if not self._server.tools.has(_MARK_READ):
            raise lacks("way to mark mail read")

    @understood
    def mark_read(self, agent: str, message_id: int) -> bool:
        reply = self._server.act(_MARK_READ, agent, {"agent_name": agent, "message_id": message_id})
        return as_flag(reply["read"])


class McpProducts(_Subject):
    @understood
    def require(self) -> None:
        if not self._server.tools.parameters("ensure_product"):
            raise lacks("product bus")

    @understood
    def find(self, name: str) -> Product | None:
        try:
            row = self._server.resources.read("product", name)
        except ServerError as error:
            if error.lacks("product"):
                return None
            raise
        keys = {int(entry["id"]): as_text(entry["human_key"]) for entry in as_rows(row["projects"])}
        return Product(as_text(row["product_uid"]), as_text(row["name"]), keys)

    @understood
    def ensure(self, name: str) -> None:
        self._server.tools.call("ensure_product", {"name": name})

    @understood
    def link(self, product: Product) -> None:
        self._server.act("products_link", "", {"product_key": product.uid})

    @understood
    def search(self, product: Product, query: str, limit: int) -> list[ProductMail]:
        return self._mail(product, "search_messages_product", query=query, limit=limit)

    @understood
    def inbox(self, product: Product, agent: str, limit: int, *, urgent: bool) -> list[ProductMail]:
        query = {"agent_name": agent, "urgent_only": urgent, "include_bodies": True}
        return self._mail(product, "fetch_inbox_product", limit=limit, **query)

    def _mail(self, product: Product, tool: str, **query: object) -> list[ProductMail]:
        rows = self._server.tools.call(tool, {"product_key": product.uid, **query}, mark_read=False)
        return [
            ProductMail(self._server.mail(row), product.projects[row["project_id"]])
            for row in as_rows(rows)
        ]


class McpSlots(_Subject):
    @understood
    def require(self) -> None:
        if not self._server.tools.parameters("acquire_build_slot"):
            raise lacks("build slots")

    @understood
    def acquire(
        self, agent: str, slot: str, ttl: int, exclusive: bool
    ) -> tuple[SlotReservation, list[SlotReservation]]:
        terms = {"agent_name": agent, "slot": slot, "ttl_seconds": ttl, "exclusive": exclusive}
        reply = self._server.act("acquire_build_slot", agent, terms)
        rivals = list(map(self._reservation, as_rows(reply["conflicts"])))
        return self._reservation(reply["granted"]), rivals

    @understood
    def release(self, agent: str, slot: str) -> bool:
        reply = self._server.act("release_build_slot", agent, {"agent_name": agent, "slot": slot})
        return as_flag(reply["released"])

    def _reservation(self, row: dict[str, Any]) -> SlotReservation:
        terms = as_flag(row.get("exclusive", True)), self._server.time_of(row["expires_ts"])
        return SlotReservation(as_text(row["agent"]), as_text(row.get("branch") or ""), *terms)
