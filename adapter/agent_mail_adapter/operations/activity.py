"""Keeping a working agent out of the server's idle sweep."""

from typing import Any

from agent_mail_adapter.model.clock import moment
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.surfaces.protocol import DEFAULT_IDLE_SECONDS, Lease

DEFAULT_GRACE_SECONDS = 900.0
_CAUTIOUS_REFRESH_SECONDS = 1.0


def idle_seconds(call: Call) -> float:
    """How long an agent may be idle. The server rarely shows this, but often shows its grace
    period, and a shortened one is taken as a sign that the limit was shortened too."""
    inactivity, grace = call.surface.idle_limits()
    shortened = grace if grace is not None and grace < DEFAULT_GRACE_SECONDS else None
    candidates = (call.binding.idle_seconds, inactivity, shortened)
    return next((limit for limit in candidates if limit is not None), DEFAULT_IDLE_SECONDS)


def idle_limit_is_unread(call: Call) -> bool:
    """True until a listing has given away the sweep settings of a server that shows them."""
    known = (call.binding.idle_seconds, *call.surface.idle_limits())
    return all(limit is None for limit in known) and call.surface.capabilities.shows_idle_limits


def keep_active(call: Call, *, holding: bool = True) -> None:
    """Register again with the same profile, if the caller's activity is getting old.

    This must come before any listing, because a listing sweeps.
    """
    surface = call.surface
    cautious = holding and idle_limit_is_unread(call)
    patience = _CAUTIOUS_REFRESH_SECONDS if cautious else idle_seconds(call) / 3
    if surface.times_are_sound() and -60 < surface.now() - call.me.active < patience:
        return
    if call.memory.get("replaced_name", call.me.name):
        return
    with call.turn():
        call.reread_roster()  # A profile from before the wait could undo a newer one.
        me = call.me
        with call.writing("refresh", {}):
            made = surface.register(me.name, me.program, me.model, me.task, me.attachments)
    if made.name != me.name:
        call.memory.set("replaced_name", made.name, me.name)
        call.observed.append(f"The server answered a refresh of {me.name} by making {made.name}.")
    call.reread_roster()


def swept_if_idle(call: Call) -> float:
    """The earliest that the server can sweep the caller's leases."""
    return call.me.active + idle_seconds(call)


def sweep_notice(call: Call, held: list[Lease]) -> dict[str, Any]:
    """The receipt field that says when these leases go if the caller stays idle."""
    swept = swept_if_idle(call)
    return {"idle_sweep_at": moment(swept)} if any(lease.expires > swept for lease in held) else {}


def active_until(call: Call, lease: Lease) -> float:
    """When the server stops counting this lease's holder as active."""
    holder = call.roster.agent(lease.agent)
    grace = call.surface.idle_limits().grace
    return max(
        holder.active + idle_seconds(call) if holder else 0,
        (lease.touched or 0) + (DEFAULT_GRACE_SECONDS if grace is None else grace),
    )
