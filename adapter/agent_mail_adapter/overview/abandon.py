"""Giving up on a write whose fate is unknown."""

from contextlib import suppress

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.engine.write_log import Attempt
from agent_mail_adapter.mail import copies
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.overview import unknown_writes
from agent_mail_adapter.state.writes import Write


def abandon(site: Site, write_id: int | None, key: str | None) -> Verdict:
    agent = site.call.agent
    with site.writes.turn():
        for write in site.writes.in_state("unknown"):
            named = write.id == write_id or (key and write.key == key)
            # A registration that asked for a generated name has no agent yet.
            if named and (not write.agent or same_name(write.agent, agent)):
                return _give_up(site, write)
            if write.id == write_id:
                return refused(
                    "nothing_to_abandon",
                    f"Write {write.id} is {write.agent}'s, and only that agent can give it up.",
                )
    unnamed = f"Without {site.call.named('agent')}, there is"
    whose = f"{agent} has" if agent else unnamed
    return refused("nothing_to_abandon", f"{whose} no such unresolved write; see `ama status`.")


def _landed(visit: Visit, write: Write) -> Verdict:
    if write.message is None:
        again = " The same call again gives its result." if write.state == "landed" else ""
        return ok(f"The {write.operation} {write.id} landed, so nothing was given up.{again}")
    found = {}
    with suppress(Verdict):  # It is known to have landed all the same.
        found = copies.copies_of(visit, Attempt(write, copies.Send.stored_in(write)))
    shown = (receipt_parts.message(copies.addressed(visit, *copy)) for copy in found.items())
    summary = f"Send {write.id} landed as message {write.message}, so nothing was given up."
    return ok(summary, code="already_sent", message=next(shown, None))


def _give_up(site: Site, write: Write) -> Verdict:
    with suppress(Verdict):  # Giving up must work without a server.
        visit = enter(site)
        visit.verify_mailbox()
        unknown_writes.settle(visit, [write])
    write = site.writes.current(write)
    if write.state in ("landed", "done"):
        return _landed(visit, write)
    site.writes.settle(write, "abandoned")
    return ok(
        f"Gave up on {write.operation} {write.id}; it may be made again, and would stand twice "
        "if the first one still lands.",
        not_observed=[f"Whether {write.operation} {write.id} happened."],
    )
