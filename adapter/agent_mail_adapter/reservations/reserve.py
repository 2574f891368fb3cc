"""Reserves paths: look, write, look again, and the lowest id wins."""

from collections.abc import Sequence
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Objection, Reservation, shows_a_claim
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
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
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.patterns import blocks_mail, without_repeated_folders
from agent_mail_adapter.reservations import handover, selection, temporary, tracked, writes
from agent_mail_adapter.reservations.idle_sweep import idle_sweep_at, keep_active
from agent_mail_adapter.reservations.ledger import (
    MAX_STORED_PATTERN,
    Clash,
    Ledger,
    conflict,
    next_steps,
)
from agent_mail_adapter.reservations.queue import (
    Holdings,
    Queue,
    QueuePosition,
    holdings_of,
    refusal,
)
from agent_mail_adapter.reservations.waiter import Waiter
from agent_mail_adapter.reservations.writes import report_renewals
from agent_mail_adapter.state.places import Place

_TTL_TOLERANCE = 60
_EXTENSION_STEP = 30


class Terms(NamedTuple):
    """What a caller asks to reserve. The paths are spelled as on the ledger."""

    paths: list[str]
    ttl_seconds: int
    exclusive: bool
    reason: str
    withdraw_if_beaten: bool = False
    stop_if_behind: bool = False
    job: str | None = None
    """The job that the paths are for, unless the agent asks in its own right."""


class Granted(NamedTuple):
    """The caller holds every path for the time asked."""

    paths: list[str]
    held: list[Reservation]
    made: list[Reservation]
    is_extended: bool


class Blocked(NamedTuple):
    """Nothing was written, as a holder or an earlier waiter is in the way."""

    position: QueuePosition
    is_waiting: bool
    left: list[Reservation]


class Beaten(NamedTuple):
    """The write lost a race, or the server withheld some paths."""

    clashes: list[Clash]
    withheld: list[str]
    made: list[Reservation]
    withdrawn: list[Reservation] | None
    """None unless a withdrawal was tried."""
    left: list[Reservation]


class Failed(NamedTuple):
    """The call was refused, or the ledger does not show all that it asked for."""

    cause: Verdict
    made: Sequence[Reservation] = ()
    left: list[Reservation] | None = None
    """None unless part of the write may have stuck."""


Result = Granted | Blocked | Beaten | Failed


def made_and_kept(result: Result) -> list[Reservation]:
    if isinstance(result, Blocked):
        return []
    withdrawn = result.withdrawn or () if isinstance(result, Beaten) else ()
    return [each for each in result.made if each not in withdrawn]


def reserve(context: ServerContext, terms: Terms, waiter: Waiter | None = None) -> Result:
    """Try once to reserve the paths. A waiter keeps all of them or none."""
    if shows_a_claim(terms.exclusive, terms.reason):
        raise invalid("reason", "is kept for claims; give another")
    terms = terms._replace(
        paths=_storable(context, terms.paths),
        withdraw_if_beaten=terms.withdraw_if_beaten or bool(waiter),
    )
    with context.writes.turn():
        result = _try(context, terms, waiter)
        if terms.job:
            temporary.begin(context, terms.job, made_and_kept(result))
        if terms.job and isinstance(result, Granted):
            earlier = (each for each in result.held if each not in result.made)
            temporary.join(context, terms.job, earlier, terms.ttl_seconds)
    return result


def _storable(context: ServerContext, paths: list[str]) -> list[str]:
    """Refuse paths that are too long, and drop those that repeat another."""
    if any(len(path) > MAX_STORED_PATTERN for path in paths):
        cause = f"must be at most {MAX_STORED_PATTERN} characters, with this repository's prefix"
        raise invalid("paths", cause)
    paths = without_repeated_folders(paths, context.paths.tree())
    if context.paths.tree().ignore_case:
        return list({path.lower(): path for path in paths}.values())
    return paths


