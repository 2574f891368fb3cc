"""Judging an edit of a session, by a tool or by its shell, and claiming the files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from agent_mail_adapter.engine.operation import OnSite, Operation
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.hooks import news
from agent_mail_adapter.hooks.events import Edit, edits_in
from agent_mail_adapter.hooks.firing import Firing
from agent_mail_adapter.hooks.judge import Files, JournaledEdit, files_of, judge, pattern_for
from agent_mail_adapter.hooks.reasons import reason_for
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.receipt import Conflict
from agent_mail_adapter.models.request import MAX_PATHS, Request
from agent_mail_adapter.models.wording import listed, quoted
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.clients.records import DEFAULT_SECONDS
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.reservations import claims
from agent_mail_adapter.reservations.check import check_files
from agent_mail_adapter.reservations.ledger import Clash
from agent_mail_adapter.reservations.operations import claim, free_the_dead
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.repository import git
from agent_mail_adapter.state.setups import Setup


def denial_reason(firing: Firing) -> str | None:
    try:
        edits, committed = _edits(firing)
    except Verdict as unreadable:
        is_here = setups.around(firing.chosen, firing.folder)
        return reason_for(record("hook", unreadable, home=firing.home), []) if is_here else None
    if reason := _reason(firing, edits):
        return reason
    reason = _reason(firing, committed)
    return reason and f"The git guard stops this commit; commit only your own files. {reason}"


def _reason(firing: Firing, edits: Sequence[Edit]) -> str | None:
    places: dict[str, tuple[Setup, str]] = {}
    for edit in edits:
        for path in (edit.path, os.path.realpath(edit.path)):
            if found := setups.around(firing.chosen, os.path.dirname(path)):
                places.setdefault(found[0].repository, found)
    firing.report(guards=bool(places))
    reasons = (_Judgement(firing, *place, edits).reason() for place in places.values())
    return next(filter(None, reasons), None)


def _edits(firing: Firing) -> tuple[list[Edit], list[Edit]]:
    """Those that the tool makes, and those that it commits past the git guard."""
    if firing.event.get("tool_name") != firing.client.shell_tool:
        return edits_in(firing.event, firing.client_name), []
    from agent_mail_adapter.hooks.shell_edits import followed

    disk, edits = followed(firing.event), []
    for edit in disk.edits:
        if not edit.whole_folder:
            edits.append(Edit(edit.path, edit.removes))
        elif not os.path.isdir(edit.path):  # A new folder may lie in one that is held.
            edits.append(Edit(edit.path, removes=True, is_likely=False))
        elif setups.around(firing.chosen, edit.path):
            edits += _edits_below(edit.path, edit.restored_from)
    if firing.client.runs_git_hooks or all(call.action != "commit" for call in disk.git_calls):
        return edits, []
    from agent_mail_adapter.hooks.shell_commits import committed

    paths = committed(disk.git_calls, firing.chosen)
    return edits, [Edit(path, removes=True, is_likely=False) for path in paths]


def _edits_below(folder: str, restored_from: str | None) -> list[Edit]:
    """The files themselves, as `**/*.py` would otherwise be in the way of any folder."""
    asked = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    if restored_from is not None:
        source = filter(None, [restored_from])
        asked = ["diff", "-z", "--name-only", "--relative", "--end-of-options", *source, "--", "."]
    try:
        names = os.fsdecode(git(folder, "--no-optional-locks", *asked, timeout=DEFAULT_SECONDS))
    except OSError:  # As for a folder that is not there. What cannot be judged passes.
        return []
    return [Edit(os.path.join(folder, name), removes=True) for name in names.split("\0") if name]


class _Judgement:
    """Of the edits in one repository."""

    def __init__(self, firing: Firing, setup: Setup, top: str, edits: Sequence[Edit]) -> None:
        self._firing, self._setup, self._top, self._edits = firing, setup, top, edits
        self._patterns: list[str] = []
        self._parent: str | None = None

    def reason(self) -> str | None:
        row = Operation("hook", Request, OnSite(self._handle))
        fields = {"project": self._top, "timeout_seconds": DEFAULT_SECONDS}
        receipt = execute(row, fields, home=self._firing.home)
        self._firing.has_conflict = receipt.outcome is Outcome.CONFLICT
        return reason_for(receipt, self._patterns, parent=self._parent)

    def _handle(self, site: Site, request: Request) -> Verdict:
        call, session = site.call, self._firing.session_in(site)
        self._parent = (parent := sessions.load(site, session.parent)) and parent.name
        # `held` marks the files that are really written, and so are claimed.
        files = files_of(site, self._edits, "held")
        call.request = JournaledEdit.of(request, files)
        try:
            verdict = self._judged(site, request, session, files)
        except Verdict as failure:
            if failure.code != "not_registered":
                raise
            return self._judged(site, request, session._replace(is_registered=False), files)
        conflicts = map(Conflict.model_validate, verdict.fields.get("conflicts") or ())
        holders = [each.reservation.agent for each in conflicts]
        if holders and free_the_dead(enter(site), holders):
            return self._judged(site, request, self._firing.session_in(site), files)
        return verdict

    def _judged(self, site: Site, request: Request, session: Session, files: Files) -> Verdict:
        call, name = site.call, session.name
        if files and not session.is_registered:
            from agent_mail_adapter.project.callers import register_session

            name = register_session(session, self._top, call.home, call.deadline)
        asked = request.model_copy(update={"agent": name})
        unclaimed: Files = {}
        for (top, _), names in files.items():
            unclaimed.setdefault((top, "unclaimed"), []).extend(names)
        then = partial(self._passed, files, session.run)
        verdict, _, self._patterns = judge(call, asked, unclaimed, self._firing.folder, then)
        return verdict

    def _passed(self, files: Files, run: str, visit: Visit) -> Verdict | None:
        """The failure, if there is one after all."""
        names = files.get((visit.repository.top, "held"), [])
        if failure := self._claim(visit, names, run):
            return failure
        if names:
            news.note_edit(visit, names)
        return None

    def _claim(self, visit: Visit, names: list[str], run: str) -> Verdict | None:
        seconds = self._setup.claim_seconds
        # Moving a large folder is checked, but would swamp the ledger.
        if not (seconds and names) or len(names) > MAX_PATHS:
            return None
        if not (due := claims.due(visit, names, seconds, run)):
            return None
        taken = claim(visit, [pattern_for(visit, name, None) for name in due], seconds, run)
        if taken.outcome is Outcome.OK:
            return None
        verdict = Verdict(taken.outcome, taken.code, taken.summary)
        verdict.fields |= {
            "conflicts": taken.conflicts or None,
            "more_conflicts": taken.more_conflicts,
        }
        return verdict


def _holders(clashes: Sequence[Clash]) -> dict[str, list[str]]:
    holders: dict[str, list[str]] = {}
    for each in clashes:
        holders.setdefault(each.reservation.agent, []).append(each.path)
    return holders


def trampled(site: Site, session: Session, changed: object) -> str:
    """What to tell of the files that the client saw change during a shell command."""
    paths = changed if isinstance(changed, list) else ()
    edits = [Edit(path) for path in paths if isinstance(path, str) and os.path.isabs(path)]
    names = files_of(site, edits, "unclaimed").get((site.repository.top, "unclaimed"))
    site.call.agent = session.name
    with suppress(Verdict, OSError):
        visit = enter(site)
        if holders := _holders(check_files(visit, names, "unclaimed").clashes) if names else {}:
            held = listed(f"{name} holds {listed(map(quoted, p))}" for name, p in holders.items())
            return (
                f"Files that another agent has reserved changed while your command ran: {held}. If "
                "your command did that, change them no further, and tell the holder with `ama "
                "send`."
            )
    return ""
