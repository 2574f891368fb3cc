"""What both backends have: one ledger, what was learned of it, and its agents' tokens."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from agent_mail_adapter.backends.protocol import IdleLimits
from agent_mail_adapter.state import tokens
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import State, Table


class LedgerFacts(NamedTuple):
    """What a server has given away about one ledger, and may not show again when asked."""

    zone_shift: int | None = None
    idle_limits: IdleLimits = IdleLimits()
    granted_id: int | None = None
    """The last reservation made. A listing that lacks it before it expires was cut."""
    granted_until: str | int | None = None
    first_seen: str | None = None
    """The fingerprint of a ledger that `am` had yet to make when it was bound."""


_FACTS = Table("ledger_facts", LedgerFacts)


def facts_of(state: State) -> LedgerFacts:
    return state[_FACTS].get() or LedgerFacts()


class BackendBase:
    binding: Binding
    state: State
    _on_trial: tuple[str, str | None] | None = None

    def at(self, binding: Binding, state: State) -> Self:
        other = copy.copy(self)
        other.binding, other.state = binding, state
        return other

    @property
    def facts(self) -> LedgerFacts:
        return facts_of(self.state)

    def learn(self, **facts: Any) -> None:
        with transaction(self.state.connection):
            self.state[_FACTS].put(self.facts._replace(**facts))

    def idle_limits(self) -> IdleLimits:
        return self.facts.idle_limits

    def token(self, agent: str) -> str | None:
        if self._on_trial and self._on_trial[0] == agent:
            return self._on_trial[1]
        return tokens.of(self.state.home, self.state.scope, agent) if agent else None

    def keep_token(self, agent: str, token: str) -> None:
        tokens.keep(self.state.home, self.state.scope, agent, token)

    @contextmanager
    def presenting(self, agent: str, token: str | None) -> Iterator[None]:
        self._on_trial = agent, token
        try:
            yield
        finally:
            self._on_trial = None
