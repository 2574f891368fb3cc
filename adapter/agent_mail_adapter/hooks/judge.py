"""Judging the edits of one tool: each file is checked under the checkout that it really lies in."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from agent_mail_adapter.coding_clients.events import Edit
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.omissions import MOST_LISTED, omitted
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.polling import another_visit
from agent_mail_adapter.engine.run import run_step
from agent_mail_adapter.engine.site import Site, repository_at, site_of
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.hooks import news
from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS, Firing
from agent_mail_adapter.hooks.reasons import Obstacle, reason_for, reason_for_failure
from agent_mail_adapter.models.outcome import Outcome, Verdict, ok, refused
from agent_mail_adapter.models.receipt import Omitted, Plain
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.models.wording import listed, printable, quoted
from agent_mail_adapter.patterns import as_typed
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.project.worktrees import checkout_of, writer_in
from agent_mail_adapter.reservations.check import Requirement, check_files
from agent_mail_adapter.reservations.listings import look

_MOST_ADVISED = 20

Files = dict[str, dict[str, bool]]
"""For each checkout, the relative names, and whether each is written or only checked."""


class Denial(NamedTuple):
    reason: str
    is_conflict: bool = False


class _Finding(NamedTuple):
    """What the check of one checkout found."""

    checkout: str
    agent: str
    verdict: Verdict
    obstacle: Obstacle | None = None
    patterns: Sequence[str] = ()
    """What the agent would have to reserve."""


class JournaledEdit(Request):
    """The request as the journal keeps it, so that an audit by path finds the edit."""

    client: Plain | None = None
    require: Plain | None = None
    paths: tuple[Plain, ...] = ()
    more_paths: Omitted | None = None

    def naming(self, files: Files) -> "JournaledEdit":
        paths = tuple(printable(name) for names in files.values() for name in names)
        rest = Omitted.model_validate(omitted(cut)) if (cut := paths[MOST_LISTED:]) else None
        return self.model_copy(update={"paths": paths[:MOST_LISTED], "more_paths": rest})


def denial_of(firing: Firing, edits: Sequence[Edit]) -> Denial | None:
    """Judge the edits in each repository that they touch, and journal one receipt for each."""
    denials = (_Judge(firing, project, edits).denial() for project in firing.projects_of(edits))
    return next(filter(None, denials), None)


class _Judge:
    """The judge of a tool's edits in one repository."""

    def __init__(self, firing: Firing, project: str, edits: Sequence[Edit]) -> None:
        self._firing, self._project, self._edits = firing, project, edits
        self._finding: _Finding | None = None
        self._parent: str | None = None

    def denial(self) -> Denial | None:
        firing, required = self._firing, self._firing.required
        request = JournaledEdit.model_construct(
            project=self._project,
            agent=required.agent if required else None,
            timeout_seconds=required.seconds if required else DEFAULT_SECONDS,
            client=firing.client.name,
            require=required.require if required else None,
        )
        step = Operation("hook", JournaledEdit, self._verdict)
        receipt = run_step(step, request, home=firing.home, deadline=None)
        if receipt.outcome is Outcome.OK:  # A pass that could not be journaled is none.
            return None
        found, is_conflict = self._finding, receipt.outcome is Outcome.CONFLICT
        if not (found and found.obstacle and (is_conflict or receipt.outcome is Outcome.NOT_HELD)):
            return Denial(reason_for_failure(receipt))
        options = ["--project", found.checkout, "--agent", found.agent] if required else []
        reason = reason_for(found.obstacle, found.patterns, options=options, parent=self._parent)
        return Denial(reason, is_conflict)

    def _verdict(self, call: Call, request: JournaledEdit) -> Verdict:
        if self._firing.event.fault:
            raise self._firing.event.fault
        if self._edits:
            site = site_of(call, repository_at(self._project))
            files = files_of(site, self._edits)
            call.request = request.naming(files)
            if self._firing.required:
                self._finding = self._worst(call, files, request.agent, None)
            else:
                self._finding = self._for_session(site, files)
        if not self._finding:
            return ok("The event edits no file of this project.", code="outside")
        call.agent = self._finding.agent
        return self._finding.verdict

    def _for_session(self, site: Site, files: Files) -> _Finding | None:
        call, session = site.call, self._firing.session_in(site)
        self._parent = (parent := sessions.load(site, session.parent)) and parent.name

        def judged(session: Session) -> _Finding | None:
            name = session.name
            if files and not session.is_registered:
                from agent_mail_adapter.project.callers import register_session

                name = register_session(session, self._project, call.home, call.deadline)
            return self._worst(call, files, name, session)

        try:
            return judged(session)
        except Verdict as failure:
            if failure.code != "not_registered":
                raise
            return judged(session._replace(is_registered=False))

    def _worst(
        self, call: Call, files: Files, agent: str | None, session: Session | None
    ) -> _Finding | None:
        """Check each checkout. A conflict counts most, and then the first other obstacle."""
        worst = None
        for top, names in files.items():
            with another_visit(call, top, agent) as visit:
                visit.call.agent = agent or _writer(visit, top)
                found = self._in_checkout(visit, top, names, session)
            if found.verdict.outcome is Outcome.CONFLICT:
                return found
            worst = worst if worst and worst.obstacle else found
        return worst

    def _in_checkout(
        self, visit: Visit, top: str, names: dict[str, bool], session: Session | None
    ) -> _Finding:
        agent, required = visit.me().name, self._firing.required
        groups: dict[Requirement, list[str]] = {}
        for name, is_written in names.items():
            need = required.require if required and is_written else "unclaimed"
            groups.setdefault(need, []).append(name)
        # A link is checked as itself, since its target is among the names too.
        links = [name for name in names if os.path.islink(os.path.join(top, name))]
        checks = [(check_files(visit, each, need, links), each) for need, each in groups.items()]
        checked, denied = max(checks, key=lambda pair: (bool(pair[0].clashes), not pair[0].passes))
        verdict, obstacle = checked.verdict(visit), None
        if not checked.passes:
            obstacle = Obstacle(verdict, checked.clashes, visit.backend.now())
        elif session and (written := [name for name in names if names[name]]):
            news.note_edit(visit, written)
        if not obstacle:
            return _Finding(top, agent, verdict)
        folder = self._firing.event.folder
        patterns = [_pattern_for(visit, name, folder) for name in denied[:_MOST_ADVISED]]
        return _Finding(top, agent, obstacle.verdict, obstacle, patterns)


