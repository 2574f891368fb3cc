"""What every admin operation is made of: its options, and a plan that is shown before it is run."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, NamedTuple

from pydantic import AfterValidator, Field

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site, repository_at, site_of
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.request import AbsolutePath, Option, Request, Seconds
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.repository import Repository

RealPath = Annotated[AbsolutePath, AfterValidator(os.path.realpath)]
WOULD, SET_OUT = "It would ", "It set out to "
"""How a receipt begins each sentence of a plan that was only shown, and of one that was run."""


def bound_sites(call: Call) -> list[Site]:
    """List a site for each binding of the state folder."""
    bound = bindings.load(call.home)
    return [Site(call, Repository(each.checkout), each, bound) for each in bound]


class Options(Request):
    """The options that a grant covers, beside the common ones."""

    needs_stopped_root: ClassVar[bool] = False

    def site(self, call: Call) -> Site:
        return site_of(call, repository_at(self.project))

    def question(self, site: Site) -> str:
        """Word what a person is asked above the plan."""
        return f"Run {site.call.operation} for {site.binding.checkout}?"

    def reach(self, site: Site) -> Sequence[Site]:
        """List a site of each root whose operator must agree."""
        return [site]


class StoppedRootOptions(Options):
    needs_stopped_root: ClassVar[bool] = True

    timeout_seconds: Annotated[Seconds, Option("--timeout", "SECONDS")] = Field(
        600, description="Limit for the whole call; 10m, since it reads the whole mailbox."
    )


def told(opening: str, touches: Sequence[str]) -> list[str]:
    """Word a plan for a receipt."""
    return [opening + touch for touch in touches]


def question_lines(question: str, touches: Sequence[str]) -> list[str]:
    """Word a plan for the person who is to confirm it."""
    return [f"{question} It will:", *(f"  - {touch}" for touch in touches)]


class Plan(NamedTuple):
    """What an operation would do, and how to do it. Making one changes nothing."""

    touches: Sequence[str]
    """Short sentences, each starting with a verb."""
    run: Callable[[], Verdict]
    subject: str = ""
    """What else must be as it was when the grant was made."""
    preview: Callable[[], Verdict] | None = None
    destroys: bool = False
    """Data will be lost, so a person must type the whole word."""
