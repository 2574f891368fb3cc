"""What a reservation's pattern covers, and whether two patterns share a path."""

from agent_mail_adapter.patterns.escapes import as_typed
from agent_mail_adapter.patterns.pattern import Entry, literal, without_repeated_folders
from agent_mail_adapter.patterns.pattern_set import Overlap, PatternSet, starts_of
from agent_mail_adapter.patterns.server_rules import ServerRule, blocks_mail, fails_server
from agent_mail_adapter.patterns.spelling import normalise
from agent_mail_adapter.patterns.tree import Files, Kind, Tree
from agent_mail_adapter.patterns.wildmatch import PatternError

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
    "starts_of",
    "without_repeated_folders",
]
