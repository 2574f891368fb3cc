"""Reservations through MCP."""

import re
from collections.abc import Sequence
from typing import Any

from agent_mail_adapter.backends.capabilities import TESTED
from agent_mail_adapter.backends.mcp import changes, listing, shared_reads
from agent_mail_adapter.backends.mcp.projects import McpProjects
from agent_mail_adapter.backends.protocol import IdleLimits, Lease, Mark, Objection
from agent_mail_adapter.backends.shapes import as_epoch, as_flag, as_objections, as_text, understood
from agent_mail_adapter.models.clock import Instant

_ACTIVITY = ("last_mail_activity_ts", "last_filesystem_activity_ts", "last_git_activity_ts")


class McpLedger(McpProjects):
    _counted: Mark | None = None
    """What the witnesses last showed, which can mark a listing that follows at once."""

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

    @understood
    def leases(self, *, ended_too: bool = False) -> list[Lease]:
        rows = listing.rows(self, ended_too=ended_too)
        self._learn_idle_limits(" ".join(r for row in rows for r in row.get("stale_reasons", ())))
        live = (row for row in rows if ended_too or not row.get("released_ts"))
        return sorted(self._lease(row, row["agent"]) for row in live)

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
        counted, self._counted = self._counted, None
        if not self.tools.capabilities.logs_changes:
            return None
        found = changes.sound(counted or changes.witness(self.resources, self.binding.storage_root))
        return found and found | {"release": self.tools.offer.release}

    @understood
    def unchanged(self, mark: Mark, since: Instant | None) -> Mark | None:
        offer, release = self.tools.offer_if_read, mark.get("release", "")
        if release not in TESTED or (offer and offer.release != release):
            return None
        forecast = changes.advance(self.binding.storage_root, mark)
        if not forecast or (since and shared_reads.is_recent(mark["counted"], since)):
            return forecast
        self._counted = changes.recounted(self.resources, forecast)
        if not changes.agrees(self._counted, forecast):
            return None
        # An upgrade restarts the counters, so they also spare asking for the tools.
        self._recalled = TESTED[release]
        return self._counted

    @understood
    def advance(self, mark: Mark, tool: str, own: Sequence[Lease], *, alone: bool) -> Mark | None:
        if mark["release"] != self.tools.offer.release:
            return None
        logged = own if tool != "release" or self.capabilities.shows_every_end else ()
        forecast = changes.advance(self.binding.storage_root, mark, tool, logged)
        # The log shows this write, and the next look holds the counters to what it must have added.
        if not forecast or (logged and not alone):
            return forecast
        counted = changes.recounted(self.resources, forecast)
        return counted if changes.agrees(counted, forecast) else None

    def _change(self, tool: str, agent: str, **arguments: object) -> Any:
        self._counted = None
        return self.act(tool, agent, {"agent_name": agent, **arguments})

    @understood
    def reserve(
        self, agent: str, paths: Sequence[str], ttl: int, exclusive: bool, reason: str
    ) -> tuple[list[Lease], list[Objection]]:
        terms = {"paths": paths, "ttl_seconds": ttl, "exclusive": exclusive, "reason": reason}
        reply = self._change(changes.TOOL_NAMES["reserve"], agent, **terms)
        if reply["granted"]:
            self._learn_zone(as_epoch(reply["granted"][-1]["expires_ts"]) - ttl)
            listing.note_granted(self, reply["granted"][-1])
        granted = [self._lease(row, agent) for row in reply["granted"]]
        return granted, as_objections(reply["conflicts"])

    def _by_ids(self, write: str, agent: str, ids: Sequence[int], **more: int) -> Any:
        if not ids:  # To the server, no ids means all of them.
            raise AssertionError(f"{write} needs ids")
        return self._change(changes.TOOL_NAMES[write], agent, file_reservation_ids=ids, **more)

    @understood
    def renew(self, agent: str, ids: Sequence[int], seconds: int) -> dict[int, float]:
        rows = self._by_ids("renew", agent, ids, extend_seconds=seconds)["file_reservations"]
        return {row["id"]: self.time_of(row["new_expires_ts"]) for row in rows}

    @understood
    def release(self, agent: str, ids: Sequence[int]) -> int:
        released = int(self._by_ids("release", agent, ids)["released"])
        listing.note_released(self, ids)
        return released

    @understood
    def force_release(self, agent: str, lease_id: int, note: str) -> None:
        tool = "force_release_file_reservation"
        self._change(tool, agent, file_reservation_id=lease_id, note=note)
