"""Brings the state of each released format to today's. No other code reads an old format.

The journal is changed in one transaction, so a kill at any step leaves the old format whole. Its
migration writes the tables of today's `schema.sql`, and so changes along with that.
"""

import json
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from typing import Any

from agent_mail_adapter.state import tokens
from agent_mail_adapter.state.records import as_cell

Row = tuple[Any, ...]
"""A table's name, and the values of its columns after `scope` and `written`."""


def _create_tables(connection: sqlite3.Connection) -> None:
    """Run `schema.sql` within the caller's transaction, which `executescript` would end. What
    exists already is left as it is."""
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as file:
        for statement in file.read().split(";\n"):
            connection.execute(re.sub("CREATE (TABLE|INDEX)", r"\g<0> IF NOT EXISTS", statement))


def _is_retired(mailbox: str) -> bool:
    return bool(re.fullmatch(r"\w+ until \w+", mailbox))


def _move_tokens(connection: sqlite3.Connection, home: str) -> None:
    """Move agents' tokens to their own file. They are safe there before they leave this one."""
    source = "FROM memory WHERE kind = 'registration_token'"
    query = f"SELECT mailbox, name, value {source}"
    if rows := connection.execute(query).fetchall():
        with tokens.editing(home) as kept:
            for mailbox, agent, token in (row for row in rows if not _is_retired(row[0])):
                kept.setdefault(mailbox, {})[agent.lower()] = json.loads(token)
        connection.execute(f"DELETE {source}")


def _padded(given: list[Any], *defaults: Any) -> list[Any]:
    """Add the last fields, which release 0.1.0 did not store, to a record."""
    return [*given, *defaults[len(given) :]]


def _tracked(kinds: dict[str, dict[str, Any]], stored: list[Any]) -> Row:
    reservation, *facts = _padded(stored, None, False, 0, None)
    id_, path, agent, *_ = reservation = _padded(reservation, *[None] * 7, "")
    reasons = kinds.get("also reserved for", {}).get(repr((id_, agent, path)), [])
    loan = kinds.get("loan", {}).get(str(id_), [[], 0])
    return "tracked", *reservation, *facts, reasons, *loan


def _ledger_facts(kinds: dict[str, dict[str, Any]]) -> Iterator[Row]:
    names = ("zone_shift", "idle_limits", "last_granted", "ledger_first_seen")
    zone, limits, granted, first_seen = found = [kinds.get(name, {}).get("") for name in names]
    if found != [None] * len(names):
        last = (granted["id"], granted["expires_ts"]) if granted else (None, None)
        yield "ledger_facts", zone, *(limits or (None, None)), *last, first_seen


def _rows(kinds: dict[str, dict[str, Any]], kind: str, name: str, value: Any) -> list[Row]:
    """Convert one value of format 1 to today's rows. What was only a cache has none, nor have the
    `recipients` of 0.1.0, which cannot be told from those of a message before a restore."""
    match kind:
        case _ if kind.startswith("holdings:"):
            return [_tracked(kinds, value)]
        case _ if kind.startswith("message read by "):
            agent = kind.removeprefix("message read by ")
            return [("read_marks", agent, int(name), value["of"])] if value["fact"] else []
        case "message recipients":
            return [("recipients", int(name), value["of"], *value["fact"])]
        case "moved":
            return [("prunes", *stretch, file, value[1]) for stretch, file in value[0]]
        case "draft":
            return [("prune_drafts", value)]
        case "waiting":
            return [("waiters", *value)]
        case "project":
            return [
                ("server_projects", name, value["key"], value["fingerprint"], value["witnesses"])
            ]
        case "folder_globs":
            return [("folder_globs", name)]
        case "kept":
            return [("kept_active", name, *value)]
        case "registered":
            return [("registrations", name)]
        case "replaced_name":
            return [("replaced_names", name, value)]
        case "keeps_names":
            return [("name_rules", value)]
        case "noted":
            return [("activity_notes", name, value)]
        case "gone":
            return [("absences", name, *value)]
        case "session":
            is_latest = kinds.get("session of process", {}).get(value[2]) == name
            return [("sessions", *value, time.time() if is_latest else value[4], [], [])]
        case "session of tool use":
            return [("tool_uses", name, value, 0, None, [], None)]
        case "told behind":
            return [("told", digest) for digest in value]
        case "reminded":
            return [("told", f"{name} {thing}") for thing in value]
        case "waiters told":
            return [("told", f"{name} waiter {place}") for place in value]
        case "worktree":
            top = os.fsdecode(bytes.fromhex(name))
            return [("worktree_writers", top, value["agent"], value["stamp"])]
        case "stay":
            return [("tenures", *value[:2], *value[2], *value[3:])]
        case "eviction":
            return [("evictions", *name.split(" ", 2), value)]
        case "registered from":
            return [("seats", name, *value)]
        case "sent to all":
            return [("broadcasts", name, value)]
        case _ if kind.isdecimal():
            return [("sent_messages", int(kind), int(name), value)]
        case "copies":
            return [("sent_copies", int(name), place, *copy) for place, copy in enumerate(value)]
        case "thread_abroad":
            return [("threads_abroad", name, project) for project in value]
        case "unlabelled_stand_in":
            return [("unlabelled_stand_ins", name, *value)]
        case "policy":
            return [("contact_policies", name, value)]
        case "answer":
            return [("contact_answers", name, *value)]
        case "slot":
            return [("slots", name, *reservation, state) for reservation, state in value]
        case "email":
            return [("emails", int(name), value)]
        case "mail told":
            return [("mail_told", name, value)]
        case "grant":
            operation, options, *rest = value
            if operation == "evict":  # It named one holder, and no paths.
                terms = json.loads(options)
                terms |= {"holder": [terms["holder"]], "paths": []}
                options = json.dumps(terms, sort_keys=True)
            return [("grants", name, operation, options, *rest)]
        case "had_agents":
            return [("used_roots", name)]
    return []