def _try(context: ServerContext, terms: Terms, waiter: Waiter | None) -> Result:
    """Reserve what the caller lacks, and extend what it has. Needs the turn."""
    me, paths = context.me().name, terms.paths
    keep_active(context)
    until = context.backend.now() + terms.ttl_seconds
    wish = Place(me, paths, terms.exclusive, terms.ttl_seconds, terms.reason)
    queue = Queue(context, waiter.place_for(wish) if waiter else wish)
    ledger, unknown = writes.look_before_writing(context, queue.deciding)
    position = waiter.position_in(queue, ledger) if waiter else queue.position(ledger)
    before = position.holdings
    held = list(before.held.values())
    held_ids = {each.id for each in held}
    missing = [path for path in paths if path not in before.held]
    # No wait mends a reservation of the other kind.
    if position.is_blocked() and not (before.other_kind and (waiter or not before.clashes)):
        if waiter:
            waiter.stand(wish, position)
        return Blocked(position, bool(waiter), ledger.of(me))
    if before.other_kind:
        cause = refused(
            "other_exclusivity",
            f"You already hold {listed(each.path for each in before.other_kind)} "
            f"as {'shared' if terms.exclusive else 'exclusive'}; release that first.",
            reservations=receipt_parts.reservations(context, before.other_kind),
        )
        return Failed(cause)
    for earlier in unknown:
        if earlier.intent.touches(held_ids, missing):
            return Failed(context.writes.still_unknown(earlier))
    if terms.stop_if_behind:
        try:
            handover.stop_if_behind(context, paths)
        except Verdict as stop:  # An answer, so a wait's receipt has all that goes with it.
            return Failed(stop)

    if waiter:
        waiter.begin_writing(context, wish)
    handover.note(context, paths)
    tracked.remember(context, held)  # Another host may have made them.
    if not terms.job:
        temporary.make_own(context, held)
        selection.note_reason(context, held, terms.reason)
    if missing:
        ledger, failure, objections = writes.add(
            context, ledger, missing, terms.ttl_seconds, terms.exclusive, terms.reason
        )
        after = holdings_of(ledger, wish, until)
        made = [each for each in after.held.values() if each.id not in held_ids]
        withheld = [each for each in objections if each.path in {*paths} - {*after.held}]
        if after.clashes or withheld:
            return _beaten(context, terms, ledger, after.clashes, withheld, made)
        if len(after.held) < len(paths):
            return _incomplete(context, ledger, made, failure)
        # A rival that is listed overlaps only by the server's looser reading. One that is not
        # has gone since, if the listing is known to be whole.
        is_listed = all(any(map(each.names, ledger.rows)) for each in objections)
        if not is_listed and not context.backend.capabilities.lists_are_whole:
            return Failed(_unexplained(), made, ledger.of(me))
    ledger = _top_up(context, ledger, held, terms.ttl_seconds)
    if held_ids:
        report_renewals(context, held_ids)
    return _granted(context, terms, ledger, holdings_of(ledger, wish, until), held)


def _beaten(
    context: ServerContext,
    terms: Terms,
    ledger: Ledger,
    clashes: list[Clash],
    objections: list[Objection],
    made: list[Reservation],
) -> Beaten:
    """Withdraw what was made, if the caller asked for that. A lost race outranks an objection."""
    withheld = [] if clashes else list(dict.fromkeys(each.path for each in objections))
    clashes = clashes or [
        Clash(each.path, rival, None)
        for each in objections
        for rival in filter(each.names, ledger.rows)
    ]
    withdrawn = None
    if terms.withdraw_if_beaten and made:
        try:
            ledger, *_ = writes.remove(context, ledger, made)
        except Verdict as failure:  # The conflict stands all the same.
            context.call.not_observed.append(
                f"The withdrawal of its reservations. {failure.summary}"
            )
        withdrawn = ledger.lacks(made)
    return Beaten(clashes, withheld, made, withdrawn, ledger.of(context.call.agent))


def _incomplete(
    context: ServerContext, ledger: Ledger, made: list[Reservation], failure: Verdict | None
) -> Failed:
    """Word a write after which some paths are still not reserved."""
    if failure and not made:
        harmful = [each for each in ledger.failing_the_server() if not each.of(context.call.agent)]
        if harmful and failure.outcome is Outcome.REFUSED:
            failure = degraded(
                "pattern_fails_server",
                f"Nothing was reserved, because the server fails on {harmful[0].agent}'s pattern "
                f"{harmful[0].path}; ask that agent to release it and to escape its brackets.",
                observed=[failure.summary],
            )
        return Failed(failure)
    rest = (
        "looks for the rest, which may still land"
        if context.call.unresolved
        else "adds only the rest"
    )
    cause = degraded(
        "partly_reserved",
        "Not every path is reserved; the reservations that landed are in left, and the same call "
        f"again {rest}.",
        observed=[failure.summary] if failure else [],
        not_observed=["A live reservation for each path."],
    )
    return Failed(cause, made, ledger.of(context.call.agent))


def _unexplained() -> Verdict:
    return degraded(
        "conflict_unexplained",
        "The server reported a conflict that its listing does not show; the reservations that it "
        "made are in left, so release them or ask the other agents before editing.",
        not_observed=["The reservation that the server found in the way."],
    )


