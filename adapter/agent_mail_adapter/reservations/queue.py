"""Decides whose turn it is among this host's waiters, and which waits can never end.

A caller stands behind each earlier waiter that wants an overlapping path, unless that waiter is
itself waiting for a reservation of the caller, directly or through others: the caller must be able
to finish. So a place in the queue never closes a cycle. Only waiting for a holder can, and then the
latest waiter in the cycle gives up: its claims if those are awaited, and otherwise its wait.

A position rests on the ledger, the claims and earlier places alone, so all callers work out the
same ones.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Unpack

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import moment, spoken_time
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Code, Fields, Outcome, Verdict
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations.claim_rows import CurrentClaims
from agent_mail_adapter.reservations.ledger import Clash, Ledger, cannot_share, conflict, wins
from agent_mail_adapter.state.places import Place, Places
from agent_mail_adapter.work import agents

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


class Holdings(NamedTuple):
    """What an agent already has of the paths that it asks for, and who is in its way."""

    held: dict[str, Reservation]
    other_kind: list[Reservation]
    """The caller's own reservations for these paths, with the other exclusivity."""
    clashes: list[Clash]


def holdings_of(ledger: Ledger, wish: Place, until: float) -> Holdings:
    """Compare the ledger with a wish to hold some paths until this time."""
    found, agent, exclusive = Holdings({}, [], []), wish.agent, wish.exclusive

    def covering(path: str) -> Reservation | None:
        own = (each for each in ledger.touching(path) if each.exclusive == exclusive)
        lasting = (each for each in own if each.expires >= until)
        return next((each for each in lasting if ledger.holds(agent, path, each.__eq__)), None)

    for path in wish.paths:
        own = [each for each in ledger.same(path) if each.of(agent)]
        mine = next((each for each in own if each.exclusive == exclusive), None)
        rivals = ledger.rivals(path, agent, exclusive=exclusive)
        if rivals and not own:
            # A new reservation would lose to them, but an older one may give all that is asked.
            mine = covering(path)
        if mine:
            found.held[path] = mine
        else:
            found.other_kind.extend(own)
        found.clashes.extend(each for each in rivals if not mine or wins(each.reservation, mine))
    return found


class Wait(NamedTuple):
    """One wait in a chain of them."""

    waiter: Place
    obstacle: Reservation | Place


class QueuePosition(NamedTuple):
    """Where one wish stands, among the reservations and the earlier waiters."""

    holdings: Holdings
    clashes: list[Clash]
    """Those of the holdings, and what makes the server withhold a path."""
    ahead: list[tuple[Place, str]]
    """Each earlier waiter that goes first, with a path of the caller's that it wants."""
    cycle: list[Wait]
    passes: list[Wait]
    """The waits for the caller, by which it may go before earlier waiters."""
    earlier: list[Place]

    def cycle_ends_in_own_claim(self) -> bool:
        last = self.cycle[-1].obstacle if self.cycle else None
        return isinstance(last, Reservation) and last.is_claim

    def is_blocked(self) -> bool:
        return bool(self.clashes or self.ahead)


def waiters(local: LocalContext) -> list[Place]:
    return Places(local.state).present()


def wanted_by(
    context: ServerContext, place: Place, paths: Iterable[str], *, exclusive: bool
) -> str | None:
    """Find the first of these paths that cannot be had along with what the waiter wants."""
    if not cannot_share(exclusive, place.exclusive):
        return None
    return next(filter(context.paths.pattern_set(place.paths).overlapping, paths), None)


