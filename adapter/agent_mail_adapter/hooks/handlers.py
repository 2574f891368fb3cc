"""What the hook does at each moment of a session. Only an edit is blocked, or has a receipt."""

import shlex
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from agent_mail_adapter.coding_clients.sightings import Sightings
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext, local_context_of, repository_at
from agent_mail_adapter.engine.server_context import ServerContext, enter
from agent_mail_adapter.hooks import cleared, news, own_tools, tool_use, waker_start
from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS, SERVER_DOWN, WAY_OUT, Firing
from agent_mail_adapter.hooks.judge import denial_of
from agent_mail_adapter.hooks.plan import Plan
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.project import sessions, tool_calls
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.reservations import shown_claims
from agent_mail_adapter.state import pauses, setups
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work import steps, wakes
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.disk import File
from agent_mail_adapter.work.notices import untold, was_told

NEWS_SECONDS = 3.0
_LOOK_SECONDS = 15.0
_HUNG, _HUNG_SECONDS = Cached("news failed", float), 30.0
_FAILURES = (Verdict, OSError, sqlite3.Error)

_Handler = Callable[[LocalContext, Firing], str | None]
"""It acts in one repository, and returns what there is to say."""


def handle(firing: Firing, plan: Plan) -> None:
    """Handle an event. The client has its answer before the state's files are closed."""
    call = Call("hook", firing.home)
    firing = firing._replace(call=call)
    with call.cleanup:
        if firing.event.moment == "before":
            _before_tool(firing, plan)
        else:
            _at_another_moment(firing)
        firing.report(outlives=True, failure=None)


def _before_tool(firing: Firing, plan: Plan) -> None:
    """Deny a tool that would change or take another agent's files, or else prepare its call."""
    denial = denial_of(firing, plan)
    worktrees = [] if firing.required else firing.worktrees_for(plan)
    if not denial:
        firing.report(guards=False)
        if worktrees:
            cleared.note(firing, (edit.path for edit in plan.touched))
        _in_each(firing, worktrees, partial(_passed, plan))
    else:  # No hook follows a denied tool, and the holder may be waiting.
        firing.report(denial=denial.reason, for_person=[denial.for_person])
        handler = _denied if denial.is_conflict else _forget_step
        told = _in_each(firing, worktrees, handler, denial.for_person)
        firing.report(denial="\n".join([denial.reason, *told.values()]))
    _note_firing(firing, worktrees, Sightings.note_tool)


def _note_firing(firing: Firing, worktrees: list[str], note: Callable[[Sightings], None]) -> None:
    """Keep what `doctor` needs, where the client runs: elsewhere other settings apply."""
    if worktrees and (here := setups.around(firing.chosen, firing.event.folder)):
        with suppress(OSError):
            note(Sightings(firing.home, firing.client, Repository(here[1])))


def _at_another_moment(firing: Firing) -> None:
    """Handle any moment but the one before a tool."""
    client, event, worktrees = firing.client, firing.event, firing.worktrees()

    def tell(handler: _Handler) -> None:
        if text := _said(firing, worktrees, handler):
            firing.report(output=client.context(event, text))

    match event.moment:
        case "start":
            tell(_session_started)
            _note_firing(firing, worktrees, Sightings.note_start)
        case "prompt":
            tell(_prompted)
        case "after":
            cleared.forget(firing)
            tell(_after_tool)
        case "stop" | "sub-agent stop" if event.moment == "stop" or event.sub_agent:
            if reminder := _said(firing, worktrees, _turn_ended):
                firing.report(output=client.keep_working(event, reminder))
            elif event.moment == "sub-agent stop":
                _in_each(firing, worktrees, _session_ended)
            elif client.waker == "detached":
                with suppress(*_FAILURES):
                    waker_start.start(firing)
        case "end":
            firing.session_files.forget()
            _in_each(firing, worktrees, _session_ended)
    _in_each(firing, worktrees, _show_claims)


