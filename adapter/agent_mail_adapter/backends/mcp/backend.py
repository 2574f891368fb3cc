"""Agent Mail's MCP tools and resources as a backend: writing mail, and what the server has."""

from collections.abc import Callable
from typing import Any, Self

from agent_mail_adapter.backends import archive, contents
from agent_mail_adapter.backends.capabilities import Need
from agent_mail_adapter.backends.mcp.mailboxes import McpMailboxes
from agent_mail_adapter.backends.mcp.optional import (
    McpContacts,
    McpProducts,
    McpReadMarks,
    McpSlots,
)
from agent_mail_adapter.backends.mcp.resources import PROBE, SCHEME
from agent_mail_adapter.backends.mcp.session import INBOXES, SOURCES
from agent_mail_adapter.backends.protocol import (
    Delivery,
    Draft,
    Rejected,
    ThreadSummary,
    Unknown,
)
from agent_mail_adapter.backends.shapes import (
    as_blocked,
    as_names,
    reading_back,
    typed_refusals,
    understood,
)


class McpBackend(McpMailboxes):
    def other_projects(self) -> Self:
        return self

    def contacts(self) -> McpContacts:
        return McpContacts(self)

    def read_marks(self) -> McpReadMarks:
        return McpReadMarks(self)

    def thread_summaries(self) -> Callable[[str], ThreadSummary]:
        return self._summary

    def products(self) -> McpProducts:
        return McpProducts(self)

    def slots(self) -> McpSlots:
        return McpSlots(self)

    @understood
    def advertised(self) -> dict[str, object]:
        offer, catalog = self.tools.offer, self.resources.catalog
        # A fixed address can be that of a project or an agent, so only its first word is kept.
        named = {
            name if name in catalog.templates else name.partition("/")[0]: parameters
            for name, parameters in (catalog.advertised or {}).items()
        }
        return {
            "release": offer.release,
            "mcp_revision": self.tools.rpc.revision,
            "tools": offer.parameters,
            "resources": named,
            "query_form": self.resources.form(PROBE),
        }

    @understood
    def sources(self, need: Need) -> list[str]:
        self.resources.ask_again()
        return [source.rstrip("/") for source in SOURCES[need] if self._has(source)]

    def _has(self, source: str) -> bool:
        if source == INBOXES:
            is_visible = self.binding.slug in archive.slugs(self.binding.storage_root)
            return is_visible and any(map(self._has, SOURCES[Need.INBOX]))
        if source.startswith(SCHEME):
            name = source.removeprefix(SCHEME)
            return self.resources.has(name.rstrip("/"), takes_a_value=name.endswith("/"))
        if source == "fetch_inbox":
            is_harmless = self._fetching_marks_nothing() or self._fetching_is_promised_to()
            return is_harmless and self.tools.has(source)
        return self.tools.has(source)

    @understood
    @typed_refusals()
    def send(self, sender: str, draft: Draft, idempotency_key: str) -> Delivery:
        arguments = {
            "sender_name": sender,
            "thread_id": draft.thread,
            "to": draft.to,
            "cc": draft.cc or None,
            "subject": draft.subject,
            "body_md": contents.as_stored(draft.body, draft.key_mark),
            "importance": draft.importance,
            "ack_required": draft.ack_required,
        }
        # Converting images would make the server read files from its own disk.
        reply = self.act(
            "send_message", sender, arguments, convert_images=False, idempotency_key=idempotency_key
        )
        if "deliveries" not in reply and "message_id" in reply:
            return self._read_back(sender, int(reply["message_id"]), draft.thread)
        return self._delivery(reply)

    def _delivery(self, reply: Any) -> Delivery:
        entries = {entry["project"]: entry["payload"] for entry in reply.get("deliveries", ())}
        errors = [part["error"] for part in (reply, *entries.values()) if "error" in part]
        explained = (error for error in errors if isinstance(error, dict))
        blocked = as_blocked(row for error in explained for row in error.get("conflicts", ()))
        copies = {key: self.mail(row) for key, row in entries.items() if "error" not in row}
        if errors and not blocked and not copies:
            raise Rejected("server_error", f"The server said: {self.tools.rpc.quote(errors[0])}")
        if reply.get("deliveries") == [] and not errors:
            raise Rejected(
                "not_delivered",
                "The server took the message but delivered it to nobody; it may want the recipient "
                "to accept a contact request first (see `ama contact list`).",
            )
        if not errors and not copies:
            raise Unknown("bad_reply", "The server's reply names no stored message.")
        return Delivery(copies, blocked)

    def _read_back(self, sender: str, message_id: int, thread: str) -> Delivery:
        """Read the stored message, as a reply with only an id does not show it."""
        with reading_back():
            mail, named = self.message(message_id, thread), self.recipients(message_id)
            if mail and named is not None:
                return Delivery({self.binding.project_key: mail.addressed(named)})
            sent = next((m for m in self.outbox(sender, 2) if m.id == message_id), None)
        if not (mail and sent):
            raise Unknown("unverified", "The server's reply does not show the stored message.")
        return Delivery({self.binding.project_key: mail._replace(to=sent.to, cc=sent.cc)})

    @understood
    def acknowledge(self, agent: str, message_id: int) -> bool:
        arguments = {"agent_name": agent, "message_id": message_id}
        return self.act("acknowledge_message", agent, arguments)["acknowledged"] is True

    @understood
    def _summary(self, thread: str) -> ThreadSummary:
        # With `llm_mode` the server would pass the thread to a model's provider.
        reply = self.act("summarize_thread", "", {"thread_id": thread, "llm_mode": False})
        parts = (reply["summary"].get(name, []) for name in ThreadSummary._fields)
        return ThreadSummary(*map(as_names, parts))
