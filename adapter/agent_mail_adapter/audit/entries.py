"""Choosing journal entries: the one filter behind every list, export and report."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache
from itertools import islice
from typing import Annotated, Any, NamedTuple, Self, Unpack

from pydantic import BeforeValidator, Field, model_validator

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import repository_at
from agent_mail_adapter.engine.paths import Paths, normalised
from agent_mail_adapter.mail.reading import names_thread
from agent_mail_adapter.models.clock import Deadline, moment
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Code, Fields, Outcome, Verdict, degraded, ok
from agent_mail_adapter.models.receipt import Entry
from agent_mail_adapter.models.request import (
    MAX_PATHS,
    FieldsDisagree,
    Flag,
    Name,
    Option,
    Pattern,
    Request,
    Thread,
    lowered,
    seconds,
)
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state import bindings, journal, moved
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import Repository

_PATHS_REMEMBERED = 10_000


def point_in_time(value: Any) -> datetime:
    """Read a duration back from now, or an ISO time."""
    with suppress(ValueError, OverflowError, OSError):
        return moment(time.time() - seconds(value))
    with suppress(ValueError, OverflowError, OSError, TypeError):
        given = datetime.fromisoformat(value.strip().upper()) if isinstance(value, str) else value
        return moment(datetime.timestamp(given))
    raise ValueError("must be a time such as 2026-03-01T09:30Z, or a duration back such as 2h")


When = Annotated[datetime, BeforeValidator(point_in_time, datetime | str | float)]


class EntryFilter(Request):
    # An audit that the caller's own name narrowed unasked would hide every other agent.
    agent: Annotated[Name | None, Option(metavar="NAME")] = Field(
        None, description="Only calls made under this name."
    )
    thread: Annotated[Thread | None, Option(metavar="T")] = Field(
        None,
        description="Only entries on this thread, or about a reservation whose reason names it.",
    )
    path: Annotated[Pattern | None, Option(metavar="PATH")] = Field(
        None, description="Only entries about a path or pattern that overlaps this one."
    )
    outcome: Annotated[Outcome | None, BeforeValidator(lowered), Option(metavar="O")] = Field(
        None, description="Only receipts with this outcome, such as conflict or degraded."
    )
    since: Annotated[When | None, Option(metavar="WHEN")] = Field(
        None, description="An ISO time (local without a zone), or a duration back from now."
    )
    until: Annotated[When | None, Option(metavar="WHEN")] = Field(
        None, description="The latest time, in the same forms."
    )
    all_projects: Flag = Field(False, description="Every project in this host's journal.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise FieldsDisagree("$since must not be later than $until")
        if self.path and self.all_projects:
            raise FieldsDisagree("$path belongs to one project, so it cannot go with $all_projects")
        return self


class Found(NamedTuple):
    """An entry that passed the filter."""

    content: dict[str, Any]
    """The whole entry, as journaled."""
    entry: Entry
    reasons: list[str]
    """Of the reservations that it is about."""


def out_of_time(call: Call, where: str) -> Verdict:
    return degraded("timeout", f"Time ran out {where}; raise {call.named('timeout_seconds')}.")


class Selection:
    """The entries that pass a filter, read a few at a time. It needs no server."""

    def __init__(
        self, call: Call, wanted: EntryFilter, *, after: int | None = None, end: int | None = None
    ) -> None:
        """Select up to entry `end`. Only `after` reaches back to entries that a prune moved."""
        call.agent = None  # The name is a filter here, and says nothing of who is calling.
        self._call, self._wanted = call, wanted
        self.project = project = _find_project(call, wanted.project)
        self._in_project = _project_test(project)
        self._overlaps = None
        if wanted.path:
            self._overlaps = PathRules(project, call.deadline).test(wanted.path)
        self._end = journal.last_seq(call.database()) if end is None else end
        self.moved = moved.load(call.database()) if after is None else moved.Moved()
        """What is left out, as it is no longer in the journal."""
        self._after = after or self.moved.last
        self.unreadable: set[int] = set()
        self._by_folder: set[int] = set()
        """The entries that match the path only by a folder that stands for a long list."""

    def newest_first(self) -> Iterator[Found]:
        database = self._call.database()
        yield from self._scan(
            journal.rows(database, newest_first=True, first=self._after + 1, last=self._end)
        )
        self.moved = moved.load(database)  # A prune may have taken the oldest meanwhile.

    def oldest_first(self, limit: int | None = None) -> Iterator[Found]:
        """Yield all of them, or the newest `limit`."""
        oldest = limit and next(islice(self.newest_first(), limit - 1, None), None)
        after = oldest.entry.seq - 1 if oldest else self._after
        return self._scan(moved.rows(self._call.database(), after, self._end))

    def verdict(
        self, summary: str, /, code: Code | None = None, **fields: Unpack[Fields]
    ) -> Verdict:
        """Answer `ok`, unless an entry that might have matched could not be read."""
        if self.moved.parts:
            summary += f" ({self.moved.told()})"
        if self._by_folder:
            self._call.not_observed.append(
                f"That entry {listed(sorted(self._by_folder))} is about this very path: of a long "
                "list of paths, the journal keeps only the first few and the folders of the rest."
            )
        if not self.unreadable:
            return ok(f"{summary}.", code=code, **fields)
        damage = f"entry {listed(sorted(self.unreadable))} cannot be read"
        return degraded(
            "journal_damaged", f"{summary}, but {damage}; run `ama audit verify`.", **fields
        )

    def _scan(self, rows: Iterator[journal.Row | int]) -> Iterator[Found]:
        for row in rows:
            if isinstance(row, int):
                self.unreadable.add(row)
                continue
            if not self._call.deadline.remaining():
                raise out_of_time(self._call, f"at entry {row.seq}")
            try:
                content = json.loads(row.entry)
                found = self._passing(row, content)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                self.unreadable.add(row.seq)
                continue
            if found:
                yield found

    def _passing(self, row: journal.Row, content: dict[str, Any]) -> Found | None:
        wanted, receipt = self._wanted, content.get("receipt", content)
        at = datetime.fromisoformat(content["at"])
        if (
            not (wanted.since or at) <= at <= (wanted.until or at)
            or wanted.outcome not in (None, receipt.get("outcome"))
            or (wanted.agent and not same_name(wanted.agent, receipt.get("agent")))
            or not (wanted.all_projects or self._in_project(content))
        ):
            return None
        threads, paths, reasons = _subjects(content, self.project.bindings)
        if (thread := wanted.thread) and not (
            thread.lower() in map(str.lower, threads)
            or any(names_thread(reason, thread) for reason in reasons)
        ):
            return None
        if self._overlaps and not any(map(self._overlaps, paths)):
            return None
        is_cut = "more_conflicts" in receipt or "more_paths" in content.get("request", {})
        named = (path for path in paths if not path.endswith("**"))
        if self._overlaps and is_cut and not any(map(self._overlaps, named)):
            self._by_folder.add(row.seq)
        shown = {
            name: receipt.get(name) for name in ("project", "agent", "outcome", "code", "summary")
        }
        shown |= {
            "threads": threads,
            "paths": paths,
            "call": receipt.get("id") or receipt.get("call"),
        }
        entry = Entry(
            seq=row.seq,
            hash=row.hash,
            at=at,
            kind=content["kind"],
            operation=receipt["operation"],
            **{name: value for name, value in shown.items() if value},
        )
        return Found(content, entry, reasons)


class Project(NamedTuple):
    """The project that is audited. It need not be bound."""

    repository: Repository
    binding: Binding | None
    bindings: list[Binding]


def _find_project(call: Call, folder: str) -> Project:
    bound = bindings.load(call.home)
    # The record outlives the checkout, so a bound folder that is gone can still be audited.
    gone = next((b for b in bound if b.checkout == os.path.realpath(folder)), None)
    if gone and not os.path.isdir(gone.checkout):
        repository, call.binding = Repository(gone.checkout), gone
    else:
        repository = repository_at(folder)
        call.binding = bindings.find(bound, repository)
    return Project(repository, call.binding, bound)


def _project_test(project: Project) -> Callable[[dict[str, Any]], bool]:
    """Make the test of whether an entry is about this project, under any of its names."""
    real, names = cache(os.path.realpath), {project.repository.path}
    if os.path.isdir(project.repository.path):
        names.update(project.repository.worktrees())
    if project.binding:
        names |= {real(project.binding.project_key), project.binding.checkout}

    def in_project(content: dict[str, Any]) -> bool:
        parts = (content, content.get("receipt", {}), content.get("request", {}))
        named = [part["project"] for part in parts if "project" in part]
        # A malformed call names no project, so it may have been meant for any.
        return not named or any(real(name) in names for name in named)

    return in_project


class PathRules:
    """Tells which of the journal's paths overlap one that is asked for."""

    def __init__(self, project: Project, deadline: Deadline, *, has_checkout: bool = True) -> None:
        """Without `has_checkout`, as for several projects, no name is looked up on disk."""
        from agent_mail_adapter.patterns import Tree

        self.repository, self.has_checkout = project.repository, has_checkout
        self.roots, self._deadline = self.repository.worktrees(), deadline
        self.tree, self.prefix = Tree(self.repository.top if has_checkout else os.devnull), ""
        if has_checkout and project.binding:
            paths = Paths(self.repository, project.binding, project.bindings, deadline)
            self.tree, self.prefix = paths.tree(), paths.on_ledger("")

    def asked(self, path: str) -> list[str]:
        patterns = normalised(self.repository, [path], self._deadline, MAX_PATHS, "path")
        return [self.prefix + pattern for pattern in patterns]

    def test(self, asked: str) -> Callable[[str], bool]:
        from agent_mail_adapter.patterns import PatternSet

        patterns = self.asked(asked)

        @lru_cache(_PATHS_REMEMBERED)
        def overlaps(path: str) -> bool:
            stored = PatternSet([path], self.tree, roots=lambda: self.roots)
            return any(stored.overlapping(pattern) for pattern in patterns)

        return overlaps


