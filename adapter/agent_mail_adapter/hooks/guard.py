"""`ama guard commit|push`: what the installed hooks and the pre-commit framework run."""

import os
import re
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field

from agent_mail_adapter.coding_clients import CLIENTS, CodingClient, sightings
from agent_mail_adapter.console.caller import with_caller
from agent_mail_adapter.console.command import Command, Parser, read_bytes
from agent_mail_adapter.console.output import show
from agent_mail_adapter.engine.call import Call, Names
from agent_mail_adapter.engine.local_context import LocalContext, local_context_of, repository_at
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.engine.server_context import enter
from agent_mail_adapter.hooks import cleared
from agent_mail_adapter.hooks.denials import eviction
from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS, SERVER_DOWN, WAY_OUT
from agent_mail_adapter.models.clock import Deadline, spoken_time, with_local_times
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, invalid, ok
from agent_mail_adapter.models.receipt import Conflict, Plain, Receipt
from agent_mail_adapter.models.request import Flag, Option, Request
from agent_mail_adapter.models.wording import counted, printable, quoted
from agent_mail_adapter.project import sessions, tool_calls
from agent_mail_adapter.project.git_changes import Changes
from agent_mail_adapter.project.installed_guard import is_bypassed, only_warns
from agent_mail_adapter.project.repositories import superprojects
from agent_mail_adapter.project.worktrees import writer_in
from agent_mail_adapter.reservations.check import check_files
from agent_mail_adapter.state import bindings, pauses
from agent_mail_adapter.state.home import state_home
from agent_mail_adapter.state.repository import Repository, same_folder
from agent_mail_adapter.work import claims
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.disk import File

_UPDATE = re.compile(r".+ ([0-9a-f]{40,64}) (\S+) ([0-9a-f]{40,64})")
_CONFLICTS_SHOWN = 20
_SANDBOXED = (
    "The coding client's sandbox keeps the guard from the server, and no hook has checked all of "
    "these files. Do not skip the check. Run a plain `git commit` as a command of its own, or ask "
    "the user to let this git command run outside the sandbox."
)


class GuardRequest(Request):
    stage: Annotated[Literal["commit", "push"], Option(positional=True)] = Field(
        description="A push reads git's pre-push lines from standard input."
    )
    remote: Annotated[Plain | None, Option(metavar="NAME")] = Field(
        None, description="The remote of a push."
    )
    submodule: Annotated[Plain | None, Option(metavar="ABS")] = Field(
        None, description="The submodule of the project in which git runs."
    )
    warn: Flag = False
    bypass: Flag = False


def guard(call: Call, request: GuardRequest) -> Verdict:
    """Check the files of a commit or a push against other agents' reservations and work."""
    if request.bypass:
        summary = f"AGENT_MAIL_BYPASS is set, so this {request.stage} was not checked."
        return Verdict(Outcome.SKIPPED, "bypassed", summary)
    if request.warn:
        call.observed.append("AGENT_MAIL_GUARD_MODE is warn, so the guard stops nothing.")
    repository = repository_at(request.project)
    if repository.common_dir is None:
        raise invalid("project", "must be a git repository")
    top, prefix = request.submodule or repository.top, ""
    if request.submodule:
        prefix = superprojects(Repository(top))[repository.top]
    changes = Changes(top, call.deadline)
    files = changes.staged() if request.stage == "commit" else _pushed(changes, request)
    if not files:
        return ok(f"This {request.stage} changes no file.")
    changes.forget_repository()
    context = enter(local_context_of(call, repository))
    agent, names = call.agent, sorted(prefix + file for file in files)
    call.agent = agent or writer_in(context, repository.top)
    checked = check_files(context, names, "unclaimed")
    if request.stage == "push" or not agent:
        reserved = [clash for clash in checked.clashes if not clash.reservation.is_claim]
        checked = checked._replace(clashes=reserved)
    if checked.passes and request.stage == "commit":
        return _taking_of_work(context, agent, names) or checked.verdict(context)
    return checked.verdict(context)


def _taking_of_work(local: LocalContext, agent: str | None, names: list[str]) -> Verdict | None:
    """Stop an agent once, or warn a person, if the commit has other agents' work."""
    agents = Agents(local)
    key = agents.named(agent)
    files = [File(local.repository.top, name) for name in names]
    parts = claims.others_parts(local, agents, key, files, commits=True)
    if agent:
        parts = claims.not_yet_warned(local, key or agent, "commit", parts)
    if not parts:
        return None
    takes = f"This commit takes {claims.describe(agents, parts)}."
    if not agent:
        return ok(takes, code="others_work")
    advice = "Commit only your own files, or, if you mean to take it, run the same commit again."
    return Verdict(Outcome.CONFLICT, "others_work", f"{takes} {advice}")


