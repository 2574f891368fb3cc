"""The project and the agent of a command line that names neither."""

import os
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent_mail_adapter.engine.operation import AgentRole
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.state import gaps, setups
from agent_mail_adapter.state.home import state_home

if TYPE_CHECKING:
    from agent_mail_adapter.engine.local_context import LocalContext
    from agent_mail_adapter.models.receipt import Receipt
    from agent_mail_adapter.project.sessions import Session

ENVIRONMENT = {"project": "AMA_PROJECT", "agent": "AGENT_NAME"}
_FAILURES = (Verdict, OSError, sqlite3.Error)


def with_environment(fields: Mapping[str, Any], agent: AgentRole = "optional") -> dict[str, Any]:
    """Fill in the project and the agent from their variables, and from nothing else."""
    inherited = {name: os.environ.get(variable) for name, variable in ENVIRONMENT.items()}
    if not _lacks_caller(fields, agent):
        del inherited["agent"]
    return {name: value for name, value in inherited.items() if value} | dict(fields)


def _lacks_caller(fields: Mapping[str, Any], agent: AgentRole) -> bool:
    is_chosen = fields.get("agent") or fields.get("generate_name") or fields.get("identity")
    return agent != "not_caller" and not is_chosen


def with_caller(
    fields: Mapping[str, Any],
    agent: AgentRole = "optional",
    find: "Callable[[LocalContext], Session | None] | None" = None,
) -> dict[str, Any]:
    """Fill in the project and the agent, from their variables or else from the set-up.

    In a repository that was set up, the project is the worktree that the caller stands in. The
    agent is the running one that `find` gives, or whose shell this is.
    """
    filled, home = with_environment(fields, agent), state_home()
    if "project" in filled and not _lacks_caller(fields, agent):
        return filled
    try:
        folder = str(filled.get("project") or os.getcwd())
    except FileNotFoundError:
        return filled
    if not (found := setups.around(setups.load(home), folder)):
        gap = gaps.around(home, folder)  # So that `doctor` can say what is wrong there.
        return {"project": gap.top} | filled if gap else filled
    filled.setdefault("project", found[1])
    if not _lacks_caller(fields, agent):
        return filled

    from agent_mail_adapter.project import sessions, tool_calls

    session = None
    try:
        with sessions.local_context_at(found[1], home) as local:
            session = (find or tool_calls.session_of_shell)(local)
    except _FAILURES as failure:  # The call itself meets any other failure, and names it.
        if isinstance(failure, Verdict) and failure.code == "caller_unclear":
            raise
    # A name that the client did not have was set for this command.
    if not session or str(filled.get("agent", "")).strip() not in ("", session.inherited):
        return filled
    if session.is_registered or agent != "needed":
        return filled | {"agent": session.name}

    from agent_mail_adapter.project.callers import register_session

    return filled | {"agent": register_session(session, found[1], home, None)}


def keeping_name(fields: Mapping[str, Any], call: "Callable[[], Receipt]") -> "Receipt":
    """Make a call that registers or reserves. An agent whose shell this is keeps that name."""
    from agent_mail_adapter.coding_clients import CLIENTS
    from agent_mail_adapter.engine.server_context import enter
    from agent_mail_adapter.project import sessions, tool_calls
    from agent_mail_adapter.reservations import agent_names

    home, project, taker = state_home(), str(fields.get("project")), None
    identity = fields.get("identity")
    given = {**fields, **(identity if isinstance(identity, dict) else {})}
    name = str(given.get("agent") or "").strip()
    if any(client.shell_variable in os.environ for client in CLIENTS.values()):
        with suppress(*_FAILURES), sessions.local_context_at(project, home) as local:
            session = tool_calls.session_of_shell(local)
            # A worktree's writer is recorded for whoever starts there.
            here = setups.around(setups.load(home), os.getcwd())
            worktree = given.get("worktree")
            is_own = not worktree or (here and here[1] == os.path.realpath(str(worktree)))
            if session and name != session.name and is_own:
                is_free = given.get("take_over") or agent_names.may_take(
                    enter(local), session, name
                )
                taker = session if is_free else None
    receipt = call()
    if taker and receipt.agent and receipt.outcome in (Outcome.OK, Outcome.CONFLICT):
        with suppress(*_FAILURES), sessions.local_context_at(project, home) as local:
            agent_names.take(enter(local), taker, receipt.agent)
    return receipt
