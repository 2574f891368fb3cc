"""Names the running agent that makes a call, and registers it when it first needs that."""

import hashlib
from itertools import chain, count

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.operation import Operation, WithServer
from agent_mail_adapter.engine.run import run_step
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict, ok, refused
from agent_mail_adapter.models.request import Label, Request
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.registration import Registration, register
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.project.worktrees import writer_in
from agent_mail_adapter.state import pauses


class SessionRequest(Request):
    session: Label


def _name_session(context: ServerContext, request: SessionRequest) -> Verdict:
    with context.writes.turn():  # A session's hooks and commands can come at the same time.
        session = sessions.load(context, request.session)
        assert session
        name = session.name or _writer_here(context, session)
        if name and context.backend.capabilities.one_project_per_name:
            name = _numbered(context, session, name)
        if name and context.roster().agent(name):
            context.call.agent = name
            verdict = ok(f"{context.me().name} was registered already.")
        else:
            verdict = register(context, _registration(context, session, name))
        sessions.change(context, session.key, name=context.call.agent, is_registered=True)
    return verdict


def _writer_here(context: ServerContext, session: Session) -> str | None:
    writer = None if session.parent else writer_in(context, context.repository.top)
    return writer if writer and sessions.is_free_for(context, writer, session) else None


def _numbered(context: ServerContext, session: Session, name: str) -> str:
    """Add a number to a name that another project has, as the server would retire it there."""
    return next(
        each
        for each in chain([name], (f"{name}{number}" for number in count(2)))
        if each == name or sessions.is_free_for(context, each, session)
        if context.roster().agent(each) or not context.backend.home_of(each)
    )


def _registration(context: ServerContext, session: Session, name: str | None) -> Registration:
    parent = sessions.load(context, session.parent)
    role = f"Sub-agent of {parent.name or 'another agent'}" if parent else "Agent"
    # The digest tells this registration from others, should its reply be lost.
    digest = hashlib.sha256(session.key.encode()).hexdigest()[:8]
    return Registration(
        agent=name,
        program=CLIENTS[session.client].program,
        model=session.model,
        task=f"{role} in {context.repository.top[-1000:]!r} ({digest})",
    )


def register_session(session: Session, project: str, home: str, deadline: Deadline | None) -> str:
    """See that the server has the session's agent, and return its name. This is journaled."""
    request = SessionRequest.model_construct(project=project, session=session.key)
    step = Operation("register", SessionRequest, WithServer(_name_session))
    receipt = run_step(step, request, home=home, deadline=deadline)
    if receipt.outcome is not Outcome.OK or not receipt.agent:
        raise Verdict(receipt.outcome, receipt.code, receipt.summary)
    return receipt.agent


class WhoamiRequest(Request):
    pass


def whoami(context: ServerContext, request: WhoamiRequest) -> Verdict:
    context.call.agent = request.agent or writer_in(context, context.repository.top)
    if not context.call.agent:
        raise refused(
            "no_identity",
            "No hook of `ama-admin setup` has seen this agent, and AGENT_NAME is unset; run `ama "
            "register --generate-name --program P --model M`, and give that name with --agent.",
        )
    me = context.me()
    paused = pauses.note(context.call.home, context.repository.identity)
    return ok(
        f"You are {me.name}, in {context.repository.top}.{paused}",
        agents=receipt_parts.agents([me]),
    )
