"""Agent Mail's MCP tools and resources, translated into the surface protocol."""

import os
import re
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from agent_mail_adapter.model.clock import Deadline, Instant
from agent_mail_adapter.model.outcome import refused
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.memory import Memory
from agent_mail_adapter.surfaces.capabilities import Capabilities
from agent_mail_adapter.surfaces.mcp import changes, shared_reads
from agent_mail_adapter.surfaces.mcp.http import Connection, is_loopback
from agent_mail_adapter.surfaces.mcp.rpc import Rpc
from agent_mail_adapter.surfaces.mcp.tools import Tools
from agent_mail_adapter.surfaces.protocol import (
    Blocked,
    Delivery,
    Draft,
    IdleLimits,
    Lease,
    Mail,
    Mark,
    Profile,
    Project,
    Rejected,
    Unknown,
    slug_of,
)
from agent_mail_adapter.surfaces.shapes import (
    ZONE_STEP,
    as_epoch,
    as_flag,
    as_names,
    as_rows,
    as_text,
    fingerprint_of,
    understood,
)

_THREAD_CAP = 100
_PAGE = 250
_ACTIVITY = ("last_mail_activity_ts", "last_filesystem_activity_ts", "last_git_activity_ts")


def is_not_found(error: Rejected) -> bool:
    return "not found" in error.summary.lower()


def bearer_token(binding: Binding) -> str | None:
    if not binding.token_env:
        return None
    url = binding.url or ""
    if url.startswith("http:") and not is_loopback(url) and not binding.allow_plain_token:
        raise refused(
            "plain_text_token",
            f"The token would travel to {url} in clear text; use https, or bind with "
            "--allow-plain-token.",
        )
    token = os.environ.get(binding.token_env, "").strip()
    if not re.fullmatch(r"[ -~]+", token):
        # The name is not repeated: a user may have given the token itself in its place.
        state = "holds characters that no token has" if token else "is not set"
        raise refused("no_token", f"The variable named by --token-env {state}.")
    return token


