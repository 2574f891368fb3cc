"""A set's patterns as automata in plain data, for a reader that has no pattern rules of its own."""

from functools import lru_cache
from typing import Any

from agent_mail_adapter.patterns.automaton import ANY, SLASH, Automaton, Chain, State
from agent_mail_adapter.patterns.pattern_set import PatternSet
from agent_mail_adapter.patterns.tree import NAMES_A_FILE

_EVERYTHING: Chain = [State(ANY, 0)]
_ENDINGS_REMEMBERED = 10_000


class CompiledSet(PatternSet):
    def as_data(self) -> dict[str, Any]:
        """Give the set as JSON data.

        A name overlaps a member if one of the member's chains accepts it or, where the name is
        a folder, a path below it.

        A chain is a list of indexes into `states`, whose byte sets are in hexadecimal, and a list
        of its dead ends. A name that is not on disk is a file if it matches `file_name`, a
        JavaScript expression, but one in `folder_names` is a folder beside some members only.
        """
        states: dict[State, int] = {}

        def as_indexes(chain: Chain) -> list[int]:
            return [states.setdefault(state, len(states)) for state in chain]

        chains: dict[int, list[tuple[list[int], list[int]]]] = {}
        folder_names = set()
        for members in self._by_head.values():
            for index, member in members:
                for chain in member._chains(as_folder=True):
                    dead_ends = _dead_ends(chain) if member._wild else []
                    chains.setdefault(index, []).append((as_indexes(chain), dead_ends))
                folder_names.update(member._plain.split("/")[:-1])
        for overlap in self.overlapping("**"):  # One that is not understood has no chains yet.
            chains.setdefault(overlap.index, [(as_indexes(_EVERYTHING), [])])
        return {
            "chains": list(chains.items()),
            "states": [(hex(stay), hex(advance), whole) for stay, advance, whole in states],
            "ignore_case": self._tree.ignore_case,
            "file_name": NAMES_A_FILE.pattern.replace(r"\w", r"\p{L}\p{N}_").replace(r"\Z", "$"),
            "folder_names": sorted(folder_names),
        }


def _dead_ends(chain: Chain) -> list[int]:
    """List where a slash can lead and no path can go on, as in `a?/b` if `?` takes the slash."""
    return [
        place
        for place, state in enumerate(chain)
        if (state.stay | chain[place - 1].advance) & SLASH and not _has_path(tuple(chain[place:]))
    ]


@lru_cache(_ENDINGS_REMEMBERED)
def _has_path(chain: tuple[State, ...]) -> bool:
    return Automaton([chain]).shared_path(Automaton([_EVERYTHING])) is not None


def has_file_name(name: str) -> bool:
    """Tell whether `name` would be taken for a file if it were not on disk."""
    return NAMES_A_FILE.search(name) is not None
