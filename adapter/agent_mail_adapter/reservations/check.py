"""Checks paths against the reservations and claims, without taking anything."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.outcome import Outcome, Verdict, invalid, ok
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.project import sessions
from agent_mail_adapter.reservations import handover, tracked
from agent_mail_adapter.reservations.claim_rows import CurrentClaims
from agent_mail_adapter.reservations.idle_sweep import (
    idle_limit_is_unread,
    idle_sweep_at,
    keep_active,
)
from agent_mail_adapter.reservations.ledger import Clash, Ledger, conflict, next_steps
from agent_mail_adapter.reservations.listings import look, recall_with_roster
from agent_mail_adapter.reservations.shown_claims import note_other_hosts

Requirement = Literal["held", "unclaimed"]


class Checked(NamedTuple):
    """What a check found."""

    paths: Sequence[str]
    require: Requirement
    clashes: list[Clash]
    """The other agents' reservations, and their claims in this checkout, that are in the way."""
    not_held: list[str]
    lost_a_race: bool
    """Whether a path is not held because its reservation was beaten."""
    held: list[Reservation]

    @property
    def passes(self) -> bool:
        return not (self.clashes or self.not_held)

    def verdict(self, context: ServerContext) -> Verdict:
        """Word the finding, with what the caller can do about it."""
        me, paths = context.call.agent, self.paths
        if self.clashes:
            advice = f"do not edit it, but {next_steps(context, self.clashes)}"
            return conflict(context, "overlap", self.clashes, advice)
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
            reservations=receipt_parts.reservations(context, self.held),
            idle_sweep_at=idle_sweep_at(context, self.held),
        )


def check_files(
    context: ServerContext,
    files: Sequence[str],
    require: Requirement,
    removed: Collection[str] = (),
) -> Checked:
    """Check concrete files, named relative to the repository. No character in them is special."""
    return check_paths(context, context.paths.of_files(files, removed), require, files)


def staged_files(context: ServerContext) -> list[str]:
    if context.repository.common_dir is None:
        raise invalid("staged", "needs a git repository")
    from agent_mail_adapter.project.git_changes import Changes

    return sorted(Changes(context.repository.top, context.call.deadline).staged())


def check_paths(
    context: ServerContext,
    paths: Sequence[str],
    require: Requirement,
    files: Sequence[str] | None = None,
) -> Checked:
    """Check paths that are spelled as on the ledger. Given `files`, only their claims count."""
    me = context.call.agent

    def deciding(ledger: Ledger) -> list[Reservation]:
        rivals = [c.reservation for path in paths for c in ledger.rivals(path, me, exclusive=False)]
        own = (each for each in ledger.touching(*paths) if each.of(me))
        return [*rivals, *own] if rivals or require == "held" else []

    # Files are checked before every edit, so there one request less is worth having.
    ledger = recall_with_roster(context, deciding) if files and require == "unclaimed" else None
    if require == "held" or context.roster().agent(me or ""):
        me = context.me().name
        keep_active(
            context, holding=idle_limit_is_unread(context) and bool(tracked.of(context, me))
        )
    note_other_hosts(context)
    ledger = ledger or look(context, deciding)
    clashes = [
        clash
        for path in paths
        for clash in ledger.in_the_way(path, me, exclusive=False)
        if not sessions.has_made(context, me, clash.reservation.agent, clash.reservation.id)
    ]
    clashes += CurrentClaims(context, context.repository.top, files).in_the_way(ledger, paths, me)
    wanted = paths if require == "held" else ()
    not_held = [path for path in wanted if not ledger.holds(me, path)]
    own = (each for each in ledger.touching(*not_held) if each.of(me))
    witnessed = (each for path in wanted for each, witness in ledger.overlapping(path) if witness)
    held = [each for each in dict.fromkeys(witnessed) if each.of(me) and not ledger.beating(each)]
    checked = Checked(paths, require, clashes, not_held, any(map(ledger.beating, own)), held)
    if wanted and checked.passes:
        handover.note(context, (each.path for each in held))  # It may have reserved them elsewhere.
    return checked