def _session_started(local: LocalContext, firing: Firing) -> str | None:
    """Tell an agent that has lost its context who it is, and one that lacks its given name why."""
    session = firing.session_in(local)
    with suppress(*_FAILURES):  # The first call that needs the server tells why.
        if (kept := local.kept_server()) and not kept.is_ready():
            kept.start(local.call.deadline)
    if session.inherited and not (session.name or session.parent):
        return printable(
            f"AGENT_NAME={session.inherited} is not your name in Agent Mail: another running agent "
            "has it, or it may come from another terminal. You get your own; tell the user."
        )
    is_as_given = firing.event.start == "startup" and session.name == session.inherited
    if is_as_given or not session.name:
        return None
    standing = _told(local, session, news.standing) or "`ama status` shows what you hold and owe."
    return f"In Agent Mail you are {session.name}. {standing}"


def _prompted(local: LocalContext, firing: Firing) -> str:
    """Begin a turn. A wake's has no news, which a client might add to the words of its user."""
    key = sessions.key_of(firing.client, firing.event)
    wakes.note_prompt(local, key, firing.event.prompter)
    tool_use.start_turn(local, key)
    session = firing.session_in(local)
    return "" if firing.event.prompter == "wake" else _news(local, session, {})


def _passed(plan: Plan, local: LocalContext, firing: Firing) -> None:
    """Prepare a tool's call: `ama` is to know whose tool runs it, and the look who wrote."""
    client, event, session = firing.client, firing.event, firing.session_in(local)
    if event.tool == "ama":
        firing.report(output=client.named_call(event))
    is_ama = event.tool == "ama" and client.calls_name_tool_use
    if is_ama or (event.command and client.sub_agents_look_alike):
        tool_calls.note(local, session, event.tool_use, event.command)
    tool_use.begin(local, session.key, event.tool_use, plan.folders)
    local.call.deadline.restart(NEWS_SECONDS)
    own_tools.before(local, session, event)


def _forget_step(local: LocalContext, firing: Firing) -> None:
    key = sessions.key_of(firing.client, firing.event)
    steps.close(local, steps.announced(local, key, firing.event.tool_use))


def _denied(local: LocalContext, firing: Firing) -> str:
    _forget_step(local, firing)
    return _news(local, firing.session_in(local), {})


def _after_tool(local: LocalContext, firing: Firing) -> str:
    session, made, unseen = firing.session_in(local), {}, ""
    if tool_calls.note_end(local, session.key, id=firing.event.tool_use):
        with suppress(*_FAILURES):
            own_tools.after(local, session, firing.event)
        session = sessions.load(local, session.key) or session
    try:
        made = tool_use.end(local, session.key, firing.event.tool_use)
    except (OSError, Verdict) as failure:
        if untold(local.state, [f"{session.key} could not see: {failure}"]):
            unseen = printable(f"`ama` could not see what this tool changed, or save it: {failure}")
    if made and not session.is_registered:  # Others are to hear whose work this is.
        from agent_mail_adapter.project.callers import register_session

        with suppress(*_FAILURES):
            name = register_session(
                session, local.repository.top, firing.home, Deadline(NEWS_SECONDS)
            )
            session = session._replace(name=name)
    return "\n".join(filter(None, (unseen, _news(local, session, made))))


def _news(local: LocalContext, session: Session, made: Mapping[File, bool]) -> str:
    """Tell what this host saw, which needs no server, and then what the server has."""
    of_work = printable(tool_use.news_of_work(local, session.key))
    end = pauses.until(local.call.home, local.repository.identity)
    if end and untold(local.state, [f"{session.key} paused until {end}"]):
        of_work = f"{pauses.sentence(end)} Still keep off other agents' files.\n{of_work}".strip()
    return "\n".join(
        filter(None, (of_work, _told(local, session, partial(news.recent, made=made))))
    )


