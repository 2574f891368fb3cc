"""The token that some servers give each agent. It is kept owner-only, and never shown."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from agent_mail_adapter.backends.protocol import Mark
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.memory import Memory

_KIND = "registration_token"


def keep(memory: Memory, agent: str, token: str | None) -> None:
    memory.set(_KIND, token, agent)


def kept(memory: Memory, agent: str) -> str | None:
    token: str | None = memory.get(_KIND, agent)
    return token


class BackendBase:
    """What both backends have: one ledger, and the tokens of that ledger's agents."""

    binding: Binding
    memory: Memory
    _on_trial: tuple[str, str | None] | None = None

    def at(self, binding: Binding, memory: Memory) -> Self:
        other = copy.copy(self)
        other.binding, other.memory = binding, memory
        return other

    def position(self) -> Mark | None:
        return None

    def is_quiet(self, position: Mark, agent: str) -> bool:
        return False

    def wants_agent_tokens(self) -> bool:
        return False

    def token(self, agent: str) -> str | None:
        if self._on_trial and self._on_trial[0] == agent:
            return self._on_trial[1]
        return kept(self.memory, agent) if agent else None

    @contextmanager
    def presenting(self, agent: str, token: str | None) -> Iterator[None]:
        self._on_trial = agent, token
        try:
            yield
        finally:
            self._on_trial = None
