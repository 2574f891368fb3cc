"""Walking the journal's hash chain in one pass, and naming what broke it."""

from typing import NamedTuple

from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.storage.journal import Row, link

# Telling a moved entry from an edited one tries it in every other broken place.
_BREAKS_EXPLAINED = 12


class _Break(NamedTuple):
    row: Row
    previous: str
    expected: str


class Chain:
    """Give it every row in order. `issued` must be read before the first of them."""

    def __init__(self, issued: int) -> None:
        self.count = 0
        self.head = ""
        self._issued = issued
        self._seq = 0
        self._gaps: list[str] = []
        self._breaks: list[_Break] = []
        self._further_breaks: list[int] = []

    def add(self, row: Row) -> None:
        if row.seq > self._seq + 1:
            self._gaps.append(_span(self._seq + 1, row.seq - 1))
        elif (expected := link(self.head, row.seq, row.entry)) != row.hash:
            if len(self._breaks) < _BREAKS_EXPLAINED:
                self._breaks.append(_Break(row, self.head, expected))
            else:
                self._further_breaks.append(row.seq)
        self.count, self.head, self._seq = self.count + 1, row.hash, row.seq

    def faults(self) -> dict[str, str]:
        """A sentence for each kind of damage that was found."""
        places = {broken.row.seq: self._true_place(broken.row) for broken in self._breaks}
        edited = [seq for seq, place in places.items() if place is None] + self._further_breaks
        moved = [f"{seq} (was {was})" for seq, was in places.items() if was not in (None, seq)]
        if places and not edited and not moved:
            edited = list(places)
        faults = {}
        if edited:
            faults["edited"] = (
                f"Entry {listed(edited)} does not match its hash: it or the one before was edited."
            )
        if self._gaps:
            faults["missing"] = (
                f"Entry {listed(self._gaps)} is gone, so the one after a gap cannot be checked."
            )
        if moved:
            faults["reordered"] = f"Entry {listed(moved)} is out of place."
        if self._issued > self._seq:
            faults["truncated"] = (
                f"Entry {_span(self._seq + 1, self._issued)} is gone from the end."
            )
        return faults

    def _true_place(self, row: Row) -> int | None:
        """Where this text was written, if some hash still vouches for it."""
        stored = {broken.row.hash for broken in self._breaks}
        before = stored.union(*((broken.previous, broken.expected) for broken in self._breaks))
        for seq in (broken.row.seq for broken in self._breaks):
            if any(link(previous, seq, row.entry) in stored for previous in before):
                return seq
        return None


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"
