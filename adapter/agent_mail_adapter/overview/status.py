"""`ama status`: where an agent, or the whole project, stands."""

from collections.abc import Sequence

from agent_mail_adapter.backends.protocol import Mail, Reservation
from agent_mail_adapter.coding_clients import CLIENTS, sightings
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext, enter
from agent_mail_adapter.mail import lookup, pending
from agent_mail_adapter.mail.reading import messages_shown
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.overview import unknown_writes
from agent_mail_adapter.overview.board import Board
from agent_mail_adapter.project import gone_agents
from agent_mail_adapter.reservations import claim_rows, notices, queue, tracked, writes
from agent_mail_adapter.reservations.idle_sweep import idle_sweep_at
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.listings import fresh_look, look
from agent_mail_adapter.state import pauses
from agent_mail_adapter.state.writes import Write

_URGENT_SHOWN, _URGENT_IN_FULL = 5, 20
_LOST_SHOWN, _ENDED_IN_FULL = 5, 50
_ONLY_THIS_HOST = "Reservations, mail and other hosts: the board has only what this host knows."


def status(local: LocalContext, *, is_full: bool) -> Verdict:
    """Report on the caller, or on the project. Without the server, report what this host knows.

    Only the project has the board, which runs git in every checkout.
    """
    board = None if local.call.agent else Board(local)
    try:
        context = enter(local)
        verdict = _from_server(context, board, is_full)
    except Verdict as failure:
        if board and (lines := board.shown()):
            failure.fields["board"] = lines
            local.call.not_observed.append(_ONLY_THIS_HOST)
        unknown = local.writes.in_state("unknown", agent=local.call.agent)
        local.call.unresolved |= {write.id: write for write in unknown}
        _tell_if_unprotected(local, failure)
        raise
    _tell_if_unprotected(local, verdict)
    notices.tell(context, verdict)
    return verdict


def _tell_if_unprotected(local: LocalContext, verdict: Verdict) -> None:
    """Add a client that was seen without its hooks, and a pause, to the summary."""
    for seen in sightings.of_set_up(local.call.home, CLIENTS.values(), local.repository.top):
        if miss := seen.miss():
            verdict.summary += f" {miss} Run `ama doctor`."
    if until := pauses.until(local.call.home, local.repository.identity):
        verdict.summary += f" {pauses.sentence(until)}"
        verdict.fields["paused_until"] = moment(until)


def _from_server(context: ServerContext, board: Board | None, is_full: bool) -> Verdict:
    me = context.me().name if context.call.agent else None
    names = [me] if me else [agent.name for agent in context.roster().agents]
    # Read first: a reservation made after the listing would otherwise pass for a lost one.
    known = [entry.reservation for name in names for entry in tracked.of(context, name)]
    ledger, unresolved = _settle_writes(context, me)
    reservations = ledger.of(me) if me else ledger.reservations
    beaten = {each: rivals for each in reservations if (rivals := ledger.beating(each))}
    held = [reservation for reservation in reservations if reservation not in beaten]
    claims = [each for each in claim_rows.everywhere(context, ledger) if not me or each.of(me)]
    released, lost = _ended(context, ledger.lacks(known))
    owed, awaited, unread = pending.acknowledgements(context, me)
    urgent = _urgent_mail(context, names, unread, _URGENT_IN_FULL if is_full else _URGENT_SHOWN)
    waiters = queue.waiters(context)
    lost_shown = lost[-(_ENDED_IN_FULL if is_full else _LOST_SHOWN) :]
    if len(notices.evictions_among(context, (each.identity for each in lost))) < len(lost):
        context.call.not_observed.append(
            "Why a lost reservation ended: expiry, a sweep, or another host."
        )
    parts = [
        f"{counted(len(held), 'reservation')} held",
        *([counted(len(claims), "claim")] if claims else []),
        *([f"{len(beaten)} beaten (see conflicts)"] if beaten else []),
        f"{len(lost)} lost{f' (the newest {len(lost_shown)} shown)' if lost != lost_shown else ''}",
        *([f"{len(waiters)} waiting for paths"] if waiters else []),
        *([f"{counted(len(owed), 'acknowledgement')} owed"] if me else []),
        f"{len(awaited) if me else counted(len(awaited), 'acknowledgement')} awaited",
        counted(len(urgent), "urgent message"),
        counted(len(unresolved), "unresolved write"),
    ]
    swept = idle_sweep_at(context, held) if me else None
    summary = f"{me or 'The project'}: {', '.join(parts)}."
    if beaten:
        summary += " A beaten reservation protects nothing; its holder should release it."
    if unresolved:
        summary += (
            " An unresolved write got no reply, and may have happened; its agent makes the same "
            "call again, or gives it up with `ama abandon`."
        )
    cause = next(iter(unread.values()), None)
    if cause:
        summary += f" That leaves out the mail of {listed(unread)}. {cause.summary}"
        context.call.not_observed.append(f"The mail of {listed(unread, 20)}.")
    agents = [context.me()] if me else gone_agents.in_view(context, reservations)
    if board:
        board.add_from_server(agents, reservations, awaited)
    return Verdict(
        Outcome.DEGRADED if cause else Outcome.OK,
        cause.code if cause else None,
        summary,
        agents=receipt_parts.agents(agents),
        board=board.shown() if board else None,
        reservations=receipt_parts.reservations(context, [*held, *claims]),
        conflicts=[
            receipt_parts.conflict(context, *each)
            for lost_to in beaten.values()
            for each in lost_to
        ]
        or None,
        # A reservation that lost a race is not held, but stays on the ledger until it is released.
        left=receipt_parts.reservations(context, reservations) if beaten else None,
        waiting=queue.shown(waiters, waiters),
        released=receipt_parts.reservations(context, released, ended=True) if is_full else None,
        lost=notices.shown_as_lost(context, lost_shown),
        pending=awaited,
        messages=messages_shown(context, urgent),
        unresolved=[write.unresolved() for write in unresolved],
        owed=owed if me else None,
        idle_sweep_at=swept,
    )


