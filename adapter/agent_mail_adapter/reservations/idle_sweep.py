"""Keeps agents out of the server's idle sweep: the caller, and all who reserved on this host.

Listing, reserving and sending each make the server sweep the reservations of idle agents. So before
any of them, each idle agent whose reservation this host tracks is registered again, unchanged.
"""

import os
import sqlite3
import time
from collections.abc import Container
from contextlib import suppress
from datetime import datetime

from agent_mail_adapter.backends.protocol import (
    DEFAULT_IDLE_SECONDS,
    NameRefused,
    NotSent,
    Profile,
    Rejected,
    Reservation,
)
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext, enter
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.project import gone_agents, name_rules
from agent_mail_adapter.project.name_rules import not_refreshed, write_note
from agent_mail_adapter.reservations import tracked
from agent_mail_adapter.reservations.ledger import LISTING
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.repository import Repository

DEFAULT_GRACE_SECONDS = 900.0
_CAUTIOUS_REFRESH_SECONDS = 1.0
_SHARE_OF_THE_LIMIT = 2 / 3
_ROUNDS_PER_IDLE_LIMIT = 6
_HELD_NOTHING_AT = Cached("held nothing", float)


def idle_seconds(context: ServerContext) -> float:
    """Return how long an agent may be idle before the server sweeps its reservations.

    The server rarely shows this, but often shows its grace period, and a shortened one is taken as
    a sign that the limit was shortened too.
    """
    inactivity, grace = context.backend.idle_limits()
    shortened = grace if grace is not None and grace < DEFAULT_GRACE_SECONDS else None
    candidates = (context.binding.idle_seconds, inactivity, shortened)
    return next((limit for limit in candidates if limit is not None), DEFAULT_IDLE_SECONDS)


def idle_limit_is_unread(context: ServerContext) -> bool:
    """Tell whether the server shows its sweep settings, but no listing has had them yet."""
    known = (context.binding.idle_seconds, *context.backend.idle_limits())
    return all(limit is None for limit in known) and context.backend.capabilities.shows_idle_limits


def keep_active(context: ServerContext, *, holding: bool = True) -> None:
    """Show the server that the caller is at work, if its activity is getting old.

    This must come before any listing, because a listing sweeps.
    """
    cautious = holding and idle_limit_is_unread(context)
    if _is_active(context, _CAUTIOUS_REFRESH_SECONDS if cautious else _patience(context)):
        return
    try:
        if name_rules.would_double(context, context.me()):
            _note_if_due(context, holding)
        else:
            _refresh(context, holding)
    except (NotSent, Rejected) as failure:
        if failure.code not in ("forbidden", "agent_token_needed"):  # Checking needs neither.
            raise
        not_refreshed(context, failure.summary)


def _patience(context: ServerContext) -> float:
    return idle_seconds(context) / 3


def _is_active(context: ServerContext, within: float) -> bool:
    return (
        context.backend.times_are_sound()
        and -60 < context.backend.now() - context.me().active < within
    )


def register_again(context: ServerContext, agent: Profile) -> Profile:
    """Register an agent unchanged, the one harmless way to count as active. Needs the turn."""
    if sweepable_at(context, agent) < context.backend.now():
        # A sweep may have come already, and this would hide the one sign of it.
        context.state.cache(LISTING, None)
        held = tracked.held(context, agent.name)
        tracked.replace(context, [(each, each._replace(unswept_until=0)) for each in held])
    with context.writing(
        name_rules.Refresh(None if agent.name == context.call.agent else agent.name)
    ):
        profile = (agent.program, agent.model, agent.task, agent.attachments)
        made = context.backend.register(agent.name, *profile)
    name_rules.learn(context, agent.name, made.name)
    return made


def _refresh(context: ServerContext, holding: bool) -> None:
    with context.writes.turn():
        context.reread_roster()  # A profile from before the wait could undo a newer one.
        me = context.me()
        try:
            made = register_again(context, me)
        except NameRefused:
            _note_if_due(context, holding)
            return
        if made.name != me.name:
            context.call.observed.append(
                f"The server answered a refresh of {me.name} by making {made.name}, as it does "
                f"with {name_rules.ALWAYS_AUTO}; {me.name} will not be registered again."
            )
            write_note(context)
    context.reread_roster()


