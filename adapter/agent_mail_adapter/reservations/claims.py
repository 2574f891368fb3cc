"""Claim on edit: a file that an agent edits is reserved for it, until that agent ends.

A claim is a loan, so one that the agent then reserves in its own right is not given back.
"""

import os
from collections.abc import Sequence

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.models.request import MAX_PATHS
from agent_mail_adapter.reservations import loans, promises
from agent_mail_adapter.reservations.borrowing import BORROW, GIVE_BACK
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.storage.repository import git

REASON = "Claimed on edit"
# A name has one running agent, so one borrower will do.
_BORROWER = "claim"
_SHARE_LEFT_AT_RENEWAL = 3 / 4


def is_claim(visit: Visit, reservation: Reservation) -> bool:
    loan = loans.of(visit, reservation.id)
    return loan is not None and _BORROWER in loan.borrowers


def due(visit: Visit, names: Sequence[str], seconds: int) -> list[str]:
    """Those of these files that the caller does not hold, or holds by a claim that is getting
    old."""
    me, paths = visit.me().name, visit.paths.of_files(names)
    ledger = look(visit, lambda now: (each for path in paths for each, _ in now.overlapping(path)))
    old = visit.backend.now() + seconds * _SHARE_LEFT_AT_RENEWAL

    def is_held(path: str) -> bool:
        own = (each for each, _ in ledger.overlapping(path) if each.of(me))
        lasting = (each for each in own if each.expires > old or not is_claim(visit, each))
        return ledger.pattern_set(each for each in lasting if not ledger.beating(each)).covers(path)

    wanted = [name for name, path in zip(names, paths, strict=True) if not is_held(path)]
    return _not_ignored(visit, wanted)


def _not_ignored(visit: Visit, names: list[str]) -> list[str]:
    """Each worktree has its own logs and build output, on which agents must not wait."""
    names = [name for name in names if ".git" not in name.split("/")]
    if not names:
        return names
    asked = ("-c", "core.quotePath=false", "check-ignore", "--", *(f"./{name}" for name in names))
    try:
        listed = git(visit.repository.top, *asked, timeout=visit.call.deadline.remaining())
    except TimeoutError:
        raise
    except OSError:  # Git also fails when it ignores none of them.
        return names
    ignored = os.fsdecode(listed).split("\n")
    return [name for name in names if f"./{name}" not in ignored]


def take(visit: Visit, patterns: Sequence[str], seconds: int) -> Receipt:
    terms = {"ttl_seconds": seconds, "exclusive": True, "reason": REASON}
    fields = (
        _common(visit, visit.me().name) | terms | {"paths": patterns, "withdraw_if_beaten": True}
    )
    return execute(BORROW, fields, home=visit.call.home, deadline=visit.call.deadline)


def give_back(visit: Visit, agent: str) -> list[Receipt]:
    """Release the agent's claims, by id."""
    held = (promise.reservation for promise in promises.promised(visit, agent))
    ids = [reservation.id for reservation in held if is_claim(visit, reservation)]
    batches = ({"ids": ids[at : at + MAX_PATHS]} for at in range(0, len(ids), MAX_PATHS))
    common, call = _common(visit, agent), visit.call
    return [
        execute(GIVE_BACK, common | each, home=call.home, deadline=call.deadline)
        for each in batches
    ]


def _common(visit: Visit, agent: str) -> dict[str, object]:
    return {"project": visit.repository.top, "agent": agent, "borrower": _BORROWER}
