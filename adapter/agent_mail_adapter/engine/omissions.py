"""Cutting a list of thousands of paths, while keeping its count and where the rest lies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING

from agent_mail_adapter.models.outcome import Fields
from agent_mail_adapter.models.receipt import Conflict

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

MOST_LISTED = 50
_MOST_FOLDERS = 200


def omitted(paths: Sequence[str]) -> typed.Omitted:
    """Their count, and the deepest folders that cover them and are few enough to list."""
    names = [path.split("/") for path in paths]
    within = {"**"}
    for depth in range(1, max(map(len, names)) + 1):
        finer = {"/".join([*name[:depth], "**"] if name[depth:] else name) for name in names}
        if len(finer) > _MOST_FOLDERS:
            break
        within = finer
    return {"count": len(paths), "within": sorted(within)}


def with_few_conflicts(fields: Fields) -> Fields:
    """Each reservation in the way is listed once before any is listed twice."""
    given = list(fields.get("conflicts") or ())
    if len(given) <= MOST_LISTED:
        return fields
    conflicts = [Conflict.model_validate(each) for each in given]
    seen = {each.reservation.id: count() for each in conflicts}
    ranked = sorted((next(seen[each.reservation.id]), at) for at, each in enumerate(conflicts))
    listed = sorted(at for _, at in ranked[:MOST_LISTED])
    rest = omitted([conflicts[at].path for _, at in ranked[MOST_LISTED:]])
    return fields | {"conflicts": [conflicts[at] for at in listed], "more_conflicts": rest}
