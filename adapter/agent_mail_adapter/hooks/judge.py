"""Judging one tool: each file is checked under the checkout that it really lies in."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext, local_context_of, repository_at
from agent_mail_adapter.engine.omissions import MOST_LISTED, omitted
from agent_mail_adapter.engine.polling import fresh_context
from agent_mail_adapter.engine.quiet import run_quietly
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.hooks import denials
from agent_mail_adapter.hooks.denials import Asker, Denial
from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS, Firing
from agent_mail_adapter.hooks.plan import GitAction, Plan
from agent_mail_adapter.hooks.targets import Targets, targets_of
from agent_mail_adapter.models.outcome import Outcome, Verdict, ok, refused
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.patterns import as_typed
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.project.worktrees import writer_in
from agent_mail_adapter.reservations.check import Checked, Requirement, check_files
from agent_mail_adapter.reservations.ledger import has_left
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.state import pauses
from agent_mail_adapter.work import claims, records, steps, watching
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.claims import Part
from agent_mail_adapter.work.disk import File, by_worktree

_MOST_ADVISED = 20


class _Finding(NamedTuple):
    agent: str | None
    verdict: Verdict
    denial: Denial | None = None


def _journaled_paths(targets: Targets) -> dict[str, object]:
    """List the files for the journal, so that an audit by path finds the edit."""
    paths = [printable(file.path) for file in targets.checking(f for f, _ in targets.taken).files]
    rest = {"more_paths": omitted(cut)} if (cut := paths[MOST_LISTED:]) else {}
    return {"paths": paths[:MOST_LISTED], **rest}


def denial_of(firing: Firing, plan: Plan) -> Denial | None:
    """Judge a plan in each repository that it touches, and journal one receipt for each."""
    denials = (_Judge(firing, top, plan).denial() for top in firing.projects_of(plan.touched))
    return next(filter(None, denials), None)


class _Judge:
    """The judge of a tool's plan in one repository."""

    def __init__(self, firing: Firing, project: str, plan: Plan) -> None:
        self._firing, self._project, self._plan = firing, project, plan
        self._finding: _Finding | None = None
        self._parent: str | None = None
        self._paused_until = firing.paused_until(project)

    def denial(self) -> Denial | None:
        firing, required = self._firing, self._firing.required
        request = {
            "project": self._project,
            "agent": required and required.agent,
            "timeout_seconds": required.seconds if required else DEFAULT_SECONDS,
            "client": firing.client.name,
            "require": required and required.require,
        }
        given = {name: value for name, value in request.items() if value is not None}
        receipt = run_quietly(Call("hook", firing.home, within=firing.call), given, self._verdict)
        # Outside a pause, a pass that could not be journaled is none.
        if not receipt or self._paused_until:
            return None
        found = self._finding
        if found and found.denial and receipt.outcome is found.verdict.outcome:
            return found.denial
        return denials.for_failure(receipt)

    def _verdict(self, call: Call) -> Verdict:
        if self._firing.event.fault:
            raise self._firing.event.fault
        if self._plan.touched:
            local = local_context_of(call, repository_at(self._project))
            targets = targets_of(local, self._plan)
            call.plain_request |= _journaled_paths(targets)
            if self._paused_until:
                if not self._firing.required:
                    call.agent = self._announce(local, targets).name
                return Verdict(Outcome.SKIPPED, "paused", pauses.sentence(self._paused_until))
            if self._firing.required:
                self._finding = self._worst(call, targets, self._firing.required.agent)
            elif targets.files or targets.taken:
                self._finding = self._for_session(local, targets)
        if not self._finding:
            return ok("The event edits no file of this project.", code="outside")
        call.agent = self._finding.agent
        return self._finding.verdict

    def _announce(self, local: LocalContext, targets: Targets) -> Session:
        """Note what the session's tool will change, and save what git would take."""
        session = self._firing.session_in(local)
        changed = targets.taken_by("discard", "stash", "unstash")
        tool_use = self._firing.event.tool_use
        steps.announce(local, session.key, tool_use, targets.written, changed, targets.stashed)
        watching.save_first(local, targets.taken_by("discard", "stash"))
        return session

    def _for_session(self, local: LocalContext, targets: Targets) -> _Finding | None:
        # Before the check, so that of two agents that want one file at once, one sees the other.
        call, session = local.call, self._announce(local, targets)
        self._parent = (parent := sessions.load(local, session.parent)) and parent.name
        # Git itself refuses to put a stash over changes, so that can take no claimed work.
        taken = targets.taken_by("discard", "stash", "commit")
        targets = targets.checking(file for file in taken if not records.is_gits_own(local, file))

        def judged(session: Session) -> _Finding | None:
            name = session.name
            if targets.files and not session.is_registered:
                from agent_mail_adapter.project.callers import register_session

                name = register_session(session, self._project, call.home, call.deadline)
            return self._worst(call, targets, name)

        try:
            found = judged(session)
        except Verdict as failure:
            if failure.code != "not_registered":
                raise
            found = judged(session._replace(is_registered=False))
        if targets.taken and not (found and found.denial):
            passed = found or _Finding(session.name, ok("The command takes no other agent's work."))
            return self._of_unclaimed_work(local, targets, self._firing.session_in(local)) or passed
        return found

    def _worst(self, call: Call, targets: Targets, agent: str | None) -> _Finding | None:
        """Check each checkout. A conflict counts most, and then the first other obstacle."""
        worst = None
        for top, files in by_worktree(targets.files).items():
            with fresh_context(call, top, agent) as context:
                context.call.agent = agent or _writer(context, top)
                found = self._in_checkout(context, targets, files)
            if found.verdict.outcome is Outcome.CONFLICT:
                return found
            worst = worst if worst and worst.denial else found
        return worst

    def _in_checkout(
        self, context: ServerContext, targets: Targets, files: Sequence[File]
    ) -> _Finding:
        required = self._firing.required
        groups: dict[Requirement, list[File]] = {}
        for file in files:
            need = required.require if required and targets.files[file] else "unclaimed"
            groups.setdefault(need, []).append(file)
        # A link is checked as itself, since its target is among the files too.
        links = [file.path for file in files if os.path.islink(file.absolute)]
        checks = [
            (check_files(context, [file.path for file in group], need, links), group)
            for need, group in groups.items()
        ]
        agent = context.me().name  # After the check, whose one request also brings the agents.
        checked, group = max(checks, key=lambda pair: (bool(pair[0].clashes), not pair[0].passes))
        verdict = checked.verdict(context)
        denial = None if checked.passes else self._denial(context, targets, checked, group, verdict)
        return _Finding(agent, verdict, denial)

    def _denial(
        self,
        context: ServerContext,
        targets: Targets,
        checked: Checked,
        files: Sequence[File],
        verdict: Verdict,
    ) -> Denial:
        options = ["--project", context.repository.top, "--agent", context.me().name]
        asker = Asker(options if self._firing.required else (), self._parent)
        blocked = {clash.path for clash in checked.clashes} or set(checked.not_held)
        denied = [file for file, path in zip(files, checked.paths, strict=True) if path in blocked]
        folder = self._firing.event.folder
        patterns = [_pattern_for(context, file.path, folder) for file in denied[:_MOST_ADVISED]]
        if not checked.clashes:
            return denials.to_reserve(verdict, patterns, asker)
        actions = {file: taken.how for file, taken in targets.taken if taken.how != "unstash"}
        action = next((actions[file] for file in denied if file in actions), None)
        holders = {clash.reservation.agent for clash in checked.clashes}
        ended = [name for name in holders if has_left(context, name)]
        now = context.backend.now()
        return denials.for_clashes(checked.clashes, now, action, patterns, ended, asker)

    def _of_unclaimed_work(
        self, local: LocalContext, targets: Targets, session: Session
    ) -> _Finding | None:
        """Stop, once, a command that would take other agents' work on which they have no claim."""
        agents, key = Agents(local), session.key
        stashed = claims.stashed_parts(local, agents, key, targets.stashed)
        actions: dict[Part, GitAction] = dict.fromkeys(stashed, "unstash")
        for action in ("commit", "stash", "discard"):
            files = targets.taken_by(action)
            parts = claims.others_parts(local, agents, key, files, commits=action == "commit")
            actions |= dict.fromkeys(parts, action)
        if new := claims.not_yet_warned(local, key, self._firing.event.command, actions):
            summary = f"It would {denials.VERBS[actions[new[0]]]} {claims.describe(agents, new)}."
            verdict = Verdict(Outcome.CONFLICT, "others_work", summary)
            return _Finding(session.name, verdict, denials.for_taking(verdict, actions[new[0]]))
        # The git guard must not stop this commit a second time.
        claims.not_yet_warned(local, key, "commit", (p for p in actions if actions[p] == "commit"))
        return None


