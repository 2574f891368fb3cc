"""What each call, lease and message is about. The command's filters and the page's both read it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TypedDict

from agent_mail_adapter.mail.reading import names_thread

_REASONS_REMEMBERED = 10_000
_WORD_ONWARD = re.compile(r"(?<![A-Za-z0-9])(?=([A-Za-z0-9][A-Za-z0-9._-]*))")


class Subjects(TypedDict):
    agents: list[str]
    threads: list[str]
    paths: list[str]


def subjects(
    agents: Iterable[str | None],
    threads: Iterable[str] = (),
    reasons: Iterable[str] = (),
    paths: Iterable[str] = (),
) -> Subjects:
    """Agents and threads are in lower case."""
    named = (*threads, *(thread for reason in reasons for thread in _threads_in(reason)))
    return Subjects(agents=_lowered(agents), threads=_lowered(named), paths=list(paths))


def _lowered(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(name.lower() for name in names if name))


@lru_cache(_REASONS_REMEMBERED)
def _threads_in(reason: str) -> list[str]:
    """The page cannot ask `names_thread`, so every id that the reason might name is put to it."""
    candidates = [
        word[:end]
        for word in _WORD_ONWARD.findall(reason)
        for end in range(len(word.rstrip("._-")), len(word) + 1)
    ]
    return [thread for thread in candidates if names_thread(reason, thread)]
