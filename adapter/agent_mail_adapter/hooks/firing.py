"""One firing of the hook, and what its work tells the process that watches it."""

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypedDict, Unpack

from agent_mail_adapter.coding_clients import CodingClient
from agent_mail_adapter.coding_clients.events import Edit, Event
from agent_mail_adapter.hooks.plan import Plan
from agent_mail_adapter.hooks.session_files import SessionFiles
from agent_mail_adapter.state import pauses, setups
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.state.setups import Setup

if TYPE_CHECKING:
    from agent_mail_adapter.engine.call import Call
    from agent_mail_adapter.engine.local_context import LocalContext
    from agent_mail_adapter.project.sessions import Session

DEFAULT_SECONDS = 20.0
"""An edit that is not judged by then is denied."""
SERVER_DOWN = "The Agent Mail server does not answer"
NOT_CHECKED = "Stopped an edit that could not be checked."
WAY_OUT = "`ama doctor` says what to do, and `ama-admin pause 10m` lets work go on unchecked."
"""For a person whose work is stopped because it cannot be checked."""


class Facts(TypedDict, total=False):
    """What the answer to the client is made from. A later report replaces an earlier one."""

    client: str | None
    """In whose form to deny."""
    seconds: float
    guards: bool
    """The tool is denied unless the work ends well."""
    is_reading: bool
    outlives: bool
    """The work goes on after the client has had its answer."""
    denial: str
    output: str | None
    """Any other answer, in the client's form."""
    for_person: list[str]
    """Sentences that the client is to show, with any answer."""
    unreadable: str
    """Why there is no event."""
    failure: str | None
    """How the work ended: None if it ended well. The client is answered at once."""


class Report(Protocol):
    def __call__(self, **facts: Unpack[Facts]) -> None: ...


class Required(NamedTuple):
    """The options of `ama hook --require`, which stand in for a set-up and a session."""

    project: str
    agent: str | None
    require: Literal["held", "unclaimed"]
    seconds: float


class Firing(NamedTuple):
    client: CodingClient
    event: Event
    home: str
    chosen: Sequence[Setup]
    """The repositories that are set up for this client."""
    report: Report
    fired: float
    """When the client started the hook."""
    required: Required | None = None
    call: "Call | None" = None
    """It keeps the state's files open for all of the work."""

    @property
    def session_files(self) -> SessionFiles:
        return SessionFiles(self.home, self.client.name, self.event.session)

    def session_in(self, local: "LocalContext") -> "Session":
        """Note that the event's session works in this repository, and return it."""
        from agent_mail_adapter.project import sessions
        from agent_mail_adapter.work.agents import note_event
        from agent_mail_adapter.work.names import at_start

        session = sessions.of_event(
            local, self.client, self.event, partial(at_start, local, self.event)
        )
        self.session_files.add(local.repository)
        chosen = setups.around(self.chosen, local.repository.top)
        note_event(
            local,
            session,
            is_working=self.event.moment != "start",
            claims=bool(chosen and chosen[0].claims),
            shares_process=self.client.shares_process,
        )
        return session

    def worktrees(self) -> list[str]:
        """List one worktree of each repository that the session works in, the current one first."""
        return self.session_files.places(self.chosen, self.event.folder)

    def worktrees_for(self, plan: Plan) -> list[str]:
        """List those, and one of each other repository that a tool's plan leads into."""
        inside = filter(None, (setups.around(self.chosen, folder) for folder in plan.folders))
        tops = (*self.worktrees(), *(top for _, top in inside), *self.projects_of(plan.touched))
        first: dict[str, str] = {}
        for top in tops:
            first.setdefault(Repository(top).identity, top)
        return list(first.values())

    def projects_of(self, edits: Sequence[Edit]) -> list[str]:
        """List one worktree of each repository that must judge these edits."""
        if self.required:
            return [self.required.project]
        paths = (path for edit in edits for path in (edit.path, os.path.realpath(edit.path)))
        folders = [self.event.folder] if self.event.fault else map(os.path.dirname, paths)
        tops: dict[str, str] = {}
        for folder in dict.fromkeys(folders):
            if found := setups.around(self.chosen, folder):
                tops.setdefault(found[0].repository, found[1])
        return list(tops.values())

    def paused_until(self, project: str) -> float | None:
        return pauses.until(self.home, Repository(project).identity)

    def guards(self, edits: Sequence[Edit]) -> bool:
        """Tell whether any of these edits lies in a repository that may deny it."""
        return not all(map(self.paused_until, self.projects_of(edits)))


def unpaused(home: str, chosen: Sequence[Setup]) -> list[Setup]:
    return [setup for setup in chosen if not pauses.until(home, setup.repository)]


def unchecked(cause: str) -> str:
    """Word the reason for a denial that is about the hook, and not about a reservation."""
    return (
        f"This edit is blocked because its reservations could not be checked. {cause} "
        "Do not make the edit another way; if this stays so, tell the user, who can lift the "
        "checks with `ama-admin pause 10m`."
    )