def _writer(context: ServerContext, top: str) -> str:
    if not (writer := writer_in(context, top)):
        raise refused(
            "no_identity",
            f"AGENT_NAME is unset and nobody is recorded as writing in {top}; run `ama register "
            "--project DIR --worktree DIR --program P --model M` with that folder as DIR, and "
            "with --agent and your own name or with --generate-name.",
        )
    return writer


def _pattern_for(context: ServerContext, name: str, folder: str) -> str:
    """Spell the pattern that a denial tells the agent to wait or ask for."""
    pattern, path = as_typed(name), context.paths.on_ledger(name)
    if context.paths.tree().exists(path):
        return pattern
    if context.paths.tree().may_be_folder(path):
        # A new `NOTICE` could be a folder, which `**/*.py` is in the way of. `NOTIC[E]` cannot.
        ledger = look(context, lambda _: ())
        asked = ledger.in_the_way(
            context.paths.on_ledger(pattern), context.call.agent, exclusive=True
        )
        if any(clash.witness != path for clash in asked):
            pattern = re.sub(r"([A-Za-z0-9])([^A-Za-z0-9/]*)\Z", r"[\1]\2", pattern)
    # From another folder, a new name may be refused as a mistake for one that exists there.
    return pattern if folder == context.repository.top else f":/{pattern}"
