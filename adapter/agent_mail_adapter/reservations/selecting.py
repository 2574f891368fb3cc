"""From the paths and reasons that a release names to the caller's ids. Nothing wider is taken."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.patterns import PatternError, PatternSet
from agent_mail_adapter.reservations import promises
from agent_mail_adapter.reservations.ledger import Ledger


def _plain(reason: str) -> str:
    return unicodedata.normalize("NFC", " ".join(reason.split())).casefold()


def _later_reasons(visit: Visit, reservation: Reservation) -> tuple[str, ...]:
    promise = promises.one(visit, reservation.agent, reservation.id)
    is_same = promise and promise.reservation.identity == reservation.identity
    return promise.later_reasons if promise and is_same else ()


def _has_reason(visit: Visit, reason: str, reservation: Reservation) -> bool:
    return _plain(reason) in (_plain(reservation.reason), *_later_reasons(visit, reservation))


def note_reason(visit: Visit, held: Iterable[Reservation], reason: str) -> None:
    """The server keeps the first reason of what is reserved again, such as that of a claim."""
    for each in held:
        if not _has_reason(visit, reason, each):
            reasons = (*_later_reasons(visit, each), _plain(reason))
            promises.amend(visit, each.id, later_reasons=reasons)


def _lies_in(patterns: PatternSet, reservation: Reservation) -> bool:
    try:
        forms = patterns.forms(reservation.path)
    except PatternError:
        return False
    return bool(forms) and all(map(patterns.covers, forms))


def ids_named(visit: Visit, ledger: Ledger, reasons: Sequence[str]) -> list[int]:
    """A path or reason that names only ended reservations gives the last, so a repeat is `ok`."""
    me = visit.me().name
    mine = ledger.of(me)

    def within(*paths: str) -> Callable[[Reservation], bool]:
        return partial(_lies_in, PatternSet(paths, visit.paths.tree(), roots=visit.paths.roots))

    def last_ended(what: str, matches: Callable[[Reservation], bool]) -> Reservation:
        ended = (promise.reservation for promise in reversed(promises.of(visit, me)))
        if found := next(filter(matches, ended), None):
            return found
        raise refused(
            "unknown_reservation",
            f"{me} has no reservation {what}; nothing was changed.",
            left=receipt_parts.reservations(visit, mine),
        )

    paths = visit.paths.asked
    # All at once, as braces spread one reservation's pattern over several.
    named = list(filter(within(*paths), mine)) if paths else []
    for path in paths:
        touched = [each for each, _ in ledger.overlapping(path) if each.of(me)]
        if set(touched) & set(named):
            continue
        if touched:
            wider = listed(f"{each.path} (id {each.id})" for each in touched)
            raise refused(
                "wider_reservation",
                f"{me} holds {path} by {wider}, which covers more, and a reservation is released "
                "only whole; nothing was changed.",
                left=receipt_parts.reservations(visit, mine),
            )
        named.append(last_ended(f"within {path}", within(path)))
    for reason in reasons:
        matches = partial(_has_reason, visit, reason)
        named += list(filter(matches, mine)) or [last_ended(f"with the reason {reason!r}", matches)]
    return sorted({each.id for each in named})
