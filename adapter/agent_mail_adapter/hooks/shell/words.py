"""Expands the braces and globs of a shell word, as bash would, and `**/` as zsh would."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice

from agent_mail_adapter.hooks.shell.programs import MAX_NAMES, UNKNOWN, Disk

MAX_WORDS = 1_000
"""How many words one word's braces may give."""
_QUOTED_OR_BRACE = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$\{[^}]*\}|[{},]""", re.DOTALL)
# Unquoted, these characters are marked, so that they stay special once the quotes are gone.
MARK = str.maketrans("*?[", "\1\2\3")
UNMARK = str.maketrans("\1\2\3", "*?[")
_AS_GLOB = str.maketrans({"\1": "*", "\2": "?", "\3": "[", "*": "[*]", "?": "[?]", "[": "[[]"})


def expand_braces(word: str) -> Iterator[str]:
    opened: list[list[int]] = []
    for mark in _QUOTED_OR_BRACE.finditer(word):
        if mark[0] == "{":
            opened.append([mark.start()])
        elif mark[0] == "," and opened:
            opened[-1].append(mark.start())
        elif mark[0] == "}" and opened:
            cuts = [*opened.pop(), mark.start()]
            parts = [word[cuts[i] + 1 : cuts[i + 1]] for i in range(len(cuts) - 1)]
            if len(parts) == 1:
                parts = _sequence(parts[0])
            for part in parts:
                yield from expand_braces(word[: cuts[0]] + part + word[mark.end() :])
            if parts:
                return
    yield word


def _sequence(text: str) -> list[str]:
    found = re.fullmatch(r"(-?\d{1,9}|[A-Za-z])\.\.(-?\d{1,9}|[A-Za-z])(?:\.\.-?(\d{1,9}))?", text)
    if not found or found[1].isalpha() != found[2].isalpha():
        return []
    ends = found[1], found[2]
    first, last = (ord(end) if end.isalpha() else int(end) for end in ends)
    way = 1 if first <= last else -1
    width = max(map(len, ends)) if any(re.match(r"-?0\d", end) for end in ends) else 0
    numbers = range(first, last + way, way * (int(found[3] or 1) or 1))[:MAX_WORDS]
    return [chr(number) if found[1].isalpha() else str(number).zfill(width) for number in numbers]


def _folders_from(disk: Disk, start: str) -> Iterator[str]:
    """List a folder and all below it, without hidden and linked ones."""
    if (top := disk.path(start or ".")) != UNKNOWN:
        for folder, inner, _ in os.walk(top):
            inner[:] = [name for name in inner if not name.startswith(".")]
            yield start if folder == top else f"{start}{os.path.relpath(folder, top)}/"


def expand_glob(disk: Disk, marked: str) -> list[str]:
    plain = marked.translate(UNMARK)
    if plain == marked or UNKNOWN in marked:
        return [plain]
    found, left = [""], MAX_NAMES
    parts = marked.split("/")
    for number, part in enumerate(parts, 1):
        if part == "\1\1" and number < len(parts):
            below = (folder for start in found for folder in _folders_from(disk, start))
            found = list(dict.fromkeys(islice(below, MAX_NAMES)))
            continue
        if part == part.translate(UNMARK):
            found = [f"{start}{part}/" for start in found]
            continue
        pattern, matches = part.replace("\3^", "\3!").translate(_AS_GLOB), []
        for start in found:
            with suppress(OSError, ValueError), os.scandir(disk.path(start or ".")) as entries:
                for entry in islice(entries, left):
                    left -= 1
                    is_hidden = entry.name.startswith(".") and not part.startswith(".")
                    if not is_hidden and fnmatchcase(entry.name, pattern):
                        matches.append(f"{start}{entry.name}/")
        found = matches
    exists = disk.is_folder if plain.endswith("/") else disk.exists
    names = sorted(name[:-1] for name in found if name and exists(name[:-1]))
    return names or [plain if left else UNKNOWN]
