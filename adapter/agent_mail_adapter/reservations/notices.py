"""Tells a holder, unasked, what it has lost and who waits for what it holds."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.wording import listed, quoted
from agent_mail_adapter.reservations import claim_rows, tracked
from agent_mail_adapter.reservations.idle_sweep import sweepable_at
from agent_mail_adapter.reservations.ledger import spoken
from agent_mail_adapter.reservations.listings import fresh_look
from agent_mail_adapter.reservations.queue import shown, waiters, wanted_by
from agent_mail_adapter.reservations.tracked import Tracked
from agent_mail_adapter.state.places import Place, Places
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.work.notices import untold

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


_OUT_OF_TOUCH = (Outcome.UNAVAILABLE, Outcome.DEGRADED, Outcome.OWNERSHIP_CONFLICT, Outcome.INVALID)

_HeldUp = list[tuple[Place, list[Reservation]]]


class Eviction(NamedTuple):
    """An operator's note on an evicted reservation, kept for its holder to find under `lost`."""

    id: int
    agent: str
    path: str
    note: str


_EVICTIONS = Table("evictions", Eviction)


def note_eviction(
    local: LocalContext, reservations: Iterable[Reservation], note: str | None
) -> None:
    """Store the operator's note on these reservations, or remove it if it is None."""
    for each in reservations:
        if note is None:
            local.state[_EVICTIONS].delete(id=each.id)
        else:
            local.state[_EVICTIONS].put(Eviction(*each.identity, note))


def evictions_among(
    local: LocalContext, identities: Iterable[tuple[int, str, str]]
) -> list[Eviction]:
    rows = local.state[_EVICTIONS]
    return [e for id_, agent, path in identities for e in rows.all(id=id_, agent=agent, path=path)]


def spoken_evictions(evictions: Sequence[Eviction]) -> str:
    """Word a sentence for each note, each after a space."""
    by_note: dict[str, list[str]] = {}
    for each in evictions:
        by_note.setdefault(each.note, []).append(f"{each.path} (id {each.id})")
    return "".join(
        f" An operator evicted {evictions[0].agent} from {listed(evicted)}, with the note "
        f"{quoted(note)}; stop editing there, as another agent may have taken over."
        for note, evicted in by_note.items()
    )


def _is_in_doubt(context: ServerContext, held: list[Tracked]) -> bool:
    """Tell whether one of the caller's reservations may have ended unnoticed."""
    if context.live_ids is not None and any(
        each.reservation.id not in context.live_ids for each in held
    ):
        return True
    now, until = context.backend.now(), min(each.unswept_until for each in held)
    me = context.first_roster and context.first_roster.agent(held[0].reservation.agent)
    was_idle = me and sweepable_at(context, me) < now and context.live_ids is None
    return until < now or bool(was_idle)


def _untold_losses(context: ServerContext) -> list[Reservation]:
    """List the caller's reservations that ended early. From now on they count as told."""
    agent = context.call.agent or ""
    held = tracked.held(context, agent)
    if held and not context.spares_listing and _is_in_doubt(context, held):
        with suppress(Verdict):  # The call's own answer stands, and the next one looks again.
            fresh_look(context)
    lost = [each for each in tracked.unreleased(context, agent) if each.loss == "seen"]
    tracked.replace(context, [(each, each._replace(loss="told")) for each in lost])
    return [each.reservation for each in lost]


def _spoken_losses(
    context: ServerContext, new: list[Reservation], known: Sequence[Reservation] = ()
) -> str:
    """Word the new losses, and the evictions among all, each after a space."""
    evictions = evictions_among(context, (each.identity for each in (*known, *new)))
    if not (others := [each for each in new if all(each.id != e.id for e in evictions)]):
        return spoken_evictions(evictions)
    return (
        f" {context.call.agent} has lost {spoken(others)} to the idle sweep or a release from "
        "elsewhere; edit only under a new reservation, and read the files again first."
        f"{spoken_evictions(evictions)}"
    )