@cache
def _push_lines() -> list[str]:
    """Read once, as a submodule's push may be checked for several projects."""
    return [] if sys.stdin.isatty() else os.fsdecode(read_bytes("refs", "-")).splitlines()


def _pushed(changes: Changes, request: GuardRequest) -> set[str]:
    """List the files that a push changes on the remote."""
    # The pre-commit framework keeps git's lines to itself.
    tip = os.environ.get("PRE_COMMIT_TO_REF") or os.environ.get("PRE_COMMIT_LOCAL_BRANCH")
    if tip and not _push_lines():
        old = os.environ.get("PRE_COMMIT_FROM_REF")
        url, ref = (os.environ.get(f"PRE_COMMIT_REMOTE_{name}") for name in ("URL", "BRANCH"))
        if url and ref:  # Where the remote's commit was never fetched, the framework names another.
            old = changes.on_remote(url, ref)
        return changes.pushed(request.remote, [(tip, old)])
    files: set[str] = set()
    updates = []
    for line in filter(None, _push_lines()):
        if not (match := _UPDATE.fullmatch(line)):
            raise invalid("refs", "must be the lines that git gives a pre-push hook")
        new, old = (commit if commit.strip("0") else None for commit in match.group(1, 3))
        if new:
            updates.append((new, old))
        elif old:
            files |= changes.deleted(request.remote, match[2], old)
    return files | changes.pushed(request.remote, updates)


def parser(command: Command) -> Parser:
    built = Parser("ama guard", command.summary, command.example)
    built.add_model(GuardRequest, omit=("project", "submodule", "warn", "bypass"))
    built.add_argument(
        "--project", metavar="ABS", help="The worktree; by default, where git runs the hook."
    )
    built.add_argument(
        "--hook",
        action="store_true",
        help="In place of the receipt, say on standard error what is wrong, if anything.",
    )
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    line = parser(command)
    fields = line.fields(arguments)
    as_hook = fields.pop("hook", False)
    remote = fields.pop("remote", None) or os.environ.get("PRE_COMMIT_REMOTE_NAME", "")
    if remote and ":" not in remote:  # A URL may hold a password, and requests are journaled.
        fields["remote"] = remote
    fields["warn"] = warn = only_warns()
    fields["bypass"] = is_bypassed()
    if paused := _paused(fields.get("project")):
        # It passes even where nothing can be journaled, as in a client's sandbox.
        receipt = record("guard", paused)
        if not as_hook:
            return show(receipt, arguments)
        print(f"ama guard: not checked. {paused.summary}", file=sys.stderr)
        return 0
    is_cleared = as_hook and fields.get("stage") == "commit" and _is_cleared()
    receipt = _checked(fields, line.names)
    if is_cleared and receipt.code == "sandboxed":
        return 0
    if not as_hook:
        show(receipt, arguments)
    elif receipt.outcome is not Outcome.OK or receipt.code == "others_work":
        print(_explanation(receipt, warn, fields.get("stage", "")), file=sys.stderr)
    if warning := _without_hooks(fields.get("project")):
        print(f"ama guard: warning: {warning}", file=sys.stderr)
    return 0 if warn else receipt.outcome.exit_status


def _paused_until(place: dict[str, str]) -> float:
    return pauses.until(state_home(), Repository(place["project"]).identity) or 0


def _paused(project: str | None) -> Verdict | None:
    """Give the verdict of a guard whose projects are all paused."""
    with suppress(Verdict, OSError):  # The check meets the same failure, and names it.
        places = _places(project)
        if end := min(map(_paused_until, places)):
            summary = pauses.sentence(end)
            return Verdict(Outcome.SKIPPED, "paused", summary, project=places[0]["project"])
    return None


def _is_cleared() -> bool:
    """Tell whether the hook, outside this shell's sandbox, has just checked each staged file."""
    with suppress(Verdict, OSError):
        if paths := cleared.in_this_sandbox(state_home()):
            top = Repository(os.getcwd()).top
            staged = Changes(top, Deadline(DEFAULT_SECONDS)).staged()
            return paths.issuperset(os.path.normpath(os.path.join(top, name)) for name in staged)
    return False


def _clients_around() -> list[CodingClient]:
    """List the coding clients whose shell this is."""
    return [
        client
        for client in CLIENTS.values()
        if client.shell_variable in os.environ or client.variable_without_hooks in os.environ
    ]


