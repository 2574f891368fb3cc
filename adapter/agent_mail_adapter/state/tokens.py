"""The tokens that some servers give their agents. They have an owner-only file of their own, so
that the journal can be handed to an auditor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.state import documents
from agent_mail_adapter.state.locks import turn

FORMAT = 1
FILE = "agent-tokens.json"
_TURN_SECONDS = 10.0

Tokens = dict[str, dict[str, str]]
"""By mailbox, and then by the agent's name in lower case."""


def _load(home: str) -> Tokens:
    def parse(stored: Any) -> Tokens:
        return dict(documents.checked(stored["mailboxes"], Tokens, "mailboxes"))

    return documents.read(home, FILE, FORMAT, parse, "register the agents under new names") or {}


@contextmanager
def editing(home: str) -> Iterator[Tokens]:
    with turn(home, FILE, Deadline(_TURN_SECONDS)):
        tokens = _load(home)
        yield tokens
        documents.write(home, FILE, FORMAT, mailboxes=tokens)


def of(home: str, mailbox: str, agent: str) -> str | None:
    return _load(home).get(mailbox, {}).get(name_key(agent))


def keep(home: str, mailbox: str, agent: str, token: str) -> None:
    if token != of(home, mailbox, agent):
        with editing(home) as tokens:
            tokens.setdefault(mailbox, {})[name_key(agent)] = token


def forget(home: str, mailbox: str) -> None:
    if mailbox in _load(home):
        with editing(home) as tokens:
            tokens.pop(mailbox, None)
