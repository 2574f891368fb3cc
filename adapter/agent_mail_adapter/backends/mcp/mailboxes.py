"""Reads mail through MCP, without marking any of it read."""

from contextlib import suppress
from typing import Any

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.capabilities import Need
from agent_mail_adapter.backends.contents import with_contents
from agent_mail_adapter.backends.mcp.ledger import McpLedger
from agent_mail_adapter.backends.mcp.resources import is_thread
from agent_mail_adapter.backends.mcp.rpc import ServerError
from agent_mail_adapter.backends.protocol import (
    Mail,
    Numbered,
    Recipient,
    Rejected,
    Unknown,
    Unsupported,
    lacks,
)
from agent_mail_adapter.backends.shapes import (
    as_flag,
    as_names,
    as_rows,
    as_text,
    rows_in,
    understood,
)
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict, degraded

_THREAD_CAP = 100
_DEFAULT_PAGE = 20
"""What a view shows if it takes no notice of `limit`."""
_LONGEST_PAGE = 1000
_OWED = "views/ack-required"
_RECEIPT = "get_message_delivery_receipt"


class McpMailboxes(McpLedger):
    def mail(self, row: dict[str, Any]) -> Mail:
        heading = Mail(
            int(row["id"]),
            # Agent Mail's convention: a message without a thread starts the thread of its id.
            as_text(row.get("thread_id") or str(row["id"])),
            as_text(row.get("from", "")),
            as_text(row["subject"]),
            None,
            as_text(row["importance"]),
            as_flag(row["ack_required"]),
            self.time_of(row["created_ts"]),
            as_names(row["to"]) if "to" in row else None,
            as_names(row.get("cc", [])) + as_names(row.get("bcc", [])),
        )
        return with_contents(heading, row.get("body_md"), row.get("attachments"))

    def _rows(self, view: Any) -> list[Any]:
        if view["project"] != self.binding.project_key:
            raise Unknown("wrong_project", "The server answered for another project.")
        return as_rows(view["messages"])

    def _view(self, name: str, agent: str, limit: int, **query: object) -> list[Any]:
        query = {"project": self.binding.slug, "limit": limit, **query}
        return self._rows(self.read_as(name, agent, query))

    def _page(self, name: str, agent: str, limit: int, **query: object) -> list[Any]:
        """Read a view, and make sure that a short one was not cut at the server's default."""
        rows = self._view(name, agent, limit, **query)
        is_suspect = len(rows) == _DEFAULT_PAGE < limit and not self.capabilities.lists_are_whole
        if is_suspect and len(self._view(name, agent, 1)) > 1:
            raise lacks(f"`limit` for its `{name}` resource")
        return rows[:limit]

    def _fetching_marks_nothing(self) -> bool:
        is_optional = "mark_read" in self.tools.parameters("fetch_inbox")
        return is_optional or self.tools.capabilities.fetching_marks_nothing

    def _fetching_is_promised_to(self) -> bool:
        """Say whether the tool's description, that it marks nothing, can be trusted.

        Only the Rust release is reported to break that promise. It takes `unread_only`, and is not
        known to advertise parameters as the Python releases do.
        """
        is_later = "unread_only" in self.tools.parameters("fetch_inbox")
        is_promised = self.tools.offer.promises_a_pure_fetch and not is_later
        return is_promised and bool(self.resources.takes("file_reservations", "active_only"))

    @understood
    def inbox(self, agent: str, limit: int, *, bodies: bool, urgent: bool = False) -> list[Mail]:
        def fetch(is_harmless: bool) -> list[Any]:
            if not is_harmless:
                raise lacks("harmless `fetch_inbox`")
            query = {"limit": limit, "include_bodies": bodies, "urgent_only": urgent}
            reply = self.act("fetch_inbox", agent, {"agent_name": agent, **query}, mark_read=False)
            return rows_in(reply, "messages")

        def read() -> list[Any]:
            switches = {"include_bodies": bodies, "urgent_only": urgent}
            query = {name: "true" for name, is_on in switches.items() if is_on}
            rows = self._page("inbox", agent, limit, **query)
            if any(
                (bodies and row.get("body_md") is None)
                or (urgent and row["importance"] not in ("high", "urgent"))
                for row in rows
            ):
                raise lacks("filters for its `inbox` resource")
            return rows

        try:
            if limit > (self.capabilities.inbox_cap or limit) and not (bodies or urgent):
                rows = self._view("mailbox", agent, limit)  # It has no cap, and no filters.
            else:
                rows = self.first(
                    Need.INBOX,
                    lambda: fetch(self._fetching_marks_nothing()),
                    read,
                    lambda: fetch(self._fetching_is_promised_to()),
                )
        except Unsupported:
            if not self.tools.has("fetch_inbox"):
                raise
            raise degraded(
                "would_mark_read",
                f"This server may mark {agent}'s mail read when it is fetched, so it was not; read "
                "it with `ama thread`, or update the server.",
            ) from None
        roles = {"to": {"to": [agent], "cc": []}, "cc": {"to": [], "cc": [agent]}}
        return [
            self.mail(row | {"bcc": []} | roles.get(row.get("kind", "to"), roles["cc"]))
            for row in rows
        ]

    @understood
    def outbox(self, agent: str, limit: int) -> list[Mail]:
        rows = self.first(Need.OUTBOX, lambda: self._page("outbox", agent, limit))
        return list(map(self.mail, rows))

    def _every_inbox(self, *, bodies: bool) -> tuple[list[Mail], bool]:
        """Read the project's mail, and say whether that is known to be all of it."""
        project = self.project(self.binding.project_key)
        names = {agent.name for agent in project.agents} if project else set()
        is_whole = archive.has_no_other_agent(self.binding.storage_root, self.binding.slug, names)
        found: dict[int, Mail] = {}
        for name in sorted(names):
            try:
                page = self.inbox(name, _LONGEST_PAGE, bodies=bodies)
            except Rejected:
                is_whole = False
                continue
            is_whole = is_whole and len(page) < _LONGEST_PAGE
            found |= {mail.id: mail._replace(to=None, cc=()) for mail in page}
        return sorted(found.values()), is_whole

    def _thread_resource(self, thread: str, bodies: bool) -> tuple[list[Mail], bool]:
        slug = self.binding.slug
        query = {"project": slug, "include_bodies": str(bodies).lower()}
        view = self.resources.read(
            "thread", thread, query, proof=lambda reply: is_thread(reply, thread, slug)
        )
        found = list(map(self.mail, self._rows(view)))
        if not is_thread(view, thread, slug) or (bodies and any(m.body is None for m in found)):
            raise lacks("query for its `thread` resource")
        return found, len(found) < _THREAD_CAP or self.capabilities.lists_are_whole

    @understood
    def thread(self, thread: str, *, bodies: bool) -> tuple[list[Mail], bool]:
        def read() -> tuple[list[Mail], bool]:
            found, is_whole = self._thread_resource(thread, bodies)
            if is_whole:
                return found, True
            with suppress(Verdict):
                more, is_whole = self._every_inbox(bodies=bodies)
                found = list({mail.id: mail for mail in (*more, *found)}.values())
            return found, is_whole

        found, is_whole = self.first(Need.THREAD, read, lambda: self._every_inbox(bodies=bodies))
        if not is_whole and self.resources.ask_again():  # A better source may have come.
            return self.thread(thread, bodies=bodies)
        # Reading thread 7 also gives message 7, whatever its thread.
        return sorted(mail for mail in found if mail.thread == thread), is_whole

    @understood
    def message(self, message_id: int, thread: str | None = None) -> Mail | None:
        def read() -> Mail | None:
            slug = self.binding.slug
            # Its reply names no project, so only a query that is known to work will do.
            if not self.resources.form(slug) or self.resources.takes("message", "project") is False:
                raise lacks("query for its `message` resource")
            try:
                return self.mail(self.resources.read("message", message_id, {"project": slug}))
            except ServerError as error:
                # For mail from another project, it is the sender that is not found.
                if error.lacks("message") or error.lacks("agent"):
                    return None
                raise

        def among(messages: list[Mail]) -> Mail | None:
            return next((mail for mail in messages if mail.id == message_id), None)

        def in_thread() -> Mail | None:
            if thread and (found := among(self._thread_resource(thread, True)[0])):
                return found
            raise lacks("such message in that thread")

        def in_an_inbox() -> Mail | None:
            messages, is_whole = self._every_inbox(bodies=True)
            if (found := among(messages)) or is_whole:
                return found
            raise degraded(
                "inbox_incomplete",
                f"This server shows no message by its id, and {message_id} is in no inbox that "
                "can be read from here; check the id, or ask for the message again.",
            )

        return self.first(Need.MESSAGE, read, in_thread, in_an_inbox)

    @understood
    def numbered(self, message_id: int) -> Numbered | None:
        try:
            row = self.resources.read("message", message_id)
        except ServerError as error:
            if error.says("project parameter is required"):  # It found no project with the id.
                return None
            if error.lacks("agent"):  # The sender is hidden, or of another project.
                return Numbered(None)
            raise
        is_here = self.binding.fingerprint.startswith(f"{row['project_id']}:")
        return Numbered(self.mail(row), is_here)

    @understood
    def recipients(self, message_id: int) -> list[Recipient] | None:
        if not self.tools.has(_RECEIPT):
            return None
        try:
            rows = self.act(_RECEIPT, "", {"message_id": message_id})["recipients"]
        except (Rejected, Unsupported):
            return None
        return [
            Recipient(as_text(row["recipient"]), row["kind"] != "to", as_flag(row["acknowledged"]))
            for row in as_rows(rows)
        ]

    @understood
    def unacknowledged(self, agent: str, limit: int) -> list[Mail]:
        def from_receipts() -> list[Mail]:
            if not self.tools.has(_RECEIPT):
                raise lacks(f"`{_RECEIPT}` tool")
            asking = (mail for mail in self.inbox(agent, limit, bodies=False) if mail.ack_required)
            return [
                mail
                for mail in asking
                if not any(
                    each.has_acknowledged and same_name(each.name, agent)
                    for each in self.recipients(mail.id) or ()
                )
            ]

        return self.first(
            Need.ACKNOWLEDGEMENTS,
            lambda: list(map(self.mail, self._view(_OWED, agent, limit))),
            from_receipts,
        )

    @understood
    def unacknowledged_reaches(self, agent: str, shown: int, newer: int) -> bool:
        """Allow for a view that is cut before its filter or after, and below the limit asked."""
        if newer < max(shown, _DEFAULT_PAGE):
            return True
        if shown >= _DEFAULT_PAGE or newer >= _LONGEST_PAGE:
            return False
        if shown > 1:
            takes_limit = len(self._view(_OWED, agent, 1)) <= 1
        elif (advertised := self.resources.takes(_OWED, "limit")) is not None:
            takes_limit = advertised
        else:  # So short a view cannot show it, but the inbox beside it can.
            try:
                takes_limit = len(self._view("inbox", agent, 1)) == 1
            except Unsupported:
                takes_limit = False
        return takes_limit and self.resources.form(self.binding.slug) is not None

    @understood
    def search(self, query: str, limit: int) -> list[Mail]:
        reply = self.act("search_messages", "", {"query": query, "limit": limit})
        return list(map(self.mail, rows_in(reply, "results", "messages")))
