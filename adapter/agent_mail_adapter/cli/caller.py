"""The project and the agent of a command line that names neither."""

import os
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.home import state_home

if TYPE_CHECKING:
    from agent_mail_adapter.engine.site import Site
    from agent_mail_adapter.project.sessions import Session

ENVIRONMENT = {"project": "AMA_PROJECT", "agent": "AGENT_NAME"}


def inherited_by(model: type[BaseModel]) -> dict[str, str]:
    """Where `agent` is a filter, as in `audit list`, it does not say who is calling."""
    never = getattr(model, "never_inherited", ())
    return {name: variable for name, variable in ENVIRONMENT.items() if name not in never}


def with_environment(fields: Mapping[str, Any], model: type[BaseModel] = Request) -> dict[str, Any]:
    """Fill in the project and the agent from their variables, and from nothing else."""
    inherited = {name: os.environ.get(variable) for name, variable in inherited_by(model).items()}
    if not _takes_a_name(fields, model):
        inherited.pop("agent", None)
    return {name: value for name, value in inherited.items() if value} | dict(fields)


def _takes_a_name(fields: Mapping[str, Any], model: type[BaseModel]) -> bool:
    is_chosen = fields.get("agent") or fields.get("generate_name") or fields.get("identity")
    return "agent" in inherited_by(model) and not is_chosen


def with_caller(
    fields: Mapping[str, Any],
    model: type[BaseModel] = Request,
    find: "Callable[[Site], Session | None] | None" = None,
) -> dict[str, Any]:
    """As `with_environment`. In a repository that was set up, the project is otherwise the worktree
    that the caller stands in, and the agent is the running one that `find` gives, or whose shell
    this is."""
    filled, home = with_environment(fields, model), state_home()
    if "project" in filled and not _takes_a_name(fields, model):
        return filled
    try:
        folder = str(filled.get("project") or os.getcwd())
    except FileNotFoundError:
        return filled
    if not (found := setups.around(setups.load(home), folder)):
        return filled
    filled.setdefault("project", found[1])
    if not _takes_a_name(fields, model):
        return filled

    from agent_mail_adapter.project import sessions

    session = None
    # The call itself meets the same failure, and names it.
    with suppress(Verdict, OSError, sqlite3.Error), sessions.site_at(found[1], home) as site:
        session = (find or sessions.of_shell)(site)
    # A name that the client did not have was set for this command.
    if not session or str(filled.get("agent", "")).strip() not in ("", session.inherited):
        return filled
    needs_a_name = model.model_fields["agent"].is_required() or hasattr(model, "needs_a_name")
    if session.is_registered or not needs_a_name:
        return filled | {"agent": session.name}

    from agent_mail_adapter.project.callers import register_session

    return filled | {"agent": register_session(session, found[1], home, None)}
