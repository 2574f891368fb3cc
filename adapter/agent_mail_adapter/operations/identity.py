"""Registering under exactly the name that was asked for."""

import os
import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agent_mail_adapter.model.outcome import Verdict, ok, refused
from agent_mail_adapter.model.receipt import Value
from agent_mail_adapter.model.request import AbsolutePath, Flag, Label, Option, Request, one_line
from agent_mail_adapter.operations import shown
from agent_mail_adapter.operations.across.addresses import refuse_stand_in
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.recovery import is_overdue, still_unknown
from agent_mail_adapter.operations.worktrees import named_worktree, record_writer
from agent_mail_adapter.state.writes import Write
from agent_mail_adapter.surfaces.protocol import Profile

Task = Annotated[str, Field(max_length=2048), AfterValidator(one_line)]


def _from_here(path: object) -> object:
    return os.path.join(os.getcwd(), path) if path and isinstance(path, str | os.PathLike) else path


Folder = Annotated[AbsolutePath, BeforeValidator(_from_here)]


class ProfileTerms(Value):
    program: Annotated[Label, Option(metavar="P")] = Field(description="Such as claude-code.")
    model: Annotated[Label, Option(metavar="M")] = Field(description="The model behind the agent.")
    task: Task | None = Field(None, description="What it works on. Left out, the old one stays.")
    worktree: Annotated[Folder | None, Option(metavar="DIR")] = Field(
        None, description="The worktree it writes in, for hooks that have no AGENT_NAME."
    )


class RegisterRequest(ProfileTerms, Request):
    generate_name: Flag = Field(False, description="Let the server pick a new name.")

    @model_validator(mode="after")
    def _named_or_generated(self) -> Self:
        if (self.agent is not None) == self.generate_name:
            raise ValueError("give either agent or generate_name")
        return self


def register(call: Call, request: RegisterRequest) -> Verdict:
    name = request.agent
    worktree = request.worktree and named_worktree(call, request.worktree)
    with call.turn():
        made = _from_lost_reply(call, request) or _register(call, request)
        call.memory.set("registered", True, made.name)
        if name and made.name.lower() != name.lower():
            call.memory.set("replaced_name", made.name, name)
            return _replaced(name, made)
    call.agent = made.name
    where = ""
    if worktree:
        earlier = record_writer(call, worktree, made.name)
        where = f" as the writer in {worktree}" + (f", in place of {earlier}" if earlier else "")
    return ok(f"{made.name} is registered{where}.", agents=shown.agents([made]))


def _replaced(asked: str, made: Profile) -> Verdict:
    return refused(
        "name_replaced",
        f"The server replaced the name {asked} with {made.name}; use that name, or register an "
        "adjective and noun such as BlueLake.",
        agents=shown.agents([made]),
    )


def _register(call: Call, request: RegisterRequest) -> Profile:
    name, roster, surface = request.agent, call.roster, call.surface
    existing = roster.agent(name) if name else None
    if name:
        refuse_stand_in(roster, name)
        if earlier := roster.agent(call.memory.get("replaced_name", name) or ""):
            return earlier
        if not existing:
            _refuse_harmful_name(call, name)
    task = existing.task if existing and request.task is None else request.task or ""
    profile = (request.program, request.model, task)
    # Only a try that may make a new name needs to be told from the agents before it.
    known = None if existing else [agent.name for agent in roster.agents]
    with call.writing("register", {"profile": profile, "known": known}):
        attachments = existing.attachments if existing else "auto"
        return surface.register(existing.name if existing else name, *profile, attachments)


def _refuse_harmful_name(call: Call, name: str) -> None:
    capabilities = call.surface.capabilities
    plain = re.sub("[^A-Za-z0-9]", "", name)
    # Sending it would overwrite the profile of whoever has the plain name.
    if plain != name and (capabilities.strips_names or call.roster.agent(plain)):
        raise refused(
            "name_replaced",
            f"The server turns the name {name} into {plain}, so nothing was registered; ask for "
            "a name of letters and digits.",
        )
    if capabilities.one_project_per_name and (home := call.surface.home_of(name)):
        raise refused(
            "name_in_use",
            f"{name} is registered in {home}, and this server would retire it there and drop its "
            "reservations; choose another name.",
        )


def _from_lost_reply(call: Call, request: RegisterRequest) -> Profile | None:
    """The agent that an unanswered try made, so that this try makes no second one."""
    for write in call.writes.in_state("unknown", agent=request.agent or ""):
        if write.operation != "register":
            continue
        if write.detail["known"] is None or call.roster.agent(request.agent or ""):
            call.settle(write, "done")
        elif write.detail["profile"] == [request.program, request.model, request.task or ""]:
            if made := _newcomer(call, write):
                call.settle(write, "done")
                return made
            if not is_overdue(write):
                raise still_unknown(call, write)
            call.settle(write, "failed")
    return None


def _newcomer(call: Call, write: Write) -> Profile | None:
    """The one new agent with this write's profile that no answered registration accounts for."""
    new = [
        agent
        for agent in call.roster.agents
        if agent.name not in write.detail["known"]
        and [agent.program, agent.model, agent.task] == write.detail["profile"]
        and not call.memory.get("registered", agent.name)
    ]
    return new[0] if len(new) == 1 else None