class Queue:
    """The queue as one caller finds it. A caller that has no place yet comes last."""

    def __init__(self, context: ServerContext, own: Place) -> None:
        self._context, self._own = context, own
        self._earlier = [
            place
            for place in waiters(context)
            if not own.order or (place.order, place.id) < (own.order, own.id)
        ]
        self._claimed = CurrentClaims(context)
        self._ledger: Ledger | None = None
        self._positions: dict[str, QueuePosition] = {}

    def position(self, ledger: Ledger) -> QueuePosition:
        if ledger is not self._ledger:
            self._ledger, self._positions = ledger, {}
        return self._position(ledger, self._own, self._earlier)

    def stand_back(self) -> None:
        """Suspend the caller's claims until its next edit."""
        if key := agents.Agents(self._context).named(self._own.agent):
            agents.suspend_claims(self._context, key)
        self._claimed, self._ledger = CurrentClaims(self._context), None

    def deciding(self, ledger: Ledger) -> list[Reservation]:
        """List the reservations that the caller's position rests on."""
        position = self.position(ledger)
        obstacles = (link.obstacle for link in (*position.cycle, *position.passes))
        rests_on = [
            *position.holdings.held.values(),
            *position.holdings.other_kind,
            *(clash.reservation for clash in position.clashes),
            *(each for each in obstacles if isinstance(each, Reservation)),
        ]
        return ledger.with_ids({each.id for each in rests_on})

    def _holdings(self, ledger: Ledger, place: Place) -> Holdings:
        agent, exclusive = place.agent, place.exclusive
        if place.ttl_seconds:
            until = self._context.backend.now() + place.ttl_seconds
            found = holdings_of(ledger, place, until)
            missing = [path for path in place.paths if path not in found.held]
            found.clashes.extend(self._claimed.in_the_way(ledger, missing, agent))
            return found
        clashes = [
            clash
            for path in place.paths
            for clash in ledger.in_the_way(path, agent, exclusive=exclusive)
        ]
        # A shared wait is for the moment when an edit would pass.
        is_for_edit = place is self._own and not exclusive
        claimed = (
            CurrentClaims(self._context, self._context.repository.top)
            if is_for_edit
            else self._claimed
        )
        return Holdings({}, [], clashes + claimed.in_the_way(ledger, place.paths, agent))

    def _position(self, ledger: Ledger, place: Place, earlier: list[Place]) -> QueuePosition:
        if place.id in self._positions:
            return self._positions[place.id]
        holdings = self._holdings(ledger, place)
        withholding = ledger.with_ids(place.withheld_by)
        clashes = holdings.clashes or [Clash(place.paths[0], each, None) for each in withholding]
        missing = [path for path in place.paths if path not in holdings.held]
        position = QueuePosition(holdings, clashes, [], [], [], earlier)
        for other in earlier:
            if not other.ttl_seconds or same_name(other.agent, place.agent):
                continue
            if path := wanted_by(self._context, other, missing, exclusive=place.exclusive):
                if chain := self._chain(ledger, [other], place.agent, earlier):
                    position.passes.extend(chain)
                else:
                    position.ahead.append((other, path))
        for held in dict.fromkeys(clash.reservation for clash in clashes):
            holders_places = [other for other in earlier if held.of(other.agent)]
            if chain := self._chain(ledger, holders_places, place.agent, earlier):
                position.cycle.extend([Wait(place, held), *chain])
                break
        self._positions[place.id] = position
        return position

    def _chain(
        self, ledger: Ledger, starts: list[Place], agent: str, among: list[Place]
    ) -> list[Wait]:
        """Find the shortest chain of waits from one of these places to what the agent has."""
        # Most waiters have nothing, which keeps a long queue cheap.
        if not (ledger.of(agent) or self._claimed.may_have(agent)):
            return []
        reached = {place.id for place in starts}
        chains: deque[tuple[Place, list[Wait]]] = deque((place, []) for place in starts)
        while chains:
            place, chain = chains.popleft()
            position = self._position(ledger, place, among[: among.index(place)])
            if position.cycle:  # It is about to give up.
                continue
            onward: list[tuple[Place, Reservation | Place]] = []
            for _, held, _ in position.clashes:
                if held.of(agent):
                    return [*chain, Wait(place, held)]
                onward += [(other, held) for other in among if held.of(other.agent)]
            for other, obstacle in (*onward, *((other, other) for other, _ in position.ahead)):
                if other.id not in reached:
                    reached.add(other.id)
                    chains.append((other, [*chain, Wait(place, obstacle)]))
        return []


def shown(places: Iterable[Place], among: Sequence[Place]) -> "list[typed.Waiting]":
    def waits_for(place: Place) -> list[str]:
        ahead = (other.agent for other in among if other.id in place.ahead)
        return list(dict.fromkeys([*(agent for _, agent in place.holders), *ahead]))

    return [
        {
            "agent": place.agent,
            "paths": place.paths,
            "exclusive": place.exclusive,
            "reason": place.reason,
            "waits_for": waits_for(place),
            "since": moment(place.since),
            "until": moment(place.until),
        }
        for place in places
    ]


def _spoken(link: Wait) -> str:
    waiter, obstacle = link
    if isinstance(obstacle, Place):
        return f"{waiter.agent} is queued behind {obstacle.agent}"
    return f"{waiter.agent} waits for {obstacle.agent}'s {obstacle.path} (id {obstacle.id})"


def refusal(
    context: ServerContext,
    position: QueuePosition,
    advice: str,
    *,
    is_waiting: bool,
    **fields: Unpack[Fields],
) -> Verdict:
    """Tell a blocked caller what is in its way. `advice` is for one that a holder blocks."""
    if position.cycle_ends_in_own_claim():  # A wait would end it, by suspending that claim.
        position = position._replace(cycle=[])
    ahead = [place for place, _ in position.ahead]
    in_cycle = [link.waiter for link in position.cycle[1:]]
    if others := in_cycle or ahead:
        fields["waiting"] = shown(others, position.earlier)
    names = listed(dict.fromkeys(place.agent for place in ahead))
    if not position.clashes:
        first, path = position.ahead[0]
        return Verdict(
            Outcome.CONFLICT,
            "queued_behind",
            f"You are behind {names} in this host's queue, where {first.agent} has waited since "
            f"{spoken_time(first.since)} for paths that overlap {path}; nothing was reserved, so "
            "wait in turn, or take other work.",
            **fields,
        )
    code: Code = "overlap" if position.holdings.clashes else "withheld"
    if position.cycle:
        code = "deadlock" if is_waiting else code
        advice = (
            f"waiting for it would never end, as {', and '.join(map(_spoken, position.cycle[1:]))}"
            "; release that, then ask for all of your paths in one call"
        )
    verdict = conflict(context, code, position.clashes, advice, **fields)
    if ahead and not position.cycle:
        verdict.summary += f" You are also behind {names} in this host's queue."
    return verdict
