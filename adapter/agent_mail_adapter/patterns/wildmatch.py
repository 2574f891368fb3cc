"""Git's wildcard syntax, compiled to chains. Like git, it reads a name as UTF-8 bytes."""

from agent_mail_adapter.patterns.automaton import ANY, SLASH, Chain, State, byte_range

_STAR, _QUESTION, _OPEN, _ESCAPE, _DASH = b"*?[\\-"
_UPPER = byte_range(*b"AZ")
_LOWER = byte_range(*b"az")
# Each value lists the two ends of each of its ranges.
_NAMED_CLASSES = {
    b"alnum": b"09AZaz",
    b"alpha": b"AZaz",
    b"blank": b"\t\t  ",
    b"cntrl": b"\x01\x1f\x7f\x7f",
    b"digit": b"09",
    b"graph": b"!~",
    b"lower": b"az",
    b"print": b" ~",
    b"punct": b"!/:@[`{~",
    b"space": b"\t\n\r\r  ",
    b"upper": b"AZ",
    b"xdigit": b"09AFaf",
}


class PatternError(ValueError):
    """A pattern cannot be used; the message names the cause."""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def name_chain(name: str, *, ignore_case: bool, folder: bool) -> Chain:
    """Compile the file `name`, or everything inside the folder `name`."""
    spelled = encode(name + "/" if folder else name)
    states = [State(0, _either_case(1 << byte) if ignore_case else 1 << byte) for byte in spelled]
    return [*states, State(ANY if folder else 0, 0)]


def wildcard_chains(text: str, *, ignore_case: bool) -> list[Chain]:
    """Compile the pattern as a plain pathspec, and as a `:(glob)` one where that lists more."""
    pattern = encode(text)
    chains = [_chain(pattern, ignore_case, glob=False)]
    if b"**/" in pattern:
        chains.append(_chain(pattern, ignore_case, glob=True))
    return chains


def _chain(pattern: bytes, ignore_case: bool, *, glob: bool) -> Chain:
    wild = ANY & ~SLASH if glob else ANY
    states = []
    stay, whole_folders = 0, False
    at = 0
    while at < len(pattern):
        byte = pattern[at]
        if byte == _STAR:
            if glob and pattern.startswith(b"**", at):
                # Normalising lets `**` through only as a whole component.
                stay, whole_folders = ANY, pattern.startswith(b"**/", at)
                at += 3
            else:
                stay, whole_folders = stay | wild, False
                at += 1
            continue
        if byte == _QUESTION:
            advance, at = wild, at + 1
        elif byte == _OPEN:
            negated = pattern.startswith((b"!", b"^"), at + 1)
            members, at = _bracket_members(pattern, at + 1 + negated)
            members = _either_case(members) if ignore_case else members
            advance = wild & (~members if negated else members)
        else:
            byte, at = _unescaped(pattern, at)
            advance = _either_case(1 << byte) if ignore_case else 1 << byte
        states.append(State(stay, advance, whole_folders))
        stay, whole_folders = 0, False
    return [*states, State(stay, 0)]


def _unescaped(pattern: bytes, at: int) -> tuple[int, int]:
    at += pattern[at] == _ESCAPE
    if at == len(pattern):
        raise PatternError("it ends with a backslash")
    return pattern[at], at + 1


def _bracket_members(pattern: bytes, first: int) -> tuple[int, int]:
    """Give the bytes listed from `first` on, and the position after the closing bracket."""
    members = range_start = 0
    at = first
    while (close := pattern.find(b"]", max(at, first + 1))) != at:
        if close < 0:
            raise PatternError("a '[' is never closed; write '\\[' for the character itself")
        if pattern[at] == _DASH and range_start and at + 1 != close:
            range_end, at = _unescaped(pattern, at + 1)
            members |= byte_range(range_start, range_end)
            range_start = 0
        elif pattern.startswith(b"[:", at) and pattern.endswith(b":", at + 2, close):
            ends = _NAMED_CLASSES.get(pattern[at + 2 : close - 1])
            if ends is None:
                raise PatternError("it names a character class that git does not know")
            members |= sum(map(byte_range, ends[::2], ends[1::2]))
            range_start, at = 0, close + 1
        else:
            range_start, at = _unescaped(pattern, at)
            members |= 1 << range_start
    return members, at + 1


def _either_case(members: int) -> int:
    return members | (members & _UPPER) << 32 | (members & _LOWER) >> 32
