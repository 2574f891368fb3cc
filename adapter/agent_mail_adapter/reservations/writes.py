"""The writes to the ledger, and how a listing shows what each has done."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

from agent_mail_adapter.backends.protocol import (
    Objection,
    Rejected,
    Reservation,
    Unknown,
    shows_a_claim,
)
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import Attempt, Intent
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.reservations import handover, tracked
from agent_mail_adapter.reservations.idle_sweep import idle_limit_is_unread, sweepable_at
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.listings import Deciding, after_write, fresh_look, look
from agent_mail_adapter.state.writes import Write


class LedgerWrite(Intent[ServerContext]):
    """A write whose effect a listing shows."""

    doubled_by: ClassVar[tuple[str, ...]] = ()
    lapses = "when_overdue"
    outlives_errors = True

    @abstractmethod
    def shown_by(self, context: ServerContext, ledger: Ledger, write: Write) -> bool | None:
        """Tell whether the ledger shows all of the write. The part that it shows is remembered."""

    @abstractmethod
    def touches(self, ids: set[int], paths: Collection[str] = ()) -> bool:
        """Tell whether it is about one of these reservations, or asks for one of these paths."""

    def landed(self, context: ServerContext, write: Write) -> bool | None:
        return self.shown_by(context, fresh_look(context), write)


@dataclass
class Reserve(LedgerWrite):
    operation = "reserve"

    paths: list[str]
    last_id: int
    ttl_seconds: int
    exclusive: bool
    reason: str

    def shows_claims(self) -> bool:
        return shows_a_claim(self.exclusive, self.reason)

    def shown_by(self, context: ServerContext, ledger: Ledger, write: Write) -> bool:
        rows = ledger.shown_claims if self.shows_claims() else ledger.reservations
        made = [
            r for r in rows if r.of(write.agent) and r.id > self.last_id and r.path in self.paths
        ]
        tracked.remember(context, made)
        return {each.path for each in made} == set(self.paths)

    def touches(self, ids: set[int], paths: Collection[str] = ()) -> bool:
        return not (self.shows_claims() or set(paths).isdisjoint(self.paths))


@dataclass
class _ById(LedgerWrite):
    leases: list[Reservation]

    def ids(self) -> set[int]:
        return {each.id for each in self.leases}

    def touches(self, ids: set[int], paths: Collection[str] = ()) -> bool:
        return not ids.isdisjoint(self.ids())


@dataclass
class Renew(_ById):
    operation = "renew"
    doubled_by = ("renew",)

    seconds: int

    def shown_by(self, context: ServerContext, ledger: Ledger, write: Write) -> bool | None:
        before = {each.identity: each.expires for each in self.leases}
        live = [each for each in ledger.reservations if each.identity in before]
        tracked.remember(context, live)
        return all(each.expires > before[each.identity] + 1 for each in live) if live else None


@dataclass
class Release(_ById):
    operation = "release"

    def shown_by(self, context: ServerContext, ledger: Ledger, write: Write) -> bool:
        tracked.remember(context, gone := ledger.lacks(self.leases), released=True)
        return gone == self.leases


@dataclass
class ForceRelease(_ById):
    """The release of another agent's reservations, by an agent or an operator."""

    operation = "force-release"
    outlives_errors = False

    note: str

    def shown_by(self, context: ServerContext, ledger: Ledger, write: Write) -> bool:
        tracked.remember(context, gone := ledger.lacks(self.leases))
        return gone == self.leases


Attempts = list[Attempt[LedgerWrite]]


def unknown_of(context: ServerContext, agent: str | None) -> Attempts:
    """List the agent's writes to the ledger whose fate is unknown, or everybody's, oldest first."""
    kinds = (Reserve, Renew, Release, ForceRelease)
    found = (each for kind in kinds for each in context.writes.attempts(kind, agent))
    return sorted(found, key=lambda each: each.write.id)


def settle(context: ServerContext, ledger: Ledger, attempts: Attempts) -> Attempts:
    """Settle what a fresh ledger shows, and return the writes that are still unknown."""
    return context.writes.look_for(attempts, lambda a: a.intent.shown_by(context, ledger, a.write))


def unreported_renewals(context: ServerContext, ids: set[int]) -> list[Attempt[Renew]]:
    landed = context.writes.attempts(Renew, context.call.agent, ("landed",))
    return [each for each in landed if each.intent.touches(ids)]


def report_renewals(context: ServerContext, ids: set[int]) -> list[Renew]:
    """List the landed renewals of these that the caller has not heard of, and now will."""
    renewals = unreported_renewals(context, ids)
    for each in renewals:
        context.writes.finish(each)
    return [each.intent for each in renewals]


