"""`ama guard commit|push`: what the installed hooks and the pre-commit framework run."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from agent_mail_adapter.frontends.cli.arguments import Parser, read_bytes, with_environment
from agent_mail_adapter.frontends.cli.commands import Command
from agent_mail_adapter.frontends.cli.output import show
from agent_mail_adapter.guard.changes import Changes
from agent_mail_adapter.guard.state import is_bypassed, only_warns
from agent_mail_adapter.model.outcome import Outcome, Verdict, invalid, ok
from agent_mail_adapter.model.receipt import Receipt
from agent_mail_adapter.model.request import Flag, Option, Request
from agent_mail_adapter.model.wording import printable
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.check import check_files
from agent_mail_adapter.operations.engine import execute
from agent_mail_adapter.operations.row import Operation
from agent_mail_adapter.operations.worktrees import writer_in
from agent_mail_adapter.state.repository import Repository

_UPDATE = re.compile(r".+ ([0-9a-f]{40,64}) \S+ ([0-9a-f]{40,64})")
_CONFLICTS_SHOWN = 20


class GuardRequest(Request):
    stage: Annotated[Literal["commit", "push"], Option(positional=True)] = Field(
        description="A push reads git's pre-push lines from standard input."
    )
    remote: Annotated[str | None, Option(metavar="NAME")] = Field(
        None, description="The remote of a push."
    )
    warn: Flag = False
    bypass: Flag = False


def guard(call: Call, request: GuardRequest) -> Verdict:
    if request.bypass:
        summary = f"AGENT_MAIL_BYPASS is set, so this {request.stage} was not checked."
        return Verdict(Outcome.SKIPPED, "bypassed", summary)
    if request.warn:
        call.observed.append("AGENT_MAIL_GUARD_MODE is warn, so the guard stops nothing.")
    if call.repository.common_dir is None:
        raise invalid("project", "must be a git repository")
    changes = Changes(call.repository.top, call.deadline)
    if request.stage == "commit":
        files = changes.staged()
    else:
        files = changes.pushed(request.remote, _updates())
    if not files:
        return ok(f"This {request.stage} changes no file.")
    changes.forget_repository()
    call.agent = call.agent or writer_in(call, call.repository.top)
    return check_files(call, sorted(files), "unclaimed")


def _updates() -> list[tuple[str, str | None]]:
    """The new and old commit of each ref pushed. Deleting a ref changes no file."""
    lines = [] if sys.stdin.isatty() else os.fsdecode(read_bytes("refs", "-")).splitlines()
    # The pre-commit framework keeps git's lines to itself.
    tip = os.environ.get("PRE_COMMIT_TO_REF") or os.environ.get("PRE_COMMIT_LOCAL_BRANCH")
    if tip and not lines:
        return [(tip, os.environ.get("PRE_COMMIT_FROM_REF"))]
    updates = []
    for line in filter(None, lines):
        if not (match := _UPDATE.fullmatch(line)):
            raise invalid("refs", "must be the lines that git gives a pre-push hook")
        new, old = match.groups()
        if new.strip("0"):
            updates.append((new, old if old.strip("0") else None))
    return updates


def parser(command: Command) -> Parser:
    built = Parser("ama guard", command.summary, command.example)
    built.add_model(GuardRequest, omit=("project", "warn", "bypass"))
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
    fields = parser(command).fields(arguments)
    as_hook = fields.pop("hook", False)
    # Not $AMA_PROJECT, which may name another worktree than the one that is committing.
    fields.setdefault("project", Repository(os.getcwd()).top)
    remote = fields.pop("remote", None) or os.environ.get("PRE_COMMIT_REMOTE_NAME", "")
    if remote and ":" not in remote:  # A URL may hold a password, and requests are journaled.
        fields["remote"] = remote
    fields["warn"] = warn = only_warns()
    fields["bypass"] = is_bypassed()
    row = Operation("guard", "guard.command:GuardRequest:guard", "read", "", "")
    receipt = execute(row, with_environment(fields))
    if not as_hook:
        show(receipt, arguments)
    elif receipt.outcome is not Outcome.OK:
        print(_explanation(receipt, warn), file=sys.stderr)
    return 0 if warn else receipt.outcome.exit_status


def _explanation(receipt: Receipt, warn: bool) -> str:
    action = "warning" if warn or receipt.outcome is Outcome.SKIPPED else "stopped"
    lines = [f"ama guard: {action} ({receipt.outcome}): {receipt.summary}"]
    for conflict in receipt.conflicts[:_CONFLICTS_SHOWN]:
        held = conflict.reservation
        lines.append(f"  {conflict.path}: {held.agent} holds {held.path} ({held.reason})")
    if receipt.conflicts and not receipt.agent:
        lines.append("AGENT_NAME is not set, so every reservation counts as another agent's.")
    return printable("\n".join(lines))
