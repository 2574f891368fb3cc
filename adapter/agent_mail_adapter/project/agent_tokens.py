"""Taking over the token of an agent that another client registered."""

from contextlib import suppress
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.backends import agent_tokens
from agent_mail_adapter.backends.mcp.session import token_in
from agent_mail_adapter.backends.protocol import Rejected, Unsupported
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.models.request import AgentRequest, Option, Variable


class AgentTokenRequest(AgentRequest):
    token_env: Annotated[Variable, Option(metavar="VAR")] = Field(
        description="The variable that holds the token which the server gave this agent."
    )


def _is_let_in(visit: Visit, agent: str, token: str | None) -> bool:
    """Reads as the agent with this token. The stored one stays as it is."""
    try:
        with visit.backend.presenting(agent, token):
            visit.backend.inbox(agent, 1, bodies=False)
            with suppress(Unsupported):
                visit.backend.unacknowledged(agent, 1)
    except Rejected as refusal:
        if refusal.code != "agent_token_needed":
            raise
        return False
    return True


def agent_token(visit: Visit, request: AgentTokenRequest) -> Verdict:
    token = token_in(request.token_env)
    name = visit.me().name
    if not _is_let_in(visit, name, token):
        return refused(
            "wrong_agent_token", f"The server does not take that token for {name}; it was not kept."
        )
    is_checked = not _is_let_in(visit, name, None)
    if not is_checked and visit.backend.token(name) not in (None, token):
        return refused(
            "wrong_agent_token",
            f"This host has another token for {name}, and the server asks for none on reads, so "
            "the two cannot be told apart; the one that it has was kept.",
        )
    agent_tokens.keep(visit.memory, name, token)
    if not is_checked:
        visit.call.not_observed.append(
            "That the token is right: this server asks for none on reads."
        )
    return ok(f"This host keeps {name}'s token, and will present it wherever the server takes one.")
