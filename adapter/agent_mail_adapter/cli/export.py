"""`ama audit export`: entries on standard output, so its own receipt goes to standard error."""

import json
import os
import select
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from agent_mail_adapter.audit.feed import POLL_SECONDS, ExportRequest, Feed
from agent_mail_adapter.console.caller import with_caller
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show, sleep_while_read
from agent_mail_adapter.engine.run import record
from agent_mail_adapter.models.outcome import Verdict, degraded
from agent_mail_adapter.state.home import state_home


@contextmanager
def _signals_noted() -> Iterator[list[int]]:
    """Note the first signal, so that the line can be finished. A second one interrupts."""
    noted: list[int] = []

    def note(number: int, _: object) -> None:
        if noted:
            raise KeyboardInterrupt
        noted.append(number)

    earlier = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield noted
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _takes_more(output: int, seconds: float) -> bool:
    """Wait until a line can be written. On Windows, which cannot tell, the write itself waits."""
    return sys.platform == "win32" or bool(select.select([], [output], [], seconds)[1])


def _write(feed: Feed, signals: list[int]) -> None:
    """Write unbuffered, so a follower has each line at once, and the receipt names the last."""
    output = sys.stdout.fileno()
    while not signals and ((ready := feed.fill()) or not feed.is_over):
        if not ready:
            sleep_while_read(POLL_SECONDS)
        while ready and not signals:
            if _takes_more(output, POLL_SECONDS):
                line = (json.dumps(ready[0]._asdict(), separators=(",", ":")) + "\n").encode()
                while line:
                    line = line[os.write(output, line) :]
                feed.delivered()


def _export(feed: Feed, follows: bool) -> Verdict | None:
    """Write the entries. Return a failure if the output or a signal cut that short."""
    try:
        with _signals_noted() as signals:
            _write(feed, signals)
        if follows or not signals:
            return None
    except OSError as error:
        summary = f"The export is incomplete: {error.strerror}."
        return degraded("output_failed", summary, observed=[f"{feed.progress()}."])
    except KeyboardInterrupt:
        pass
    return degraded("interrupted", f"{feed.progress()}, and was then interrupted.")


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    built.add_model(ExportRequest, agent="not_caller")
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    line = parser(command)
    try:
        fields = with_caller(line.fields(arguments), "not_caller")
    except Verdict as usage_error:
        receipt = record(command.name, usage_error, names=line.names, reads_journal=True)
        return show(receipt, arguments, sys.stderr)
    follows = bool(fields.get("follow"))
    feed = Feed(fields, state_home(), line.names, is_one_call=not follows)
    return show(feed.finish(_export(feed, follows)), arguments, sys.stderr)


COMMAND = Command(
    "audit export",
    "Write journal entries as JSON Lines.",
    "ama audit export --since 24h > night.jsonl",
    parser,
    main,
    reads_journal=True,
)
