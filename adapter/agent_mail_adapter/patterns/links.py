"""Follows symbolic links: a link and its target are one file, so a pattern covers both."""

import posixpath
import re
from collections.abc import Callable, Iterator

from agent_mail_adapter.patterns.escapes import escaped, unescaped
from agent_mail_adapter.patterns.pattern import Entry, Pattern, literal
from agent_mail_adapter.patterns.tree import Tree

# Links that lead into each other would give ever longer names.
_MOST_HOPS = 8
_NAMED_COMPONENTS = re.compile(r"(?:[^*?\\]|\\.)+(?<!/)(?=/|\Z)", re.DOTALL)


def spellings(pattern: Pattern, tree: Tree) -> list[Pattern]:
    """List the pattern, and the same paths without the links that it names."""
    return _closure(pattern, tree, _behind_named_link)


def reach(pattern: Pattern, tree: Tree) -> list[Pattern]:
    """List its `spellings`, and where the links lead that its wildcards or folder take in."""
    return _closure(pattern, tree, _behind_named_link, _behind_covered_links)


def starts_of(text: str, tree: Tree) -> list[str]:
    """List the texts with one of which every path that the pattern reaches starts."""
    return sorted({each.head for each in reach(Pattern(text, tree), tree)})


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
