"""The record of what set-up wrote into the user's files, so that it changes nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agent_mail_adapter.coding_clients.base import Kind
from agent_mail_adapter.coding_clients.settings_files import Syntax
from agent_mail_adapter.state import documents

FORMAT = 2
FILE = "installation.json"


class Mark(NamedTuple):
    """Says that set-up wrote a `Part`, and where."""

    client: str
    kind: Kind
    file: str
    keys: Sequence[str]
    syntax: Syntax
    content: str
    """A permission, or the digest of a whole file."""


@dataclass
class Installation:
    programs: dict[str, list[str]] = field(default_factory=dict)
    """How each client starts `ama`."""
    marks: list[Mark] = field(default_factory=list)
    blanks: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """For each settings file, what stood where set-up made or filled something."""
    folders: list[str] = field(default_factory=list)
    """Those that set-up made."""


def load(home: str) -> Installation:
    def parse(stored: Any) -> Installation:
        marks = [documents.record(Mark, each) for each in stored["marks"]]
        fields = {name: stored[name] for name in ("programs", "blanks", "folders")}
        fields["marks"] = [mark._replace(keys=tuple(mark.keys)) for mark in marks]
        return documents.record(Installation, fields)

    return (
        documents.read(home, FILE, FORMAT, parse, "run `ama-admin setup`, also before undoing")
        or Installation()
    )


def store(home: str, record: Installation) -> None:
    """Write the record. The caller holds the turn for `setups.FILE`."""
    marks = [mark._asdict() for mark in record.marks]
    documents.write(home, FILE, FORMAT, **vars(record) | {"marks": marks})
