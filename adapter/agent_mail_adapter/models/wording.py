"""Small pieces of the sentences in receipts."""

import json
import re
from collections.abc import Iterable

_LONGEST_QUOTE = 512


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], most: int = 5) -> str:
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def line_ranges(ranges: Iterable[tuple[int, int]]) -> str:
    return listed(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def printable(text: str) -> str:
    """Drop what could move a terminal's cursor or reorder its text; keep newlines and tabs."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "", text)


def encodable(path: str) -> str:
    """Escape the bytes of a file's name that are not valid Unicode, as a receipt must be."""
    return path.encode(errors="backslashreplace").decode()


def quoted(text: str) -> str:
    """Quote a text on one line, so that it cannot pass for the adapter's own words."""
    return json.dumps(" ".join(printable(text).split())[:_LONGEST_QUOTE], ensure_ascii=False)
