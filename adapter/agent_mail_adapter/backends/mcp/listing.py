"""Reading every reservation from a server that may cut its listing short without saying so."""

from collections.abc import Sequence
from typing import Any

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.mcp.session import McpSession
from agent_mail_adapter.backends.needs import Need
from agent_mail_adapter.backends.protocol import Unknown
from agent_mail_adapter.backends.shapes import rows_in
from agent_mail_adapter.models.request import DAY

_NAME = "file_reservations"
_PAGE = 250
_RESTARTS = 5
_PAGING = ("limit", "offset", "page", "cursor")
_GRANTED = "last_granted"


def note_granted(server: McpSession, row: Any) -> None:
    """A listing that lacks this row before it expires was cut."""
    if not server.tools.capabilities.lists_are_whole:
        server.memory.set(_GRANTED, {"id": row["id"], "expires_ts": row["expires_ts"]})


def note_released(server: McpSession, ids: Sequence[int]) -> None:
    if (server.memory.get(_GRANTED) or {}).get("id") in ids:
        server.memory.set(_GRANTED, None)


def rows(server: McpSession, *, ended_too: bool) -> list[Any]:
    """All of them, or `degraded`. Ended ones may be among them even if not asked for."""
    return server.first(Need.RESERVATIONS, lambda: _Listing(server).rows(ended_too))


def _ids(page: list[Any]) -> list[int]:
    return [row["id"] for row in page]


class _Listing:
    def __init__(self, server: McpSession) -> None:
        self._server = server
        self._place = server.binding.storage_root, server.binding.slug

    def _page(self, ended_too: bool, **paging: int) -> list[Any]:
        query = {"active_only": "false" if ended_too else "true"}
        reply = self._server.resources.read(_NAME, self._place[1], query, unasked=paging)
        return rows_in(reply, "reservations", "file_reservations")

    def rows(self, ended_too: bool) -> list[Any]:
        if self._server.tools.capabilities.lists_are_whole:
            return self._page(ended_too)
        if all(self._server.resources.takes(_NAME, name) is False for name in _PAGING):
            page = self._page(ended_too)
            if not page or self._expected() <= {*_ids(page)}:
                return page
        page, is_whole = self._pages(ended_too)
        return page if is_whole else self._vouched_for(page, ended_too)

    def _pages(self, ended_too: bool) -> tuple[list[Any], bool]:
        """Pages overlap by one row: a release between two reads would otherwise hide a row."""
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
        raise Unknown("listing_incomplete", "The pages of the server's listing do not join up.")

    def _expected(self) -> set[int]:
        """The ids that other witnesses take for live."""
        server = self._server
        records = [*archive.reservations(*self._place, within=DAY), server.memory.get(_GRANTED)]
        return {
            record["id"]
            for record in filter(None, records)
            if not record.get("released_ts") and server.time_of(record["expires_ts"]) > server.now()
        }

    def _vouched_for(self, page: list[Any], ended_too: bool) -> list[Any]:
        """Without paging, only other evidence tells a short listing from one that was cut."""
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
