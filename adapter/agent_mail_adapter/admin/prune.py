"""Moving the journal's oldest entries to a file.

The file is whole and on the disk before the journal lets go of them, in one transaction. Send keys
and unresolved writes are in other tables, which stay as they are.
"""

import json
import os
import sqlite3
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from agent_mail_adapter.admin.mailbox import contents
from agent_mail_adapter.admin.plan import Options, Plan, RealPath
from agent_mail_adapter.audit.entries import out_of_time, point_in_time
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.clock import spoken_time
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid, ok, refused
from agent_mail_adapter.models.receipt import Check, Plain
from agent_mail_adapter.models.request import Option, Seconds, seconds
from agent_mail_adapter.state import journal, moved, origin
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.journal import Chain
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.moved import Part, Stretch
from agent_mail_adapter.state.tables import HOST, Table

# Other calls wait while the journal is being changed, so that is done in short steps.
_ENTRIES_PER_STEP = 2000
_PAGES_PER_STEP = 1000
_PAUSE = 0.03
_INCREMENTAL = 2


class _Draft(NamedTuple):
    """A file that a prune has begun to write."""

    file: str


_DRAFTS = Table("prune_drafts", _Draft)


def _in_one_spelling(value: Any) -> str:
    """Normalise a time. A duration stays one, so that a grant and its use are alike."""
    if (point := point_in_time(value)).timestamp() > time.time():
        raise ValueError("must not be in the future")
    with suppress(ValueError):
        return f"{seconds(value):f}s"
    return point.isoformat()


class PruneOptions(Options):
    before: Annotated[
        Plain, BeforeValidator(_in_one_spelling, datetime | str | float), Option(metavar="TIME")
    ] = Field(description="An ISO time (local without a zone), or a duration back such as 30d.")
    to: Annotated[RealPath, Option(metavar="FILE")] = Field(
        description="A new file, in a folder that exists."
    )
    timeout_seconds: Annotated[Seconds, Option("--timeout", "SECONDS")] = Field(
        600, description="Limit for the whole call; 10m, since it reads all that it moves."
    )


def plan_prune(local: LocalContext, options: PruneOptions) -> Plan:
    call, before = local.call, point_in_time(options.before)
    if not os.path.isdir(os.path.dirname(options.to)):
        raise invalid("to", "must name a file in a folder that exists")
    if os.path.dirname(options.to) == os.path.realpath(call.home):
        raise invalid("to", "must not be in the state folder, whose files the adapter replaces")
    if os.path.lexists(options.to):
        raise _taken(options.to)
    with turn(call.home, moved.KIND, call.deadline):
        end = journal.last_seq(call.database())
        planned = _older(call, before, end)
    which = f"from before {spoken_time(before.timestamp())}"

    def run() -> Verdict:
        with turn(call.home, moved.KIND, call.deadline):
            _remove_draft(call)
            is_current = planned and planned.first == moved.load(call.database()).last + 1
            stretch = planned if is_current else _older(call, before, end)
            if stretch:
                _move(call, Part(stretch, options.to))
                call.observed.append(f"It moved {stretch} to {options.to}.")
            try:
                _give_space_back(call)
            except sqlite3.Error as error:
                summary = f"The disk space was not given back ({error}); the next prune does that."
                return degraded("journal_failed", summary)
        if not stretch:
            return ok(f"The journal has no entry {which}, so no file was written.")
        detail = f"{options.to} was read back, and its chain ends where the journal's begins."
        return ok(
            f"Moved {stretch}, {which}, to {options.to}.",
            checks=[Check(name="file", result="passed", detail=detail)],
        )

    touch = f"move {planned or 'no entries'}, {which} and of every project in {call.home}"
    return Plan([f"{touch}, to {options.to}.", "keep every send key and unresolved write."], run)


def _taken(path: str) -> Verdict:
    return refused("output_exists", f"{path} is there already, and was kept; name a new file.")


def _older(call: Call, before: datetime, end: int) -> Stretch | None:
    """Find the entries up to the first that is not older. Moving damaged ones would hide that."""
    earlier = moved.load(call.database())
    chain, last = Chain(0, after=earlier.last, head=earlier.head), earlier.last
    damaged = degraded(
        "journal_damaged", "The journal is damaged, so nothing was moved; run `ama audit verify`."
    )
    if earlier.parts and not moved.is_sealed(call.database(), earlier):
        raise damaged
    for row in journal.rows(call.database(), first=earlier.last + 1, last=end):
        if not call.deadline.remaining():
            raise out_of_time(call, "before anything was moved")
        try:
            if datetime.fromisoformat(json.loads(row.entry)["at"]) >= before:
                break
        except (ValueError, LookupError, TypeError, RecursionError):
            raise damaged from None
        chain.add(row)
        last = row.seq
    if chain.faults():
        raise damaged
    return Stretch(earlier.last + 1, last, earlier.head, chain.head) if chain.count else None


def _move(call: Call, part: Part) -> None:
    """Write the entries to their file and read it back, before the journal lets go of them."""
    connection, folder = call.database(), os.path.dirname(part.file)
    name = f".ama-prune-{call.id}"
    draft = part._replace(file=os.path.join(folder, name))
    call.state(HOST)[_DRAFTS].put(_Draft(draft.file))
    try:
        private_file(folder, name)
        _write(call, draft)
        if fault := moved.fault_in(draft):
            raise degraded("output_failed", f"Nothing was moved, as the copy is wrong. {fault}")
        os.link(draft.file, part.file)  # Unlike a rename, it never replaces a file.
        contents.sync(Path(folder))
    except FileExistsError:
        raise _taken(part.file) from None
    except OSError as error:
        summary = f"Nothing was moved, as {part.file} could not be written: {error.strerror}."
        raise degraded("output_failed", summary) from None
    finally:
        _remove_draft(call)
    moved.record(connection, part, origin.first_hash(connection), call.id)


def _write(call: Call, part: Part) -> None:
    first, last, previous, _ = part.stretch
    with open(part.file, "w", encoding="utf-8", newline="") as file:
        for row in journal.rows(call.database(), first=first, last=last):
            if not call.deadline.remaining():
                raise out_of_time(call, "before anything was moved")
            file.write(moved.line(row, previous if row.seq == first else None))
    contents.sync(Path(part.file))


def _remove_draft(call: Call) -> None:
    """Remove this prune's draft, or the one that a killed prune left."""
    drafts = call.state(HOST)[_DRAFTS]
    if draft := drafts.get():
        with suppress(OSError):
            os.unlink(draft.file)
        drafts.delete()


def _give_space_back(call: Call) -> None:
    """Delete the entries that were moved, and shrink the file."""
    connection = call.database()
    last = moved.load(connection).last

    def value(query: str) -> int:
        return int(connection.execute(query).fetchone()[0])

    def let_others_write() -> None:
        if not call.deadline.remaining():
            raise out_of_time(call, "while disk space was given back, which the next prune ends")
        time.sleep(_PAUSE)

    while (oldest := value("SELECT min(seq) FROM entries")) <= last:
        with transaction(connection):
            step = min(last, oldest + _ENTRIES_PER_STEP)
            connection.execute("DELETE FROM entries WHERE seq <= ?", (step,))
        let_others_write()
    if last and value("PRAGMA auto_vacuum") != _INCREMENTAL:
        # An earlier release's journal can shrink in steps only after it is rewritten once.
        connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    for _ in range(0, value("PRAGMA freelist_count"), _PAGES_PER_STEP):
        connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
        let_others_write()
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
