"""Settles unknown writes of every kind, for the operations that span subjects."""

from collections.abc import Iterable
from typing import cast

from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.engine.write_log import Attempt, Intent, WriteName
from agent_mail_adapter.mail import acks, contacts, copies, read_marks, stand_ins
from agent_mail_adapter.products import products, slots
from agent_mail_adapter.project import gone_agents, name_rules, registration
from agent_mail_adapter.reservations.writes import ForceRelease, Release, Renew, Reserve
from agent_mail_adapter.state.writes import Write


def kind_named(name: WriteName) -> type[Intent[Visit]]:
    match name:
        case "register":
            return registration.Register
        case "refresh":
            return name_rules.Refresh
        case "retire":
            return gone_agents.Retire
        case "reserve":
            return Reserve
        case "renew":
            return Renew
        case "release":
            return Release
        case "force-release":
            return ForceRelease
        case "send":
            return copies.Send
        case "label":
            return stand_ins.Label
        case "contact request":
            return contacts.Ask
        case "contact respond":
            return contacts.Respond
        case "contact policy":
            return contacts.SetPolicy
        case "ack":
            return acks.Ack
        case "mark-read":
            return read_marks.MarkRead
        case "product ensure":
            return products.ProductEnsure
        case "product link":
            return products.ProductLink
        case "slot acquire":
            return slots.SlotAcquire
        case "slot renew":
            return slots.SlotRenew
        case "slot release":
            return slots.SlotRelease


def settle(visit: Visit, writes: Iterable[Write]) -> list[Write]:
    """Look for these writes, and return those that stay unknown. Needs the turn."""
    kinds = ((write, kind_named(cast(WriteName, write.operation))) for write in writes)
    attempts = [Attempt(write, kind.stored_in(write)) for write, kind in kinds]
    return [attempt.write for attempt in visit.settle_unknown(attempts)]
