"""An operator's note on an evicted reservation, kept until its holder finds that under `lost`."""

from collections.abc import Iterable
from typing import Any

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.wording import listed, quoted

_KIND = "eviction"


def _name(reservation_id: int, agent: str, path: str) -> str:
    return f"{reservation_id} {agent} {path}"


def set_note(site: Site, reservations: Iterable[Reservation], note: str | None) -> None:
    site.memory.update(_KIND, {_name(*each.identity): note for each in reservations})


def has_note(site: Site, reservation: Reservation) -> bool:
    return site.memory.get(_KIND, _name(*reservation.identity)) is not None


def explain(site: Site, verdict: Verdict) -> None:
    """Put the note on each evicted reservation under `lost`, and into the summary."""
    by_note: dict[str, list[str]] = {}
    lost: Any = verdict.fields.get("lost") or ()
    for each in lost:
        if note := site.memory.get(_KIND, _name(each["id"], each["agent"], each["path"])):
            each["note"] = note
            by_note.setdefault(note, []).append(f"{each['path']} (id {each['id']})")
    for note, evicted in by_note.items():
        verdict.summary += (
            f" An operator evicted {lost[0]['agent']} from {listed(evicted)}, with the note "
            f"{quoted(note)}; stop editing there, as another agent may have taken over."
        )
