"""Telling a holder that others wait for what it holds."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project.told import untold
from agent_mail_adapter.reservations import losses, promises
from agent_mail_adapter.state.places import Place, Places

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


_HeldUp = list[tuple[Place, list[Reservation]]]


def _held_up(visit: Visit, places: list[Place], held: Sequence[Reservation]) -> _HeldUp:
    """Each waiter that some of these reservations keep waiting, with those."""
    from agent_mail_adapter.reservations.queue import wanted_by

    def blocks(each: Reservation, place: Place) -> bool:
        return not each.of(place.agent) and bool(
            each.id in place.withheld_by
            or wanted_by(visit, place, [each.path], exclusive=each.exclusive)
        )

    found = ((place, [each for each in held if blocks(each, place)]) for place in places)
    return [(place, blocking) for place, blocking in found if blocking]


def _behind_the_caller(visit: Visit) -> tuple[list[Place], _HeldUp]:
    """All the waiters, and those that wait for the caller. It asks no server."""
    agent, live = visit.call.agent, visit.live_ids
    if not agent or not (places := Places(visit.state).present()):
        return [], []
    held = (promise.reservation for promise in promises.promised(visit, agent))
    return places, _held_up(visit, places, [r for r in held if live is None or r.id in live])


def _spoken(held_up: _HeldUp) -> str:
    names = dict.fromkeys(place.agent for place, _ in held_up)
    held = dict.fromkeys(each for _, blocking in held_up for each in blocking)
    return (
        f"{listed(names)} {'waits' if len(names) == 1 else 'wait'} for your "
        f"{listed(f'{each.path} (id {each.id})' for each in held)}; release what you are done with."
    )


def waiting_for(visit: Visit, held: Sequence[Reservation]) -> "list[typed.Waiting]":
    from agent_mail_adapter.reservations.queue import shown, waiters

    places = waiters(visit)
    return shown((place for place, _ in _held_up(visit, places, held)), places)


def tell(visit: Visit, verdict: Verdict) -> None:
    """Add to a receipt what its caller has lost, and who waits for it."""
    losses.tell(visit, verdict)
    tell_of_waiters(visit, verdict)


def tell_of_waiters(visit: Visit, verdict: Verdict) -> None:
    with suppress(TimeoutError):  # The call's own answer stands.
        places, held_up = _behind_the_caller(visit)
        if held_up and verdict.code != "deadlock":
            from agent_mail_adapter.reservations.queue import shown

            verdict.summary += f" {_spoken(held_up)}"
            if not verdict.fields.get("waiting"):
                verdict.fields["waiting"] = shown((place for place, _ in held_up), places)


def news(visit: Visit) -> str:
    """One line on the waiters for the caller that it has not had such a line about, or nothing."""
    _, held_up = _behind_the_caller(visit)
    by_subject = {f"{visit.call.agent} waiter {each[0].id}": each for each in held_up}
    new = [by_subject[subject] for subject in untold(visit.state, by_subject)]
    return " ".join(_spoken(new).split()) if new else ""
