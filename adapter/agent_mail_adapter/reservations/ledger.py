"""The live reservations, and which of them are in the way of a path."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Unpack

from agent_mail_adapter.backends.protocol import Mark, Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import Instant, spoken_time
from agent_mail_adapter.models.outcome import Code, Fields, Outcome, Verdict
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import gone_agents
from agent_mail_adapter.state.cache import Cached

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import PatternSet


class Listing(NamedTuple):
    """The last listing, as it is remembered."""

    reservations: list[Reservation]
    mark: Mark | None
    last_id: int
    began: Instant | None
    """Set if it is as the server sent it, which waiting calls can share."""
    unswept: dict[str, float]
    """Until when no sweep can take each reservation, by its id."""
    places: list[str]


LISTING = Cached("listing", Listing)
MAX_STORED_PATTERN = 512


class Clash(NamedTuple):
    """A reservation that is in the way of a path."""

    path: str
    reservation: Reservation
    witness: str | None


def cannot_share(exclusive: bool, other_is_exclusive: bool) -> bool:
    """Tell whether two agents' wishes for one path exclude each other."""
    return exclusive or other_is_exclusive


def wins(one: Reservation, other: Reservation) -> bool:
    """Tell whether the first of two reservations that clash is the one that counts."""
    return one.id < other.id


def _opposes(rival: Reservation, agent: str | None, exclusive: bool) -> bool:
    return not rival.of(agent) and cannot_share(exclusive, rival.exclusive)


class Ledger:
    """A project's live reservations at one moment."""

    def __init__(
        self,
        context: ServerContext,
        rows: list[Reservation],
        mark: Mark | None,
        last_id: int,
        *,
        is_confirmed: bool = True,
    ) -> None:
        self._context = context
        self.rows = rows
        """All that the server lists."""
        self.reservations = [row for row in rows if not row.is_claim]
        self.shown_claims = [row for row in rows if row.is_claim]
        self.mark = mark
        self.last_id = last_id
        """Every reservation up to this id was made before the listing was taken."""
        self.is_confirmed = is_confirmed
        """False if it is only what this host last knew."""
        self._overlaps: dict[tuple[type, str], list[tuple[Reservation, str | None]]] = {}
        self._beating: dict[Reservation, list[Clash]] = {}

    def of(self, agent: str | None) -> list[Reservation]:
        return [reservation for reservation in self.reservations if reservation.of(agent)]

    def lacks(self, reservations: Iterable[Reservation]) -> list[Reservation]:
        """List those of these reservations that have ended."""
        live = {each.identity for each in self.rows}
        return [each for each in reservations if each.identity not in live]

    def with_ids(self, ids: Container[int]) -> list[Reservation]:
        return [each for each in self.rows if each.id in ids]

    def _pattern_set(self, reservations: Iterable[Reservation]) -> "PatternSet":
        return self._context.paths.pattern_set(each.path for each in reservations)

    @cached_property
    def _patterns(self) -> "PatternSet":
        return self._pattern_set(self.reservations)

    def overlapping(self, path: str) -> list[tuple[Reservation, str | None]]:
        """List each reservation that overlaps the path, with a path that both cover, if any."""
        key = (type(path), path)
        if key not in self._overlaps:
            found = self._patterns.overlapping(path)
            self._overlaps[key] = [(self.reservations[index], witness) for index, witness in found]
        return self._overlaps[key]

    def touching(self, *paths: str) -> list[Reservation]:
        return [each for path in paths for each, _ in self.overlapping(path)]

    def lies_in(self, patterns: "PatternSet", reservation: Reservation) -> bool:
        """Tell whether the patterns cover all of the reservation."""
        forms = self._forms(reservation)
        return bool(forms) and all(map(patterns.covers, forms))

    def holds(
        self, agent: str | None, path: str, counts: Callable[[Reservation], bool] = lambda _: True
    ) -> bool:
        """Tell whether the path lies in the agent's reservations that count and lost no race."""
        own = (each for each in self.touching(path) if each.of(agent) and counts(each))
        return self._pattern_set(each for each in own if not self.beating(each)).covers(path)

    def rivals(self, path: str, agent: str | None, *, exclusive: bool) -> list[Clash]:
        """List the other agents' reservations that cannot share the path with this agent."""
        overlaps = self.overlapping(path)
        return [Clash(path, *pair) for pair in overlaps if _opposes(pair[0], agent, exclusive)]

    def in_the_way(self, path: str, agent: str | None, *, exclusive: bool) -> list[Clash]:
        """List the rivals that keep the agent from having the path, exclusively or shared.

        One that lost a race counts too, except where it lost to this agent.
        """
        own = [r for r in self.touching(path) if r.of(agent) and (r.exclusive or not exclusive)]

        def lost_to_agent(rival: Reservation) -> bool:
            earlier = [reservation for reservation in own if wins(reservation, rival)]
            if not earlier:
                return False
            held = self._pattern_set(earlier)
            return held.covers(path) or self.lies_in(held, rival)

        rivals = self.rivals(path, agent, exclusive=exclusive)
        return [clash for clash in rivals if not lost_to_agent(clash.reservation)]

    def not_understood(self) -> list[Reservation]:
        """List the reservations whose pattern cannot be read, and so overlaps everything."""
        return [self.reservations[index] for index in self._patterns.not_understood]

    def failing_the_server(self) -> list[Reservation]:
        """List the reservations, as of `[user-id]`, on which the server fails others' calls."""
        from agent_mail_adapter.patterns import fails_server

        rule = self._context.backend.capabilities.conflict_rule
        return [each for each in self.reservations if fails_server(each.path, server=rule)]

    def _forms(self, reservation: Reservation) -> list[str]:
        from agent_mail_adapter.patterns import PatternError

        try:
            return self._patterns.forms(reservation.path)
        except PatternError:
            return []

    def beating(self, own: Reservation) -> list[Clash]:
        """List the earlier reservations that this one lost to, and so holds nothing beside."""
        if own not in self._beating:
            earlier = (each for each in self.reservations if wins(each, own))
            rivals = {each.id for each in earlier if _opposes(each, own.agent, own.exclusive)}
            forms = self._forms(own) if rivals else ()
            found = dict(pair for form in forms for pair in self.overlapping(form))
            self._beating[own] = [
                Clash(own.path, *pair) for pair in found.items() if pair[0].id in rivals
            ]
        return self._beating[own]

    def with_rivals(self, reservations: Sequence[Reservation]) -> list[Reservation]:
        return [
            *reservations,
            *(clash.reservation for each in reservations for clash in self.beating(each)),
        ]

    def same(self, path: str) -> list[Reservation]:
        return [self.reservations[index] for index in self._patterns.same(path)]


