"""Finds the reservations that a call names by id, path or reason. Nothing wider is taken."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations import claim_rows, tracked
from agent_mail_adapter.reservations.ledger import Ledger, spoken
from agent_mail_adapter.reservations.listings import listing


def _plain(reason: str) -> str:
    return unicodedata.normalize("NFC", " ".join(reason.split())).casefold()


def _later_reasons(context: ServerContext, reservation: Reservation) -> tuple[str, ...]:
    entry = tracked.one(context, reservation.agent, reservation.id)
    is_same = entry and entry.reservation.identity == reservation.identity
    return entry.later_reasons if entry and is_same else ()


def _has_reason(context: ServerContext, reason: str, reservation: Reservation) -> bool:
    return _plain(reason) in (_plain(reservation.reason), *_later_reasons(context, reservation))


def note_reason(context: ServerContext, held: Iterable[Reservation], reason: str) -> None:
    """Record a further reason, as the server keeps the first of what is reserved again."""
    for each in held:
        if not _has_reason(context, reason, each):
            reasons = (*_later_reasons(context, each), _plain(reason))
            tracked.amend(context, each.id, later_reasons=reasons)


def ids_named(
    context: ServerContext, ledger: Ledger, paths: Sequence[str], reasons: Sequence[str]
) -> list[int]:
    """List the ids of the caller's reservations within these paths or with these reasons.

    A path or reason that names only ended reservations gives the last, so a repeat is `ok`.
    """
    me = context.me().name
    mine = ledger.of(me)

    def within(*paths: str) -> Callable[[Reservation], bool]:
        return partial(ledger.lies_in, context.paths.pattern_set(paths))

    def last_ended(what: str, matches: Callable[[Reservation], bool]) -> Reservation:
        ended = (entry.reservation for entry in reversed(tracked.of(context, me)))
        if found := next(filter(matches, ended), None):
            return found
        raise refused(
            "unknown_reservation",
            f"{me} has no reservation {what}, so nothing was changed; see left for what it has.",
            left=receipt_parts.reservations(context, mine),
        )

    # All at once, as braces spread one reservation's pattern over several.
    named = list(filter(within(*paths), mine)) if paths else []
    for path in paths:
        touched = [each for each in ledger.touching(path) if each.of(me)]
        if set(touched) & set(named):
            continue
        if touched:
            wider = spoken(touched)
            raise refused(
                "wider_reservation",
                f"{me} holds {path} by {wider}, which covers more, and a reservation is released "
                "only whole; nothing was changed.",
                left=receipt_parts.reservations(context, mine),
            )
        named.append(last_ended(f"within {path}", within(path)))
    for reason in reasons:
        matches = partial(_has_reason, context, reason)
        named += list(filter(matches, mine)) or [last_ended(f"with the reason {reason!r}", matches)]
    return sorted({each.id for each in named})


def live_and_ended(
    context: ServerContext, ledger: Ledger, ids: Sequence[int], holder: str | None
) -> tuple[list[Reservation], list[Reservation]]:
    """Find the live and the ended reservations with these ids.

    An unknown id refuses the whole call, and so does one that is not the holder's, if one is given.
    """
    shown = [each.id for each in ledger.shown_claims if each.id in ids]
    if claims := [*(each.id for each in claim_rows.with_ids(context, ids)), *shown]:
        raise refused(
            "is_a_claim",
            f"Id {claims[0]} is that of a claim, which ends by itself when its agent's turn does "
            "or the file is committed; nothing was changed.",
        )
    live = {reservation.id: reservation for reservation in ledger.reservations}
    remembered = (tracked.one(context, holder, id_) for id_ in ids if holder and id_ not in live)
    known = live | {entry.reservation.id: entry.reservation for entry in remembered if entry}
    if not known.keys() >= set(ids):
        known = {each.id: each for each in listing(context, ended_too=True)} | known
    if strange := [id_ for id_ in ids if id_ not in known]:
        raise refused(
            "unknown_reservation",
            f"This project has no reservation {listed(strange)}, so nothing was changed; "
            "`ama reservations` lists the ids.",
        )
    if others := [known[id_] for id_ in ids if holder and not known[id_].of(holder)]:
        raise refused(
            "not_yours" if holder == context.call.agent else "other_holder",
            f"Reservation {others[0].id} is {others[0].agent}'s, not {holder}'s; nothing was "
            "changed.",
            reservations=receipt_parts.reservations(
                context, (each for each in others if each.id in live)
            ),
        )
    return [live[id_] for id_ in ids if id_ in live], [known[id_] for id_ in ids if id_ not in live]