def _without_hooks(project: str | None) -> str | None:
    """Note a coding client whose shell this is, if no hook has seen it, and word a warning."""
    with suppress(Verdict, OSError, sqlite3.Error):  # The check has met the same failure.
        home, top = state_home(), Repository(project or os.getcwd()).top
        for seen in sightings.of_set_up(home, _clients_around(), top):
            with sessions.local_context_at(top, home) as local:
                session = tool_calls.session_of_shell(local)
            if not (session and sessions.is_running(session)):
                return seen.note_miss("the git guard", None)
    return None


def _places(project: str | None) -> list[dict[str, str]]:
    """List what to check for: the worktree, and each bound project of which it is a submodule."""
    if project:
        return [{"project": project}]
    # Not $AMA_PROJECT, which may name another worktree than the one that is committing.
    here = Repository(os.getcwd())
    named = os.environ.get("GIT_DIR")
    if named and here.git_dir and not same_folder(named, here.git_dir):
        raise invalid("project", f"git runs in {here.top}, but GIT_DIR names another repository")
    places = [{"project": here.top}]
    places += [{"project": top, "submodule": here.top} for top in superprojects(here)]
    if len(places) == 1:
        return places
    bound = bindings.load(state_home(None))
    return [p for p in places if bindings.find(bound, Repository(p["project"]))] or places[-1:]


def _checked(fields: dict[str, Any], names: Names) -> Receipt:
    """Check for each project that is not paused, and return the gravest receipt."""
    row = Operation("guard", GuardRequest, guard)
    try:
        places = _places(fields.get("project"))
        places = [place for place in places if not _paused_until(place)] or places
    except (Verdict, OSError) as error:
        if not fields["bypass"]:
            failure = degraded("local_failure", f"This host failed the call ({error}).")
            return record(row.name, error if isinstance(error, Verdict) else failure, names=names)
        places = [{"project": os.getcwd()}]
    warning = None
    for place in places:
        try:
            # A session without a name would pass for the worktree's writer.
            named = with_caller(place | fields, "optional" if fields["bypass"] else "needed")
        except Verdict as failure:
            return record(row.name, failure)
        receipt = execute(row, named, names=names)
        if receipt.outcome is not Outcome.OK:
            return receipt
        warning = receipt if receipt.code == "others_work" else warning
    return warning or receipt


def _explanation(receipt: Receipt, warn: bool, stage: str) -> str:
    """Word what is wrong for whoever runs git: an agent, or a person."""
    is_stopped = not (warn or receipt.outcome in (Outcome.OK, Outcome.SKIPPED))
    is_person = not (os.environ.get("AGENT_NAME") or _clients_around())
    summary = _SANDBOXED if receipt.code == "sandboxed" else receipt.summary
    paths = list(dict.fromkeys(conflict.path for conflict in receipt.conflicts))
    details, advice = [*map(_holder, receipt.conflicts[:_CONFLICTS_SHOWN])], []
    if any(conflict.reservation.claim for conflict in receipt.conflicts):
        advice.append("Commit only your own files, with `git commit -- FILE...`.")
    if is_person and paths:
        summary = f"This {stage} changes {counted(len(paths), 'file')} that agents have reserved."
        if is_stopped:
            evict = eviction(paths[:_CONFLICTS_SHOWN])
            advice.append(f"Wait for them, or take the files with {evict}.")
            advice.append("`ama-admin pause 10m` turns all checks off for ten minutes.")
    elif is_person and is_stopped:
        if receipt.outcome is Outcome.UNAVAILABLE:
            details, summary = [summary], f"{SERVER_DOWN}, so this {stage} could not be checked."
        advice.append(WAY_OUT)
    if paths and not receipt.agent and not (is_person and sys.stderr.isatty()):
        # Without a terminal, it may be the agent of a client that the adapter does not know.
        advice.append("An agent commits its own files by setting AGENT_NAME to its name.")
    outcome = "" if receipt.outcome is Outcome.OK else f" ({receipt.outcome})"
    heading = f"ama guard: {'stopped' if is_stopped else 'warning'}{outcome}: {summary}"
    # On one line each, so that an agent's text cannot pass for the guard's advice.
    lines = [heading, *(f"  {' '.join(each.splitlines())}" for each in details), *advice]
    text = printable("\n".join(lines))
    return with_local_times(text) if is_person else text


def _holder(conflict: Conflict) -> str:
    held = conflict.reservation
    if held.claim:
        return f"{conflict.path}: {held.agent} is working on it"
    until = spoken_time(held.expires_at.timestamp())
    return f"{conflict.path}: {held.agent} holds {held.path} ({quoted(held.reason)}) until {until}"


COMMAND = Command(
    "guard",
    "Check a commit or a push from a git hook; fails closed.",
    "ama guard commit --project /srv/shop",
    parser,
    main,
)
