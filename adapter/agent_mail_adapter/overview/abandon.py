"""Giving up on a write whose fate is unknown."""

from contextlib import suppress
from typing import Annotated, Self

from pydantic import Field, model_validator

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import enter
from agent_mail_adapter.mail import copies
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.models.request import Id, Label, Option, Request
from agent_mail_adapter.state.writes import Write


class AbandonRequest(Request):
    write: Annotated[Id | None, Option(metavar="N")] = Field(
        None, description="The write's id, from `unresolved`."
    )
    key: Annotated[Label | None, Option(metavar="K")] = Field(None, description="The send's key.")

    @model_validator(mode="after")
    def _one_selector(self) -> Self:
        if (self.write is None) == (self.key is None):
            raise ValueError("give either write or key")
        if self.key and not self.agent:
            raise ValueError("a key belongs to its sender, so give agent too")
        return self


def abandon(site: Site, request: AbandonRequest) -> Verdict:
    # A registration that asked for a generated name has no agent yet.
    owners = ("", (request.agent or "").lower())
    with site.writes.turn():
        for write in site.writes.in_state("unknown"):
            named = write.id == request.write or (request.key and write.key == request.key)
            if named and write.agent.lower() in owners:
                return _give_up(site, write)
            if write.id == request.write:
                return refused(
                    "nothing_to_abandon",
                    f"Write {write.id} is {write.agent}'s, and only that agent can give it up.",
                )
    unnamed = f"Without {site.call.named('agent')}, there is"
    whose = f"{request.agent} has" if request.agent else unnamed
    return refused("nothing_to_abandon", f"{whose} no such unresolved write; see `ama status`.")


def _give_up(site: Site, write: Write) -> Verdict:
    if write.operation == "send":
        with suppress(Verdict):  # Giving up must work without a server.
            visit = enter(site)
            visit.verify_mailbox()
            if mail := copies.settle_if_landed(visit, write):
                return ok(
                    f"Send {write.id} landed as message {mail.id}, so nothing was given up.",
                    code="already_sent",
                    message=receipt_parts.message(mail),
                )
    site.writes.settle(write, "abandoned")
    return ok(
        f"Gave up on {write.operation} {write.id}; it may be made again, and would stand twice "
        "if the first one still lands.",
        not_observed=[f"Whether {write.operation} {write.id} happened."],
    )
