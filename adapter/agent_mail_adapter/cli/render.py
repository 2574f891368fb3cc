"""A receipt as a person reads it."""

from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from agent_mail_adapter.cli.widgets import table, text
from agent_mail_adapter.hosted_email.results import Email, EmailResult
from agent_mail_adapter.models.clock import spoken_span
from agent_mail_adapter.models.outcome import Outcome
from agent_mail_adapter.models.receipt import (
    Attachment,
    Behind,
    Check,
    ComparedSide,
    Conflict,
    Entry,
    MergeConflict,
    Message,
    Omitted,
    Receipt,
    Reservation,
)
from agent_mail_adapter.models.wording import line_ranges, listed

_COLOURS = {
    Outcome.OK: "green",
    Outcome.SKIPPED: "green",
    Outcome.ACK_PENDING: "yellow",
    Outcome.NO_MAIL: "yellow",
    Outcome.NOT_HELD: "yellow",
    Outcome.DEGRADED: "magenta",
}
_RESULT_STYLES = {"passed": "green", "failed": "bold red", "unknown": "yellow"}
_MOST_BESIDE_NAMES = 9
# These are in the headline, or say nothing to a person.
_UNTABLED = {"errors", "made", "steps", "observed", "not_observed", "message", "messages"}


def _panel(email: Email) -> Panel:
    headers = {
        "Id": email.id,
        "Thread": email.thread,
        "To": email.to,
        "Cc": email.cc,
        "Reply-To": email.reply_to,
        "Labels": email.labels,
        "Attachments": tuple(part.filename or part.id for part in email.attachments),
    }
    other = email.html or email.preview
    return Panel(
        Group(
            *(text(f"{name}: ", "dim") + text(v, "dim") for name, v in headers.items() if v),
            text(email.subject, "bold"),
            text((email.body or (other.body if other else "")).rstrip()),
        ),
        title=text(email.sender),
        subtitle=text(email.at, "dim"),
        title_align="left",
        subtitle_align="left",
    )


def sections(receipt: Receipt) -> Iterator[RenderableType]:
    result = EmailResult.of(receipt)
    if result.inboxes:
        rows = ((inbox.id, inbox.address, inbox.display_name) for inbox in result.inboxes)
        yield table("Inboxes", ("id", "address", "name"), rows)
    yield from map(_panel, (result.message,) if result.message else result.messages)
    if result.next_page:
        yield text(f"Next page: {result.next_page}")
    if result.error:
        yield text(f"The service said: {result.error.body}")


def headline(receipt: Receipt) -> Text:
    style = f"bold {_COLOURS.get(receipt.outcome, 'red')}"
    code = text(f" ({receipt.code})" if receipt.code else "", "dim")
    return Text.assemble(text(receipt.outcome, style), code, "  ", text(receipt.summary))


def _kind(reservation: Reservation) -> str:
    if reservation.claim:
        return "claim"
    return "exclusive" if reservation.exclusive else "shared"


def reservation_table(title: str, rows: Iterable[Reservation]) -> Table:
    return table(
        title,
        ("id", "path", "agent", "kind", "time left", "reason"),
        (
            (
                r.id,
                r.path,
                r.agent,
                _kind(r),
                spoken_span(r.ttl_seconds) if r.ttl_seconds else "-",
                r.reason,
            )
            for r in rows
        ),
    )


def _conflict_table(conflicts: Iterable[Conflict]) -> Table:
    return table(
        "Conflicts",
        ("asked", "held", "by", "id", "kind", "time left", "reason", "both cover"),
        (
            (
                c.path,
                r.path,
                r.agent,
                r.id,
                _kind(r),
                spoken_span(r.ttl_seconds),
                r.reason,
                c.witness,
            )
            for c, r in ((conflict, conflict.reservation) for conflict in conflicts)
        ),
    )


def _behind_table(behind: Sequence[Behind], count: int) -> Table:
    return table(
        f"Behind ({len(behind)} of {count:,})" if count > len(behind) else "Behind",
        ("path", "agent", "commit", "branch", "worktree"),
        (
            (b.path, b.agent, b.commit[:12] if b.commit else "uncommitted", b.branch, b.worktree)
            for b in behind
        ),
    )


def _matrix(sides: Sequence[ComparedSide]) -> RenderableType:
    def mark(side: ComparedSide, number: int) -> Text:
        if number in side.conflicts_with:
            return text("X", "bold red")
        if number in side.unknown_with:
            return text("?", "yellow")
        return text("" if number == side.number else ".", "dim")

    def spaced(cells: Iterable[Text]) -> Text:
        return Text(" ").join(Text(" " * (len(str(len(sides))) - len(c))) + c for c in cells)

    heading = spaced(text(side.number) for side in sides).plain
    columns = ("branch", "worktree") if len(sides) <= _MOST_BESIDE_NAMES else ()
    built = table("Merges (X conflicts, . merges, ? unknown)", ("", *columns, heading), ())
    for side in sides:
        marks = spaced(mark(side, other.number) for other in sides)
        built.add_row(*map(text, (side.number, *(getattr(side, c) for c in columns))), marks)
    if columns:
        return built
    rows = ((side.number, side.branch, side.worktree) for side in sides)
    return Group(table("Sides", ("", "branch", "worktree"), rows), "", built)