def _note_if_due(context: ServerContext, holding: bool) -> None:
    """Stay active by a note, which is a message, but only if a reservation depends on it."""
    name, patience = context.me().name, _patience(context)

    def is_recent(moment: float | None) -> bool:
        return 0 <= time.time() - (moment or 0) < patience

    # The server's own record decides, unless its times cannot be trusted yet.
    has_noted = is_recent(name_rules.last_note_of(context.state, name))
    if _is_active(context, patience) or (not context.backend.times_are_sound() and has_noted):
        return
    if not holding and not tracked.held(context, name):
        if is_recent(context.state.cached(_HELD_NOTHING_AT, name)):
            return
        # It may hold some through another host.
        if not any(each.of(name) for each in context.backend.reservations()):
            context.state.cache(_HELD_NOTHING_AT, time.time(), name)
            return
    write_note(context)


def sweepable_at(context: ServerContext, agent: Profile) -> float:
    """Return the earliest that the server can sweep this agent's reservations."""
    return agent.counted_active + idle_seconds(context)


def idle_sweep_at(context: ServerContext, held: list[Reservation]) -> datetime | None:
    """Return when these reservations go if the caller stays idle, unless they expire first."""
    swept = sweepable_at(context, context.me())
    return moment(swept) if any(reservation.expires > swept for reservation in held) else None


def active_until(
    context: ServerContext, reservation: Reservation, *, by_itself: bool = False
) -> float:
    """Return when the server stops counting this reservation's holder as active.

    With `by_itself`, the activity that this host lent the holder does not count.
    """
    holder = context.roster().agent(reservation.agent)
    if holder and by_itself:
        holder = holder._replace(kept=0)
    grace = context.backend.idle_limits().grace
    touched = max(reservation.touched or 0, _last_edit(context, reservation) if by_itself else 0)
    return max(
        sweepable_at(context, holder) if holder else 0,
        touched + (DEFAULT_GRACE_SECONDS if grace is None else grace),
    )


def _last_edit(context: ServerContext, reservation: Reservation) -> float:
    """Find the last edit under a glob stored as a folder: the server sees only the folder."""
    if not reservation.respelled:
        return 0
    latest = 0.0
    top = os.path.join(context.binding.project_key, reservation.stored.strip("/"))
    for folder, _, files in os.walk(top) if os.path.isabs(top) else ():
        for name in (".", *files):
            with suppress(OSError):
                latest = max(latest, os.stat(os.path.join(folder, name)).st_mtime)
    return latest and context.by_server_clock(latest)


def _at_risk(context: ServerContext, only: Container[str] | None) -> set[str]:
    """Name the holders that are near the idle limit."""
    since = context.backend.now() - idle_seconds(context) * _SHARE_OF_THE_LIMIT
    idle = [agent.name for agent in context.roster().agents if agent.counted_active < since]
    held = tracked.held_by_all(context, context.backend.now()) if idle else ()
    holders = {name_key(each.reservation.agent) for each in held}
    return {name for name in idle if name_key(name) in holders and (only is None or name in only)}


def keep_holders_active(context: ServerContext, only: Container[str] | None = None) -> None:
    """Register again each holder that is near the idle limit."""
    if not _at_risk(context, only):
        return
    with context.writes.turn():
        context.reread_roster()  # A profile from before the wait could undo a newer one.
        at_risk = _at_risk(context, only)
        for agent in context.roster().agents:
            if agent.name in at_risk:
                _keep(context, agent)
    context.reread_roster()


def _keep(context: ServerContext, agent: Profile) -> None:
    try:
        if name_rules.would_double(context, agent):
            why = "Registering it again would make another agent."
        elif (made := register_again(context, agent)).name == agent.name:
            context.note_kept(agent, made)
            return
        else:
            why = f"The server answered by making {made.name}."
    except NotSent as failure:
        if failure.code != "forbidden":
            raise
        why = failure.summary
    except Rejected as failure:
        why = failure.summary
    context.call.not_observed.append(
        f"That the idle sweep spares the reservations of {agent.name}. {why}"
    )


def keep_all(home: str) -> tuple[float, bool]:
    """Make one of the resident's rounds, which keep holders active while no call does.

    Return the seconds until the next round, and whether a live agent holds something.
    """
    bound, shortest, is_any_held = bindings.load(home), DEFAULT_IDLE_SECONDS, False
    for binding in {binding.mailbox: binding for binding in bound}.values():
        call = Call("resident", home)
        with call.cleanup, suppress(Verdict, OSError, sqlite3.Error):  # The next round tries again.
            local = LocalContext(call, Repository(binding.checkout), binding, bound)
            holders = {each.reservation.agent for each in tracked.held_by_all(local, time.time())}
            live = {name for name in holders if not gone_agents.has_ended(local, name)}
            is_any_held = is_any_held or bool(live)
            context = enter(local)
            shortest = min(shortest, idle_seconds(context))
            if live:
                keep_holders_active(context, live)
    return shortest / _ROUNDS_PER_IDLE_LIMIT, is_any_held
