"""`ama audit export`: entries on standard output, so its own receipt goes to standard error."""

import json
import sys
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.audit.commands import entries_counted
from agent_mail_adapter.audit.entries import EntryFilter, Selection
from agent_mail_adapter.cli.arguments import Parser
from agent_mail_adapter.cli.caller import with_caller
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.cli.output import show
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import Interrupted, execute, record
from agent_mail_adapter.models.outcome import Verdict, degraded
from agent_mail_adapter.models.request import Option

_TARGET = "cli.export:ExportRequest:export"


class ExportRequest(EntryFilter):
    limit: Annotated[int | None, Option(metavar="N")] = Field(
        None, ge=1, lt=2**31, description="Only this many of the newest; all by default."
    )


def export(call: Call, request: ExportRequest) -> Verdict:
    selection, count = Selection(call, request), 0
    try:
        # A stream of its own, so that nothing is left to flush after a failure.
        with open(sys.stdout.fileno(), "w", encoding="ascii", newline="", closefd=False) as output:
            for content, entry, _ in selection.oldest_first(request.limit):
                line = {"seq": entry.seq, "hash": entry.hash, "entry": content}
                output.write(json.dumps(line, separators=(",", ":")) + "\n")
                count += 1
    except OSError as error:
        return degraded("output_failed", f"The export is incomplete: {error.strerror}.")
    return selection.verdict(f"Exported {entries_counted(count)}")


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    built.add_model(ExportRequest)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    operation = Operation(command.name, _TARGET, "read", command.summary, command.example)
    try:
        fields = with_caller(parser(command).fields(arguments), ExportRequest)
        receipt = execute(operation, fields)
    except Verdict as usage_error:
        receipt = record(command.name, usage_error)
    except Interrupted as interruption:
        receipt = interruption.receipt
    return show(receipt, arguments, sys.stderr)