def _turn_ended(local: LocalContext, firing: Firing) -> str | None:
    """Count an agent as idle. Tell it of late mail and, once, of what it would leave behind."""
    if not (session := sessions.load(local, sessions.key_of(firing.client, firing.event))):
        return None
    event, kept = firing.event, f"{session.key} was kept in {firing.event.turn}"
    was_kept = event.was_kept or (event.turn and was_told(local.state, kept))
    may_keep = not (was_kept or firing.paused_until(local.repository.top))
    late = _told(local, session, news.late) if may_keep else ""  # Or a waker would find it too.
    if waker_start.is_wanted(firing):
        wakes.expect_waker(local, session.key)
    tool_use.stop_turn(local, session.key)
    reminder = _told(local, session, news.reminder) if may_keep else ""
    if event.turn and (late or reminder):
        untold(local.state, [kept])
    return "\n".join(filter(None, (late, reminder)))


def _session_ended(local: LocalContext, firing: Firing) -> None:
    """End a session and its sub-agents."""
    with transaction(local.call.database()):
        if not (session := sessions.load(local, sessions.key_of(firing.client, firing.event))):
            return
        family = [*filter(None, (sessions.load(local, key) for key in session.children)), session]
        # This hook outlives its client, and the session may have been resumed meanwhile.
        if firing.fired < session.seen <= time.time():
            firing.session_files.add(local.repository)
            return
        for member in family:
            sessions.end(local, member)
    tool_use.stop_turn(local, session.key)


def _show_claims(local: LocalContext, firing: Firing) -> None:
    """Show claims to other hosts. The client has its answer first, and never waits for this."""
    key, agents = sessions.key_of(firing.client, firing.event), Agents(local)
    for member in {key, *agents.authors_owned_by(key)}:
        if shown_claims.is_due(local, member):
            firing.report(outlives=True, failure=None)
            local.call.agent = agents.name(member)
            shown_claims.bring_up_to_date(enter(local))


def server_failure(firing: Firing) -> str | None:
    """Say why the current repository's server cannot be asked, if so. It makes no agent."""
    try:
        with _local_context_at(firing, firing.worktrees()[0], DEFAULT_SECONDS) as local:
            enter(local).roster()
    except _FAILURES as failure:
        return str(failure) or repr(failure)
    return None


@contextmanager
def _local_context_at(firing: Firing, top: str, seconds: float) -> Iterator[LocalContext]:
    call = Call("hook", firing.home, within=firing.call)
    call.deadline = Deadline(seconds)
    with call.cleanup:
        yield local_context_of(call, repository_at(top))


def _in_each(
    firing: Firing, worktrees: list[str], handler: _Handler, *shown_first: str
) -> dict[str, str]:
    """Run a handler in each worktree, and return what it says there. One that fails is silent.

    What it has for the person is reported, after `shown_first`.
    """
    answers, for_person = {}, [*shown_first]
    for top in worktrees:
        with suppress(*_FAILURES), _local_context_at(firing, top, _LOOK_SECONDS) as local:
            if text := handler(local, firing):
                answers[top] = text
            if local.call.for_person:
                for_person += local.call.for_person
                firing.report(for_person=for_person)
    return answers


def _said(firing: Firing, worktrees: list[str], handler: _Handler) -> str:
    """Join what a handler says in each of the session's repositories."""
    here = setups.around(firing.chosen, firing.event.folder)
    return "\n".join(
        text if here and top == here[1] else f"For `--project {shlex.quote(top)}`: {text}"
        for top, text in _in_each(firing, worktrees, handler).items()
    )


def _told(local: LocalContext, session: Session, ask: Callable[[ServerContext], str]) -> str:
    """Ask for an agent's news. A server that hangs is left alone for a while."""
    if not session.name or 0 <= time.time() - (local.state.cached(_HUNG) or 0) < _HUNG_SECONDS:
        return ""
    local.call.agent = session.name
    local.call.deadline.restart(NEWS_SECONDS)
    try:
        return printable(ask(enter(local)))
    except _FAILURES as failure:
        is_down = isinstance(failure, Verdict) and failure.outcome is Outcome.UNAVAILABLE
        stops_edits = is_down and not pauses.until(local.call.home, local.repository.identity)
        if stops_edits and untold(local.state, [f"{session.key} has no server"]):
            local.call.for_person.append(f"{SERVER_DOWN}, so edits will be stopped. {WAY_OUT}")
        if not local.call.deadline.remaining():
            local.state.cache(_HUNG, time.time())
        return ""
