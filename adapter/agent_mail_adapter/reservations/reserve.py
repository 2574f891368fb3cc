"""Reserving: look, write, look again, and the lowest id wins."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.backends.protocol import Objection, Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.clock import spoken_span
from agent_mail_adapter.models.outcome import (
    Code,
    Fields,
    Outcome,
    Verdict,
    degraded,
    invalid,
    ok,
    refused,
)
from agent_mail_adapter.models.receipt import Value
from agent_mail_adapter.models.request import (
    AgentRequest,
    Flag,
    Option,
    Patterns,
    Reason,
    Seconds,
    TtlSeconds,
)
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.patterns import blocks_mail, without_repeated_folders
from agent_mail_adapter.reservations import handover, loans, promises, selecting, writes
from agent_mail_adapter.reservations.idle_sweep import idle_sweep_at, keep_active
from agent_mail_adapter.reservations.ledger import Clash, Ledger, conflict
from agent_mail_adapter.reservations.queue import Queue, refusal
from agent_mail_adapter.reservations.standing import Standing, standing_of
from agent_mail_adapter.reservations.waiting import Waiter, in_turn
from agent_mail_adapter.reservations.writes import report_renewals
from agent_mail_adapter.state.places import Place

_TTL_TOLERANCE = 60
_EXTENSION_STEP = 30
_MAX_STORED_PATTERN = 512


class ReserveTerms(Value):
    paths: Annotated[Patterns, Option(metavar="PATH", positional=True)] = Field(
        description="Git pathspecs, relative to the project."
    )
    ttl_seconds: Annotated[TtlSeconds, Option("--ttl", "D")] = Field(
        description="How long to hold them: 60 s to 24 h."
    )
    exclusive: Annotated[Flag, Option(opposite="--shared")] = Field(
        description="Exclusive for writing; shared keeps only writers out."
    )
    reason: Reason = Field(description="Why, such as the issue id.")
    withdraw_if_beaten: Flag = Field(
        False, description="Release the reservations that this call made if it loses a race."
    )
    stop_if_behind: Flag = Field(
        False, description="Reserve nothing if your worktree lacks an earlier holder's work."
    )


class ReserveRequest(ReserveTerms, AgentRequest):
    wait_seconds: Annotated[Seconds | None, Option("--wait", "D")] = Field(
        None, description="Wait in turn for at most this long. Without it, nothing waits."
    )


def _storable_paths(visit: Visit) -> list[str]:
    paths = visit.paths.asked
    if any(len(path) > _MAX_STORED_PATTERN for path in paths):
        raise invalid("paths", "must be at most 512 characters, the binding's prefix included")
    paths = without_repeated_folders(paths, visit.paths.tree())
    if visit.paths.tree().ignore_case:
        return list({path.lower(): path for path in paths}.values())
    return paths


def reserve(visit: Visit, request: ReserveRequest) -> Verdict:
    return in_turn(visit, request, request.wait_seconds, take)


def take(
    visit: Visit,
    request: ReserveRequest,
    waiter: Waiter | None,
    keep: Callable[[Verdict], None] | None = None,
) -> Verdict:
    """One try. `keep` gets the answer during the turn, which ends before git is asked."""
    paths = _storable_paths(visit)
    with visit.writes.turn():
        answer = _write(visit, request, paths, waiter)
        if keep:
            keep(answer if isinstance(answer, Verdict) else answer())
    if isinstance(answer, Verdict):
        return answer
    # First, so that the time that git takes is not counted as time left.
    finding = handover.find(visit, () if request.stop_if_behind else paths)
    return handover.told(visit, finding, answer())


def _write(
    visit: Visit, request: ReserveRequest, paths: list[str], waiter: Waiter | None
) -> Verdict | Callable[[], Verdict]:
    """What went wrong, or what tells of the grant. A waiter keeps all of the paths or none."""
    withdraw = request.withdraw_if_beaten or bool(waiter)
    me, exclusive = visit.me().name, request.exclusive
    keep_active(visit)
    until = visit.backend.now() + request.ttl_seconds

    def standing(ledger: Ledger) -> Standing:
        return standing_of(ledger, me, paths, exclusive, until)

    wish = Place(me, paths, exclusive, request.ttl_seconds, request.reason)
    queue = Queue(visit, waiter.place_for(wish) if waiter else wish)
    ledger, unknown = writes.look_before_writing(visit, queue.deciding)
    position = queue.position(ledger)
    before = position.standing
    held_ids = {reservation.id for reservation in before.held.values()}
    missing = [path for path in paths if path not in before.held]
    # No wait mends a reservation of the other kind.
    if position.is_blocked() and not (before.other_kind and (waiter or not before.clashes)):
        advice = "nothing was written, so ask the holder, wait, or take other work"
        if waiter:
            waiter.stand(wish, position)
            advice = "nothing is reserved for you"
        left = receipt_parts.reservations(visit, ledger.of(me)) if before.held else None
        return refusal(visit, position, advice, is_waiting=bool(waiter), left=left)
    if before.other_kind:
        return refused(
            "other_exclusivity",
            f"You already hold {listed(reservation.path for reservation in before.other_kind)} "
            f"as {'shared' if exclusive else 'exclusive'}; release that first.",
            reservations=receipt_parts.reservations(visit, before.other_kind),
        )
    for write in unknown:
        if write.reservation_ids() & held_ids or set(write.detail.get("paths", ())) & set(missing):
            return visit.writes.still_unknown(write)

    if request.stop_if_behind:
        try:
            handover.stop_if_behind(visit, paths)
        except Verdict as stop:  # An answer, so a wait's receipt has all that goes with it.
            return stop
    if waiter:
        waiter.begin_writing(visit, wish)
    handover.note(visit, paths)
    promises.remember(visit, before.held.values())  # Another host may have made them.
    loans.make_own(visit, before.held.values())
    if not isinstance(request, loans.Borrower):
        selecting.note_reason(visit, before.held.values(), request.reason)
    if missing:
        terms = (request.ttl_seconds, exclusive, request.reason)
        ledger, failure, objections = writes.add(visit, ledger, missing, *terms)
        after = standing(ledger)
        made = [
            reservation for reservation in after.held.values() if reservation.id not in held_ids
        ]
        if after.clashes:
            return _beaten(visit, ledger, after.clashes, made, withdraw)
        if withheld := [each for each in objections if each.path in {*paths} - {*after.held}]:
            return _withheld(visit, ledger, withheld, made, withdraw)
        if len(after.held) < len(paths):
            return _incomplete(visit, ledger, made, failure)
        # A rival that is listed overlaps only by the server's looser reading. One that is not
        # has gone since, if the listing is known to be whole.
        is_listed = all(any(map(each.names, ledger.reservations)) for each in objections)
        if not is_listed and not visit.backend.capabilities.lists_are_whole:
            return _unexplained(visit, ledger, made)
    ledger = _top_up(visit, ledger, list(before.held.values()), request.ttl_seconds)
    held = list(standing(ledger).held.values())
    if held_ids:
        report_renewals(visit, held_ids)
    return partial(_granted, visit, request, ledger, held, list(before.held.values()), len(paths))


def _leftovers(
    visit: Visit, ledger: Ledger, made: list[Reservation], withdraw: bool
) -> tuple[str, Fields]:
    """What became of the reservations that a call made before it met a conflict."""
    fields: Fields = {"made": [reservation.id for reservation in made]}
    fate = "reservations stay until you release them" if made else "paths were not reserved"
    if withdraw and made:
        try:
            ledger, *_ = writes.remove(visit, ledger, made)
        except Verdict as failure:  # The conflict stands all the same.
            visit.call.not_observed.append(f"The withdrawal of its reservations. {failure.summary}")
        withdrawn = writes.gone_from(ledger, made)
        fields["released"] = receipt_parts.reservations(visit, withdrawn, ended=True)
        if len(withdrawn) == len(made):
            fate = "reservations were withdrawn"
    return fate, fields | {"left": receipt_parts.reservations(visit, ledger.of(visit.call.agent))}


def _beaten(
    visit: Visit, ledger: Ledger, clashes: list[Clash], made: list[Reservation], withdraw: bool
) -> Verdict:
    fate, fields = _leftovers(visit, ledger, made, withdraw)
    return conflict(
        visit, "beaten", clashes, f"it won a race with this call, whose {fate}", **fields
    )


def _withheld(
    visit: Visit,
    ledger: Ledger,
    objections: list[Objection],
    made: list[Reservation],
    withdraw: bool,
) -> Verdict:
    rivals = [
        (each.path, reservation)
        for each in objections
        for reservation in ledger.reservations
        if each.names(reservation)
    ]
    fate, fields = _leftovers(visit, ledger, made, withdraw)
    fields["conflicts"] = [
        receipt_parts.conflict(visit, path, reservation, None) for path, reservation in rivals
    ]
    return Verdict(
        Outcome.CONFLICT,
        "withheld",
        f"The server would not reserve {listed(dict.fromkeys(each.path for each in objections))}, "
        "as it sees a conflict with "
        f"{listed(reservation.path for _, reservation in rivals) or 'a reservation'}; this call's "
        f"{fate}.",
        **fields,
    )


def _incomplete(
    visit: Visit, ledger: Ledger, made: list[Reservation], failure: Verdict | None
) -> Verdict:
    if failure and not made:
        harmful = [each for each in ledger.failing_the_server() if not each.of(visit.call.agent)]
        if harmful and failure.outcome is Outcome.REFUSED:
            return degraded(
                "pattern_fails_server",
                f"Nothing was reserved, because the server fails on {harmful[0].agent}'s pattern "
                f"{harmful[0].path}; ask that agent to release it and to escape its brackets.",
                observed=[failure.summary],
            )
        return failure
    rest = (
        "looks for the rest, which may still land"
        if visit.call.unresolved
        else "adds only the rest"
    )
    return degraded(
        "partly_reserved",
        "Not every path is reserved; the reservations that landed are in left, and the same call "
        f"again {rest}.",
        made=[reservation.id for reservation in made],
        left=receipt_parts.reservations(visit, ledger.of(visit.call.agent)),
        observed=[failure.summary] if failure else [],
        not_observed=["A live reservation for each path."],
    )


def _unexplained(visit: Visit, ledger: Ledger, made: list[Reservation]) -> Verdict:
    return degraded(
        "conflict_unexplained",
        "The server reported a conflict that its listing does not show; the reservations that it "
        "made are in left, so release them or ask the other agents before editing.",
        made=[reservation.id for reservation in made],
        left=receipt_parts.reservations(visit, ledger.of(visit.call.agent)),
        not_observed=["The reservation that the server found in the way."],
    )


def _top_up(visit: Visit, ledger: Ledger, held: list[Reservation], ttl: int) -> Ledger:
    """Extend the reservations that are shorter than the TTL. The server adds at least a minute."""
    by_extension: dict[int, list[Reservation]] = {}
    for reservation in held:
        shortfall = visit.backend.now() + ttl - reservation.expires
        if shortfall > _EXTENSION_STEP:
            extension = max(60, round(shortfall / _EXTENSION_STEP) * _EXTENSION_STEP)
            by_extension.setdefault(extension, []).append(reservation)
    for extension, reservations in by_extension.items():
        ledger, failure = writes.extend(visit, ledger, reservations, extension)
        if failure and visit.call.unresolved:
            raise failure
    return ledger


def _granted(
    visit: Visit,
    request: ReserveRequest,
    ledger: Ledger,
    held: list[Reservation],
    held_before: list[Reservation],
    wanted: int,
) -> Verdict:
    is_whole, held = len(held) == wanted, list(dict.fromkeys(held))
    old_expiry = {reservation.id: reservation.expires for reservation in held_before}
    made = [reservation.id for reservation in held if reservation.id not in old_expiry]
    shortest = visit.backend.now() + request.ttl_seconds - _TTL_TOLERANCE
    if not is_whole or any(reservation.expires < shortest for reservation in held):
        return degraded(
            "ttl_not_granted",
            "The server does not show every path held for the TTL asked; see left.",
            made=made,
            left=receipt_parts.reservations(visit, ledger.of(visit.call.agent)),
            not_observed=["Each path held for the TTL asked."],
        )
    extended = any(each.expires > old_expiry.get(each.id, each.expires) for each in held)
    code: Code | None = "extended" if extended else None if made else "already_held"
    rule = visit.backend.capabilities.conflict_rule
    blocking = [
        each.path for each in held if each.exclusive and blocks_mail(each.path, server=rule)
    ]
    summary = (
        f"{visit.call.agent} holds {listed(reservation.path for reservation in held)} "
        f"({'exclusive' if request.exclusive else 'shared'}; id "
        f"{listed(each.id for each in held)}) for "
        f"{spoken_span(min(each.expires for each in held) - visit.backend.now())}"
        f"{', after extending what it already held' if extended else ''}"
    )
    if blocking:
        code = "blocks_mail"
        summary += f"; the server blocks other agents' mail while you hold {listed(blocking)}"
    return ok(
        f"{summary}.",
        code=code,
        reservations=receipt_parts.reservations(visit, held),
        made=made,
        idle_sweep_at=idle_sweep_at(visit, held),
    )
