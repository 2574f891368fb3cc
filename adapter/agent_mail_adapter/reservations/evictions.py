"""An operator's note on an evicted reservation, kept until its holder finds that under `lost`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.wording import listed, quoted
from agent_mail_adapter.state.tables import Table


class _Eviction(NamedTuple):
    id: int
    agent: str
    path: str
    note: str


_EVICTIONS = Table("evictions", _Eviction)


def set_note(site: Site, reservations: Iterable[Reservation], note: str | None) -> None:
    for each in reservations:
        if note is None:
            site.state[_EVICTIONS].delete(id=each.id)
        else:
            site.state[_EVICTIONS].put(_Eviction(*each.identity, note))


def _note_on(site: Site, reservation_id: int, agent: str, path: str) -> str | None:
    eviction = site.state[_EVICTIONS].get(id=reservation_id, agent=agent, path=path)
    return eviction.note if eviction else None


def has_note(site: Site, reservation: Reservation) -> bool:
    return _note_on(site, *reservation.identity) is not None


def explain(site: Site, verdict: Verdict) -> None:
    """Put the note on each evicted reservation under `lost`, and into the summary."""
    by_note: dict[str, list[str]] = {}
    lost: Any = verdict.fields.get("lost") or ()
    for each in lost:
        if note := _note_on(site, each["id"], each["agent"], each["path"]):
            each["note"] = note
            by_note.setdefault(note, []).append(f"{each['path']} (id {each['id']})")
    for note, evicted in by_note.items():
        verdict.summary += (
            f" An operator evicted {lost[0]['agent']} from {listed(evicted)}, with the note "
            f"{quoted(note)}; stop editing there, as another agent may have taken over."
        )