def _merge_conflict_table(conflicts: Iterable[MergeConflict]) -> Table:
    built = table("Merge conflicts", ("file", "side", "agent", "lines", "its version"), ())
    for conflict in conflicts:
        for side, path in zip(conflict.sides, (conflict.path, ""), strict=True):
            lines = line_ranges((each.first, each.last) for each in side.lines) or "whole file"
            name = f"{side.number} {side.branch or side.worktree}"
            built.add_row(*map(text, (path, name, side.agent, lines, side.text)))
        built.add_section()
    return built


def _check_table(checks: Iterable[Check]) -> Table:
    built = table("Checks", ("check", "result", "detail"), ())
    for check in checks:
        remedy = text(f"\n{check.remedy}" if check.remedy else "", "bold")
        result = text(check.result, _RESULT_STYLES[check.result])
        built.add_row(text(check.name), result, text(check.detail) + remedy)
    return built


def _entry_table(entries: Iterable[Entry]) -> Table:
    return table(
        "Entries",
        ("seq", "time", "agent", "operation", "outcome", "what"),
        (
            (
                e.seq,
                e.at,
                e.agent,
                e.operation,
                e.outcome or e.kind,
                e.summary or e.paths + e.threads,
            )
            for e in entries
        ),
    )


def _attachment_line(attachment: Attachment) -> Text:
    size = None if attachment.size is None else f"{attachment.size:,} bytes"
    facts = (attachment.path or attachment.name, attachment.type, size)
    return text(f"Attached: {', '.join(filter(None, facts)) or 'a file'}", "dim")


def _message_panel(message: Message) -> Panel:
    to = f" → {', '.join((*message.to, *message.cc))}" if message.to or message.cc else ""
    notes = [message.thread, text(message.created_at).plain]
    notes += [message.importance] if message.importance != "normal" else []
    if message.ack_required:
        states = {None: "ack required", True: "you acknowledged", False: "you owe an ack"}
        notes.append(states[message.acknowledged])
    notes += ["unread"] if message.read is False else []
    return Panel(
        Group(
            text(message.subject, "bold"),
            *([text(message.body.rstrip())] if message.body else []),
            *map(_attachment_line, message.attachments),
        ),
        title=text(f"#{message.id} {message.sender}{to}"),
        subtitle=text(" · ".join(notes), "dim"),
        title_align="left",
        subtitle_align="left",
    )


def _record_table(title: str, records: Sequence[BaseModel]) -> Table:
    """Any list of values, with the columns that have something in them."""
    names = [n for n in type(records[0]).model_fields if any(getattr(r, n) for r in records)]
    columns = [name.removesuffix("_at").replace("_", " ") for name in names]
    return table(title, columns, ([getattr(record, name) for name in names] for record in records))


def _sections(receipt: Receipt) -> Iterator[RenderableType]:
    for name, value in receipt:
        title = name.replace("_", " ").capitalize()
        if name in _UNTABLED or not value:
            continue
        if isinstance(value, Omitted):
            yield text(f"And {value.count} more, within {listed(value.within)}.")
        elif isinstance(value, BaseModel):
            pairs = ((field.replace("_", " "), item) for field, item in value if item)
            details = table(title, ("", ""), pairs)
            details.show_header = False
            yield details
        elif name == "email":
            yield from sections(receipt)
        elif name == "conflicts":
            yield _conflict_table(value)
        elif name == "behind":
            yield _behind_table(value, receipt.behind_count)
        elif name == "compared":
            yield _matrix(value)
        elif name == "merge_conflicts":
            yield _merge_conflict_table(value)
        elif name == "clean_overlaps":
            yield table(title, ("file",), zip(value))
        elif name == "checks":
            yield _check_table(value)
        elif name == "entries":
            yield _entry_table(value)
        elif isinstance(value, tuple) and isinstance(value[0], Reservation):
            yield reservation_table(title, value)
        elif isinstance(value, tuple):
            yield _record_table(title, value)
    yield from map(_message_panel, (receipt.message,) if receipt.message else receipt.messages)


def _notes(receipt: Receipt) -> Iterator[Text]:
    for step in receipt.steps:
        yield Text.assemble(f"  {step.operation:<9}", headline(step))
    if receipt.grant:
        yield text(f"Grant: {receipt.grant}", "bold")
    if receipt.head:
        yield text(f"Head: {receipt.head}")
    if receipt.idle_sweep_at:
        when = text(receipt.idle_sweep_at).plain
        yield text(f"If the agent stays idle, the server may end this at {when}.", "dim")
    yield from (text(f"Observed: {note}", "dim") for note in receipt.observed)
    yield from (text(f"Not observed: {note}", "dim") for note in receipt.not_observed)


def rendered(receipt: Receipt) -> Group:
    spaced = (part for section in _sections(receipt) for part in ("", section))
    return Group(headline(receipt), *_notes(receipt), *spaced)
