"""Lists which sides would conflict now, and merges two again only when one has changed."""

import hashlib
import os
import time
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.work.disk import Checkout, is_conclusive
from agent_mail_adapter.work.merges.all_conflicts import Survey
from agent_mail_adapter.work.merges.sides import Side, Sides
from agent_mail_adapter.work.merges.trial import trial_in


class Merged(NamedTuple):
    ours: Side
    theirs: Side
    paths: list[str]
    """The files in conflict."""
    is_known: bool


class _Result(NamedTuple):
    paths: list[str]
    is_known: bool


class _Remembered(NamedTuple):
    stamps: list[str]
    """Of all sides."""
    compared: list[str]
    """Of those that count in a survey."""
    results: dict[str, _Result]
    """By the stamps of two sides."""


_REMEMBERED = Cached("conflicts between sides", _Remembered)


def _stamp(side: Side, settings: object, deadline: Deadline) -> str:
    """Return what differs after any change to a side."""
    files: list[object] = []
    if side.disk:
        checkout = Checkout(side.disk, deadline)
        try:
            stamps = {file: checkout.stamp(file) for file in checkout.dirty()}
            files = [(f, s if is_conclusive(s) else time.time()) for f, s in stamps.items()]
        except OSError as error:
            files = [str(error)]
    return hashlib.sha256(ascii((side, files, settings)).encode()).hexdigest()[:16]


def _merge_settings(site: Site) -> list[object]:
    """Stamp the files that say how git merges."""
    common_dir, found = site.repository.common_dir, list[object]()
    names = (f"{common_dir}/{name}" for name in ("config", "info/attributes", "shallow"))
    for name in (*names, f"{site.repository.top}/.gitattributes"):
        with suppress(OSError):
            found.append((name, os.stat(name).st_ctime_ns))
    return found


def merges(site: Site, sides: Sides, deadline: Deadline) -> list[Merged]:
    """Merge each two sides. The next call does what there was no time for."""
    every = [*sides.checkouts, *sides.left_branches, *filter(None, [sides.main])]
    settings = _merge_settings(site)
    stamps = {side: _stamp(side, settings, deadline) for side in every}
    known = site.state.cached(_REMEMBERED, site.repository.top) or _Remembered([], [], {})
    present = set(stamps.values())
    results = {key: each for key, each in known.results.items() if present >= set(key.split())}

    def paired(compared: list[Side]) -> dict[str, tuple[Side, Side]]:
        return {" ".join(stamps[side] for side in two): two for two in combinations(compared, 2)}

    pairs = paired([side for side in stamps if stamps[side] in known.compared])
    if set(known.stamps) != present or pairs.keys() - results.keys():
        with trial_in(site.repository, sides.repositories, deadline) as trial:
            survey = Survey(trial, sides, site.repository.top)
            compared = [side for side in stamps if side in survey.commits]
            for key, (ours, theirs) in (pairs := paired(compared)).items():
                if key not in results and deadline.remaining():
                    pair = survey.pair(ours, theirs)
                    if not (pair.failure or {ours.disk, theirs.disk} & survey.unread.keys()):
                        paths = [conflict.path for conflict in pair.conflicts]
                        results[key] = _Result(paths, not pair.undecided)
        known = _Remembered(list(present), [stamps[side] for side in compared], results)
        site.state.cache(_REMEMBERED, known, site.repository.top)
    return [Merged(*two, *results.get(key, _Result([], False))) for key, two in pairs.items()]
