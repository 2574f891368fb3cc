"""A person's message to the team. It comes from a mailbox of the person's own.

The servers' own way, their web page, asks no acknowledgement and fails on one of them.
"""

import unicodedata
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail.send import MAX_SUBJECT, SendTerms, send_letter
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.request import Label, Option, Request
from agent_mail_adapter.project import identity
from agent_mail_adapter.project.absence import PERSON


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


class PostRequest(SendTerms, Request):
    never_inherited: ClassVar[tuple[str, ...]] = ("agent",)

    agent: None = Field(None, description="Not taken: a person posts under no agent's name.")
    by: Annotated[Label, AfterValidator(_tidy), Option(metavar="PERSON")] = Field(
        description="Your own name."
    )

    def signed(self, person: str) -> str:
        """In the subject, so that every client shows it."""
        return f"From {person} (a person): {self.subject}"

    @model_validator(mode="after")
    def _room_for_the_name(self) -> Self:
        if (excess := len(self.signed(self.by)) - MAX_SUBJECT) > 0:
            raise ValueError(f"subject is {excess} characters too long, with your name before it")
        return self


def post(visit: Visit, request: PostRequest) -> Verdict:
    with visit.writes.turn():
        mailboxes = (agent for agent in visit.roster().agents if agent.program == PERSON)
        own = [each for each in mailboxes if each.task.casefold() == request.by.casefold()]
        if own:
            visit.call.agent = min(own, key=lambda each: each.created).name
        else:
            # Under a generated name, since most servers take no other.
            identity.register(visit, identity.Registration(None, PERSON, "none", request.by))
            visit.reread_roster()
        verdict = send_letter(visit, request, request.signed(visit.me().task))
    visit.call.observed.append(
        f"Answers go to {visit.call.agent}, the mailbox of {request.by}; `ama thread "
        f"{request.thread}` shows them."
    )
    return verdict
