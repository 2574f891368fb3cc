"""The versions of files that git has, read with a few processes for any number of files."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, partial

from agent_mail_adapter.project.history.commits import read_objects
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work.disk import Checkout, File
from agent_mail_adapter.work.records import Work


class History:
    """What git has of some work in one checkout. What git cannot show counts as not there."""

    def __init__(self, checkout: Checkout, other: Repository, work: Sequence[Work]) -> None:
        """`other` is another checkout, to ask once this one has been removed."""
        self._checkout, self._other, self._work = checkout, other, work
        self._bases = cache(self._read_bases)
        self._commits = cache(self._read_commits)

    def _place(self, file: File) -> tuple[str, str]:
        repository, name = self._checkout.holder(file) or (self._other, file.path)
        return repository.top, name

    def base(self, work: Work) -> bytes:
        """Read the committed version that an author began with."""
        return self._bases(self._place(work.file)[0]).get(work.base, b"") if work.base else b""

    def committed(self, work: Work) -> list[bytes]:
        """Read the versions of the file that branches have gained of late."""
        top, name = self._place(work.file)
        return self._commits(top).get(name, [])

    def _objects(self, top: str, ids: Collection[str]) -> dict[str, bytes]:
        with suppress(OSError):
            found = read_objects(partial(self._checkout.git, top), list(ids))
            return {id_: data for id_, data in found.items() if data is not None}
        return {}

    def _read_bases(self, top: str) -> dict[str, bytes]:
        return self._objects(top, {each.base for each in self._work} - {""})

    def _read_commits(self, top: str) -> dict[str, list[bytes]]:
        wanted = {self._place(each.file)[1] for each in self._work}
        since = f"--since=@{int(min(each.since for each in self._work)) - 60}"
        form = (
            "--raw",
            "-z",
            "-m",
            "--format=",
            "--no-abbrev",
            "--no-renames",
            "--no-show-signature",
        )
        ids: dict[str, set[str]] = {}
        with suppress(OSError):
            listed = self._checkout.git(top, "log", *form, since, "--branches", "HEAD", "--")
            fields = os.fsdecode(listed).split("\0")
            for line, name in zip(fields[::2], fields[1::2], strict=False):
                if name in wanted:
                    ids.setdefault(name, set()).add(line.split()[3])
        found = self._objects(top, set().union(*ids.values())) if ids else {}
        return {name: [found[id_] for id_ in own if id_ in found] for name, own in ids.items()}
