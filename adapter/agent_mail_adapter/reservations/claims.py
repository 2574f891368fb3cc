"""Claim on edit: a file that an agent edits is reserved for it, until that agent ends.

A claim is borrowed, so one that the agent then reserves in its own right is not given back. Each
run of a session borrows for itself, so the end of one takes nothing from the next of its name.
"""

import os
from collections.abc import Sequence

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.reservations import borrowers, tracked
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.state.repository import Repository, git

REASON = "Claimed on edit"
_BORROWER = "claim-"
_SHARE_LEFT_AT_RENEWAL = 3 / 4


def _runs(visit: Visit, reservation: Reservation) -> set[str]:
    """Those that have claimed it."""
    names = borrowers.of(visit, reservation)
    return {each.removeprefix(_BORROWER) for each in names if each.startswith(_BORROWER)}


def borrower_of(run: str) -> str:
    return _BORROWER + run


def is_claim(visit: Visit, reservation: Reservation) -> bool:
    return bool(_runs(visit, reservation))


def due(visit: Visit, names: Sequence[str], seconds: int, run: str) -> list[str]:
    """Those of these files that the caller does not hold, or holds by a claim that is getting
    old or is an earlier run's."""
    me, paths = visit.me().name, visit.paths.of_files(names)
    ledger = look(visit, lambda now: now.touching(*paths))
    old = visit.backend.now() + seconds * _SHARE_LEFT_AT_RENEWAL

    def lasts(reservation: Reservation) -> bool:
        runs = _runs(visit, reservation)
        return not runs or (run in runs and reservation.expires > old)

    wanted = [
        name for name, path in zip(names, paths, strict=True) if not ledger.holds(me, path, lasts)
    ]
    return _not_ignored(visit, wanted)


def _not_ignored(visit: Visit, names: list[str]) -> list[str]:
    """Each worktree has its own logs and build output, on which agents must not wait."""
    paths = {os.path.join(visit.repository.top, n): n for n in names if ".git" not in n.split("/")}
    by_checkout: dict[str, list[str]] = {}
    for path in paths:  # Only a submodule knows what it ignores.
        by_checkout.setdefault(Repository(os.path.dirname(path)).top, []).append(path)
    ignored = {path for top, own in by_checkout.items() for path in _ignored(visit, top, own)}
    return [name for path, name in paths.items() if path not in ignored]


def _ignored(visit: Visit, top: str, paths: list[str]) -> list[str]:
    given, timeout = os.fsencode("\0".join(paths)), visit.call.deadline.remaining()
    try:
        listed = git(top, "check-ignore", "--stdin", "-z", timeout=timeout, given=given)
    except TimeoutError:
        raise
    except OSError:  # Git also fails when it ignores none of them.
        return []
    return os.fsdecode(listed).split("\0")


def by_run(visit: Visit, agent: str) -> dict[str, list[int]]:
    """The ids of the agent's claims, for each run that made some."""
    claimed: dict[str, list[int]] = {}
    for each in tracked.held(visit, agent):
        for run in _runs(visit, each.reservation):
            claimed.setdefault(run, []).append(each.reservation.id)
    return claimed
