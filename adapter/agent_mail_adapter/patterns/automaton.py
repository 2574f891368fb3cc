"""Sets of paths as automata over bytes, run with one bit a state so that nothing backtracks.

A set of bytes is an integer too: bit `b` stands for byte `b`.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

ANY = (1 << 256) - 2  # no path holds NUL
SLASH = 1 << ord("/")
_DOT = 1 << ord(".")
_OTHER = ANY & ~SLASH & ~_DOT

# How far a path is into its current component. No component is empty, `.` or `..`, so only
# a named one can end.
_START, _ONE_DOT, _TWO_DOTS, _NAMED = range(4)
_PATH_MOVES = (
    ((_OTHER, _NAMED), (_DOT, _ONE_DOT)),
    ((_OTHER, _NAMED), (_DOT, _TWO_DOTS)),
    ((_OTHER | _DOT, _NAMED),),
    ((_OTHER | _DOT, _NAMED), (SLASH, _START)),
)

# Stands in for time: a few tens of milliseconds.
_COVER_BUDGET = 50_000


def byte_range(low: int, high: int) -> int:
    return (2 << high) - (1 << low) if low <= high else 0


_MOST_READABLE_FIRST = tuple(byte_range(*ends) for ends in (b"xx", b"az", b"09", b"AZ", b"!~"))


def _readable_byte(choices: int) -> int:
    best = next((choices & liked for liked in _MOST_READABLE_FIRST if choices & liked), choices)
    return (best & -best).bit_length() - 1


class State(NamedTuple):
    stay: int
    """The bytes that a star here takes."""
    advance: int
    """The bytes that lead to the next state; none in the last state, which accepts."""
    whole_folders: bool = False
    """The star is `**/`, so it ends only where a component starts."""


Chain = Sequence[State]


class _Arrival(NamedTuple):
    """The first time that a search reached `states` at `place`, and from where."""

    place: tuple[int, int]
    states: int
    origin: tuple[int, int]
    origin_states: int
    over: int


class Automaton:
    """The paths that any of the chains accepts."""

    def __init__(self, chains: Iterable[Chain]) -> None:
        self.chains = list(chains)
        self._states: list[State] = []
        self._first = self._last = self._whole_folders = self._accept_all = 0
        self._staying: dict[int, int] = {}
        self._advancing: dict[int, int] = {}
        self._moves: dict[int, tuple[int, int]] = {}
        bit = 1
        for chain in self.chains:
            self._first |= bit
            self._states += chain
            for stay, advance, whole_folders in chain:
                if stay:
                    self._staying[stay] = self._staying.get(stay, 0) | bit
                if whole_folders:
                    self._whole_folders |= bit
                self._advancing[advance] = self._advancing.get(advance, 0) | bit
                bit <<= 1
            self._last |= bit >> 1
            if chain[-1].stay == ANY:
                self._accept_all |= bit >> 1

    def accepts(self, path: bytes) -> bool:
        states, at_start = self._first, True
        for byte in path:
            states = self._after(states, 1 << byte, at_start)
            if not states:
                return False
            at_start = byte == 0x2F
        return bool(states & self._last)

    def shared_path(self, other: "Automaton") -> bytes | None:
        """Find a path that both accept, if there is one."""
        # Only the walked side's stars cost repeated steps, so walk the side with fewer.
        walked, followed = sorted((self, other), key=Automaton._star_count)
        return next(filter(None, map(followed._path_along, walked.chains)), None)

    def includes(self, other: "Automaton") -> bool:
        """Tell whether every path of `other` is accepted. Once the budget is spent, say no."""
        alphabet = [ANY]
        for chosen in {SLASH, _DOT, *self._byte_sets(), *other._byte_sets()}:
            alphabet = [
                part for whole in alphabet for part in (whole & chosen, whole & ~chosen) if part
            ]
        pending = [(other._first, self._first, _START)]
        seen = set(pending)
        # A step on very many states costs as much as several on few.
        budget = _COVER_BUDGET // (1 + len(self._states) // 4096)
        while pending:
            theirs, ours, progress = pending.pop()
            if ours & self._accept_all:
                continue
            if progress == _NAMED and theirs & other._last and not ours & self._last:
                return False
            budget -= len(alphabet)
            if budget < 0:
                return False
            at_start = progress == _START
            for allowed, onward in _PATH_MOVES[progress]:
                for over in alphabet:
                    if over & allowed and (moved := other._after(theirs, over, at_start)):
                        reached = (moved, self._after(ours, over, at_start), onward)
                        if reached not in seen:
                            seen.add(reached)
                            pending.append(reached)
        return True

    def _star_count(self) -> int:
        return sum(states.bit_count() for states in self._staying.values())

    def _byte_sets(self) -> list[int]:
        return [*self._staying, *self._advancing]

    def _after(self, states: int, over: int, at_start: bool) -> int:
        """Give the states to which any byte of `over` leads from `states`."""
        moves = self._moves.get(over)
        if moves is None:
            moves = self._moves[over] = (
                sum([bits for taken, bits in self._staying.items() if taken & over]),
                sum([bits for taken, bits in self._advancing.items() if taken & over]),
            )
        leaving = states if at_start else states & ~self._whole_folders
        return states & moves[0] | (leaving & moves[1]) << 1

    def _path_along(self, chain: Chain) -> bytes | None:
        """Walk `chain`, keeping every state of this automaton that the same bytes can reach."""
        arrivals: list[_Arrival] = []

        def spread(
            index: int, frontier: list[int], taken: int, to: int, known: list[int]
        ) -> list[int]:
            fresh = [0, 0, 0, 0]
            for progress, states in enumerate(frontier):
                if not states:
                    continue
                for allowed, onward in _PATH_MOVES[progress]:
                    over = allowed & taken
                    moved = over and self._after(states, over, progress == _START)
                    if new := moved & ~known[onward]:
                        known[onward] |= new
                        fresh[onward] |= new
                        origin = (index, progress)
                        arrivals.append(_Arrival((to, onward), new, origin, states, over))
            return fresh

        reached = [self._first, 0, 0, 0]
        for index, (stay, advance, whole_folders) in enumerate(chain):
            frontier = reached.copy()
            while stay and any(frontier):
                frontier = spread(index, frontier, stay, index, reached)
            if index < len(chain) - 1:
                leaving = reached[:1] if whole_folders else reached
                reached = spread(index, leaving, advance, index + 1, [0, 0, 0, 0])
                if not any(reached):
                    return None
        accepting = reached[_NAMED] & self._last
        if not accepting:
            return None
        return self._retrace(arrivals, (len(chain) - 1, _NAMED), accepting.bit_length() - 1)

    def _retrace(self, arrivals: list[_Arrival], place: tuple[int, int], state: int) -> bytes:
        path = bytearray()
        for arrival in reversed(arrivals):
            if arrival.place != place or not arrival.states >> state & 1:
                continue
            place = arrival.origin
            choices = self._states[state].stay & arrival.over
            if not (choices and arrival.origin_states >> state & 1):
                state -= 1
                choices = self._states[state].advance & arrival.over
            path.append(_readable_byte(choices))
        return bytes(path[::-1])
