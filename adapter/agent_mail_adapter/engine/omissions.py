"""Cuts a list of thousands of paths, while keeping its count and where the rest lies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

MOST_LISTED = 50
_MOST_FOLDERS = 200


def omitted(paths: Sequence[str]) -> typed.Omitted:
    """Count the paths, and name the deepest folders that cover them and are few enough."""
    names = [path.split("/") for path in paths]
    within = {"**"}
    for depth in range(1, max(map(len, names)) + 1):
        finer = {"/".join([*name[:depth], "**"] if name[depth:] else name) for name in names}
        if len(finer) > _MOST_FOLDERS:
            break
        within = finer
    return {"count": len(paths), "within": sorted(within)}
