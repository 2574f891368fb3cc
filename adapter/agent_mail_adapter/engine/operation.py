"""The declaration of an operation: its request, its handler and its traits.

A handler takes a `Call`, unless `WithRepository` or `WithServer` wraps it. Those two take the
steps in the order in which causes rank: the repository, its patterns, the binding, and the backend.
"""

from collections.abc import Callable
from typing import Generic, Literal, NamedTuple, TypeVar

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext, local_context_of, repository_at
from agent_mail_adapter.engine.paths import normalised
from agent_mail_adapter.engine.server_context import ServerContext, enter
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.request import MAX_PATHS, Request

_Request = TypeVar("_Request", bound=Request)

AgentRole = Literal["optional", "needed", "incidental", "not_caller"]
"""What a request's `agent` is.

`optional`: the caller, if it has a name.
`needed`: the caller. A running agent that has no name yet is given one first.
`incidental`: the caller, but the answer is the same for everybody.
`not_caller`: something else, such as a filter, so it is never filled in.
"""


def local_context_for(call: Call, request: Request) -> LocalContext:
    """Open a request's repository, with its `paths` in the ledger's spelling."""
    repository = repository_at(request.project)
    given = getattr(request, "paths", ())
    patterns = normalised(repository, given, call.deadline, MAX_PATHS) if given else ()
    local = local_context_of(call, repository)
    local.paths.asked = [local.paths.on_ledger(pattern) for pattern in patterns]
    return local


class WithRepository(Generic[_Request]):
    """A handler that needs a bound repository, but no server."""

    def __init__(self, handler: Callable[[LocalContext, _Request], Verdict]) -> None:
        self.handler = handler

    def __call__(self, call: Call, request: _Request) -> Verdict:
        return self.handler(local_context_for(call, request), request)


class WithServer(Generic[_Request]):
    """A handler that needs the repository's backend."""

    def __init__(
        self,
        handler: Callable[[ServerContext, _Request], Verdict],
        afterwards: Callable[[ServerContext, Verdict], None] | None = None,
    ) -> None:
        """Wrap a handler. `afterwards` adds to the verdict, whether returned or raised."""
        self.handler, self.afterwards = handler, afterwards

    def __call__(self, call: Call, request: _Request) -> Verdict:
        context = enter(local_context_for(call, request))
        try:
            verdict = self.handler(context, request)
        except Verdict as raised:
            verdict = raised
        if self.afterwards:
            self.afterwards(context, verdict)
        return verdict


class Operation(NamedTuple, Generic[_Request]):
    """One thing that a caller can ask for.

    Do not annotate a declaration as `Operation[Any]`: mypy would then not compare its request with
    its handler.
    """

    name: str
    request: type[_Request]
    handler: Callable[[Call, _Request], Verdict]
    summary: str = ""
    example: str = ""
    effect: Literal["read", "add", "change"] = "change"
    """`add` is a write that takes nothing away."""
    is_repeatable: bool = False
    """For a write: the same call again changes nothing more."""
    agent: AgentRole = "optional"
    """Read it as `agent_role`, which is `needed` wherever the request model requires one."""
    tool: Literal["default", "optional", "email", "never"] = "optional"
    """When `ama serve` offers it: always, with `--tools`, with `--email-tools`, or not at all."""
    reads_journal: bool = False
    """It begins no journal where there is none, or the next call would find that one intact."""
    is_given_as_file: bool = False
    """Its command reads the request from a JSON file, not from options."""
    is_watchable: bool = False
    """Its command has `--watch` and `--line`."""

    @property
    def writes(self) -> bool:
        return self.effect != "read"

    @property
    def agent_role(self) -> AgentRole:
        return "needed" if self.request.model_fields["agent"].is_required() else self.agent

    def followed_by(
        self, afterwards: Callable[[ServerContext, Verdict], None]
    ) -> "Operation[_Request]":
        """Return the operation with this last step, if its handler takes a `ServerContext`."""
        if isinstance(self.handler, WithServer):
            return self._replace(handler=WithServer(self.handler.handler, afterwards))
        return self
