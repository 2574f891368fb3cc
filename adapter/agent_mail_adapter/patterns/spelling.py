"""Turns a pattern as it was typed into the forms that are stored and compared."""

import ntpath
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from agent_mail_adapter.patterns import windows
from agent_mail_adapter.patterns.escapes import MAX_BRACKETED, brackets_as_name, is_special
from agent_mail_adapter.patterns.server_rules import check_servers_can_read, has_backward_range
from agent_mail_adapter.patterns.wildmatch import PatternError

_MARKS = re.compile(r"\\.|[{},]")
MAX_LENGTH = 512
MAX_EXPANSIONS = 200

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufeff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# No name on Windows needs any other escape, so `src\*.py` there means a folder.
_WINDOWS_SEPARATOR = re.compile(r"\\(?![\[\]{},#!])")
# Most patterns need no work: ASCII components that are `**` or have only single stars.
_ORDINARY_COMPONENT = r"(?:\*\*|(?!\.\.?(?:/|\Z))(?:[\w.@+()-]++|\*(?!\*))++)"
_ORDINARY = re.compile(rf"{_ORDINARY_COMPONENT}(?:/{_ORDINARY_COMPONENT})*+", re.ASCII)


class OutsideError(PatternError):
    def __init__(self) -> None:
        super().__init__("it is outside the project")


def expand_braces(text: str, limit: int) -> list[str]:
    """List every alternative in order. No list longer than `limit` is ever built."""
    finished: list[str] = []  # the innermost open group's alternatives before its last comma
    current = [""]
    enclosing: list[tuple[list[str], list[str]]] = []
    start = 0
    for position in _group_marks(text):
        current = [stem + text[start:position] for stem in current]
        start = position + 1
        if text[position] == "{":
            enclosing.append((finished, current))
            finished, current = [], [""]
            continue
        finished += current
        if len(finished) * len(enclosing[-1][1]) > limit:
            raise PatternError(f"its braces expand to more than {limit} patterns")
        if text[position] == ",":
            current = [""]
        else:
            alternatives = finished
            finished, stems = enclosing.pop()
            current = [stem + ending for stem in stems for ending in alternatives]
    return [stem + text[start:] for stem in current]


def _group_marks(text: str) -> list[int]:
    """List the positions of the braces and commas that form groups."""
    marks: list[int] = []
    unclosed: list[list[int]] = []
    for mark in _MARKS.finditer(text):
        if mark[0] == "{":
            unclosed.append([mark.start()])
        elif unclosed and mark[0] == ",":
            unclosed[-1].append(mark.start())
        elif unclosed and mark[0] == "}":
            group = unclosed.pop()
            if len(group) > 1:
                marks += [*group, mark.start()]
    return sorted(marks)


def normalise(
    raw: str, *, roots: Callable[[], Sequence[str]], limit: int = MAX_EXPANSIONS
) -> list[str]:
    """List the distinct stored forms of `raw`, relative to the repository.

    `roots` gives the real paths of the project and its worktrees. It is called only for an
    absolute pattern.
    """
    try:
        return stored_forms(raw, lambda: dict.fromkeys(roots(), ""), limit)
    except PatternError as error:
        shown = raw if len(raw) <= 80 else raw[:77] + "..."
        raise PatternError(f"Pattern {shown!r} cannot be used: {error}.") from None


def stored_forms(
    raw: str,
    prefixes: Callable[[], Mapping[str, str]],
    limit: int = MAX_EXPANSIONS,
    *,
    outside: Callable[[str], list[str]] | None = None,
) -> list[str]:
    """Do as `normalise` does, where `prefixes` maps each root to what replaces it.

    `outside` gives the forms of an alternative that leaves the project, in place of an error.
    """
    if len(raw) < 256 and _ORDINARY.fullmatch(raw):
        return [raw]
    _check_length(raw)
    if _CONTROL.search(raw):
        raise PatternError("it contains a control character")
    if _SURROGATE.search(raw):
        raise PatternError("it is not valid UTF-8")
    if windows.IS_HOST and windows.is_absolute(raw):
        raw = windows.with_slashes(raw)  # Or a separator would escape the brace after it.
    alternatives = expand_braces(raw, limit)
    roots = prefixes() if any(map(_is_absolute, alternatives)) else {}
    forms: list[str] = []
    for text in alternatives:
        try:
            forms.append(_stored_form(text, roots))
        except OutsideError:
            if outside is None:
                raise
            forms += outside(text)
    return list(dict.fromkeys(forms))