def _scrub_tokens(connection: sqlite3.Connection, home: str) -> None:
    """Rewrite a file that has held tokens, as deleting a row leaves its bytes behind."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        _move_tokens(connection, home)
    if os.path.exists(os.path.join(home, tokens.FILE)):
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _pad_leases(connection: sqlite3.Connection) -> None:
    """Give the reservations in writes that are still open all of today's fields."""
    query = "SELECT id, detail FROM writes WHERE state IN ('unknown', 'landed')"
    for id_, stored in connection.execute(query).fetchall():
        if "leases" in (detail := json.loads(stored)):
            detail["leases"] = [_padded(each, *[None] * 7, "") for each in detail["leases"]]
            connection.execute(
                "UPDATE writes SET detail = ? WHERE id = ?", (json.dumps(detail), id_)
            )


def _from_format_1(connection: sqlite3.Connection, home: str) -> None:
    """Spread the table `memory`, in which 0.1.0 and 0.2.0 kept JSON, over today's tables."""
    _scrub_tokens(connection, home)
    connection.execute("BEGIN IMMEDIATE")
    _move_tokens(connection, home)  # A program of the old release may still be running.
    _create_tables(connection)
    _pad_leases(connection)
    scopes: dict[str, dict[str, dict[str, Any]]] = {}
    for scope, kind, name, value in connection.execute("SELECT * FROM memory"):
        if not _is_retired(scope):
            scopes.setdefault(scope, {}).setdefault(kind, {})[name] = json.loads(value)
    now = time.time()
    for scope, kinds in scopes.items():
        values = ((kind, *pair) for kind, named in kinds.items() for pair in named.items())
        rows = [*_ledger_facts(kinds), *(row for each in values for row in _rows(kinds, *each))]
        is_host = scope in ("admin", "contacts", "journal", "sent messages")
        for table, *cells in rows:
            row = ("" if is_host else scope, now, *map(as_cell, cells))
            connection.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
    connection.execute("DROP TABLE memory")


def setup_from_format_1(entry: dict[str, Any]) -> dict[str, Any]:
    """Turn the time for which an edit reserved a file into whether there are claims."""
    kept = {name: value for name, value in entry.items() if name != "claim_seconds"}
    return kept | {"claims": bool(entry.get("claim_seconds"))}


def _from_nothing(connection: sqlite3.Connection, home: str) -> None:
    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # A prune shrinks the file in steps.
    give_up = time.monotonic() + 5
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # SQLite does not wait for this one lock, which any first reader holds for a moment.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.005)
    connection.execute("BEGIN IMMEDIATE")
    _create_tables(connection)


MIGRATIONS: dict[int, Callable[[sqlite3.Connection, str], None]] = {
    0: _from_nothing,
    1: _from_format_1,
}
"""By the format that each starts from. It leaves its transaction open, for the new format's number
to be part of it."""
