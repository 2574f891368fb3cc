"""This subject's rows of the table of operations."""

from agent_mail_adapter.engine.operation import Operation

ROWS = (
    Operation(
        "bind",
        "project.bind:BindRequest:bind",
        "write",
        "Freeze the storage root, endpoint and project key for a repository.",
        "ama bind --project /srv/shop --storage-root /srv/mail --url http://127.0.0.1:8765/mcp/",
    ),
    Operation(
        "register",
        "reservations.takeover:RegisterRequest:register",
        "write",
        "Register an agent under exactly this name, or a generated one.",
        "ama register --agent BlueLake --program claude-code --model opus",
    ),
    Operation(
        "whoami",
        "project.callers:WhoamiRequest:whoami",
        "write",
        "Show your name. A running agent that has none yet is given one.",
        "ama whoami",
    ),
    Operation(
        "agent-token",
        "project.identity:AgentTokenRequest:agent_token",
        "write",
        "Hand over the token of an agent that another client registered.",
        "ama agent-token --agent GreenCastle --token-env GREEN_TOKEN",
    ),
    Operation(
        "agents",
        "project.identity:AgentsRequest:agents",
        "read",
        "List the project's agents, the most recently active first.",
        "ama agents",
    ),
)
