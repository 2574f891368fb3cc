"""Writes of every kind whose fate is unknown: looking for them, and giving them up."""

from collections.abc import Iterable
from contextlib import suppress
from typing import cast

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext, enter
from agent_mail_adapter.engine.write_log import Attempt, Intent, WriteName
from agent_mail_adapter.mail import acks, contacts, copies, read_marks, stand_ins
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.products import products, slots
from agent_mail_adapter.project import gone_agents, name_rules, registration
from agent_mail_adapter.reservations.writes import ForceRelease, Release, Renew, Reserve
from agent_mail_adapter.state.writes import Write


def kind_named(name: WriteName) -> type[Intent[ServerContext]]:
    """Give the type of a stored write. mypy fails if a name is missing here."""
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


def settle(context: ServerContext, writes: Iterable[Write]) -> list[Write]:
    """Look for these writes, and return those that stay unknown. Needs the turn."""
    kinds = ((write, kind_named(cast(WriteName, write.operation))) for write in writes)
    attempts = [Attempt(write, kind.stored_in(write)) for write, kind in kinds]
    return [attempt.write for attempt in context.settle_unknown(attempts)]


def abandon(local: LocalContext, write_id: int | None, key: str | None) -> Verdict:
    """Give up the caller's write with this id or key, unless a last look shows that it landed."""
    agent = local.call.agent
    with local.writes.turn():
        for write in local.writes.in_state("unknown"):
            named = write.id == write_id or (key and write.key == key)
            # A registration that asked for a generated name has no agent yet.
            if named and (not write.agent or same_name(write.agent, agent)):
                return _give_up(local, write)
            if write.id == write_id:
                return refused(
                    "nothing_to_abandon",
                    f"Write {write.id} is {write.agent}'s, and only that agent can give it up.",
                )
    unnamed = f"Without {local.call.named('agent')}, there is"
    whose = f"{agent} has" if agent else unnamed
    return refused("nothing_to_abandon", f"{whose} no such unresolved write; see `ama status`.")


def _report_landed(context: ServerContext, write: Write) -> Verdict:
    if write.message is None:
        again = " The same call again gives its result." if write.state == "landed" else ""
        return ok(f"The {write.operation} {write.id} landed, so nothing was given up.{again}")
    found = {}
    with suppress(Verdict):  # It is known to have landed all the same.
        found = copies.copies_of(context, Attempt(write, copies.Send.stored_in(write)))
    shown = (receipt_parts.message(copies.addressed(context, *copy)) for copy in found.items())
    summary = f"Send {write.id} landed as message {write.message}, so nothing was given up."
    return ok(summary, code="already_sent", message=next(shown, None))


def _give_up(local: LocalContext, write: Write) -> Verdict:
    with suppress(Verdict):  # Giving up must work without a server.
        context = enter(local)
        context.verify_mailbox()
        settle(context, [write])
    write = local.writes.current(write)
    if write.state in ("landed", "done"):
        return _report_landed(context, write)
    local.writes.settle(write, "abandoned")
    return ok(
        f"Gave up on {write.operation} {write.id}; it may be made again, and would stand twice "
        "if the first one still lands.",
        not_observed=[f"Whether {write.operation} {write.id} happened."],
    )
