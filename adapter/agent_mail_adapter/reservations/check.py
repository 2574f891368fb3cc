"""Checking paths against the ledger, without taking anything."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Outcome, Verdict, invalid, ok
from agent_mail_adapter.models.request import MAX_PATHS, Flag, Option, Pattern, Request
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.reservations import handover, promises
from agent_mail_adapter.reservations.idle_sweep import (
    idle_limit_is_unread,
    idle_sweep_at,
    keep_active,
)
from agent_mail_adapter.reservations.ledger import Clash, Ledger, conflict
from agent_mail_adapter.reservations.listings import look

Requirement = Literal["held", "unclaimed"]


class CheckRequest(Request):
    needs_a_name: ClassVar[bool] = True

    paths: Annotated[tuple[Pattern, ...], Option(metavar="PATH", positional=True)] = Field(
        (), max_length=MAX_PATHS, description="Git pathspecs, relative to the project."
    )
    require: Requirement | None = Field(
        None,
        description="held (the default): wholly inside your reservations. "
        "unclaimed (the default when staged): no other agent holds it exclusively.",
    )
    staged: Flag = Field(False, description="Check the files staged in git, in place of paths.")
    stop_if_behind: Flag = Field(
        False, description="Refuse if your worktree lacks an earlier holder's work."
    )

    @model_validator(mode="after")
    def _paths_or_staged(self) -> Self:
        if bool(self.paths) == self.staged:
            raise ValueError("give either paths or staged")
        return self


def check(visit: Visit, request: CheckRequest) -> Verdict:
    require = request.require or ("unclaimed" if request.staged else "held")
    if require == "held" and request.agent is None:
        raise invalid("agent", "is required to check what it holds")
    paths = visit.paths.of_files(_staged_files(visit)) if request.staged else visit.paths.asked
    verdict = _judge(visit, paths, require)
    if request.stop_if_behind and verdict.outcome is Outcome.OK:
        handover.stop_if_behind(visit, paths)
        return verdict
    if verdict.outcome is Outcome.CONFLICT:
        return verdict
    return handover.told(visit, handover.find(visit, paths), verdict)


def check_files(
    visit: Visit, files: Sequence[str], require: Requirement, removed: Collection[str] = ()
) -> Verdict:
    """Check concrete files, named relative to the repository. No character in them is special."""
    return _judge(visit, visit.paths.of_files(files, removed), require)


def _staged_files(visit: Visit) -> list[str]:
    if visit.repository.common_dir is None:
        raise invalid("staged", "needs a git repository")
    from agent_mail_adapter.project.git_changes import Changes

    return sorted(Changes(visit.repository.top, visit.call.deadline).staged())


def _judge(visit: Visit, paths: Sequence[str], require: Requirement) -> Verdict:
    if require == "held" or visit.roster().agent(visit.call.agent or ""):
        name = visit.me().name
        keep_active(visit, holding=idle_limit_is_unread(visit) and bool(promises.of(visit, name)))
    me = visit.call.agent

    def deciding(ledger: Ledger) -> list[Reservation]:
        found = (reservation for path in paths for reservation, _ in ledger.overlapping(path))
        reservations = [each for each in found if each.of(me) or each.exclusive]
        return (
            reservations
            if require == "held" or any(not each.of(me) for each in reservations)
            else []
        )

    ledger = look(visit, deciding)
    counts = cache(lambda reservation: not ledger.beating(reservation))
    clashes: list[Clash] = []
    not_held: list[str] = []
    holding: dict[int, Reservation] = {}
    for path in paths:
        clashes += [Clash(path, *rival) for rival in ledger.in_the_way(path, me, exclusive=False)]
        if require == "held":
            overlaps = ledger.overlapping(path)
            own = [
                reservation
                for reservation, _ in overlaps
                if reservation.of(me) and counts(reservation)
            ]
            if not ledger.pattern_set(own).covers(path):
                not_held.append(path)
            holding |= {each.id: each for each, witness in overlaps if witness and each in own}

    if clashes:
        advice = "do not edit it, but ask the holder, wait, or take other work"
        return conflict(visit, "overlap", clashes, advice)
    if not_held:
        beaten = any(
            reservation.of(me) and not counts(reservation)
            for path in not_held
            for reservation, _ in ledger.overlapping(path)
        )
        advice = (
            "its reservation lost a race, so release that and reserve again"
            if beaten
            else "nobody else is in the way, so reserve it before editing"
        )
        summary = f"{me} does not hold {listed(not_held)}; {advice}."
        return Verdict(Outcome.NOT_HELD, "beaten" if beaten else "not_reserved", summary)
    subject = listed(paths) if 0 < len(paths) <= 3 else counted(len(paths), "path")
    if require == "unclaimed":
        return ok(f"No other agent holds {subject} exclusively.")
    held = list(holding.values())
    handover.note(visit, (each.path for each in held))  # It may have reserved them elsewhere.
    return ok(
        f"{me} holds {subject}.",
        reservations=receipt_parts.reservations(visit, held),
        idle_sweep_at=idle_sweep_at(visit, held),
    )
