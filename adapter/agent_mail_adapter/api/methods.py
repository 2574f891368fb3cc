"""A client method for each operation, written out so that editors and mypy see it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from agent_mail_adapter.api.calls import ARGUMENTS, Calls, Duration, Path, Result

Importance = Literal["low", "normal", "high", "urgent"]


class Methods(Calls[Result]):
    def bind(
        self,
        *,
        storage_root: Path,
        url: str | None = None,
        am: Path | None = None,
        token_env: str | None = None,
        token_file: Path | None = None,
        allow_plain_token: bool = False,
        ca_file: Path | None = None,
        database: Path | None = None,
        project_key: Path | None = None,
        prefix: str | None = None,
        idle_limit: Duration | None = None,
    ) -> Result:
        """Freeze the storage root, endpoint and project key for this repository."""
        return self._call(
            "bind",
            storage_root=storage_root,
            url=url,
            am=am,
            token_env=token_env,
            token_file=token_file,
            allow_plain_token=allow_plain_token,
            ca_file=ca_file,
            database=database,
            project_key=project_key,
            prefix=prefix,
            idle_seconds=idle_limit,
        )

    def register(
        self,
        *,
        program: str,
        model: str,
        task: str | None = None,
        generate_name: bool = False,
        worktree: Path | None = None,
        take_over: bool = False,
    ) -> Result:
        """Register this client's agent. A generated name is in the receipt's `agent`."""
        profile = {"program": program, "model": model, "task": task}
        naming = {"generate_name": generate_name, "take_over": take_over}
        return self._call("register", **profile, **naming, worktree=worktree)

    def retire(self) -> Result:
        """Leave the team, until this agent registers again. It releases nothing."""
        return self._call("retire")

    def whoami(self) -> Result:
        """Show this client's agent, or else the writer that is recorded for its worktree."""
        return self._call("whoami")

    def agent_token(self, *, token_env: str, agent: str | None = None) -> Result:
        """Hand over the token of an agent that another client registered, by a variable's name."""
        return self._call("agent-token", token_env=token_env, **({"agent": agent} if agent else {}))

    def agents(self, *, all: bool = False) -> Result:
        """List the project's agents, the most recently active first. `all` adds the gone ones."""
        return self._call("agents", all=all)

    def reserve(
        self,
        paths: Sequence[Path],
        *,
        ttl: Duration,
        exclusive: bool,
        reason: str,
        withdraw_if_beaten: bool = False,
        stop_if_behind: bool = False,
        wait: Duration | None = None,
    ) -> Result:
        """Reserve every path, or none if another agent is in the way. `wait` waits in turn."""
        return self._call(
            "reserve",
            paths=paths,
            ttl_seconds=ttl,
            exclusive=exclusive,
            reason=reason,
            withdraw_if_beaten=withdraw_if_beaten,
            stop_if_behind=stop_if_behind,
            wait_seconds=wait,
        )

    def check(
        self,
        paths: Sequence[Path] = (),
        *,
        require: Literal["held", "unclaimed"] | None = None,
        staged: bool = False,
        stop_if_behind: bool = False,
    ) -> Result:
        """Check that this agent holds the paths, or that no other agent does."""
        return self._call(
            "check", paths=paths, require=require, staged=staged, stop_if_behind=stop_if_behind
        )

    def reservations(self) -> Result:
        """List the project's live reservations."""
        return self._call("reservations")

    def renew(self, ids: Sequence[int], *, extend: Duration) -> Result:
        """Add time to this agent's reservations."""
        return self._call("renew", ids=ids, extend_seconds=extend)

    def release(
        self, ids: Sequence[int] = (), *, paths: Sequence[Path] = (), reasons: Sequence[str] = ()
    ) -> Result:
        """Release this agent's reservations with these ids or reasons, or within these paths."""
        return self._call("release", ids=ids, paths=paths, reasons=reasons)

    def force_release(self, id: int, *, holder: str, note: str) -> Result:
        """Release the reservation of an agent that the server counts as idle."""
        return self._call("force-release", id=id, holder=holder, note=note)

    def send(
        self,
        *,
        thread: str,
        to: Sequence[str] = (),
        to_all: bool = False,
        subject: str,
        body: str,
        cc: Sequence[str] = (),
        ack_required: bool = False,
        importance: Importance = "normal",
        key: str | None = None,
    ) -> Result:
        """Send one message. With a `key`, a repeat returns the first message."""
        letter = {"thread": thread, "to": to, "cc": cc, "subject": subject, "body": body}
        return self._call(
            "send",
            **letter,
            to_all=to_all,
            ack_required=ack_required,
            importance=importance,
            key=key,
        )

    def reply(
        self,
        *,
        thread: str,
        message: int,
        to: Sequence[str] = (),
        to_all: bool = False,
        body: str,
        cc: Sequence[str] = (),
        ack_required: bool = False,
        importance: Importance = "normal",
        key: str | None = None,
    ) -> Result:
        """Answer a message on its thread. This does not acknowledge it."""
        letter = {"thread": thread, "to": to, "cc": cc, "message": message, "body": body}
        return self._call(
            "reply",
            **letter,
            to_all=to_all,
            ack_required=ack_required,
            importance=importance,
            key=key,
        )

    def post(
        self,
        *,
        by: str,
        thread: str,
        to: Sequence[str] = (),
        to_all: bool = False,
        subject: str,
        body: str,
        cc: Sequence[str] = (),
        ack_required: bool = False,
        importance: Importance = "normal",
        key: str | None = None,
    ) -> Result:
        """Send one message as the person `by`, under no agent's name."""
        letter = {"thread": thread, "subject": subject, "body": body, "importance": importance}
        whom = {"to": to, "to_all": to_all, "cc": cc}
        return self._call("post", by=by, **letter, **whom, ack_required=ack_required, key=key)

    def threads(self, *, limit: int | None = None) -> Result:
        """List the project's threads, the most recently active first."""
        return self._call("threads", limit=limit)

    def thread(self, thread: str) -> Result:
        """Read a thread."""
        return self._call("thread", thread=thread)

    def pickup(self, thread: str) -> Result:
        """Read a thread with its summary, participants, owed acknowledgements and reservations."""
        return self._call("pickup", thread=thread)

    def inbox(
        self,
        *,
        thread: str | None = None,
        urgent: bool = False,
        unread: bool = False,
        mark_read: bool = False,
        after: int | None = None,
        limit: int | None = None,
    ) -> Result:
        """Read this agent's mail. Nothing is marked read without `mark_read`."""
        filters = {"thread": thread, "urgent": urgent, "after": after, "limit": limit}
        return self._call("inbox", **filters, unread=unread, mark_read=mark_read)

    def search(self, query: str, *, limit: int | None = None) -> Result:
        """Search subjects and bodies, with plain terms or FTS5 syntax."""
        return self._call("search", query=query, limit=limit)

    def ack(self, *, thread: str, message: int) -> Result:
        """Acknowledge a message that was sent to this agent."""
        return self._call("ack", thread=thread, message=message)

    def gate(self, *, thread: str, expect: Sequence[tuple[int, str]] = ()) -> Result:
        """Prove the thread's acknowledgements, or only the (message, recipient) pairs named."""
        return self._call("gate", thread=thread, expect=expect)

    def wait_ack(
        self, *, thread: str, for_: Duration, expect: Sequence[tuple[int, str]] = ()
    ) -> Result:
        """Wait until `gate` would be ok. Running out of time is `ack_pending`."""
        return self._call("wait ack", thread=thread, expect=expect, for_seconds=for_)

    def wait_mail(
        self,
        *,
        for_: Duration,
        thread: str | None = None,
        urgent: bool = False,
        unread: bool = False,
        mark_read: bool = False,
        after: int | None = None,
        limit: int | None = None,
    ) -> Result:
        """Wait until `inbox` would show mail. Running out of time is `no_mail`."""
        filters = {"thread": thread, "urgent": urgent, "after": after, "limit": limit}
        return self._call(
            "wait mail", **filters, unread=unread, mark_read=mark_read, for_seconds=for_
        )

    def wait_free(self, paths: Sequence[Path], *, for_: Duration, shared: bool = False) -> Result:
        """Wait until no other agent holds the paths. Running out of time is `conflict`."""
        return self._call("wait free", paths=paths, shared=shared, for_seconds=for_)

    def coordinate(self, request: Mapping[str, Any]) -> Result:
        """Run the whole flow. The client's project and agent fill in what the request omits."""
        return self.call("coordinate", **request)

    def status(self, *, full: bool = False) -> Result:
        """Show what this agent holds, lost, owes and awaits, or else the whole project."""
        return self._call("status", full=full)

    def doctor(self) -> Result:
        """Check the set-up without changing it, and say what to do about each fault."""
        return self._call("doctor")

    def audit_list(
        self,
        *,
        by: str | None = None,
        thread: str | None = None,
        path: Path | None = None,
        outcome: str | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        limit: int | None = None,
        all_projects: bool = False,
    ) -> Result:
        """List this project's journal entries. A duration counts back from now."""
        filters = {"thread": thread, "path": path, "outcome": outcome, "limit": limit}
        scope = {"agent": by, "all_projects": all_projects, "since": since, "until": until}
        return self._run("audit list", scope | filters, {**ARGUMENTS, "agent": "by"})

    def audit_verify(self, *, head: str | None = None, files: Sequence[Path] = ()) -> Result:
        """Check the journal's hash chain and the schema of every receipt."""
        return self._call("audit verify", head=head, files=files)

    def abandon(self, *, write: int | None = None, key: str | None = None) -> Result:
        """Give up on a write whose fate is unknown, so that it may be made again."""
        return self._call("abandon", write=write, key=key)

    def conflicts(self, paths: Sequence[Path] = ()) -> Result:
        """Show which checkouts and branches would conflict in a merge. It needs no server."""
        return self._call("conflicts", paths=paths or None)

    def saved_list(
        self, *, paths: Sequence[Path] = (), by: str | None = None, limit: int | None = None
    ) -> Result:
        """List the saved copies of uncommitted work, newest first. It needs no server."""
        return self._call("saved list", paths=paths or None, by=by, limit=limit)

    def saved_restore(self, *, id: int, to: Path | None = None) -> Result:
        """Put a saved copy back, as an edit that first saves what is there."""
        return self._call("saved restore", id=id, to_file=to)

    def saved_forget(self, *, ids: Sequence[int] = (), paths: Sequence[Path] = ()) -> Result:
        """Remove saved copies for good, with their files' other copies of the same content."""
        return self._call("saved forget", ids=ids or None, paths=paths or None)

    # Contacts, products and build slots

    def contact_request(self, to: str, *, reason: str, ttl: Duration) -> Result:
        """Ask `NAME` or `NAME@/abs/project` for leave to write to it."""
        return self._call("contact request", to=to, reason=reason, ttl_seconds=ttl)

    def contact_respond(
        self, requester: str, *, accept: bool, ttl: Duration | None = None
    ) -> Result:
        """Accept a request for `ttl`, or deny it."""
        return self._call("contact respond", requester=requester, accept=accept, ttl_seconds=ttl)

    def contact_list(self) -> Result:
        """List whom this agent asked for contact, and their answers."""
        return self._call("contact list")

    def contact_policy(
        self, policy: Literal["open", "auto", "contacts_only", "block_all"]
    ) -> Result:
        """Choose who may write to this agent."""
        return self._call("contact policy", policy=policy)

    def product_ensure(self, product: str) -> Result:
        """Make a product, unless it exists."""
        return self._call("product ensure", product=product)

    def product_link(self, product: str) -> Result:
        """Make this project part of a product."""
        return self._call("product link", product=product)

    def product_search(self, query: str, *, product: str, limit: int | None = None) -> Result:
        """Search the mail of all of a product's projects."""
        return self._call("product search", query=query, product=product, limit=limit)

    def product_inbox(
        self, *, product: str, urgent: bool = False, limit: int | None = None
    ) -> Result:
        """Read the mail to this agent's name in all of a product's projects."""
        return self._call("product inbox", product=product, urgent=urgent, limit=limit)

    def slot_acquire(
        self, slot: str, *, ttl: Duration, exclusive: bool, withdraw_if_beaten: bool = False
    ) -> Result:
        """Take a build slot. After a conflict the caller is a holder too, unless it withdraws."""
        return self._call(
            "slot acquire",
            slot=slot,
            ttl_seconds=ttl,
            exclusive=exclusive,
            withdraw_if_beaten=withdraw_if_beaten,
        )

    def slot_renew(self, slot: str, *, extend: Duration) -> Result:
        """Extend a build slot that was acquired on this host."""
        return self._call("slot renew", slot=slot, extend_seconds=extend)

    def slot_release(self, slot: str) -> Result:
        """Release this agent's reservation on a build slot."""
        return self._call("slot release", slot=slot)

    # Hosted email. `EmailResult.of(receipt)` types what these return.

    def email_inboxes(self, *, limit: int | None = None, page: str | None = None) -> Result:
        """List the inboxes that the API key can see."""
        return self._call("email inboxes", limit=limit, page=page)

    def email_list(
        self,
        *,
        inbox: str,
        labels: Sequence[str] = (),
        limit: int | None = None,
        page: str | None = None,
    ) -> Result:
        """List an inbox's email, newest first, with previews."""
        return self._call("email list", inbox=inbox, labels=labels, limit=limit, page=page)

    def email_read(self, *, inbox: str, message: str) -> Result:
        """Read one email, without marking it read."""
        return self._call("email read", inbox=inbox, message=message)

    def email_thread(
        self, *, inbox: str, thread: str, limit: int | None = None, page: str | None = None
    ) -> Result:
        """Read a thread of email."""
        return self._call("email thread", inbox=inbox, thread=thread, limit=limit, page=page)

    def email_draft(
        self,
        *,
        inbox: str,
        to: Sequence[str],
        subject: str,
        body: str,
        cc: Sequence[str] = (),
        bcc: Sequence[str] = (),
        html: str | None = None,
        key: str | None = None,
    ) -> Result:
        """Save a draft. Nothing is sent."""
        letter = {"to": to, "cc": cc, "bcc": bcc, "subject": subject, "body": body, "html": html}
        return self._call("email draft", inbox=inbox, key=key, **letter)

    def email_send(
        self,
        *,
        inbox: str,
        to: Sequence[str],
        subject: str,
        body: str,
        cc: Sequence[str] = (),
        bcc: Sequence[str] = (),
        html: str | None = None,
        key: str | None = None,
    ) -> Result:
        """Send one real email. With a `key`, a repeat returns the first one."""
        letter = {"to": to, "cc": cc, "bcc": bcc, "subject": subject, "body": body, "html": html}
        return self._call("email send", inbox=inbox, key=key, **letter)

    def email_reply(
        self,
        *,
        inbox: str,
        message: str,
        to: Sequence[str],
        body: str,
        cc: Sequence[str] = (),
        bcc: Sequence[str] = (),
        html: str | None = None,
        key: str | None = None,
    ) -> Result:
        """Answer an email on its thread, to the addresses named."""
        letter = {"to": to, "cc": cc, "bcc": bcc, "body": body, "html": html}
        return self._call("email reply", inbox=inbox, message=message, key=key, **letter)

    def email_abandon(
        self, *, inbox: str, write: int | None = None, key: str | None = None
    ) -> Result:
        """Give up on an email or draft whose fate is unknown."""
        return self._call("email abandon", inbox=inbox, write=write, key=key)
