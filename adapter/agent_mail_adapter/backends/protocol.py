"""What the rules need from a backend. All times are epoch seconds on the server's clock.

Each exchange ends in one of four ways, and the last two are never confused: answered (a return
value), `Rejected`, `NotSent` or `Unknown`.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, Self

from agent_mail_adapter.backends.capabilities import Capabilities, Need
from agent_mail_adapter.models.clock import Instant
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Code, Outcome, Verdict
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.tables import State

DEFAULT_IDLE_SECONDS = 1800.0
UNSHOWN = "unshown:"
"""Starts the fingerprint of a project whose id and age the server does not show."""
AWAITED = "awaited:"
"""Starts the fingerprint of a ledger that was bound before `am` had made it."""
RETIRED = "[retired]"
"""Starts the task of a retired agent."""


class NotSent(Verdict):
    """The request reached no Agent Mail, so nothing happened."""

    def __init__(self, code: Code, summary: str, outcome: Outcome = Outcome.UNAVAILABLE) -> None:
        super().__init__(outcome, code, summary)


class Rejected(Verdict):
    """The server finished with the request and said no. Part of a write may have stuck."""

    def __init__(self, code: Code, summary: str) -> None:
        super().__init__(Outcome.REFUSED, code, summary)


class NameRefused(Rejected):
    """The server registers only names of its own kind."""


class HolderActive(Rejected):
    """The server counts a reservation's holder as active, and lets nobody else release it."""


class RecipientBlocksAll(Rejected):
    """A recipient's contact policy lets no mail in."""


class ContactRequired(Rejected):
    """The server wants an approved link to these recipients before it delivers."""

    def __init__(self, summary: str, recipients: tuple[str, ...]) -> None:
        super().__init__("server_error", summary)
        self.recipients = recipients


class Unknown(Verdict):
    """No usable answer came. A write may have happened, or may yet."""

    def __init__(self, code: Code, summary: str) -> None:
        super().__init__(Outcome.DEGRADED, code, summary)


class Unsupported(NotSent):
    """The server has no such tool, resource or command."""

    def __init__(self, summary: str) -> None:
        super().__init__("unsupported", summary, Outcome.REFUSED)


def lacks(feature: str) -> Unsupported:
    return Unsupported(f"This Agent Mail has no {feature}.")


def slug_of(project_key: str) -> str:
    """Return the slug that Agent Mail gives a key. Different keys can share one."""
    return re.sub(r"[^a-z0-9]+", "-", project_key.lower()).strip("-") or "project"


class Profile(NamedTuple):
    """An agent as the server has it registered."""

    name: str
    program: str
    model: str
    task: str
    created: float
    active: float
    attachments: str = "auto"
    kept: float = 0
    """When this host last registered it again for its reservations' sake, which is no sign of
    life."""

    @property
    def counted_active(self) -> float:
        """Return its last activity, as the server's idle sweep counts it."""
        return max(self.active, self.kept)

    @property
    def is_retired(self) -> bool:
        return self.task.startswith(RETIRED)


class Project(NamedTuple):
    key: str
    slug: str
    fingerprint: str
    agents: tuple[Profile, ...] = ()

    def agent(self, name: str) -> Profile | None:
        return next((agent for agent in self.agents if same_name(agent.name, name)), None)


FIRST_CLAIM_ID = 10**9
"""Above any id that a server gives, so a reservation always counts as the earlier."""
CLAIM_REASON = "Uncommitted work of an agent that is at work"


def shows_a_claim(exclusive: bool, reason: str) -> bool:
    return not exclusive and reason == CLAIM_REASON


class Reservation(NamedTuple):
    id: int
    path: str
    agent: str
    exclusive: bool
    reason: str
    expires: float
    touched: float | None = None
    """The latest mail, edit or commit, which the server counts as the holder's activity."""
    respelled: str = ""
    """The server's spelling of `path`, where that is another."""

    @property
    def stored(self) -> str:
        return self.respelled or self.path

    @property
    def is_claim(self) -> bool:
        """Tell whether it is one of this host's claims, or a row by which some host shows one."""
        return self.id >= FIRST_CLAIM_ID or shows_a_claim(self.exclusive, self.reason)

    @property
    def identity(self) -> tuple[int, str, str]:
        """Return more than the id, which a restored mailbox gives out again."""
        return self.id, self.agent, self.path

    def of(self, agent: str | None) -> bool:
        return same_name(self.agent, agent)


class Objection(NamedTuple):
    """The server's own view that a reservation is in the way of a path. It may not say which."""

    path: str
    holder: str = ""
    pattern: str = ""

    def names(self, reservation: Reservation) -> bool:
        return reservation.of(self.holder) and reservation.stored == self.pattern


class Recipient(NamedTuple):
    name: str
    is_copied: bool
    has_acknowledged: bool


class Attachment(NamedTuple):
    name: str | None
    type: str | None
    size: int | None
    path: str | None


URGENT = ("high", "urgent")


def is_pressing(importance: str, ack_required: bool) -> bool:
    """Tell whether such mail wakes an idle recipient."""
    return ack_required or importance in URGENT