def _top_up(context: ServerContext, ledger: Ledger, held: list[Reservation], ttl: int) -> Ledger:
    """Extend the reservations that are shorter than the TTL. The server adds at least a minute."""
    by_extension: dict[int, list[Reservation]] = {}
    for reservation in held:
        shortfall = context.backend.now() + ttl - reservation.expires
        if shortfall > _EXTENSION_STEP:
            extension = max(60, round(shortfall / _EXTENSION_STEP) * _EXTENSION_STEP)
            by_extension.setdefault(extension, []).append(reservation)
    for extension, reservations in by_extension.items():
        ledger, failure = writes.extend(context, ledger, reservations, extension)
        if failure and context.call.unresolved:
            raise failure
    return ledger


def _granted(
    context: ServerContext,
    terms: Terms,
    ledger: Ledger,
    now: Holdings,
    held_before: list[Reservation],
) -> Granted | Failed:
    held = list(dict.fromkeys(now.held.values()))
    old_expiry = {each.id: each.expires for each in held_before}
    made = [each for each in held if each.id not in old_expiry]
    shortest = context.backend.now() + terms.ttl_seconds - _TTL_TOLERANCE
    if len(now.held) < len(terms.paths) or any(each.expires < shortest for each in held):
        cause = degraded(
            "ttl_not_granted",
            "The server does not show every path held for the TTL asked; see left.",
            not_observed=["Each path held for the TTL asked."],
        )
        return Failed(cause, made, ledger.of(context.call.agent))
    is_extended = any(each.expires > old_expiry.get(each.id, each.expires) for each in held)
    return Granted(terms.paths, held, made, is_extended)


def verdict_of(context: ServerContext, terms: Terms, result: Result) -> Verdict:
    """Word a result for its receipt. For a grant this asks git, so it is not for use in a turn."""
    if isinstance(result, Granted):
        # First, so that the time that git takes is not counted as time left.
        finding = handover.find(context, () if terms.stop_if_behind else result.paths)
        return handover.add_to_verdict(context, finding, _verdict_of_grant(context, terms, result))
    left = None if result.left is None else receipt_parts.reservations(context, result.left)
    if isinstance(result, Blocked):
        advice = (
            "nothing is reserved for you"
            if result.is_waiting
            else f"nothing was written, so {next_steps(context, result.position.clashes)}"
        )
        left = left if result.position.holdings.held else None
        return refusal(context, result.position, advice, is_waiting=result.is_waiting, left=left)
    verdict = result.cause if isinstance(result, Failed) else _verdict_of_defeat(context, result)
    if left is not None:
        verdict.fields |= {"made": [each.id for each in result.made], "left": left}
    return verdict


def _verdict_of_defeat(context: ServerContext, result: Beaten) -> Verdict:
    fields: Fields = {}
    fate = "reservations stay until you release them" if result.made else "paths were not reserved"
    if result.withdrawn is not None:
        fields["released"] = receipt_parts.reservations(context, result.withdrawn, ended=True)
        fate = fate if made_and_kept(result) else "reservations were withdrawn"
    if not result.withheld:
        advice = f"it won a race with this call, whose {fate}"
        return conflict(context, "beaten", result.clashes, advice, **fields)
    fields["conflicts"] = [receipt_parts.conflict(context, *clash) for clash in result.clashes]
    rivals = listed(clash.reservation.path for clash in result.clashes) or "a reservation"
    return Verdict(
        Outcome.CONFLICT,
        "withheld",
        f"The server would not reserve {listed(result.withheld)}, as it sees a conflict with "
        f"{rivals}; this call's {fate}.",
        **fields,
    )


def _verdict_of_grant(context: ServerContext, terms: Terms, result: Granted) -> Verdict:
    held, extended, made = result.held, result.is_extended, [each.id for each in result.made]
    code: Code | None = "extended" if extended else None if made else "already_held"
    rule = context.backend.capabilities.conflict_rule
    blocking = [
        each.path for each in held if each.exclusive and blocks_mail(each.path, server=rule)
    ]
    summary = (
        f"{context.call.agent} holds {listed(reservation.path for reservation in held)} "
        f"({'exclusive' if terms.exclusive else 'shared'}; id "
        f"{listed(each.id for each in held)}) for "
        f"{spoken_span(min(each.expires for each in held) - context.backend.now())}"
        f"{', after extending what it already held' if extended else ''}"
    )
    if blocking:
        code = "blocks_mail"
        summary += f"; the server blocks other agents' mail while you hold {listed(blocking)}"
    return ok(
        f"{summary}.",
        code=code,
        reservations=receipt_parts.reservations(context, held),
        made=made,
        idle_sweep_at=idle_sweep_at(context, held),
    )