def _ended(
    context: ServerContext, gone: list[Reservation]
) -> tuple[list[Reservation], list[Reservation]]:
    """Sort ended reservations into those that their holder released, and those that it lost."""
    ended = tracked.now_known(context, sorted(gone))
    lost = [each.reservation for each in tracked.lost_among(context, ended)]
    released = [each.reservation for each in ended if each.reservation not in lost]
    return released[-_ENDED_IN_FULL:], lost


def _settle_writes(context: ServerContext, me: str | None) -> tuple[Ledger, list[Write]]:
    """Look for the writes of unknown fate. Return the ledger, and those that stay unknown."""
    unknown: list[Write] = []
    if context.writes.in_state("unknown", agent=me):
        # With the turn in hand, an unknown write is not merely one that is under way.
        with context.writes.turn():
            on_ledger = writes.unknown_of(context, me)
            ids = {each.write.id for each in on_ledger}
            others = [w for w in context.writes.in_state("unknown", agent=me) if w.id not in ids]
            unknown = unknown_writes.settle(context, others)
            context.call.observed += (
                f"Send {write.id} landed as message {write.message}."
                for write in map(context.writes.current, others)
                if write.message
            )
            if on_ledger:  # One listing shows them all.
                ledger = fresh_look(context)
                unknown += [each.write for each in writes.settle(context, ledger, on_ledger)]
                return ledger, sorted(unknown)
    ledger = look(context, lambda ledger: ledger.with_rivals(ledger.of(me)) if me else ledger.rows)
    return ledger, sorted(unknown)


def _urgent_mail(
    context: ServerContext, names: Sequence[str], unread: dict[str, Verdict], most: int
) -> list[Mail]:
    """Read these agents' newest urgent mail, adding to `unread` each inbox that is closed."""
    found: dict[int, Mail] = {}
    for name in names:
        pages = lookup.inbox_pages(context, name, bodies=True, urgent=True, first=most + 1)
        try:
            page = next(pages)[0]
        except Verdict as failure:
            if failure.code not in ("agent_token_needed", "would_mark_read", "unsupported"):
                raise
            unread[name], page = failure, []
        for mail in page:
            found.setdefault(mail.id, mail if len(names) == 1 else mail._replace(to=None, cc=()))
    if len(found) > most:
        context.call.not_observed.append(f"Urgent mail older than the newest {most}.")
    return sorted(found.values())[-most:]
