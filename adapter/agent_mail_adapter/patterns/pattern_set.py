"""The patterns of a ledger, indexed so that a question touches few of them.

A symbolic link and its target are one file, so a pattern also covers where its links lead.
"""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from agent_mail_adapter.patterns.escapes import escaped, unescaped
from agent_mail_adapter.patterns.pattern import ConcretePath, Entry, Pattern, literal
from agent_mail_adapter.patterns.spelling import OutsideError, has_wildcard, stored_forms
from agent_mail_adapter.patterns.tree import Tree
from agent_mail_adapter.patterns.wildmatch import PatternError

Member = tuple[int, Pattern]
"""A pattern and its index in a set."""


# Links that lead into each other would give ever longer names.
_MOST_HOPS = 8
_NAMED_COMPONENTS = re.compile(r"(?:[^*?\\]|\\.)+(?<!/)(?=/|\Z)", re.DOTALL)


def _spellings(pattern: Pattern, tree: Tree) -> list[Pattern]:
    """List the pattern, and the same paths without the links that it names."""
    return _closure(pattern, tree, _behind_named_link)


def _reach(pattern: Pattern, tree: Tree) -> list[Pattern]:
    """List its `_spellings`, and where the links lead that its wildcards or folder take in."""
    return _closure(pattern, tree, _behind_named_link, _behind_covered_links)


def starts_of(text: str, tree: Tree) -> list[str]:
    """List the texts with one of which every path that the pattern reaches starts."""
    return sorted({each.head for each in _reach(Pattern(text, tree), tree)})


def _closure(
    pattern: Pattern, tree: Tree, *steps: Callable[[Pattern, Tree], Iterator[str]]
) -> list[Pattern]:
    found, fresh = {pattern.given: pattern}, [pattern]
    for _ in range(_MOST_HOPS):
        texts = [text for one in fresh for step in steps for text in step(one, tree)]
        fresh = [found.setdefault(text, Pattern(text, tree)) for text in texts if text not in found]
        if not fresh:
            break
    return list(found.values())


def _joined(folder: str, rest: str) -> str:
    return posixpath.join(escaped(folder), rest) or "**"


def _behind_named_link(pattern: Pattern, tree: Tree) -> Iterator[str]:
    if isinstance(pattern.given, Entry):
        folder, _, name = pattern.text.rpartition("/")
        yield from (Entry(posixpath.join(target, name)) for target in tree.targets(folder))
    elif pattern.concrete:
        yield from map(literal, filter(None, tree.targets(pattern.text)))
    elif named := _NAMED_COMPONENTS.match(pattern.text):
        rest = pattern.text[named.end() :]
        for target in tree.targets(unescaped(named[0])):
            yield (escaped(target) + rest).lstrip("/") or "**"


def _behind_covered_links(pattern: Pattern, tree: Tree) -> Iterator[str]:
    folder = pattern.folder_of_matches()
    if folder is None or pattern.text == "**":
        return
    for link in tree.links_below(folder):
        for target in tree.targets(link):
            if pattern.covers_file(link):
                yield escaped(target) or "**"
            elif tree.is_folder(target):
                yield from (_joined(target, rest) for rest in pattern.rests_below(link))


def _forms_on_ledger(raw: str, tree: Tree, prefixes: Callable[[], Mapping[str, str]]) -> list[str]:
    """List the `stored_forms`. What lies outside the project has none, and is no error."""

    def reaching_in(text: str) -> list[str]:
        roots = prefixes()
        if text.startswith("/"):
            # To a server, as in .gitignore, a leading slash is the top of the project.
            first, slash, _ = text.lstrip("/").partition("/")
            is_anchored = not slash or has_wildcard(first) or tree.exists(first)
            found = _inside(f":{text}", prefixes) if is_anchored else []
        else:
            text = posixpath.join(next(iter(roots), tree.root), text.removeprefix(":/"))
            found = _inside(text, prefixes)
        around = Pattern(posixpath.normpath(text).lstrip("/"), tree)
        return found + [
            posixpath.join(escaped(prefix), rest)
            for root, prefix in roots.items()
            for rest in around.rests_below(root.lstrip("/"))
        ]

    return stored_forms(raw, prefixes, outside=reaching_in)


def _inside(text: str, prefixes: Callable[[], Mapping[str, str]]) -> list[str]:
    try:
        return stored_forms(text, prefixes)
    except OutsideError:
        return []


class Overlap(NamedTuple):
    index: int  # type: ignore[assignment]  # hides tuple.index
    witness: str | None


class PatternSet:
    """Patterns as the server stores them, whichever client wrote them."""

    def __init__(
        self, patterns: Sequence[str], tree: Tree, *, roots: Callable[[], Sequence[str]]
    ) -> None:
        self._tree = tree
        self.not_understood: list[int] = []
        """The members that overlap everything, because they cannot be read."""
        self._by_head: dict[str, list[Member]] = {}
        self._spelled: dict[int, Pattern] = {}
        self._prefixes = cache(lambda: tree.ledger_prefixes(roots()))
        for index, raw in enumerate(patterns):
            try:
                forms = [Pattern(form, tree) for form in self.forms(raw)]
            except PatternError:
                self.not_understood.append(index)
                continue
            if len(forms) == 1:
                self._spelled[index] = forms[0]
            for member in (member for form in forms for member in _reach(form, tree)):
                self._by_head.setdefault(member.head, []).append((index, member))
        self._heads = sorted(self._by_head)
        self._head_lengths = sorted(set(map(len, self._heads)))

    def forms(self, raw: str) -> list[str]:
        """List the normalised patterns that a stored one stands for, or `PatternError`."""
        if isinstance(raw, ConcretePath):
            return [raw]
        return _forms_on_ledger(raw, self._tree, self._prefixes)

    def overlapping(self, pattern: str) -> list[Overlap]:
        """List the members in the way of one normalised or `literal` pattern, in index order.

        There is no witness where a member is not understood.
        """
        found: dict[int, str | None] = dict.fromkeys(self.not_understood)
        for asked in _reach(Pattern(pattern, self._tree), self._tree) if self._heads else ():
            for index, member in self._candidates(asked):
                if index not in found and (path := asked.shared_path(member)) is not None:
                    found[index] = path if _is_text(path) else None
        return [Overlap(index, found[index]) for index in sorted(found)]

    def covers(self, pattern: str) -> bool:
        """Tell whether every path of `pattern` is proven to lie inside the members' union."""
        return any(
            asked.lies_inside([m for _, m in self._candidates(asked) if asked.shared_path(m)])
            for asked in _spellings(Pattern(pattern, self._tree), self._tree)
        )

    def same(self, pattern: str) -> list[int]:
        """List the members that normalise to `pattern` and nothing else."""
        asked = Pattern(pattern, self._tree)
        return sorted(
            index
            for index, member in self._candidates(asked)
            if member is self._spelled.get(index) and asked.is_same(member)
        )

    def _candidates(self, asked: Pattern) -> Iterator[Member]:
        """Yield the members that can share a path: one's head must start the other's."""
        head = asked.head
        for length in self._head_lengths:
            if length >= len(head):
                break
            yield from self._by_head.get(head[:length], ())
        for position in range(bisect_left(self._heads, head), len(self._heads)):
            if not self._heads[position].startswith(head):
                break
            yield from self._by_head[self._heads[position]]


def _is_text(path: str) -> bool:
    """Tell whether a path is UTF-8, so that a receipt can show it."""
    return path.isascii() or not any("\ud800" <= character <= "\udfff" for character in path)
