"""What every admin operation is made of: its options, and a plan that is shown before it is run."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, NamedTuple

from pydantic import AfterValidator, Field

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext, local_context_of, repository_at
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.request import AbsolutePath, Option, Request, Seconds
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.repository import Repository

RealPath = Annotated[AbsolutePath, AfterValidator(os.path.realpath)]
WOULD, SET_OUT = "It would ", "It set out to "
"""How a receipt begins each sentence of a plan that was only shown, and of one that was run."""


def all_local_contexts(call: Call) -> list[LocalContext]:
    """List a context for each binding of the state folder."""
    bound = bindings.load(call.home)
    return [LocalContext(call, Repository(each.checkout), each, bound) for each in bound]


class Options(Request):
    """The options that a grant covers, beside the common ones."""

    needs_stopped_root: ClassVar[bool] = False

    def local(self, call: Call) -> LocalContext:
        return local_context_of(call, repository_at(self.project))

    def question(self, local: LocalContext) -> str:
        """Word what a person is asked above the plan."""
        return f"Run {local.call.operation} for {local.binding.checkout}?"

    def reach(self, local: LocalContext) -> Sequence[LocalContext]:
        """List a context of each root whose operator must agree."""
        return [local]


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
