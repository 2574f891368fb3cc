"""What agents were told once, and are not told again."""

from collections.abc import Iterable
from typing import NamedTuple

from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import State, Table


class _Told(NamedTuple):
    subject: str


_TOLD = Table("told", _Told)


def was_told(state: State, subject: str) -> bool:
    return state[_TOLD].get(subject=subject) is not None


def untold(state: State, subjects: Iterable[str]) -> list[str]:
    """Return the subjects that are new, which from now on count as told. Each names its agent."""

    def new(candidates: Iterable[str]) -> list[str]:
        return [each for each in candidates if not was_told(state, each)]

    if found := new(subjects):
        with transaction(state.connection):  # Parallel tool calls fire hooks at the same time.
            state[_TOLD].put_all(map(_Told, found := new(found)))
    return found
