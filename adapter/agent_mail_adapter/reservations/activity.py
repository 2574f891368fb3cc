"""Keeping a working agent out of the server's idle sweep."""

import time
from datetime import datetime

from agent_mail_adapter.backends.protocol import (
    DEFAULT_IDLE_SECONDS,
    Lease,
    NotSent,
    Profile,
    Rejected,
)
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.project import naming
from agent_mail_adapter.project.naming import not_refreshed, write_note
from agent_mail_adapter.reservations import holdings

DEFAULT_GRACE_SECONDS = 900.0
_CAUTIOUS_REFRESH_SECONDS = 1.0


def idle_seconds(call: Call) -> float:
    """How long an agent may be idle. The server rarely shows this, but often shows its grace
    period, and a shortened one is taken as a sign that the limit was shortened too."""
    inactivity, grace = call.backend.idle_limits()
    shortened = grace if grace is not None and grace < DEFAULT_GRACE_SECONDS else None
    candidates = (call.binding.idle_seconds, inactivity, shortened)
    return next((limit for limit in candidates if limit is not None), DEFAULT_IDLE_SECONDS)


def idle_limit_is_unread(call: Call) -> bool:
    """True until a listing has given away the sweep settings of a server that shows them."""
    known = (call.binding.idle_seconds, *call.backend.idle_limits())
    return all(limit is None for limit in known) and call.backend.capabilities.shows_idle_limits


def keep_active(call: Call, *, holding: bool = True) -> None:
    """Show the server that the caller is at work, if its activity is getting old.

    This must come before any listing, because a listing sweeps.
    """
    cautious = holding and idle_limit_is_unread(call)
    if _is_active(call, _CAUTIOUS_REFRESH_SECONDS if cautious else _patience(call)):
        return
    try:
        if naming.would_double(call, call.me()):
            _note_if_due(call, holding)
        else:
            _refresh(call, holding)
    except (NotSent, Rejected) as failure:
        if failure.code not in ("forbidden", "agent_token_needed"):  # Checking needs neither.
            raise
        not_refreshed(call, failure.summary)


def _patience(call: Call) -> float:
    return idle_seconds(call) / 3


def _is_active(call: Call, within: float) -> bool:
    return call.backend.times_are_sound() and -60 < call.backend.now() - call.me().active < within


def register_again(call: Call, agent: Profile) -> Profile:
    """With the same profile, which is the one harmless way to count as active. Needs the turn."""
    if agent.counted_active + idle_seconds(call) < call.backend.now():
        # A sweep may have come already, and this would hide the one sign of it.
        call.memory.set("listing", None)
        held = holdings.promised(call, agent.name)
        holdings.replace(call, [(each, each._replace(unswept_until=0)) for each in held])
    with call.writing("refresh", {} if agent.name == call.agent else {"of": agent.name}):
        profile = (agent.program, agent.model, agent.task, agent.attachments)
        made = call.backend.register(agent.name, *profile)
    naming.learn(call, agent.name, made.name)
    return made


def _refresh(call: Call, holding: bool) -> None:
    with call.turn():
        call.reread_roster()  # A profile from before the wait could undo a newer one.
        me = call.me()
        try:
            made = register_again(call, me)
        except Rejected as failure:
            if not naming.is_about_form(failure):
                raise
            _note_if_due(call, holding)
            return
        if made.name != me.name:
            call.observed.append(
                f"The server answered a refresh of {me.name} by making {made.name}, as it does "
                f"with {naming.ALWAYS_AUTO}; {me.name} will not be registered again."
            )
            write_note(call)
    call.reread_roster()


def _note_if_due(call: Call, holding: bool) -> None:
    """A note is a message, so it is written only when a lease depends on it."""
    name, patience = call.me().name, _patience(call)

    def is_recent(event: str) -> bool:
        return 0 <= time.time() - (call.memory.get(event, name) or 0) < patience

    # The server's own record decides, unless its times cannot be trusted yet.
    if _is_active(call, patience) or (not call.backend.times_are_sound() and is_recent("noted")):
        return
    if not holding and not holdings.promised(call, name):
        if is_recent("held_nothing"):
            return
        if not any(lease.of(name) for lease in call.backend.leases()):  # As from another host.
            call.memory.set("held_nothing", time.time(), name)
            return
    write_note(call)


def swept_if_idle(call: Call) -> float:
    """The earliest that the server can sweep the caller's leases."""
    return call.me().counted_active + idle_seconds(call)


def idle_sweep_at(call: Call, held: list[Lease]) -> datetime | None:
    """When these leases go if the caller stays idle, unless they expire first."""
    swept = swept_if_idle(call)
    return moment(swept) if any(lease.expires > swept for lease in held) else None


def active_until(call: Call, lease: Lease, *, by_itself: bool = False) -> float:
    """When the server stops counting this lease's holder as active, or would without this host."""
    holder = call.roster().agent(lease.agent)
    active = holder and (holder.active if by_itself else holder.counted_active)
    grace = call.backend.idle_limits().grace
    return max(
        active + idle_seconds(call) if active else 0,
        (lease.touched or 0) + (DEFAULT_GRACE_SECONDS if grace is None else grace),
    )
