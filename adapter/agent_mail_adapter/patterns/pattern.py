"""One normalised pattern: its readings, and the path it shares with another."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from agent_mail_adapter.patterns.automaton import Automaton, Chain
from agent_mail_adapter.patterns.escapes import (
    bracket_readings,
    brackets_as_name,
    is_special,
    unescaped,
)
from agent_mail_adapter.patterns.server_rules import literal_runs
from agent_mail_adapter.patterns.spelling import has_wildcard, nfc
from agent_mail_adapter.patterns.tree import Tree
from agent_mail_adapter.patterns.wildmatch import PatternError, encode, name_chain, wildcard_chains

_SPECIAL = re.compile(r"[*?\[\\]")
_ONE_STAR = re.compile(r"[^*?\[\\]*+(?:\*\*|\*[^*?\[\\]*+)")
_UP_TO_LAST_SPECIAL = re.compile(r".*[*?\[\]\\]/?", re.DOTALL)
_STARS_OR_SLASH = re.compile(r"\\.|(\*+)|(/)", re.DOTALL)
_UP_TO_LAST_BRACKETS = re.compile(r"[^*?]*\[[^/*?]*(?=/|\Z)")
_NOT_A_PATH = re.compile(r"(?:\A|/)\.{0,2}(?:/|\Z)")


class ConcretePath(str):
    """A path that stands for that one file, whatever characters it holds."""

    __slots__ = ()


class Entry(ConcretePath):
    """A name in its folder, as a removal sees it: if it is a link, the target is not meant."""

    __slots__ = ()


def literal(path: str) -> str:
    """Make the pattern for exactly this file. Its type says so, and joining or slicing loses it."""
    return ConcretePath(path)


def without_repeated_folders(patterns: Sequence[str], tree: Tree) -> list[str]:
    """Keep only the first of `src/**`, `src/` and the folder `src`, in this order."""
    given = set(patterns)

    def is_repeat(pattern: str) -> bool:
        if pattern.endswith("/"):
            return f"{pattern}**" in given
        return bool({f"{pattern}/", f"{pattern}/**"} & given) and tree.is_folder(pattern)

    return [pattern for pattern in patterns if not is_repeat(pattern)]


class Pattern:
    """A pattern has up to three readings: a file's name, a folder's name, and wildcards.

    Attributes that are compared (`key`, `head`, `name`) are case folded where the tree is.
    """

    def __init__(self, text: str, tree: Tree) -> None:
        self._tree = tree
        self.concrete = isinstance(text, ConcretePath)
        self.given = text
        self.text = nfc(str(text))
        self.key = self._fold(self.text)
        self._spelled = self.text if self.concrete else unescaped(self.text)
        self._plain = self._fold(self._spelled)
        is_name = self.concrete or not has_wildcard(text)
        self._wild = not is_name or (not self.concrete and "[" in text and is_special("[", text))
        special = _SPECIAL.search(self.key) if self._wild else None
        if not special:
            self.key = self._plain
        self.head = self.key[: special.start()] if special else self.key
        """What every covered path starts with."""
        self.name = self._plain.removesuffix("/") if is_name else None
        self._only_folder = text.endswith("/")

    def is_same(self, other: "Pattern") -> bool:
        if self._whole_folder is not None and self._whole_folder == other._whole_folder:
            return True
        if self.name is None or self.name != other.name:
            return self.key == other.key and self.concrete == other.concrete
        if self._wild != other._wild:
            return False
        return self.key == other.key or (not self.concrete and self._is_folder_on_disk())

    def shared_path(self, other: "Pattern") -> str | None:
        """Find a path that both cover."""
        for one, another in ((self, other), (other, self)):
            if one.name is not None and not one._only_folder and another._covers(one.name):
                return one._spelled
        ours, theirs = self._is_folder_beside(other), other._is_folder_beside(self)
        if not ((self._wild or ours) and (other._wild or theirs)):
            return None
        may_end_alike = self._tail.endswith(other._tail) or other._tail.endswith(self._tail)
        if not (ours or theirs or may_end_alike):
            return None
        for guess in self._likely_paths(other):
            key = self._fold(guess)
            is_shared = self._covers(key, ours) and other._covers(key, theirs)
            if is_shared and not _NOT_A_PATH.search(key):
                return guess
        found = self._automaton(ours).shared_path(other._automaton(theirs))
        return None if found is None else found.decode("utf-8", "surrogateescape")

    def lies_inside(self, others: list["Pattern"]) -> bool:
        """Tell whether `others` together cover every path that this covers."""
        if not others:
            return False
        if not self.concrete and any(
            other.key == self.key and other._wild == self._wild and not other.concrete
            for other in others
        ):
            return True
        if self._wild and (named := self._with_brackets_as_name(others)):
            return named.lies_inside(others)
        as_folder = any(map(self._is_folder_beside, others))
        if self.name is not None and not (self._wild or as_folder):
            return any(other._covers(self.name) for other in others)
        # Nobody who names an existing folder means a file in its place.
        needed = self._chains(as_folder, as_file=not self._is_folder_on_disk())
        held = [chain for other in others for chain in other._chains(other._is_folder_beside(self))]
        return Automaton(held).includes(Automaton(needed))

    def covers_file(self, path: str) -> bool:
        return self._covers(self._fold(path))

    def folder_of_matches(self) -> str | None:
        """Find the folder around all that it covers, unless it covers only one file."""
        if self._wild:
            return self.text[: len(self.head)].rpartition("/")[0]
        is_folder = not self.concrete and self._is_folder_on_disk()
        return self._spelled.removesuffix("/") if is_folder else None

    def rests_below(self, folder: str) -> Iterator[str]:
        """Yield patterns, relative to `folder`, for what this covers in it."""
        start = self._fold(f"{folder}/")
        if self.name is not None and start.startswith(f"{self.name}/"):
            yield "**"
        elif self._wild and start.startswith(self.head):
            for mark in _STARS_OR_SLASH.finditer(self.text):
                before = Pattern(self.text[: mark.end()], self._tree)
                if mark.lastindex and before._wildcards.accepts(encode(start)):
                    yield self.text[mark.start() if mark[1] else mark.end() :] or "**"

    def _with_brackets_as_name(self, others: list["Pattern"]) -> "Pattern | None":
        """Read brackets as part of a name, if that name exists or one of `others` spells it."""
        found = _UP_TO_LAST_BRACKETS.match(self.text)
        if not found or not is_special("[", found[0]):
            return None
        name = unescaped(found[0])
        is_spelled = any(f"{o._plain}/".startswith(self._fold(f"{name}/")) for o in others)
        if not is_spelled and not self._tree.exists(name):
            return None
        return Pattern(brackets_as_name(found[0]) + self.text[found.end() :], self._tree)

    def _fold(self, text: str) -> str:
        # Final sigma is the one letter whose lower case depends on its neighbours.
        return text.lower().replace("\u03c2", "\u03c3") if self._tree.ignore_case else text

    def _is_folder_on_disk(self) -> bool:
        return self.name is not None and self._tree.is_folder(self._spelled.removesuffix("/"))

    def _is_folder_beside(self, other: "Pattern") -> bool:
        if self.name is None or self.concrete:
            return False
        if self._only_folder or other._plain.startswith(self.name + "/"):
            return True
        if other._wild and self._as_folder in other._plain[len(other.head) :]:
            return True
        return self._may_be_folder

    @cached_property
    def _whole_folder(self) -> str | None:
        """The folder, if this is `src/**`, `src/`, or `src` where that folder exists."""
        if self.concrete:
            return None
        if self._wild:
            return self.head[:-1] if self.key == f"{self.head}**" and self.head else None
        return self.name if self._only_folder or self._is_folder_on_disk() else None

    @cached_property
    def _as_folder(self) -> str:
        """How another pattern would spell this name's last component as a folder."""
        return f"/{self._plain.rpartition('/')[2]}/"

    @cached_property
    def _may_be_folder(self) -> bool:
        return self._tree.may_be_folder(self._spelled)

    def _covers(self, path: str, as_folder: bool = True) -> bool:
        if self.name is not None:
            if path == self.name and not self._only_folder:
                return True
            if as_folder and not self.concrete and path.startswith(self.name + "/"):
                return True
        if not (self._wild and path.endswith(self._tail) and path.startswith(self.head)):
            return False
        if self._has_one_star:
            return len(path) >= len(self.head) + len(self._tail)
        return all(map(path.__contains__, self._runs)) and self._wildcards.accepts(encode(path))

    def _likely_paths(self, other: "Pattern") -> Iterator[str]:
        """Yield guesses, which spare most searches, and read better than what a search finds."""
        yield self._example
        yield other._example
        for outer, inner in ((self, other), (other, self)):
            start = outer.text[: len(outer.head)]
            if outer.name is not None:
                start = outer._spelled.removesuffix("/") + "/"
            yield start + inner._example[len(inner.head) :]

    @cached_property
    def _example(self) -> str:
        if self.name is not None:
            return self._spelled.removesuffix("/") + "/x"
        return re.sub(r"\*+|\?", "x", self._spelled.replace("**/", ""))

    @cached_property
    def _tail(self) -> str:
        """What every path that the wildcards match ends with."""
        found = _UP_TO_LAST_SPECIAL.match(self.key)
        skipped = found.end() if found else 0
        # Only `**/` can match without its slash.
        if self.key.endswith("/", 0, skipped) and not self.key.endswith("**/", 0, skipped):
            skipped -= 1
        return self.key[skipped:]

    @cached_property
    def _has_one_star(self) -> bool:
        return _ONE_STAR.fullmatch(self.key) is not None

    @cached_property
    def _runs(self) -> list[str]:
        return literal_runs(self.key)

    @cached_property
    def _wildcards(self) -> Automaton:
        # ASCII is folded byte by byte when compiling, which keeps `[A-z]` a valid range.
        text = "".join(c if c.isascii() else self._fold(c) for c in self.text)
        chains: list[Chain] = []
        for reading in bracket_readings(text):
            with suppress(PatternError):  # `a[b` is only a name
                chains += wildcard_chains(reading, ignore_case=self._tree.ignore_case)
        return Automaton(chains)

    def _automaton(self, as_folder: bool) -> Automaton:
        return Automaton(self._chains(True, as_file=False)) if as_folder else self._wildcards

    def _chains(self, as_folder: bool, *, as_file: bool = True) -> list[Chain]:
        chains = list(self._wildcards.chains) if self._wild and not self._only_folder else []
        if self.name is not None:
            named = partial(name_chain, self.name, ignore_case=self._tree.ignore_case)
            chains += [named(folder=True)] if as_folder else []
            chains += [named(folder=False)] if as_file and not self._only_folder else []
        return chains
