"""Deadlines, and times as receipts show them."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

DAY = 86_400
DEFAULT_TIMEOUT = 30.0


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    def remaining(self) -> float:
        return max(0.0, self._end - time.monotonic())


Instant = Sequence[float]
"""A time that other processes can compare. It is on two clocks, because one can be set back and
the other starts again at boot."""


def instant() -> Instant:
    return time.time(), time.monotonic()


def happened_since(event: Instant, start: Instant) -> bool:
    return all(a < b <= c for a, b, c in zip(start, event, instant(), strict=True))


def moment(epoch: float) -> datetime:
    return datetime.fromtimestamp(epoch, UTC)


def spoken_time(epoch: float) -> str:
    return moment(epoch).strftime("%Y-%m-%d %H:%M:%S UTC")


def with_local_times(words: str) -> str:
    """Give each `spoken_time` in a sentence in this host's zone."""

    def local(found: re.Match[str]) -> str:
        with suppress(ValueError, OverflowError, OSError):  # A path may only look like a time.
            return f"{datetime.fromisoformat(f'{found[1]}Z').astimezone():%Y-%m-%d %H:%M:%S %Z}"
        return found[0]

    return re.sub(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC", local, words)


def spoken_span(seconds: float) -> str:
    hours, rest = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return " ".join([f"{amount}{unit}" for amount, unit in parts if amount][:2]) or "0s"
