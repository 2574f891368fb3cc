"""Reading a pattern that any client may have stored."""

import posixpath
from collections.abc import Callable, Mapping

from .errors import OutsideError
from .escapes import escaped
from .pattern import Pattern
from .spelling import has_wildcard, stored_forms
from .tree import Tree


def forms_on_ledger(raw: str, tree: Tree, prefixes: Callable[[], Mapping[str, str]]) -> list[str]:
    """As `stored_forms`, but what lies outside the project has no form, and is no error."""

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
