"""The operations that bind a repository and name its agents."""

from agent_mail_adapter.engine.operation import OnVisit, Operation
from agent_mail_adapter.project.bind import BindRequest, bind
from agent_mail_adapter.project.callers import WhoamiRequest, whoami
from agent_mail_adapter.project.identity import (
    AgentsRequest,
    AgentTokenRequest,
    agent_token,
    agents,
)

OPERATIONS = (
    Operation(
        "bind",
        BindRequest,
        bind,
        "Freeze the storage root, endpoint and project key for a repository.",
        "ama bind --project /srv/shop --storage-root /srv/mail --url http://127.0.0.1:8765/mcp/",
        tool="never",  # Its caller chooses which variable goes to a server.
    ),
    Operation(
        "whoami",
        WhoamiRequest,
        OnVisit(whoami),
        "Show your name. A running agent that has none yet is given one.",
        "ama whoami",
        effect="add",
        is_repeatable=True,
        agent="needed",
        tool="default",
    ),
    Operation(
        "agent-token",
        AgentTokenRequest,
        OnVisit(agent_token),
        "Hand over the token of an agent that another client registered.",
        "ama agent-token --agent GreenCastle --token-env GREEN_TOKEN",
        tool="never",  # Its caller chooses which variable goes to a server.
    ),
    Operation(
        "agents",
        AgentsRequest,
        OnVisit(agents),
        "List the project's agents, the most recently active first.",
        "ama agents",
        effect="read",
        agent="incidental",
        tool="default",
    ),
)