class McpSurface:
    def __init__(self, binding: Binding, deadline: Deadline, memory: Memory) -> None:
        self.binding = binding
        self.memory = memory
        connection = Connection(binding.url or "", deadline, binding.ca_file)
        self.tools = Tools(Rpc(connection, bearer_token(binding)))

    @property
    @understood
    def capabilities(self) -> Capabilities:
        return self.tools.capabilities

    def now(self) -> float:
        return time.time() + self.tools.rpc.clock_skew

    def close(self) -> None:
        self.tools.rpc.close()

    # The fork reads its stored UTC times as local ones, so outside UTC all of them are shifted.
    # The shift is learned from each reply that stamps the present.

    @cached_property
    def _zone_shift(self) -> int | None:
        shift: int | None = self.memory.get("zone_shift")
        return shift

    def times_are_sound(self) -> bool:
        return self._zone_shift is not None or not self.capabilities.shifts_times

    def _learn_zone(self, present: float) -> None:
        shift = round((present - self.now()) / ZONE_STEP) * ZONE_STEP
        shift = shift if self.capabilities.shifts_times else 0
        if shift != self._zone_shift:
            self._zone_shift = shift
            self.memory.set("zone_shift", shift)

    def time_of(self, stamp: str) -> float:
        return as_epoch(stamp) - (self._zone_shift or 0)

    def act(self, tool: str, agent: str, arguments: dict[str, Any], **optional: Any) -> Any:
        """Call a tool on this ledger, with the agent's registration token if it takes one."""
        token = self.memory.get("registration_token", agent)
        if token:
            self.tools.rpc.secrets.add(token)
        arguments = {"project_key": self.binding.project_key, **arguments}
        return self.tools.call(
            tool, arguments, sender_token=token, registration_token=token, **optional
        )

    def _view(self, path: str, **query: object) -> list[Mail]:
        view = self.tools.read(path, project=self.binding.slug, **query)
        if view["project"] != self.binding.project_key:
            raise Unknown("wrong_project", "The server answered for another project.")
        return [self.mail(row) for row in as_rows(view["messages"])]

    def _profile(self, row: dict[str, Any]) -> Profile:
        return Profile(
            as_text(row["name"]),
            as_text(row["program"]),
            as_text(row["model"]),
            as_text(row.get("task_description") or ""),
            self.time_of(row["inception_ts"]),
            self.time_of(row["last_active_ts"]),
            row.get("attachments_policy") or "auto",
        )

    def _project(self, row: dict[str, Any]) -> Project:
        fingerprint = fingerprint_of(row["id"], row["created_at"])
        agents = tuple(self._profile(agent) for agent in as_rows(row.get("agents", [])))
        return Project(as_text(row["human_key"]), as_text(row["slug"]), fingerprint, agents)

    def _lease(self, row: dict[str, Any], agent: str) -> Lease:
        signs = [self.time_of(row[name]) for name in _ACTIVITY if row.get(name)]
        return Lease(
            int(row["id"]),
            as_text(row["path_pattern"]),
            as_text(agent),
            as_flag(row["exclusive"]),
            as_text(row.get("reason") or ""),
            self.time_of(row["expires_ts"]),
            max(signs, default=None),
        )

    def mail(self, row: dict[str, Any]) -> Mail:
        return Mail(
            int(row["id"]),
            # Agent Mail's convention: a message without a thread starts the thread of its id.
            as_text(row.get("thread_id") or str(row["id"])),
            as_text(row.get("from", "")),
            as_text(row["subject"]),
            None if row.get("body_md") is None else as_text(row["body_md"]),
            as_text(row["importance"]),
            as_flag(row["ack_required"]),
            self.time_of(row["created_ts"]),
            as_names(row["to"]) if "to" in row else None,
            as_names(row.get("cc", [])) + as_names(row.get("bcc", [])),
        )

    @understood
    def database(self) -> str | None:
        url = self.tools.call("health_check", {}).get("database_url") or ""
        scheme, _, path = url.partition(":///")
        return path.partition("?")[0] if scheme.startswith("sqlite") else None

    @understood
    def projects(self) -> list[Project]:
        return [self._project(row) for row in as_rows(self.tools.read("projects"))]

    @understood
    def project(self, key: str) -> Project | None:
        try:
            return self._project(self.tools.read(f"project/{slug_of(key)}"))
        except Rejected as error:
            if is_not_found(error):
                return None
            raise

    def roster(self, since: Instant | None) -> Project | None:
        if since is None:
            return self.project(self.binding.project_key)
        reads = shared_reads.FirstReads(
            self.tools, self.memory, self.binding.storage_root, bearer_token(self.binding)
        )
        if shared := reads.adopt(since):
            return shared
        if project := self.project(self.binding.project_key):
            reads.share(project)
        return project

    @understood
    def ensure_project(self, key: str) -> None:
        # The reply is no evidence: with worktrees enabled, upstream echoes the key that was asked.
        self.tools.call("ensure_project", {"human_key": key})

    @understood
    def home_of(self, name: str) -> str | None:
        try:
            return str(self.tools.read(f"views/ack-required/{name}", limit=1)["project"])
        except Rejected as error:
            if "project parameter is required" in error.summary:
                return None
            raise

    @understood
    def register(
        self, name: str | None, program: str, model: str, task: str, attachments: str
    ) -> Profile:
        arguments = {"name": name, "program": program, "model": model, "task_description": task}
        shared_reads.forget(self.memory)
        row = self.act("register_agent", name or "", arguments, attachments_policy=attachments)
        if token := as_text(row.get("registration_token") or ""):
            self.tools.rpc.secrets.add(token)
            self.memory.set("registration_token", token, row["name"])
        self._learn_zone(as_epoch(row["last_active_ts"]))
        return self._profile(row)

    @understood
    def leases(self, *, ended_too: bool = False) -> list[Lease]:
        path = f"file_reservations/{self.binding.slug}"
        active_only = "false" if ended_too else "true"
        if self.capabilities.lists_are_whole:
            rows = as_rows(self.tools.read(path, active_only=active_only))
        else:
            rows = self._all_pages(path, active_only)
        self._learn_idle_limits(" ".join(r for row in rows for r in row.get("stale_reasons", ())))
        live = (row for row in rows if ended_too or not row.get("released_ts"))
        return sorted(self._lease(row, row["agent"]) for row in live)

    def _all_pages(self, path: str, active_only: str) -> list[Any]:
        """Pages overlap by one row: a release between two reads would otherwise hide a row."""
        rows: list[Any] = []
        limit = _PAGE
        while True:
            offset = max(len(rows) - 1, 0)
            page = as_rows(
                self.tools.read(path, active_only=active_only, limit=limit, offset=offset)
            )
            ids = [row["id"] for row in page]
            if not rows:
                rows = page
                if len(page) < 2:
                    return rows
            elif ids[:1] == [rows[-1]["id"]]:
                if len(page) == 1:
                    return rows
                rows += page[1:]
            elif ids == [row["id"] for row in rows]:  # This server takes no offset.
                if len(ids) != limit:
                    return rows
                rows, limit = [], limit * 4
            else:
                rows = []

    def _learn_idle_limits(self, reasons: str) -> None:
        known = self.idle_limits()
        inactivity = re.search(r"agent_inactive>(\d+)s", reasons)
        grace = re.search(r"_activity>(\d+)s", reasons)
        seen = IdleLimits(
            int(inactivity[1]) if inactivity else known.inactivity,
            int(grace[1]) if grace else known.grace,
        )
        if seen != known:
            self.memory.set("idle_limits", seen)

    def idle_limits(self) -> IdleLimits:
        return IdleLimits(*self.memory.get("idle_limits") or ())

    @understood
    def mark(self) -> Mark | None:
        return (
            changes.mark(self.tools, self.binding.storage_root)
            if self.capabilities.logs_changes
            else None
        )

    @understood
    def unchanged(self, mark: Mark, since: Instant | None) -> Mark | None:
        if not self.capabilities.logs_changes:
            return None
        found = changes.advance(self.binding.storage_root, mark)
        is_recent = since and "counted" in mark and shared_reads.is_recent(mark["counted"], since)
        return found if is_recent else found and changes.confirmed(self.tools, found)

    @understood
    def advance(self, mark: Mark, tool: str, own: Sequence[Lease], *, alone: bool) -> Mark | None:
        logged = own if tool != "release" or self.capabilities.shows_every_end else ()
        found = changes.advance(self.binding.storage_root, mark, tool, logged)
        # The log shows this write, and the next look holds the counters to what it must have added.
        return found if logged and not alone else found and changes.confirmed(self.tools, found)

    @understood
    def reserve(
        self, agent: str, paths: Sequence[str], ttl: int, exclusive: bool, reason: str
    ) -> tuple[list[Lease], bool]:
        terms = {"paths": paths, "ttl_seconds": ttl, "exclusive": exclusive, "reason": reason}
        reply = self.act(changes.TOOL_NAMES["reserve"], agent, {"agent_name": agent, **terms})
        if reply["granted"]:
            self._learn_zone(as_epoch(reply["granted"][-1]["expires_ts"]) - ttl)
        return [self._lease(row, agent) for row in reply["granted"]], bool(reply["conflicts"])

    def _by_ids(self, write: str, agent: str, ids: Sequence[int], **more: int) -> Any:
        if not ids:  # To the server, no ids means all of them.
            raise AssertionError(f"{write} needs ids")
        arguments = {"agent_name": agent, "file_reservation_ids": ids, **more}
        return self.act(changes.TOOL_NAMES[write], agent, arguments)

    @understood
    def renew(self, agent: str, ids: Sequence[int], seconds: int) -> dict[int, float]:
        rows = self._by_ids("renew", agent, ids, extend_seconds=seconds)["file_reservations"]
        return {row["id"]: self.time_of(row["new_expires_ts"]) for row in rows}

    @understood
    def release(self, agent: str, ids: Sequence[int]) -> int:
        return int(self._by_ids("release", agent, ids)["released"])

    @understood
    def force_release(self, agent: str, lease_id: int, note: str) -> None:
        arguments = {"agent_name": agent, "file_reservation_id": lease_id, "note": note}
        self.act("force_release_file_reservation", agent, arguments)

    @understood
    def send(self, sender: str, draft: Draft, idempotency_key: str) -> Delivery:
        arguments = {
            "sender_name": sender,
            "thread_id": draft.thread,
            "to": draft.to,
            "cc": draft.cc or None,
            "subject": draft.subject,
            "body_md": draft.body,
            "importance": draft.importance,
            "ack_required": draft.ack_required,
        }
        # Converting images would make the server read files from its own disk.
        reply = self.act(
            "send_message", sender, arguments, convert_images=False, idempotency_key=idempotency_key
        )
        entries = {entry["project"]: entry["payload"] for entry in reply.get("deliveries", ())}
        errors = [part["error"] for part in (reply, *entries.values()) if "error" in part]
        blocked = tuple(
            Blocked(row["holder"], row["path_pattern"], row["surface"])
            for error in errors
            if isinstance(error, dict)
            for row in error.get("conflicts", ())
        )
        copies = {key: self.mail(row) for key, row in entries.items() if "error" not in row}
        if errors and not blocked and not copies:
            raise Rejected("server_error", f"The server said: {self.tools.rpc.quote(errors[0])}")
        if not errors and not copies:
            raise Unknown("bad_reply", "The server's reply names no stored message.")
        return Delivery(copies, blocked)

    @understood
    def message(self, message_id: int) -> Mail | None:
        try:
            return self.mail(self.tools.read(f"message/{message_id}", project=self.binding.slug))
        except Rejected as error:
            if is_not_found(error):
                return None
            raise

    @understood
    def thread(self, thread: str, *, bodies: bool) -> tuple[list[Mail], bool]:
        found = self._view(f"thread/{thread}", include_bodies=str(bodies).lower())
        # Reading thread 7 also gives message 7, whatever its thread.
        messages = sorted(mail for mail in found if mail.thread == thread)
        return messages, len(found) < _THREAD_CAP or self.capabilities.lists_are_whole

    @understood
    def inbox(self, agent: str, limit: int, *, bodies: bool, urgent: bool = False) -> list[Mail]:
        query = {"limit": limit, "include_bodies": bodies, "urgent_only": urgent}
        rows = self.act("fetch_inbox", agent, {"agent_name": agent, **query}, mark_read=False)
        roles = {"to": {"to": [agent]}, "cc": {"to": [], "cc": [agent]}}
        return [
            self.mail(row | roles.get(row.get("kind", "to"), roles["cc"])) for row in as_rows(rows)
        ]

    @understood
    def outbox(self, agent: str, limit: int) -> list[Mail]:
        return self._view(f"outbox/{agent}", limit=limit)

    @understood
    def unacknowledged(self, agent: str, limit: int) -> list[Mail]:
        return self._view(f"views/ack-required/{agent}", limit=limit)

    @understood
    def acknowledge(self, agent: str, message_id: int) -> bool:
        arguments = {"agent_name": agent, "message_id": message_id}
        return self.act("acknowledge_message", agent, arguments)["acknowledged"] is True

    @understood
    def search(self, query: str, limit: int) -> list[Mail]:
        rows = self.act("search_messages", "", {"query": query, "limit": limit})
        return [self.mail(row) for row in as_rows(rows)]
