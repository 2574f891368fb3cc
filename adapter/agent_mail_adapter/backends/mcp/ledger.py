"""Reservations through MCP."""

import re
from collections.abc import Sequence
from typing import Any

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.capabilities import TESTED, Need
from agent_mail_adapter.backends.mcp import changes
from agent_mail_adapter.backends.mcp.folders import Folders
from agent_mail_adapter.backends.mcp.projects import McpProjects
from agent_mail_adapter.backends.mcp.session import McpSession
from agent_mail_adapter.backends.mcp.tools import Offer
from agent_mail_adapter.backends.protocol import (
    IdleLimits,
    Mark,
    Objection,
    Position,
    Reservation,
    Unknown,
)
from agent_mail_adapter.backends.shapes import (
    as_epoch,
    as_flag,
    as_objections,
    as_text,
    rows_in,
    typed_refusals,
    understood,
)
from agent_mail_adapter.models.clock import DAY, Instant
from agent_mail_adapter.state.cache import Cached

_NAME = "file_reservations"
_PAGE = 250
_RESTARTS = 5
_PAGING = ("limit", "offset", "page", "cursor")
_OFFER = Cached("offer", Offer)
_ACTIVITY = ("last_mail_activity_ts", "last_filesystem_activity_ts", "last_git_activity_ts")


def _ids(page: list[Any]) -> list[int]:
    return [row["id"] for row in page]


class _Pages:
    """Reads a whole listing, from a server that may page it or cut it short."""

    def __init__(self, server: McpSession) -> None:
        self._server = server
        self._place = server.binding.storage_root, server.binding.slug

    def _page(self, ended_too: bool, **paging: int) -> list[Any]:
        query = {"active_only": "false" if ended_too else "true"}
        reply = self._server.resources.read(_NAME, self._place[1], query, unasked=paging)
        return rows_in(reply, "reservations", "file_reservations")

    def rows(self, ended_too: bool) -> list[Any]:
        """List them all, or raise `Unknown`. Ended ones may be among them even if not asked for."""
        if self._server.tools.capabilities.lists_are_whole:
            return self._page(ended_too)
        if all(self._server.resources.takes(_NAME, name) is False for name in _PAGING):
            page = self._page(ended_too)
            if not page or self._expected() <= {*_ids(page)}:
                return page
        page, is_whole = self._pages(ended_too)
        return page if is_whole else self._vouched_for(page, ended_too)

    def _pages(self, ended_too: bool) -> tuple[list[Any], bool]:
        """Read pages that overlap by one row, or a release between two would hide a row."""
        found: list[Any] = []
        limit, restarts = _PAGE, 0
        while restarts < _RESTARTS:
            page = self._page(ended_too, limit=limit, offset=max(len(found) - 1, 0))
            if not found:
                found = page
                if len(page) < 2:  # Too short to overlap with another.
                    is_doubted = page and not self._expected() <= {*_ids(page)}
                    return found, not (is_doubted and self._page(ended_too, limit=limit, offset=1))
            elif _ids(page[:1]) == _ids(found[-1:]):
                if len(page) == 1:
                    return found, True
                found += page[1:]
            elif _ids(page) == _ids(found):  # This server takes no offset.
                if len(page) != limit:
                    return found, False
                found, limit = [], limit * 4
            else:
                found, restarts = [], restarts + 1
        summary = "The reservations kept changing while their pages were read; try again."
        raise Unknown("listing_incomplete", summary)

    def _expected(self) -> set[int]:
        """List the ids that the archive, or the last grant, shows as live."""
        server = self._server
        records, facts = list(archive.reservations(*self._place, within=DAY)), server.facts
        if facts.granted_id:
            records.append({"id": facts.granted_id, "expires_ts": facts.granted_until})
        return {
            record["id"]
            for record in records
            if not record.get("released_ts") and server.time_of(record["expires_ts"]) > server.now()
        }

    def _vouched_for(self, page: list[Any], ended_too: bool) -> list[Any]:
        """Find other evidence that a listing which cannot be paged is short, and not cut."""
        archived = {record["id"] for record in archive.reservations(*self._place)}
        everything = page if ended_too else self._page(True, limit=_PAGE + 4 * len(page))
        if len(everything) > len(page):  # The server's pages hold more than that one did.
            again = self._page(ended_too, limit=len(everything))
            if len(again) < len(everything):
                return again
        elif archived & {*_ids(page)} and archived | self._expected() <= {*_ids(everything)}:
            return everything
        if ended_too:  # Only to name ended rows, where a missing one is reported as unknown.
            return page
        raise Unknown(
            "listing_incomplete",
            f"The server lists {len(page)} reservations and shows no further page, so it may hide "
            "more; release some, or use a server that pages its listing or shows all of it.",
        )