def look_before_writing(context: ServerContext, deciding: Deciding) -> tuple[Ledger, Attempts]:
    """Get the ledger, and the caller's earlier writes that it leaves unknown."""
    if earlier := unknown_of(context, context.call.agent):
        ledger = fresh_look(context)
        return ledger, settle(context, ledger, earlier)
    return look(context, deciding), []


def _write(
    context: ServerContext,
    ledger: Ledger,
    intent: LedgerWrite,
    send: Callable[[], list[Reservation] | None],
) -> tuple[Ledger, Verdict | None]:
    """Make a write, and return the ledger after it, with the server's failure if there was one.

    `send` gives the reservations as written, or None if its reply is no proof. A failure is not
    raised, because only the ledger can say how much of the write stuck.
    """
    tool, failure = intent.operation, None
    context.backend.discover()  # Its failure is not one of the write, which has not begun.
    try:
        with context.writing(intent) as attempt:
            written = send()
            if intent.doubled_by:  # Until the caller is told, a repeat must not add the time again.
                context.writes.settle(attempt.write, "landed" if written else "unknown")
    except (Unknown, Rejected) as error:
        failure, written = error, None
    try:
        after = after_write(context, ledger, tool, written) if written is not None else None
        after = after or fresh_look(context)
    except Verdict as second:
        if not failure:
            context.call.observed.append(f"The server accepted the {tool}.")
        context.call.not_observed.append(f"The ledger after the {tool}; `ama status` will show it.")
        cause = failure or second
        raise Unknown(cause.code or "unverified", cause.summary) from None
    if intent.shown_by(context, after, attempt.write) if failure else intent.doubled_by:
        context.writes.finish(attempt)  # Any other write that succeeded was finished by its block.
    elif isinstance(failure, Rejected):
        context.writes.settle(attempt.write, "failed")
    return after, failure


def add(
    context: ServerContext,
    ledger: Ledger,
    paths: Sequence[str],
    ttl: int,
    exclusive: bool,
    reason: str,
) -> tuple[Ledger, Verdict | None, list[Objection]]:
    """Reserve paths. This also gives the conflicts that the server reported."""
    objections: list[Objection] = []

    def send() -> list[Reservation] | None:
        nonlocal objections
        made, objections = context.backend.reserve(context.me().name, paths, ttl, exclusive, reason)
        tracked.remember(context, made, unswept_until=sweepable_at(context, context.me()))
        whole = sorted(reservation.path for reservation in made) == sorted(paths)
        is_foreseen = all(any(map(each.names, ledger.rows)) for each in objections)
        # The second look is also the chance to read the server's sweep settings.
        return made if whole and is_foreseen and not idle_limit_is_unread(context) else None

    intent = Reserve(list(paths), ledger.last_id, ttl, exclusive, reason)
    after, failure = _write(context, ledger, intent, send)
    return after, failure, objections


def extend(
    context: ServerContext, ledger: Ledger, reservations: Sequence[Reservation], seconds: int
) -> tuple[Ledger, Verdict | None]:
    """Renew reservations, and return the ledger after that, with any failure."""

    def send() -> list[Reservation] | None:
        expiries = context.backend.renew(
            context.me().name, [each.id for each in reservations], seconds
        )
        if expiries.keys() != {each.id for each in reservations}:
            return None
        renewed = [each._replace(expires=expiries[each.id]) for each in reservations]
        tracked.remember(context, renewed, unswept_until=sweepable_at(context, context.me()))
        return renewed

    return _write(context, ledger, Renew(list(reservations), seconds), send)


def remove(
    context: ServerContext, ledger: Ledger, reservations: Sequence[Reservation]
) -> tuple[Ledger, Verdict | None, int]:
    """Release reservations. This also says how many of them the server found ended already."""
    missed, is_counted = 0, False
    handover.note_release(context, [each for each in reservations if not each.is_claim])

    def send() -> list[Reservation] | None:
        nonlocal missed, is_counted
        count = context.backend.release(context.me().name, [each.id for each in reservations])
        if not (is_counted := count == len(reservations)):
            missed = (
                len(reservations) - count if context.backend.capabilities.counts_releases else 0
            )
            return None
        tracked.remember(context, reservations, released=True)
        return list(reservations)

    after, failure = _write(context, ledger, Release(list(reservations)), send)
    if not is_counted:
        tracked.remember(context, after.lacks(reservations), released=missed < len(reservations))
    return after, failure, missed