class Mail(NamedTuple):
    id: int
    thread: str
    sender: str
    subject: str
    body: str | None
    importance: str
    ack_required: bool
    created: float
    to: tuple[str, ...] | None = None
    cc: tuple[str, ...] = ()
    """With bcc, in an outbox."""
    attachments: tuple[Attachment, ...] = ()
    key_mark: str | None = None
    """Read only with the body, from which it has been taken off."""

    def addressed(self, recipients: Sequence[Recipient]) -> "Mail":
        to = tuple(each.name for each in recipients if not each.is_copied)
        return self._replace(to=to, cc=tuple(each.name for each in recipients if each.is_copied))


class Numbered(NamedTuple):
    """What a server has under a message id, in whichever project."""

    mail: Mail | None
    """None if the server has the message but does not show it."""
    is_in_this_project: bool = False


class Draft(NamedTuple):
    thread: str
    to: tuple[str, ...]
    cc: tuple[str, ...]
    subject: str
    body: str
    importance: str
    ack_required: bool
    key_mark: str | None = None


class Blocked(NamedTuple):
    """A reservation that kept a message from being stored."""

    holder: str
    pattern: str
    mailbox_path: str


class Delivery(NamedTuple):
    copies: dict[str, Mail]
    """What was stored, by project key."""
    blocked: tuple[Blocked, ...] = ()


class IdleLimits(NamedTuple):
    """The server's sweep settings, as far as its listings have given them away."""

    inactivity: float | None = None
    grace: float | None = None


class Link(NamedTuple):
    """One agent's leave to write to another. The server does not say in which project that is."""

    to: str
    status: str
    reason: str
    updated: float
    expires: float | None


class ThreadSummary(NamedTuple):
    key_points: tuple[str, ...]
    action_items: tuple[str, ...]
    code_references: tuple[str, ...]


class Product(NamedTuple):
    uid: str
    name: str
    projects: dict[int, str]
    """Project keys by id."""


class ProductMail(NamedTuple):
    mail: Mail
    project_key: str


class SlotReservation(NamedTuple):
    agent: str
    branch: str
    exclusive: bool
    expires: float

    @property
    def holder(self) -> tuple[str, str]:
        """Return the agent and the branch, for which a slot has at most one reservation."""
        return self.agent, self.branch


class Position(NamedTuple):
    """A place in the log of the server's archive. Only a backend reads its fields."""

    size: int
    anchor: str
    """The log's last bytes, in hexadecimal."""


class Calls(NamedTuple):
    """How often a server's tool was called, and how often it failed."""

    made: int = 0
    failed: int = 0


class Mark(NamedTuple):
    """A moment in the history of a server's reservations. Only a backend reads its fields."""

    position: Position
    calls: dict[str, Calls]
    """Of each tool, since the server started."""
    counted: Instant
    release: str = ""
    offer: str = ""
    """The digest of the server's tools."""


class Projects(Protocol):
    """Projects and their agents."""

    def projects(self) -> list[Project]:
        """List projects without their agents. The server may leave out some, or all."""

    def project(self, key: str) -> Project | None:
        """Get the project with this key's slug, with its agents."""

    def roster(self, since: Instant | None) -> Project | None:
        """Get the bound project. With `since`, what another call read after that will do."""

    def ensure_project(self, key: str) -> None: ...

    def home_of(self, name: str) -> str | None:
        """Find the key of the only project that has this agent, where the server can tell."""

    def register(
        self, name: str | None, program: str, model: str, task: str, attachments: str
    ) -> Profile: ...


class AgentTokens(Protocol):
    """The tokens that some servers give to agents."""

    def wants_agent_tokens(self) -> bool: ...

    def token(self, agent: str) -> str | None: ...

    def keep_token(self, agent: str, token: str) -> None: ...

    def presenting(self, agent: str, token: str | None) -> AbstractContextManager[None]:
        """Use this token for the agent within a block, in place of the stored one."""


class Reservations(Protocol):
    """The bound project's file reservations."""

    def reservations(self, *, ended_too: bool = False) -> list[Reservation]:
        """List all live reservations, by id. Listing makes the server sweep."""

    def idle_limits(self) -> IdleLimits: ...

    def reserve(
        self, agent: str, paths: Sequence[str], ttl: int, exclusive: bool, reason: str
    ) -> tuple[list[Reservation], list[Objection]]:
        """Return the rows made, and the conflicts that the server saw."""

    def renew(self, agent: str, ids: Sequence[int], seconds: int) -> dict[int, float]:
        """Return the new expiry of each id that the server says it renewed."""

    def release(self, agent: str, ids: Sequence[int]) -> int:
        """Return how many the server says it released."""

    def force_release(self, agent: str, reservation_id: int, note: str) -> None: ...


