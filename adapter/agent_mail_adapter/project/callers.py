"""Names the running agent that makes a call, and registers it when it first needs that."""

import hashlib
from itertools import chain, count

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.operation import OnVisit, Operation
from agent_mail_adapter.engine.run import run_step
from agent_mail_adapter.engine.visit import Visit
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


def _name_session(visit: Visit, request: SessionRequest) -> Verdict:
    with visit.writes.turn():  # A session's hooks and commands can come at the same time.
        session = sessions.load(visit, request.session)
        assert session
        name = session.name or _writer_here(visit, session)
        if name and visit.backend.capabilities.one_project_per_name:
            name = _numbered(visit, session, name)
        if name and visit.roster().agent(name):
            visit.call.agent = name
            verdict = ok(f"{visit.me().name} was registered already.")
        else:
            verdict = register(visit, _registration(visit, session, name))
        sessions.change(visit, session.key, name=visit.call.agent, is_registered=True)
    return verdict


def _writer_here(visit: Visit, session: Session) -> str | None:
    writer = None if session.parent else writer_in(visit, visit.repository.top)
    return writer if writer and sessions.is_free_for(visit, writer, session) else None


def _numbered(visit: Visit, session: Session, name: str) -> str:
    """Add a number to a name that another project has, as the server would retire it there."""
    return next(
        each
        for each in chain([name], (f"{name}{number}" for number in count(2)))
        if each == name or sessions.is_free_for(visit, each, session)
        if visit.roster().agent(each) or not visit.backend.home_of(each)
    )


def _registration(visit: Visit, session: Session, name: str | None) -> Registration:
    parent = sessions.load(visit, session.parent)
    role = f"Sub-agent of {parent.name or 'another agent'}" if parent else "Agent"
    # The digest tells this registration from others, should its reply be lost.
    digest = hashlib.sha256(session.key.encode()).hexdigest()[:8]
    return Registration(
        agent=name,
        program=CLIENTS[session.client].program,
        model=session.model,
        task=f"{role} in {visit.repository.top[-1000:]!r} ({digest})",
    )


def register_session(session: Session, project: str, home: str, deadline: Deadline | None) -> str:
    """See that the server has the session's agent, and return its name. This is journaled."""
    request = SessionRequest.model_construct(project=project, session=session.key)
    step = Operation("register", SessionRequest, OnVisit(_name_session))
    receipt = run_step(step, request, home=home, deadline=deadline)
    if receipt.outcome is not Outcome.OK or not receipt.agent:
        raise Verdict(receipt.outcome, receipt.code, receipt.summary)
    return receipt.agent


class WhoamiRequest(Request):
    pass


def whoami(visit: Visit, request: WhoamiRequest) -> Verdict:
    visit.call.agent = request.agent or writer_in(visit, visit.repository.top)
    if not visit.call.agent:
        raise refused(
            "no_identity",
            "No hook of `ama-admin setup` has seen this agent, and AGENT_NAME is unset; run `ama "
            "register --generate-name --program P --model M`, and give that name with --agent.",
        )
    me = visit.me()
    paused = pauses.note(visit.call.home, visit.repository.identity)
    return ok(
        f"You are {me.name}, in {visit.repository.top}.{paused}", agents=receipt_parts.agents([me])
    )