def _subjects(content: dict[str, Any], bound: list[Binding]) -> tuple[list[str], ...]:
    """List an entry's threads, paths and reasons. A listing is not about all that it shows."""
    request, receipt = content.get("request", {}), content.get("receipt", {})
    operation = (receipt or content)["operation"]
    if operation.startswith("audit"):
        return [], [], []
    detail = content.get("detail", {})
    asked = [request, *(step for step in request.values() if isinstance(step, dict))]
    receipts = [receipt, *receipt.get("steps", ())]
    threads = [part.get("thread") for part in (content, *asked)]
    threads += [part.get("message", {}).get("thread") for part in receipts]
    project = request.get("project")
    prefix = next((each.prefix for each in bound if each.prefix and each.checkout == project), None)
    paths = [
        f"{prefix}/{path}" if prefix and not os.path.isabs(path) else path
        for part in asked
        for path in (*(part.get("paths") or ()), *_cut_from(part, "paths"))
    ]
    reservations = [Reservation(*reservation) for reservation in detail.get("leases", ())]
    paths += [*detail.get("paths", ()), *(reservation.path for reservation in reservations)]
    reasons = [part.get("reason") for part in (*asked, detail) if part.get("paths")]
    reasons += [reservation.reason for reservation in reservations]
    for part in receipts if operation not in ("reservations", "status") else ():
        rows = [row for name in ("reservations", "released", "lost") for row in part.get(name, ())]
        conflicts = part.get("conflicts", ())
        paths += [row["path"] for row in (*rows, *conflicts)] + _cut_from(part, "conflicts")
        reasons += [row["reason"] for row in (*rows, *(c["reservation"] for c in conflicts))]
    return _distinct(threads), _distinct(paths), _distinct(reasons)


def _cut_from(part: dict[str, Any], name: str) -> list[str]:
    """List the folders that stand for the rest of a long list."""
    return list(part.get(f"more_{name}", {}).get("within", ()))


def _distinct(texts: list[Any]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))


def entries_counted(count: int) -> str:
    return f"{count} {'entry' if count == 1 else 'entries'}"
