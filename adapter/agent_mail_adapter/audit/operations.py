"""`ama audit list` finds journal entries, and `ama audit verify` checks that none was changed."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Annotated

from pydantic import AfterValidator, Field

from agent_mail_adapter.audit.entries import EntryFilter, Selection, entries_counted, out_of_time
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, ok
from agent_mail_adapter.models.receipt import Check, Plain
from agent_mail_adapter.models.request import AbsolutePath, Option, Request
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state import journal, moved, origin
from agent_mail_adapter.state.journal import Chain, Row
from agent_mail_adapter.state.moved import Moved, Reading

_UNDETECTABLE = (
    "A rewrite that recomputes every later hash, a cut that also resets the counter, or a replaced "
    "state folder, unless it touches entries up to a head that you kept and gave as --head.",
    "Calls that bypassed the adapter, or used another state folder.",
)
_RESTORE = "Keep a copy of the state folder as evidence, and compare it with a backup or an export."
_RESTORE_FILE = "Put back the file that the prune wrote, from a backup."


def _hash(text: str) -> str:
    digits = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError("must be the head of an earlier verify: sha256: and 64 hex digits")
    return f"sha256:{digits}"


class AuditListRequest(EntryFilter):
    limit: Annotated[int, Option(metavar="N")] = Field(
        50, ge=1, le=10_000, description="At most this many of the newest; 50 by default."
    )


class AuditVerifyRequest(Request):
    head: Annotated[Annotated[Plain, AfterValidator(_hash)] | None, Option(metavar="HASH")] = Field(
        None, description="The head of an earlier verify, which must still be in the chain."
    )
    files: Annotated[tuple[AbsolutePath, ...], Option("--file", "FILE")] = Field(
        (), description="A file that a prune wrote, to check with the journal."
    )


def audit_list(call: Call, request: AuditListRequest) -> Verdict:
    selection = Selection(call, request)
    newest = [found.entry for found in islice(selection.newest_first(), request.limit + 1)]
    shown = newest[: request.limit][::-1]
    if len(newest) > len(shown):
        advice = f"raise {call.named('limit')} for older ones"
        summary = f"Showing the newest {entries_counted(len(shown))}; {advice}"
        return selection.verdict(summary, "more_entries", entries=shown)
    return selection.verdict(f"Found {entries_counted(len(shown))}", entries=shown)


def audit_verify(call: Call, request: AuditVerifyRequest) -> Verdict:
    while True:
        pruned = moved.load(call.database())
        verdict = _verify(call, request, pruned)
        if moved.load(call.database()) == pruned:  # Or a prune took entries from under it.
            return verdict


def _verify(call: Call, request: AuditVerifyRequest, pruned: Moved) -> Verdict:
    """Check the chain and each entry's form, in the journal and in the pruned files asked for."""
    from agent_mail_adapter.models.schemas import entry_fault

    chain = Chain(journal.issued(call.database()), after=pruned.last, head=pruned.head)
    malformed: list[int] = []
    first_fault, head_at = "", None

    def see(row: journal.Row) -> None:
        nonlocal first_fault, head_at
        if not call.deadline.remaining():
            raise out_of_time(call, f"at entry {row.seq}")
        head_at = row.seq if row.hash == request.head else head_at
        if fault := entry_fault(row.entry):
            malformed.append(row.seq)
            first_fault = first_fault or fault

    first = pruned.last + 1 if pruned.parts else None
    for row in journal.rows(call.database(), first=first):
        see(row)
        chain.add(row)
    # A head vouches for every entry before it, wherever those are now.
    files = list(_file_checks(pruned, request.files, read_all=bool(request.head), see=see))
    faults = chain.faults()
    if pruned.parts and not moved.is_sealed(call.database(), pruned):
        faults["missing"] = f"Entry 1 to {pruned.last} is gone, and no entry records that prune."
    if origin.is_replaced(call.home, call.database()):
        faults["replaced"] = (
            "The journal begins with another entry than it did: it was deleted, or replaced. "
            f"To accept this one, delete {origin.FILE} in {call.home}."
        )
    if not faults and not chain.count:
        return origin.no_journal(call.home)
    if malformed:
        faults["schema"] = f"Entry {listed(malformed)} breaks the schema; the first {first_fault}."
    if request.head and head_at is None:
        faults["head"] = (
            "The earlier head is not in the journal: it was cut, rewritten or replaced."
        )
        if any(check.result == "unknown" for check in files):
            faults["head"] += " Or it is in a pruned file that was not checked."
    passed = {
        "edited": "Every entry matches its hash.",
        "missing": "The sequence has no gap.",
        "reordered": "No entry was found in another's place.",
        "truncated": "The last entry issued is there.",
        "replaced": "Nothing shows that this state folder had another journal.",
        "schema": "Every entry is well formed, and every receipt matches its schema.",
        **({"head": f"The earlier head is entry {head_at}."} if request.head else {}),
    }
    checks = [
        Check(name=name, result="failed", detail=faults[name], remedy=_RESTORE)
        if name in faults
        else Check(name=name, result="passed", detail=detail)
        for name, detail in passed.items()
    ]
    fields: Fields = {
        "checks": [*checks, *files],
        "head": chain.head or None,
        "not_observed": _UNDETECTABLE,
    }
    failed = list(faults) + ["file"] * any(check.result == "failed" for check in files)
    if failed:
        summary = f"The journal is not as it was written ({listed(failed, 7)}); see checks."
        return degraded("journal_damaged", summary, **fields)
    older = f" ({pruned.told()}; see checks)" if pruned.parts else ""
    return ok(
        f"The chain of {entries_counted(chain.count)} in {call.home} is intact{older}; keep its "
        "head elsewhere to show a later rewrite.",
        **fields,
    )


def _file_checks(
    pruned: Moved, files: Sequence[str], *, read_all: bool, see: Callable[[Row], None]
) -> Iterator[Check]:
    """Check the files that prunes wrote: each that is read, then the rest. `see` gets every row."""
    places = {part.stretch: part.file for part in pruned.parts}
    unread = dict(places)

    def checked(path: str) -> Check:
        reading = Reading(path)
        for row in reading:
            see(row)
        fault = reading.fault
        if not fault and reading.stretch not in places:
            fault = f"It has {reading.stretch}, which is not what a prune moved from this journal."
        if fault:
            return Check(
                name="file", result="failed", detail=f"{path}: {fault}", remedy=_RESTORE_FILE
            )
        unread.pop(reading.stretch, None)
        detail = f"{path} has {reading.stretch}, intact, and joins the journal's chain."
        return Check(name="file", result="passed", detail=detail)

    yield from map(checked, files)
    if read_all:
        left = [path for path in unread.values() if path not in files and os.path.exists(path)]
        yield from map(checked, left)
    if unread:
        where = "; ".join(f"{stretch} in {path}" for stretch, path in unread.items())
        yield Check(
            name="file",
            result="unknown",
            detail=f"Not checked: {where}.",
            remedy="Give each file as --file, wherever it is now.",
        )


OPERATIONS = (
    Operation(
        "audit list",
        AuditListRequest,
        audit_list,
        "List journal entries, by agent, thread, path, time or outcome.",
        "ama audit list --path src/auth/login.py --since 2h",
        effect="read",
        agent="not_caller",
        reads_journal=True,
    ),
    Operation(
        "audit verify",
        AuditVerifyRequest,
        audit_verify,
        "Check the journal's hash chain and the schema of every receipt.",
        "ama audit verify",
        effect="read",
        reads_journal=True,
    ),
)