def spoken(reservations: Iterable[Reservation]) -> str:
    return listed(f"{each.path} (id {each.id})" for each in reservations)


def has_left(context: ServerContext, holder: str) -> bool:
    profile = context.roster().agent(holder)
    return bool(profile and gone_agents.why_gone(context, profile))


def next_steps(
    context: ServerContext, clashes: Sequence[Clash], *, has_waited: bool = False
) -> str:
    """Say what a blocked caller can do. A holder that has ended neither answers nor releases."""
    holders = dict.fromkeys(c.reservation.agent for c in clashes if not c.reservation.is_claim)
    if gone := [name for name in holders if has_left(context, name)]:
        return (
            f"take other work, or tell the user, who can run `ama-admin evict`, as {listed(gone)} "
            f"{'has' if len(gone) == 1 else 'have'} ended"
        )
    return f"ask the holder, {'' if has_waited else 'wait, '}or take other work"


def conflict(
    context: ServerContext,
    code: Code,
    clashes: Sequence[Clash],
    advice: str,
    **fields: Unpack[Fields],
) -> Verdict:
    """Word a conflict by its first clash, and list them all."""
    first = clashes[0]
    more = f" (the first of {len(clashes)} conflicts)" if len(clashes) > 1 else ""
    fields["conflicts"] = [receipt_parts.conflict(context, *clash) for clash in clashes]
    held = first.reservation
    has = (
        f"is at work and has a claim on {held.path}"
        if held.is_claim
        else f"holds {held.path} until {spoken_time(held.expires)}"
    )
    summary = f"{held.agent} {has}, which overlaps {first.path}{more}; {advice}."
    return Verdict(Outcome.CONFLICT, code, summary, **fields)
