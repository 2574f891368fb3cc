"""What a reservation's pattern covers, and whether two patterns share a path."""

from .errors import PatternError
from .escapes import as_typed
from .files import Files, Kind
from .pattern import Entry, literal
from .pattern_set import Overlap, PatternSet
from .server_rules import ServerRule, blocks_mail, fails_server
from .spelling import normalise
from .tree import Tree

__all__ = [
    "Entry",
    "Files",
    "Kind",
    "Overlap",
    "PatternError",
    "PatternSet",
    "ServerRule",
    "Tree",
    "as_typed",
    "blocks_mail",
    "fails_server",
    "literal",
    "normalise",
]
