"""A scripted server: what users report of later Agent Mail releases, played before a real one."""

import json
import secrets
from urllib.parse import parse_qsl, unquote

from tests.support.proxy import Reply
from tests.support.servers import ToolError

THREAD_CAP = 100
TOKEN_ARGUMENTS = {
    "register_agent": "registration_token",
    "send_message": "sender_token",
    "fetch_inbox": "registration_token",
    "acknowledge_message": "registration_token",
    "file_reservation_paths": "registration_token",
    "renew_file_reservations": "registration_token",
    "release_file_reservations": "registration_token",
}
ADDED_ARGUMENTS = {"send_message": "idempotency_key", "fetch_inbox": "mark_read"}


class LaterRelease:
    """A fault for `FaultProxy` that answers every request."""

    def __init__(self, server):
        self.server = server
        self.tokens = {}
        self.issued = []
        self.idempotency_keys = []
        self.page_cap = 2
        self.takes_offset = True
        self.before_reserve = lambda: None
        self.tools = server.rpc("tools/list", {})["tools"]
        for tool in self.tools:
            for added in (TOKEN_ARGUMENTS, ADDED_ARGUMENTS):
                if tool["name"] in added:
                    tool["inputSchema"]["properties"][added[tool["name"]]] = {}

    def __call__(self, exchange):
        request = json.loads(exchange.body)
        method, params = request["method"], request["params"]
        try:
            if method == "tools/list":
                answer = {"result": {"tools": self.tools}}
            elif method == "tools/call":
                value = self.call(params["name"], params["arguments"])
                answer = {"result": {"content": [{"type": "text", "text": json.dumps(value)}]}}
            else:
                path, _, query = unquote(params["uri"]).removeprefix("resource://").partition("?")
                value = self.read(path, dict(parse_qsl(query)))
                answer = {"result": {"contents": [{"text": json.dumps(value)}]}}
        except ToolError as error:
            answer = {"error": {"code": -32602, "message": str(error)}}
        body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}).encode()
        exchange.send(Reply(200, {"content-type": "application/json"}, body))

    def call(self, tool, arguments):
        [known] = [
            entry["inputSchema"]["properties"] for entry in self.tools if entry["name"] == tool
        ]
        if None in arguments.values() or arguments.keys() - known.keys():
            raise ToolError("Null or unknown argument")
        agent = next(filter(None, map(arguments.get, ("name", "agent_name", "sender_name"))), None)
        token = arguments.pop(TOKEN_ARGUMENTS.get(tool), None)
        if agent in self.tokens and token != self.tokens[agent]:
            raise ToolError(f"Invalid token {token} for {agent}")
        return getattr(self, tool, lambda **given: self.server.call(tool, **given))(**arguments)

    def register_agent(self, **arguments):
        if arguments.get("name", "").islower():
            raise ToolError("Invalid agent name")
        row = self.server.call("register_agent", **arguments)
        self.issued.append(secrets.token_urlsafe())
        self.tokens[row["name"]] = self.issued[-1]
        return row | {"registration_token": self.issued[-1]}

    def send_message(self, idempotency_key=None, **arguments):
        self.idempotency_keys.append(idempotency_key)
        return self.server.call("send_message", **arguments)

    def fetch_inbox(self, mark_read=True, **arguments):
        rows = self.server.call("fetch_inbox", **arguments)
        reader = {name: arguments[name] for name in ("project_key", "agent_name")}
        for row in rows if mark_read else ():
            self.server.call("mark_message_read", message_id=row["id"], **reader)
        return rows

    def file_reservation_paths(self, paths, **arguments):
        self.before_reserve()
        rows = self.server.sql(
            "SELECT path_pattern FROM file_reservations JOIN projects ON projects.id = project_id "
            "WHERE human_key = ? AND released_ts IS NULL",
            arguments["project_key"],
        )
        taken = {row["path_pattern"] for row in rows}.intersection(paths)
        free = [path for path in paths if path not in taken]
        reply = self.server.call("file_reservation_paths", paths=free, **arguments)
        return reply | {"conflicts": [{"path": path, "holders": []} for path in taken]}

    def release_file_reservations(self, **arguments):
        return self.server.call("release_file_reservations", **arguments) | {"released": 0}

    def read(self, path, query):
        if path.startswith("file_reservations/"):
            offset, limit = int(query.pop("offset", 0)), int(query.pop("limit", self.page_cap))
            rows = self.server.read(path, **query)[offset if self.takes_offset else 0 :]
            return rows[: min(limit, self.page_cap)]
        value = self.server.read(path, **query)
        if path.startswith("thread/"):
            value["messages"] = value["messages"][:THREAD_CAP]
        if path.startswith("views/ack-required/"):
            newest = self.server.call(
                "fetch_inbox",
                project_key=value["project"],
                agent_name=path.rpartition("/")[2],
                limit=int(query["limit"]),
            )
            ids = {row["id"] for row in newest}
            value["messages"] = [row for row in value["messages"] if row["id"] in ids]
        return value
