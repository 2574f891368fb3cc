"""Claim on edit: a file that an agent edits is reserved for it, until that agent ends.

A claim is a loan, so one that the agent then reserves in its own right is not given back. Each run
of a session borrows for itself, so the end of one takes nothing from the next with the same name.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.receipt import Conflict, Receipt
from agent_mail_adapter.models.request import MAX_PATHS
from agent_mail_adapter.project import sessions
from agent_mail_adapter.reservations import promises
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.reservations.loan_steps import GIVE_BACK
from agent_mail_adapter.state.repository import Repository, git

REASON = "Claimed on edit"
_BORROWER = "claim-"
_SHARE_LEFT_AT_RENEWAL = 3 / 4


def _runs(visit: Visit, reservation: Reservation) -> set[str]:
    """Those that have claimed it."""
    promise = promises.one(visit, reservation.agent, reservation.id)
    borrowers = promise.borrowers if promise else ()
    return {each.removeprefix(_BORROWER) for each in borrowers if each.startswith(_BORROWER)}


def is_claim(visit: Visit, reservation: Reservation) -> bool:
    return bool(_runs(visit, reservation))


def due(visit: Visit, names: Sequence[str], seconds: int, run: str) -> list[str]:
    """Those of these files that the caller does not hold, or holds by a claim that is getting
    old or is an earlier run's."""
    me, paths = visit.me().name, visit.paths.of_files(names)
    ledger = look(visit, lambda now: (each for path in paths for each, _ in now.overlapping(path)))
    old = visit.backend.now() + seconds * _SHARE_LEFT_AT_RENEWAL

    def lasts(reservation: Reservation) -> bool:
        runs = _runs(visit, reservation)
        return not runs or (run in runs and reservation.expires > old)

    def is_held(path: str) -> bool:
        own = (each for each, _ in ledger.overlapping(path) if each.of(me))
        lasting = filter(lasts, own)
        return ledger.pattern_set(each for each in lasting if not ledger.beating(each)).covers(path)

    wanted = [name for name, path in zip(names, paths, strict=True) if not is_held(path)]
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


def give_back(visit: Visit, agent: str, spared_run: str | None) -> None:
    """Release the agent's claims, by id."""
    claimed: dict[str, list[int]] = {}
    for promise in promises.promised(visit, agent):
        for run in _runs(visit, promise.reservation) - {spared_run}:
            claimed.setdefault(run, []).append(promise.reservation.id)
    for run, ids in claimed.items():
        for at in range(0, len(ids), MAX_PATHS):
            as_borrower(visit, GIVE_BACK, agent, run, {"ids": ids[at : at + MAX_PATHS]})


def free_the_dead(visit: Visit, conflict: Verdict) -> bool:
    """A client that was killed has ended too, though no hook said so. Not for use in a turn."""
    conflicts = map(Conflict.model_validate, conflict.fields.get("conflicts") or ())
    holders = dict.fromkeys(each.reservation.agent for each in conflicts)
    known = (name for name in holders if sessions.named(visit, name))
    dead = [name for name in known if not sessions.running_as(visit, name)]
    for name in dead:
        give_back(visit, name, None)
    return bool(dead)


def as_borrower(
    visit: Visit, operation: Operation[Any], agent: str, run: str, fields: Mapping[str, object]
) -> Receipt:
    who = {"project": visit.repository.top, "agent": agent, "borrower": _BORROWER + run}
    return execute(operation, {**who, **fields}, home=visit.call.home, deadline=visit.call.deadline)