def trampled(site: Site, session: Session, changed: Sequence[str]) -> str:
    """Tell of other agents' files that the client saw change during a shell command."""
    if not (names := files_of(site, [Edit(path) for path in changed]).get(site.repository.top)):
        return ""
    site.call.agent = session.name
    holders: dict[str, list[str]] = {}
    with suppress(Verdict, OSError):
        for clash in check_files(enter(site), list(names), "unclaimed").clashes:
            holders.setdefault(clash.reservation.agent, []).append(quoted(clash.path))
    if not holders:
        return ""
    held = listed(f"{name} holds {listed(paths)}" for name, paths in holders.items())
    return (
        f"Files that another agent has reserved changed while your command ran: {held}. If your "
        "command did that, change them no further, and tell the holder with `ama send`."
    )


def _writer(visit: Visit, top: str) -> str:
    if not (writer := writer_in(visit, top)):
        raise refused(
            "no_identity",
            f"AGENT_NAME is unset and nobody is recorded as writing in {top}; run `ama register "
            "--project DIR --worktree DIR --program P --model M` with that folder as DIR, and "
            "with --agent and your own name or with --generate-name.",
        )
    return writer


def _touched(edit: Edit) -> Iterator[tuple[str, bool]]:
    """Yield each real path that an edit may change, and whether it is expected to write there."""
    # A client may drop `x/..` before the system follows the link `x`, or not.
    for path in dict.fromkeys((edit.path, os.path.normpath(edit.path))):
        folder, name = os.path.split(path)
        entry = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        target = entry if edit.removes else os.path.realpath(entry)
        yield target, edit.is_likely
        if target != entry:  # Saving by rename replaces the link itself.
            yield entry, False


def files_of(site: Site, edits: Sequence[Edit]) -> Files:
    """Name the edited files that lie in a checkout on this ledger."""
    files: Files = {}
    for path, is_written in dict.fromkeys(pair for edit in edits for pair in _touched(edit)):
        if top := checkout_of(site, os.path.dirname(path)):
            names, name = files.setdefault(top, {}), os.path.relpath(path, top).replace(os.sep, "/")
            names[name] = is_written or names.get(name, False)
    return files


def _pattern_for(visit: Visit, name: str, folder: str | None) -> str:
    """Spell the pattern that a claim takes, or that a denial tells the agent to ask for."""
    pattern, path = as_typed(name), visit.paths.on_ledger(name)
    if visit.paths.tree().exists(path):
        return pattern
    if visit.paths.tree().may_be_folder(path):
        # A new `NOTICE` could be a folder, which `**/*.py` is in the way of. `NOTIC[E]` cannot.
        ledger = look(visit, lambda _: ())
        asked = ledger.in_the_way(visit.paths.on_ledger(pattern), visit.call.agent, exclusive=True)
        if any(clash.witness != path for clash in asked):
            pattern = re.sub(r"([A-Za-z0-9])([^A-Za-z0-9/]*)\Z", r"[\1]\2", pattern)
    # From another folder, a new name may be refused as a mistake for one that exists there.
    return pattern if folder == visit.repository.top else f":/{pattern}"
