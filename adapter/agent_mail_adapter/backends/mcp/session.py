"""One call's connection to a server: its tools and resources, its clock, and agents' tokens."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from agent_mail_adapter.backends.access import bearer_token
from agent_mail_adapter.backends.base import BackendBase
from agent_mail_adapter.backends.capabilities import Capabilities, Need
from agent_mail_adapter.backends.http import Connection
from agent_mail_adapter.backends.mcp.resources import Resources
from agent_mail_adapter.backends.mcp.rpc import Rpc, ServerError, token_needed
from agent_mail_adapter.backends.mcp.tools import Tools
from agent_mail_adapter.backends.protocol import Unsupported, lacks
from agent_mail_adapter.backends.shapes import ZONE_STEP, as_epoch, understood
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.tables import State

INBOXES = "every inbox"
"""The one source that is neither a tool nor a resource. It needs `Need.INBOX` and the root."""

# A resource's name ends in a slash if a value follows it.
SOURCES: dict[Need, tuple[str, ...]] = {
    Need.LEDGER: ("ensure_project",),
    Need.PROJECTS: ("resource://projects", "resource://tooling/projects"),
    Need.IDENTITY: (
        "resource://project/",
        "resource://projects",
        "resource://tooling/projects",
        "ensure_project",
    ),
    Need.AGENTS: ("resource://project/", "resource://agents/", "list_agents"),
    Need.REGISTER: ("register_agent",),
    Need.RESERVATIONS: ("resource://file_reservations/",),
    Need.RESERVE: ("file_reservation_paths",),
    Need.RENEW: ("renew_file_reservations",),
    Need.RELEASE: ("release_file_reservations",),
    Need.FORCE_RELEASE: ("force_release_file_reservation",),
    Need.SEND: ("send_message",),
    Need.INBOX: ("fetch_inbox", "resource://inbox/"),
    Need.OUTBOX: ("resource://outbox/",),
    Need.THREAD: ("resource://thread/", INBOXES),
    Need.MESSAGE: ("resource://message/", "resource://thread/", INBOXES),
    Need.ACKNOWLEDGE: ("acknowledge_message",),
    Need.ACKNOWLEDGEMENTS: ("get_message_delivery_receipt", "resource://views/ack-required/"),
    Need.SEARCH: ("search_messages",),
    Need.CONTACTS: ("request_contact",),
    Need.PRODUCTS: ("ensure_product",),
    Need.SLOTS: ("acquire_build_slot",),
}
_T = TypeVar("_T")
TOKEN_PARAMETERS = ("agent_token", "registration_token", "sender_token")


def no_way_to(need: Need) -> Unsupported:
    return lacks(f"way to {need} (looked for {listed(s.rstrip('/') for s in SOURCES[need])})")


class McpSession(BackendBase):
    def __init__(self, binding: Binding, deadline: Deadline, state: State) -> None:
        self.binding = binding
        self.state = state
        self.learned = state.of(f"server {binding.url}")
        """What holds for all of this server's projects."""
        connection = Connection(binding.url or "", deadline, binding.ca_file)
        self.tools = Tools(Rpc(connection, bearer_token(binding), self.learned))
        self.resources = Resources(self.tools, self.learned)
        self._recalled: Capabilities | None = None
        """Set where the server was shown to be the very process that an earlier call asked."""

    @property
    @understood
    def capabilities(self) -> Capabilities:
        if self._recalled and self.tools.offer_if_read is None:
            return self._recalled
        return self.tools.capabilities

    @understood
    def discover(self) -> None:
        self.tools.offer  # noqa: B018

    def now(self) -> float:
        return time.time() + self.tools.rpc.clock_skew

    def close(self) -> None:
        self.tools.rpc.close()

    # Where a server shifts its times by its zone, the shift is learned from each reply that stamps
    # the present.

    @cached_property
    def _zone_shift(self) -> int | None:
        return self.facts.zone_shift

    def times_are_sound(self) -> bool:
        return self._zone_shift is not None or not self.capabilities.shifts_times

    def _learn_zone(self, present: float) -> None:
        shift = round((present - self.now()) / ZONE_STEP) * ZONE_STEP
        shift = shift if self.capabilities.shifts_times else 0
        if shift != self._zone_shift:
            self._zone_shift = shift
            self.learn(zone_shift=shift)

    def time_of(self, stamp: str | int) -> float:
        return as_epoch(stamp) - (self._zone_shift or 0)

    def first(self, need: Need, *ways: Callable[[], _T]) -> _T:
        """Return the answer of the first way that the server supports."""
        was_asked = self.resources.is_fresh
        for way in ways:
            with suppress(Unsupported):
                return way()
        if was_asked:
            raise no_way_to(need)
        self.resources.ask_again()
        return self.first(need, *ways)

    def wants_agent_tokens(self) -> bool:
        return any({*TOKEN_PARAMETERS} & {*names} for names in self.tools.offer.parameters.values())

    def _token(self, agent: str) -> str | None:
        if token := self.token(agent):
            self.tools.rpc.secrets.add(token)
        return token

    def act(self, tool: str, agent: str, arguments: dict[str, Any], **optional: Any) -> Any:
        """Call a tool on this ledger, with the agent's token if the tool takes one."""
        token = self._token(agent)
        arguments = {"project_key": self.binding.project_key, **arguments}
        try:
            return self.tools.call(
                tool, arguments, **dict.fromkeys(TOKEN_PARAMETERS, token), **optional
            )
        except ServerError as error:
            if agent and self.tools.parameters(tool) & {*TOKEN_PARAMETERS} and error.says("token"):
                raise token_needed(agent, error, presented=bool(token)) from None
            raise

    def read_as(self, name: str, agent: str, query: Mapping[str, object]) -> Any:
        """Read a resource of this agent's, with its token unless the server says it takes none."""
        token = self._token(agent)
        named = (key for key in TOKEN_PARAMETERS if self.resources.takes(name, key))
        proof = {next(named, TOKEN_PARAMETERS[0]): token} if token else {}
        try:
            try:
                return self.resources.read(name, agent, {**query, **proof})
            except ServerError as error:
                was_left_out = any(self.resources.takes(name, key) is False for key in proof)
                if not (was_left_out and error.says("token")):
                    raise
            return self.resources.read(name, agent, query, unasked=proof)
        except ServerError as error:
            if error.says("token"):
                raise token_needed(agent, error, presented=bool(token)) from None
            raise
