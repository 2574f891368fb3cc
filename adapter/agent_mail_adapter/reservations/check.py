"""Checking paths against the ledger, without taking anything."""

from collections.abc import Collection, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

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


class Checked(NamedTuple):
    """What a check found."""

    paths: Sequence[str]
    require: Requirement
    clashes: list[Clash]
    """The other agents' reservations that are in the way."""
    not_held: list[str]
    lost_a_race: bool
    """Whether a path is not held because its reservation was beaten."""
    held: list[Reservation]

    @property
    def passes(self) -> bool:
        return not (self.clashes or self.not_held)

    def verdict(self, visit: Visit) -> Verdict:
        me, paths = visit.call.agent, self.paths
        if self.clashes:
            advice = "do not edit it, but ask the holder, wait, or take other work"
            return conflict(visit, "overlap", self.clashes, advice)
        if self.not_held:
            advice = (
                "its reservation lost a race, so release that and reserve again"
                if self.lost_a_race
                else "nobody else is in the way, so reserve it before editing"
            )
            summary = f"{me} does not hold {listed(self.not_held)}; {advice}."
            return Verdict(
                Outcome.NOT_HELD, "beaten" if self.lost_a_race else "not_reserved", summary
            )
        subject = listed(paths) if 0 < len(paths) <= 3 else counted(len(paths), "path")
        if self.require == "unclaimed":
            return ok(f"No other agent holds {subject} exclusively.")
        return ok(
            f"{me} holds {subject}.",
            reservations=receipt_parts.reservations(visit, self.held),
            idle_sweep_at=idle_sweep_at(visit, self.held),
        )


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
    verdict = check_paths(visit, paths, require).verdict(visit)
    if request.stop_if_behind and verdict.outcome is Outcome.OK:
        handover.stop_if_behind(visit, paths)
        return verdict
    if verdict.outcome is Outcome.CONFLICT:
        return verdict
    return handover.told(visit, handover.find(visit, paths), verdict)


def check_files(
    visit: Visit, files: Sequence[str], require: Requirement, removed: Collection[str] = ()
) -> Checked:
    """Check concrete files, named relative to the repository. No character in them is special."""
    return check_paths(visit, visit.paths.of_files(files, removed), require)


def _staged_files(visit: Visit) -> list[str]:
    if visit.repository.common_dir is None:
        raise invalid("staged", "needs a git repository")
    from agent_mail_adapter.project.git_changes import Changes

    return sorted(Changes(visit.repository.top, visit.call.deadline).staged())


def check_paths(visit: Visit, paths: Sequence[str], require: Requirement) -> Checked:
    """Check paths that are spelled as on the ledger."""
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
    clashes = [clash for path in paths for clash in ledger.in_the_way(path, me, exclusive=False)]
    wanted = paths if require == "held" else ()
    not_held = [path for path in wanted if not ledger.holds(me, path)]
    own = (each for path in not_held for each, _ in ledger.overlapping(path) if each.of(me))
    witnessed = (each for path in wanted for each, witness in ledger.overlapping(path) if witness)
    held = [each for each in dict.fromkeys(witnessed) if each.of(me) and not ledger.beating(each)]
    checked = Checked(paths, require, clashes, not_held, any(map(ledger.beating, own)), held)
    if wanted and checked.passes:
        handover.note(visit, (each.path for each in held))  # It may have reserved them elsewhere.
    return checked
