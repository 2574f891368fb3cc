"""The client's methods for contacts, products, build slots and picking up work."""

from typing import Literal

from agent_mail_adapter.api.calls import Calls, Duration, Result


class AcrossProjects(Calls[Result]):
    def agents(self, *, all: bool = False) -> Result:
        """List the project's agents, the most recently active first. `all` adds the gone ones."""
        return self._call("agents", all=all)

    def pickup(self, thread: str) -> Result:
        """Read a thread with its summary, participants, pending acknowledgements and
        reservations."""
        return self._call("pickup", thread=thread)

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
        """Take a build slot. After a conflict the caller has a reservation too, unless it
        withdraws."""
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