class Changes(Protocol):
    """Telling without a listing that nothing has changed."""

    def mark(self) -> Mark | None:
        """Mark the present, or return None where changes cannot be watched."""

    def unchanged(self, mark: Mark, since: Instant | None) -> Mark | None:
        """Return a new mark if nothing changed from `mark` to now, or to a time after `since`."""

    def advance(
        self, mark: Mark, tool: str, own: Sequence[Reservation], *, alone: bool
    ) -> Mark | None:
        """Return a new mark if the only change seen is one `tool` call that wrote `own`.

        With `alone`, it must also prove that no other write came before that one.
        """

    def position(self) -> Position | None:
        """Read the present end of the server's history, where this host can without asking."""

    def is_quiet(self, position: Position, agent: str) -> bool:
        """Tell whether since then no mail was sent, and no reservation of this agent changed."""


class Mailboxes(Protocol):
    """The bound project's mail and acknowledgements."""

    def send(self, sender: str, draft: Draft, idempotency_key: str) -> Delivery: ...

    def message(self, message_id: int, thread: str | None = None) -> Mail | None:
        """Read a message. `thread` is where to look if it cannot be read by its id."""

    def numbered(self, message_id: int) -> Numbered | None:
        """None if no project has the id. Only for a server whose `ids_rise_by_one`."""

    def recipients(self, message_id: int) -> list[Recipient] | None:
        """List a message's recipients, or return None where the server does not tell."""

    def thread(self, thread: str, *, bodies: bool) -> tuple[list[Mail], bool]:
        """List its messages by id, and say whether that is known to be all of them."""

    def inbox(self, agent: str, limit: int, *, bodies: bool, urgent: bool = False) -> list[Mail]:
        """List newest first; marks nothing read. `to` or `cc` names the agent alone."""

    def outbox(self, agent: str, limit: int) -> list[Mail]:
        """List newest first, with every recipient. Slow for each message."""

    def unacknowledged(self, agent: str, limit: int) -> list[Mail]: ...

    def unacknowledged_reaches(self, agent: str, shown: int, newer: int) -> bool:
        """Tell whether a list of this length surely covers a message with so many newer ones."""

    def acknowledge(self, agent: str, message_id: int) -> bool: ...

    def search(self, query: str, limit: int) -> list[Mail]: ...


class Contacts(Protocol):
    """Who has leave to write to whom."""

    def links(self, agent: str) -> list[Link]:
        """List the agent's outgoing links."""

    def request(self, agent: str, to: str, project: str, reason: str, ttl: int) -> None: ...

    def respond(self, agent: str, asker: str, project: str, accept: bool, ttl: int | None) -> bool:
        """Answer a request, and say whether the server changed a link."""

    def set_policy(self, agent: str, policy: str) -> str:
        """Set the agent's policy, and return the one that the server stored."""


class ReadMarks(Protocol):
    """Which mail an agent has read."""

    def unread_ids(self, agent: str) -> set[int] | None:
        """List the unread mail. None where the server cannot list it all without marking it."""

    def unread_count(self, agent: str) -> int | None: ...

    def require_marking(self) -> None: ...

    def mark_read(self, agent: str, message_id: int) -> bool: ...


class Products(Protocol):
    """Several projects under one name."""

    def require(self) -> None: ...

    def find(self, name: str) -> Product | None: ...

    def ensure(self, name: str) -> None: ...

    def link(self, product: Product) -> None:
        """Make the bound project part of the product."""

    def search(self, product: Product, query: str, limit: int) -> list[ProductMail]: ...

    def inbox(
        self, product: Product, agent: str, limit: int, *, urgent: bool
    ) -> list[ProductMail]: ...


class Slots(Protocol):
    """Build slots, which the server keeps by agent and by the project's current branch."""

    def require(self) -> None: ...

    def acquire(
        self, agent: str, slot: str, ttl: int, exclusive: bool
    ) -> tuple[SlotReservation, list[SlotReservation]]:
        """Write a reservation whatever is in the way. Return it, and the exclusive rivals."""

    def release(self, agent: str, slot: str) -> bool:
        """End the agent's reservation on the current branch, and say whether none is left."""


class Backend(Projects, AgentTokens, Reservations, Changes, Mailboxes, Protocol):
    """One call's connection to one ledger, bounded by that call's deadline."""

    binding: Binding
    state: State

    @property
    def capabilities(self) -> Capabilities: ...

    def at(self, binding: Binding, state: State) -> Self:
        """Return the same connection, for another ledger."""

    def discover(self) -> None:
        """Learn now what a write needs to know of the server."""

    def sources(self, need: Need) -> list[str]:
        """List the tools, resources or commands that the server has for this, the best first."""

    def now(self) -> float: ...

    def times_are_sound(self) -> bool:
        """Tell whether the server's timestamps are known not to be off by its time zone."""

    def close(self) -> None: ...

    def database(self) -> str | None:
        """Return the SQLite path as the server spells it, possibly relative."""

    def advertised(self) -> dict[str, object]:
        """Describe what the server offers for a bug report, in names and switches only."""

    # The subjects that a backend may lack. Each raises `Unsupported` then, and asks no server.

    def other_projects(self) -> Projects: ...

    def contacts(self) -> Contacts: ...

    def read_marks(self) -> ReadMarks: ...

    def thread_summaries(self) -> Callable[[str], ThreadSummary]: ...

    def products(self) -> Products: ...

    def slots(self) -> Slots: ...