def of_losses(context: ServerContext) -> str:
    """Word what the caller has lost and not been told of, or nothing."""
    return _spoken_losses(context, _untold_losses(context)).strip()


def shown_as_lost(context: ServerContext, lost: list[Reservation]) -> "list[typed.Reservation]":
    """Make the `lost` of a call's own answer, so that `tell` does not repeat it as news."""
    context.losses_shown = lost
    return receipt_parts.reservations(context, lost, ended=True)


def _held_up(context: ServerContext, places: list[Place], held: Sequence[Reservation]) -> _HeldUp:
    """List each waiter that some of these reservations keep waiting, with those."""

    def blocks(each: Reservation, place: Place) -> bool:
        if each.is_claim:
            return each.id in dict(place.holders)
        return not each.of(place.agent) and bool(
            each.id in place.withheld_by
            or wanted_by(context, place, [each.path], exclusive=each.exclusive)
        )

    found = ((place, [each for each in held if blocks(each, place)]) for place in places)
    return [(place, blocking) for place, blocking in found if blocking]


def _behind_the_caller(context: ServerContext) -> tuple[list[Place], _HeldUp]:
    """List all the waiters, and those that wait for the caller. It asks no server."""
    agent, live = context.call.agent, context.live_ids
    if not agent or not (places := Places(context.state).present()):
        return [], []
    tracked_rows = (entry.reservation for entry in tracked.held(context, agent))
    held = [each for each in tracked_rows if live is None or each.id in live]
    awaited = {id_ for place in places for id_, holder in place.holders if same_name(holder, agent)}
    claims = claim_rows.as_rows(context, claim_rows.with_ids(context, awaited))
    return places, _held_up(context, places, [*held, *(each for each in claims if each.of(agent))])


def _spoken(held_up: _HeldUp) -> str:
    names = dict.fromkeys(place.agent for place, _ in held_up)
    held = dict.fromkeys(each for _, blocking in held_up for each in blocking)
    wanted = []
    if claims := [each.path for each in held if each.is_claim]:
        wanted.append(f"your claim on {listed(claims)}, which ends with your turn or a commit")
    if reserved := [each for each in held if not each.is_claim]:
        wanted.append(f"your {spoken(reserved)}; release what you are done with")
    return (
        f"{listed(names)} {'waits' if len(names) == 1 else 'wait'} for {', and for '.join(wanted)}."
    )


def waiting_for(context: ServerContext, held: Sequence[Reservation]) -> "list[typed.Waiting]":
    places = waiters(context)
    return shown((place for place, _ in _held_up(context, places, held)), places)


def tell(context: ServerContext, verdict: Verdict) -> None:
    """Add to a receipt what its caller has lost, and who waits for it."""
    if context.call.agent and verdict.outcome not in _OUT_OF_TOUCH:
        known = context.losses_shown
        new = [e for e in _untold_losses(context) if all(e.id != other.id for other in known)]
        verdict.summary += _spoken_losses(context, new, known)
        if lost := [*known, *new]:
            parts = receipt_parts.reservations(context, lost, ended=True)
            notes = {e.id: e.note for e in evictions_among(context, (r.identity for r in lost))}
            verdict.fields["lost"] = [
                {**each, "note": notes[each["id"]]} if each["id"] in notes else each
                for each in parts
            ]
    tell_of_waiters(context, verdict)


def tell_of_waiters(context: ServerContext, verdict: Verdict) -> None:
    with suppress(TimeoutError):  # The call's own answer stands.
        places, held_up = _behind_the_caller(context)
        if held_up and verdict.code != "deadlock":
            verdict.summary += f" {_spoken(held_up)}"
            verdict.fields.setdefault("waiting", shown((place for place, _ in held_up), places))


def news(context: ServerContext) -> str:
    """Word one line on the waiters for the caller that it has not heard of, or nothing."""
    _, held_up = _behind_the_caller(context)
    by_subject = {f"{context.call.agent} waiter {each[0].id}": each for each in held_up}
    new = [by_subject[subject] for subject in untold(context.state, by_subject)]
    return " ".join(_spoken(new).split()) if new else ""
