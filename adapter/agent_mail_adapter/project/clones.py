"""Finds the ledgers that other clones of a repository have made on the server, or may have.

The server knows a project only by a path. Where that folder is not seen here, as with a teammate's
host, nothing shows whose ledger it is, so a person says.
"""

import os
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from agent_mail_adapter.backends.protocol import Backend
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import DAY
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import other_ledgers, repositories
from agent_mail_adapter.state import ledger_notes
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.state.tables import HOST

Sign = Literal["clone", "same name", "not seen here"]
_STRONGEST_FIRST: tuple[Sign, ...] = ("clone", "same name", "not seen here")
_ABANDONED_SECONDS = 30 * DAY


class Candidate(NamedTuple):
    """A ledger that may be this repository's."""

    key: str
    sign: Sign
    prefix: str | None = None

    def __str__(self) -> str:
        return f"{self.key} ({self.sign})"


class WhichLedger(Verdict):
    """The refusal to make a ledger while the repository may have one."""

    def __init__(self, call: Call, own_key: str, found: Sequence[Candidate]) -> None:
        first, option = found[0], call.named("project_key")
        prefix = f" {call.named('prefix')} {first.prefix}" if first.prefix else ""
        is_sure = first.sign == "clone"
        super().__init__(
            Outcome.REFUSED,
            "clone_is_bound" if is_sure else "ledger_unclear",
            f"This repository {'has' if is_sure else 'may have'} a ledger already: "
            f"{listed(map(str, found), 10)}. Join it with {option} "
            f"{first.key + prefix if is_sure else 'KEY'}, or make a ledger of its own with "
            f"{option} {own_key}.",
        )
        self.own_key, self.candidates = own_key, found


def _names(places: set[str]) -> set[str]:
    return {os.path.basename(place).lower().removesuffix(".git") for place in places}


def candidates(
    call: Call, repository: Repository, backend: Backend, bound: Sequence[Binding]
) -> list[Candidate]:
    """List the ledgers that may be a clone's, the likeliest first, but for those kept apart."""
    binding, notes = backend.binding, ledger_notes.history(repository)
    own = repositories.origins(repository.top, call.deadline)
    remotes = own - {repository.identity}
    near = {
        other.project_key: other
        for other in bound
        if other.storage_root == binding.storage_root
        and other.repository != repository.identity
        and os.path.isdir(other.checkout)
    }

    def sign(key: str) -> Sign | None:
        if key in notes.bound_at and repository.identity not in notes.bound_at[key]:
            return "clone"  # The git folder was copied, moved or mounted here.
        folder = near[key].checkout if key in near else key
        if not (os.path.isabs(folder) and os.access(folder, os.R_OK | os.X_OK)):
            if not remotes or key in notes.bound_at:
                return None
            return "same name" if _names({key}) & _names(own) else "not seen here"
        other = Repository(folder)
        if other.path != other.top or other.identity == repository.identity:
            return None
        theirs = repositories.origins(folder, call.deadline)
        is_namesake = _names(remotes) & _names(theirs - {other.identity})
        if not (own & theirs or is_namesake):
            return None
        if {binding.project_key, key} & {*ledger_notes.history(other).apart}:
            return None
        return "clone" if own & theirs else "same name"

    keys = other_ledgers.keys(backend, binding, call.state(HOST), [*notes.bound_at, *remotes])
    found = [
        Candidate(key, seen, near[key].prefix if key in near else None)
        for key in sorted({*keys, *near} - {binding.project_key, *notes.apart})
        if (seen := sign(key))
    ]
    return sorted(found, key=lambda each: _STRONGEST_FIRST.index(each.sign))


def still_matters(backend: Backend, candidate: Candidate) -> bool:
    """Tell whether a ledger is surely a clone's, or else has not been left by its agents."""
    if candidate.sign == "clone":
        return True
    if (project := backend.project(candidate.key)) is None:
        return False
    since = time.time() - _ABANDONED_SECONDS
    # One without agents may be that of a teammate who has just set up.
    return not project.agents or any(agent.active > since for agent in project.agents)