def has_wildcard(text: str) -> bool:
    """Tell whether `text` can never be read as a literal name."""
    return "*" in text or "?" in text


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _is_absolute(text: str) -> bool:
    return text.startswith("/") or windows.is_absolute(text)


def _check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise PatternError(f"it is longer than {MAX_LENGTH} characters")


def _stored_form(text: str, roots: Mapping[str, str]) -> str:
    if not text.strip():
        raise PatternError("it is empty")
    names_folder = text.endswith(("/", "/.", "/.."))
    if text.startswith(":/"):
        text = text[2:].lstrip("/")
    elif _is_absolute(text):
        text = _inside_project(text, roots)
    text = nfc(posixpath.normpath(text))
    if text == ".":
        return "**"
    if text.partition("/")[0] == "..":
        raise OutsideError
    if text.startswith(":"):
        raise PatternError("pathspec magic other than ':/' is not supported")
    if windows.is_absolute(text) or (windows.IS_HOST and ntpath.splitdrive(text)[0]):
        raise PatternError("it names a drive, and is not a whole absolute path")
    if names_folder and not has_wildcard(text):
        text += "/"
    elif names_folder and not f"/{text}".endswith("/**"):
        text += "/**"  # git lists nothing for `src/*/`
    if "[" in text:
        text = _with_readable_brackets(text)
    _check_length(text)
    check_servers_can_read(text)
    if re.search(r"\\[^\W_]", text.replace("\\\\", "")) or (
        windows.IS_HOST and _WINDOWS_SEPARATOR.search(text)
    ):
        raise PatternError("a backslash only escapes punctuation; separate folders with '/'")
    return text


def _with_readable_brackets(text: str) -> str:
    """Escape brackets that make no valid class: they are a name, and a server must be told so."""
    parts = [
        brackets_as_name(part) if has_backward_range(part) else part for part in text.split("/")
    ]
    if sum(is_special("[", part) for part in parts) > MAX_BRACKETED:
        raise PatternError(
            f"more than {MAX_BRACKETED} of its components have brackets; "
            "write '\\[' and '\\]' for those that are part of a name"
        )
    return "/".join(parts)


def _inside_project(absolute: str, roots: Mapping[str, str]) -> str:
    if windows.IS_HOST:
        drive, rest = ntpath.splitdrive(windows.plain(absolute))
        if not drive:
            raise OutsideError
    elif windows.is_absolute(absolute):
        raise PatternError("it is a Windows path, which is outside the project on this system")
    else:
        drive, rest = "", absolute
    resolved, rest = f"{drive}/", posixpath.normpath("/" + rest.lstrip("/"))[1:]
    found = below_root(resolved + rest, roots)
    # Links are followed only until the project is reached: git does not follow those inside it.
    while found is None and rest and os.path.isdir(resolved):
        component, _, rest = rest.partition("/")
        resolved = _slashed(os.path.realpath(os.path.join(resolved, component)))
        if below_root(resolved, roots) is not None:
            found = below_root(f"{resolved}/{rest}", roots)
    if found is None:
        raise OutsideError
    return found


def _slashed(real: str) -> str:
    return windows.plain(real.replace("\\", "/")) if windows.IS_HOST else real


def below_root(absolute: str, roots: Mapping[str, str]) -> str | None:
    for root in sorted(roots, key=len, reverse=True):
        folder = re.escape(nfc(_slashed(root)).rstrip("/"))
        flags = re.IGNORECASE if windows.IS_HOST else re.NOFLAG
        if below := re.match(f"{folder}/+(.*)", nfc(absolute) + "/", flags):
            return posixpath.join(roots[root], below[1])
    return None