class McpLedger(McpProjects):
    _counted: Mark | None = None
    """What the witnesses last showed, which can mark a listing that follows at once."""

    def _folders(self) -> Folders:
        return Folders(self.binding.project_key, self.state)

    def _reservation(self, row: dict[str, Any], agent: str) -> Reservation:
        signs = [self.time_of(row[name]) for name in _ACTIVITY if row.get(name)]
        path = stored = as_text(row["path_pattern"])
        if self.capabilities.folders_are_cheaper:
            path = self._folders().as_asked(as_text(agent), stored)
        return Reservation(
            int(row["id"]),
            path,
            as_text(agent),
            as_flag(row["exclusive"]),
            as_text(row.get("reason") or ""),
            self.time_of(row["expires_ts"]),
            max(signs, default=None),
            "" if stored == path else stored,
        )

    @understood
    def reservations(self, *, ended_too: bool = False) -> list[Reservation]:
        rows = self.first(Need.RESERVATIONS, lambda: _Pages(self).rows(ended_too))
        self._learn_idle_limits(" ".join(r for row in rows for r in row.get("stale_reasons", ())))
        live = (row for row in rows if ended_too or not row.get("released_ts"))
        return sorted(self._reservation(row, row["agent"]) for row in live)

    def _learn_idle_limits(self, reasons: str) -> None:
        known = self.idle_limits()
        inactivity = re.search(r"agent_inactive>(\d+)s", reasons)
        grace = re.search(r"_activity>(\d+)s", reasons)
        seen = IdleLimits(
            int(inactivity[1]) if inactivity else known.inactivity,
            int(grace[1]) if grace else known.grace,
        )
        if seen != known:
            self.learn(idle_limits=seen)

    @understood
    def mark(self) -> Mark | None:
        counted, self._counted = self._counted, None
        if not self.tools.capabilities.logs_changes:
            return None
        found = changes.sound(
            counted or changes.read_mark(self.resources, self.binding.storage_root)
        )
        offer = self.tools.offer
        if found and not self._remembered_offer(offer.digest):
            self.learned.cache(_OFFER, offer)
        return found._replace(release=offer.release, offer=offer.digest) if found else None

    def _remembered_offer(self, digest: str) -> Offer | None:
        stored = self.learned.cached(_OFFER)
        return stored if stored and stored.digest == digest else None

    @understood
    def unchanged(self, mark: Mark, since: Instant | None) -> Mark | None:
        offer, release = self.tools.offer_if_read, mark.release
        if release not in TESTED or (offer and offer.release != release):
            return None
        forecast = changes.advance(self.binding.storage_root, mark)
        if not forecast or (since and changes.is_recent(mark.counted, since)):
            return forecast
        self._counted = changes.recounted(self.resources, forecast)
        if not changes.agrees(self._counted, forecast):
            return None
        # An upgrade restarts the counters, so they also spare asking for the tools.
        self._recalled = TESTED[release]
        self.tools.offer_if_read = offer or self._remembered_offer(mark.offer)
        return self._counted

    @understood
    def advance(
        self, mark: Mark, tool: str, own: Sequence[Reservation], *, alone: bool
    ) -> Mark | None:
        if mark.release != self.tools.offer.release:
            return None
        logged = own if tool != "release" or self.capabilities.shows_every_end else ()
        forecast = changes.advance(self.binding.storage_root, mark, tool, logged)
        # The log shows this write, and the next look holds the counters to what it must have added.
        if not forecast or (logged and not alone):
            return forecast
        counted = changes.recounted(self.resources, forecast)
        return counted if changes.agrees(counted, forecast) else None

    def position(self) -> Position | None:
        root = self.binding.storage_root
        is_own = self.capabilities.logs_changes and self.binding.slug in archive.slugs(root)
        return changes.position(root) if is_own else None

    def is_quiet(self, position: Position, agent: str) -> bool:
        return changes.is_quiet(self.binding.storage_root, position, agent)

    def _change(self, tool: str, agent: str, **arguments: object) -> Any:
        self._counted = None
        return self.act(tool, agent, {"agent_name": agent, **arguments})

    @understood
    def reserve(
        self, agent: str, paths: Sequence[str], ttl: int, exclusive: bool, reason: str
    ) -> tuple[list[Reservation], list[Objection]]:
        is_respelled = self.capabilities.folders_are_cheaper
        stored = self._folders().to_store(agent, paths) if is_respelled else paths
        terms = {"paths": stored, "ttl_seconds": ttl, "exclusive": exclusive, "reason": reason}
        reply = self._change(changes.TOOL_NAMES["reserve"], agent, **terms)
        if reply["granted"]:
            last = reply["granted"][-1]
            self._learn_zone(as_epoch(last["expires_ts"]) - ttl)
            if not self.tools.capabilities.lists_are_whole:
                self.learn(granted_id=last["id"], granted_until=last["expires_ts"])
        granted = [self._reservation(row, agent) for row in reply["granted"]]
        asked = dict(zip(stored, paths, strict=True))
        objections = as_objections(reply["conflicts"])
        return granted, [each._replace(path=asked.get(each.path, each.path)) for each in objections]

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
        if self.facts.granted_id in ids:
            self.learn(granted_id=None, granted_until=None)
        return released

    @understood
    @typed_refusals()
    def force_release(self, agent: str, reservation_id: int, note: str) -> None:
        tool = "force_release_file_reservation"
        self._change(tool, agent, file_reservation_id=reservation_id, note=note)
