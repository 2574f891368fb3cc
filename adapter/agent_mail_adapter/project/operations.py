"""The operations that bind a repository and name its agents."""

import os
import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agent_mail_adapter.backends.access import token_in, token_saved_in
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import repository_at
from agent_mail_adapter.engine.operation import Operation, WithServer
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.outcome import Verdict, invalid, ok
from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.request import (
    AbsolutePath,
    AgentRequest,
    FieldsDisagree,
    Flag,
    Option,
    Request,
    Seconds,
    Variable,
)
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.project import gone_agents
from agent_mail_adapter.project.bind import bind
from agent_mail_adapter.project.callers import WhoamiRequest, whoami
from agent_mail_adapter.project.registration import agent_token
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import Repository

_BOUND_AS_GIVEN = {
    *("url", "am", "prefix", "idle_seconds"),
    *("token_env", "token_file", "allow_plain_token", "ca_file"),
}


def _endpoint(url: str) -> str:
    # First, because the parser's own errors quote what they cannot read.
    if re.search("[@?#]", url):
        raise ValueError("must have no login, query or fragment; name a token with --token-env")
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http or https URL, such as http://127.0.0.1:8765/mcp/")
    if not re.fullmatch(r"[!-~]+", parts.netloc + parts.path):
        raise ValueError("must be ASCII, without spaces")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path or '/'}"


def _prefix(prefix: str) -> str:
    prefix = prefix.strip().removeprefix("./").removesuffix("**").strip("/")
    if not all(re.fullmatch(r"\w[\w.+@-]*", part) for part in prefix.split("/")):
        raise ValueError("must be a plain relative folder, such as frontend")
    return prefix


def _not_a_token(path: object) -> object:
    """Refuse a relative path without quoting it, since it may be the token itself."""
    if isinstance(path, str) and not os.path.isabs(path):
        raise ValueError("must be the absolute path of a file, and not the token")
    return path


class BindRequest(Request):
    storage_root: Annotated[AbsolutePath, Option(metavar="DIR")] = Field(
        description="Agent Mail's storage root."
    )
    url: Annotated[Annotated[Plain, AfterValidator(_endpoint)] | None, Option(metavar="URL")] = (
        Field(None, description="The server's MCP endpoint.")
    )
    am: Annotated[AbsolutePath | None, Option(metavar="PATH")] = Field(
        None, description="The `am` executable, in place of a server."
    )
    token_env: Annotated[Variable | None, Option(metavar="VAR")] = Field(
        None, description="The variable that holds the bearer token. Only its name is stored."
    )
    token_file: Annotated[
        Annotated[AbsolutePath, BeforeValidator(_not_a_token)] | None, Option(metavar="FILE")
    ] = Field(None, description="A file with the token alone, or the server's .env.")
    allow_plain_token: Flag = Field(False, description="Let the token go over http off loopback.")
    ca_file: Annotated[AbsolutePath | None, Option(metavar="FILE")] = Field(
        None, description="Certificates to trust for https, in place of the system's."
    )
    database: Annotated[AbsolutePath | None, Option(metavar="FILE")] = Field(
        None, description="The SQLite file, where the server does not show it."
    )
    project_key: Annotated[AbsolutePath | None, Option(metavar="KEY")] = Field(
        None, description="The ledger to use, where it is not this repository's own path."
    )
    prefix: Annotated[
        Annotated[Plain, Field(max_length=128), AfterValidator(_prefix)] | None,
        Option(metavar="DIR"),
    ] = Field(None, description="This repository's folder on a ledger that several share.")
    idle_seconds: Annotated[Seconds | None, Option("--idle-limit", "D")] = Field(
        None, description="The server's idle sweep limit, if it is not the default 30m."
    )

    @model_validator(mode="after")
    def _one_backend(self) -> Self:
        if (self.url is None) == (self.am is None):
            raise FieldsDisagree("give either $url or $am")
        if self.am and (
            self.token_env or self.token_file or self.ca_file or self.allow_plain_token
        ):
            raise FieldsDisagree(
                "$token_env, $token_file, $allow_plain_token and $ca_file go with $url"
            )
        if self.prefix and not self.project_key:
            raise FieldsDisagree("$prefix needs the $project_key that the repositories share")
        return self


def draft(request: BindRequest) -> Binding:
    """Make the binding as it is asked for, before the server has been consulted."""
    if os.path.isfile(request.storage_root):
        raise invalid("storage_root", f"{request.storage_root} is a file, not a folder")
    if request.ca_file and not os.path.isfile(request.ca_file):
        raise invalid("ca_file", f"{request.ca_file} is not a file")
    if request.token_file:
        token_saved_in(request.token_file)
    repository = repository_at(request.project)
    return Binding(
        repository=repository.identity,
        checkout=repository.main,
        project_key=(request.project_key or "").rstrip("/"),
        storage_root=os.path.realpath(request.storage_root),
        mode="mcp" if request.url else "cli",
        database=request.database and os.path.realpath(request.database),
        **request.model_dump(include=_BOUND_AS_GIVEN),
    )


def bind_as_asked(call: Call, request: BindRequest, *, can_ask: bool = False) -> Verdict:
    return bind(call, Repository(request.project), draft(request), can_ask=can_ask)


class AgentsRequest(Request):
    all: Flag = Field(False, description="Also gone agents, and people.")


class AgentTokenRequest(AgentRequest):
    token_env: Annotated[Variable, Option(metavar="VAR")] = Field(
        description="The variable that holds the token which the server gave this agent."
    )


def _agents(context: ServerContext, request: AgentsRequest) -> Verdict:
    everyone = sorted(context.roster().agents, key=lambda agent: -agent.active)
    gone = {agent: why for agent in everyone if (why := gone_agents.why_gone(context, agent))}
    team = [
        agent for agent in everyone if agent not in gone and agent.program != gone_agents.PERSON
    ]
    names = f": {listed((agent.name for agent in team), 10)}" if team else ""
    verdict = ok(
        f"The project has {counted(len(team), 'agent')}{names}.",
        agents=receipt_parts.agents(everyone if request.all else team),
    )
    if gone and request.all:
        verdict.fields["absent"] = [
            {"agent": agent.name, "why": why, "last_active_at": moment(agent.active)}
            for agent, why in gone.items()
        ]
    elif gone:
        verdict.summary += f" {context.call.named('all')} also lists {len(gone)} retired or ended."
    return verdict


def _agent_token(context: ServerContext, request: AgentTokenRequest) -> Verdict:
    return agent_token(context, token_in(request.token_env))


OPERATIONS = (
    Operation(
        "bind",
        BindRequest,
        bind_as_asked,
        "Freeze the storage root, endpoint and project key for a repository.",
        "ama bind --project /srv/shop --storage-root /srv/mail --url http://127.0.0.1:8765/mcp/",
        tool="never",  # Its caller chooses which variable goes to a server.
    ),
    Operation(
        "whoami",
        WhoamiRequest,
        WithServer(whoami),
        "Show your name, or be given one.",
        "ama whoami",
        effect="add",
        is_repeatable=True,
        agent="needed",
        tool="default",
    ),
    Operation(
        "agent-token",
        AgentTokenRequest,
        WithServer(_agent_token),
        "Hand over the token of an agent that another client registered.",
        "ama agent-token --agent GreenCastle --token-env GREEN_TOKEN",
        tool="never",  # Its caller chooses which variable goes to a server.
    ),
    Operation(
        "agents",
        AgentsRequest,
        WithServer(_agents),
        "List the agents, last active first.",
        "ama agents",
        effect="read",
        agent="incidental",
        tool="default",
    ),
)
