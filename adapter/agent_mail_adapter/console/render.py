"""A receipt as a person reads it."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from pydantic import BaseModel
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.text import Text

from agent_mail_adapter.console.widgets import Table, sentence, text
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
    Standing,
)
from agent_mail_adapter.models.wording import counted, line_ranges, listed

_COLOURS = {
    Outcome.OK: "green",
    Outcome.SKIPPED: "green",
    Outcome.ACK_PENDING: "yellow",
    Outcome.NO_MAIL: "yellow",
    Outcome.NOT_HELD: "yellow",
    Outcome.DEGRADED: "magenta",
}
_RESULT_STYLES = {"passed": "green", "failed": "bold red", "unknown": "yellow"}
_STATES = {
    "at_work": text("at work", "green"),
    "idle": text("idle"),
    "ended": text("ended", "dim"),
    None: text("unknown", "dim"),
}
_NEWS_FOR = timedelta(hours=1)
"""How long the board shows urgent mail that asks for no acknowledgement."""
_MOST_BESIDE_NAMES = 9
# These are in the headline, or say nothing to a person.
_UNTABLED = {"errors", "made", "steps", "observed", "not_observed", "message", "messages"}


def _email_panel(email: Email) -> Panel:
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


def _email_sections(receipt: Receipt) -> Iterator[RenderableType]:
    result = EmailResult.of(receipt)
    if result.inboxes:
        rows = ((inbox.id, inbox.address, inbox.display_name) for inbox in result.inboxes)
        yield Table("Inboxes", ("id", "address", "name"), rows)
    yield from map(_email_panel, (result.message,) if result.message else result.messages)
    if result.next_page:
        yield text(f"Next page: {result.next_page}")
    if result.error:
        yield text(f"The service said: {result.error.body}")


def headline(receipt: Receipt) -> Text:
    style = f"bold {_COLOURS.get(receipt.outcome, 'red')}"
    code = text(f" ({receipt.code})" if receipt.code else "", "dim")
    return Text.assemble(text(receipt.outcome, style), code, "  ", sentence(receipt.summary))


def _kind(reservation: Reservation) -> str:
    if reservation.claim:
        return "claim"
    return "exclusive" if reservation.exclusive else "shared"


def _reservation_table(title: str, rows: Iterable[Reservation]) -> Table:
    return Table(
        title,
        ("id", "path", "agent", "kind", "time left", "reason"),
        (
            (
                r.id,
                r.path,
                r.agent,
                _kind(r),
                spoken_span(r.ttl_seconds) if r.ttl_seconds else "-",
                None if r.claim else r.reason,
            )
            for r in rows
        ),
    )


def _conflict_table(conflicts: Iterable[Conflict]) -> Table:
    return Table(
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
    return Table(
        f"Behind ({len(behind)} of {count:,})" if count > len(behind) else "Behind",
        ("path", "agent", "commit", "branch", "worktree"),
        (
            (b.path, b.agent, b.commit[:12] if b.commit else "uncommitted", b.branch, b.worktree)
            for b in behind
        ),
    )


def _merge_matrix(sides: Sequence[ComparedSide]) -> RenderableType:
    """Draw which side would conflict with which. Many sides get their names in a table apart."""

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
    marked = (
        (s.number, *(getattr(s, c) for c in columns), spaced(mark(s, o.number) for o in sides))
        for s in sides
    )
    built = Table("Merges (X conflicts, . merges, ? unknown)", ("", *columns, heading), marked)
    if columns:
        return built
    rows = ((side.number, side.branch, side.worktree) for side in sides)
    return Group(Table("Sides", ("", "branch", "worktree"), rows), "", built)


def _merge_conflict_table(conflicts: Iterable[MergeConflict]) -> Table:
    rows = []
    for conflict in conflicts:
        for side, path in zip(conflict.sides, (conflict.path, ""), strict=True):
            lines = line_ranges((each.first, each.last) for each in side.lines) or "whole file"
            name = f"{side.number} {side.branch or side.worktree}"
            rows.append((path, name, side.agent, lines, side.text))
    return Table("Merge conflicts", ("file", "side", "agent", "lines", "its version"), rows)


def _check_table(checks: Iterable[Check]) -> Table:
    """Draw a row for each check. Those that are unknown for one reason share a row."""
    alike: dict[object, list[Check]] = {}
    for at, check in enumerate(checks):
        key = (check.detail, check.remedy) if check.result == "unknown" else at
        alike.setdefault(key, []).append(check)
    rows = []
    for check, *others in alike.values():
        remedy = text(f"\n{check.remedy}" if check.remedy else "", "bold")
        also = f" The same goes for {', '.join(each.name for each in others)}." if others else ""
        result = text(check.result, _RESULT_STYLES[check.result])
        rows.append((check.name, result, sentence(check.detail + also) + remedy))
    return Table("Checks", ("check", "result", "detail"), rows)


def _entry_table(entries: Iterable[Entry]) -> Table:
    return Table(
        "Entries",
        ("seq", "time", "agent", "operation", "outcome", "what"),
        (
            (
                e.seq,
                e.at,
                e.agent,
                e.operation,
                e.outcome or e.kind,
                sentence(e.summary) if e.summary else e.paths + e.threads,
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
    """Draw any list of records, with the columns that have something in them."""
    names = [n for n in type(records[0]).model_fields if any(getattr(r, n) for r in records)]
    columns = [name.removesuffix("_at").replace("_", " ") for name in names]
    return Table(title, columns, ([getattr(record, name) for name in names] for record in records))


def _sections(receipt: Receipt) -> Iterator[RenderableType]:
    for name, value in receipt:
        title = name.replace("_", " ").capitalize()
        if name in _UNTABLED or not value:
            continue
        if isinstance(value, Omitted):
            yield text(f"And {value.count} more, within {listed(value.within)}.")
        elif isinstance(value, BaseModel):
            pairs = ((field.replace("_", " "), item) for field, item in value if item)
            yield Table(title, ("", ""), pairs)
        elif name == "email":
            yield from _email_sections(receipt)
        elif name == "conflicts":
            yield _conflict_table(value)
        elif name == "behind":
            yield _behind_table(value, receipt.behind_count)
        elif name == "compared":
            yield _merge_matrix(value)
        elif name == "merge_conflicts":
            yield _merge_conflict_table(value)
        elif name == "clean_overlaps":
            yield Table(title, ("file",), zip(value))
        elif name == "checks":
            yield _check_table(value)
        elif name == "entries":
            yield _entry_table(value)
        elif isinstance(value, tuple) and isinstance(value[0], Reservation):
            yield _reservation_table(title, value)
        elif isinstance(value, tuple):
            yield _record_table(title, value)
    yield from map(_message_panel, (receipt.message,) if receipt.message else receipt.messages)


def _open_matters(line: Standing) -> Text:
    matters = (
        (line.conflicts_with, f"conflicts with {listed(line.conflicts_with, 3)}", "red"),
        (line.has_unknown_merges, "some merges unknown", "yellow"),
        (line.waits_for, f"waits for {listed(line.waits_for, 3)}", "yellow"),
        (line.owes, f"owes {counted(len(line.owes), 'ack')}", "yellow"),
    )
    return Text("; ").join(text(words, style) for applies, words, style in matters if applies)


def _board_table(board: Sequence[Standing]) -> Table:
    """Draw a line for each agent. Those that may need a person come first."""
    folders = Counter(map(os.path.basename, {line.worktree or "" for line in board}))

    def place(line: Standing) -> str:
        folder = os.path.basename(line.worktree or "")
        folder = folder if folders[folder] == 1 else line.worktree or ""
        return folder if line.branch in (None, folder) else f"{folder} ({line.branch})"

    rows = (
        (
            line.agent or "(unnamed)",
            line.client,
            _STATES[line.state],
            place(line),
            line.file_count or "",
            _open_matters(line),
        )
        for line in sorted(board, key=lambda e: (not e.conflicts_with, not e.waits_for, not e.owes))
    )
    columns = ("agent", "client", "state", "worktree (branch)", "files", "open")
    return Table("Agents", columns, rows, ends_in_note=True)


def _claim_table(reservations: Iterable[Reservation]) -> Table:
    """Draw one row for each agent, as it has a claim on every file that it has changed."""
    paths: dict[str, list[str]] = {}
    for claim in (each for each in reservations if each.claim):
        paths.setdefault(claim.agent, []).append(claim.path)
    rows = ((agent, listed(sorted(own), 10)) for agent, own in sorted(paths.items()))
    return Table("Claimed by editing", ("agent", "files"), rows)


def _status_sections(receipt: Receipt) -> Iterator[RenderableType]:
    """Draw the board, and below it all that is not settled."""
    debts = sorted(
        {(p.recipient, p.thread or "", p.message) for p in receipt.owed + receipt.pending}
    )
    awaited = {message for _, _, message in debts}
    urgent = (
        (m.id, m.sender, m.thread, m.created_at, m.subject)
        for m in receipt.messages
        if (m.id in awaited if m.ack_required else receipt.finished_at - m.created_at < _NEWS_FOR)
    )
    waiting = ((w.agent, w.paths, w.waits_for, w.since, w.until, w.reason) for w in receipt.waiting)
    unresolved = ((w.id, w.operation, w.agent, w.started_at, w.key) for w in receipt.unresolved)
    tables = (
        _board_table(receipt.board),
        Table("Waiting", ("agent", "paths", "waits for", "since", "until", "reason"), waiting),
        _conflict_table(receipt.conflicts),
        Table("Unresolved writes", ("id", "operation", "agent", "started", "key"), unresolved),
        Table("Urgent mail", ("id", "from", "thread", "sent", "subject"), urgent),
        Table("Acknowledgements owed", ("by", "thread", "message"), debts),
        _reservation_table("Reserved", (each for each in receipt.reservations if not each.claim)),
        _claim_table(receipt.reservations),
        _reservation_table("Lost without a release", receipt.lost),
        _reservation_table("Released", receipt.released),
    )
    return (each for each in tables if each.rows)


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
    yield from (sentence(f"Observed: {note}", "dim") for note in receipt.observed)
    yield from (sentence(f"Not observed: {note}", "dim") for note in receipt.not_observed)


def rendered(receipt: Receipt) -> Group:
    """Draw a whole receipt: its headline, its notes, and a table for each list."""
    parts = _status_sections(receipt) if receipt.operation == "status" else _sections(receipt)
    spaced = (part for section in parts for part in ("", section))
    return Group(headline(receipt), *_notes(receipt), *spaced)
