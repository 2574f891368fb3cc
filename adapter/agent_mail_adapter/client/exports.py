"""The clients' `audit_export`, which gives entries one by one and not a receipt."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic, TypeVar

from agent_mail_adapter.client.calls import Duration, Path

Entries = TypeVar("Entries")
"""A generator for `Client`, and an async one for `AsyncClient`."""


class Exports(Generic[Entries]):
    def audit_export(
        self,
        *,
        after: int | None = None,
        follow: bool = False,
        by: str | None = None,
        thread: str | None = None,
        path: Path | None = None,
        outcome: str | None = None,
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
        limit: int | None = None,
        all_projects: bool = False,
    ) -> Entries:
        """Iterate over whole journal entries, oldest first; with `follow`, wait for new ones.

        Each has `seq`, `hash` and `entry`. Where one may have been missed, as when the journal was
        replaced, the iteration raises `OutcomeError`.
        """
        filters = {"agent": by, "thread": thread, "path": path, "outcome": outcome}
        scope = {"all_projects": all_projects, "since": since, "until": until, "limit": limit}
        return self._export({**filters, **scope, "after": after, "follow": follow})

    def _export(self, fields: Mapping[str, Any]) -> Entries:
        raise NotImplementedError
