"""What a reservation's pattern covers, and whether two patterns share a path."""

from .errors import PatternError
from .pattern import literal
from .pattern_set import Overlap, PatternSet
from .server_rules import ServerRule, blocks_mail
from .spelling import normalise
from .tree import Tree

__all__ = [
    "Overlap",
    "PatternError",
    "PatternSet",
    "ServerRule",
    "Tree",
    "blocks_mail",
    "literal",
    "normalise",
]
