"""The real server as one scripted request uses it."""

import json
import re
from urllib.parse import quote, urlencode


class RpcError(Exception):
    def __init__(self, message, code=0):
        super().__init__(message)
        self.message = message
        self.code = code


class ToolFailure(Exception):
    def __init__(self, message, kind="INVALID_ARGUMENT"):
        super().__init__(message)
        self.message = message
        self.kind = kind


class HttpFailure(Exception):
    """The real server turned the request away, and the client gets that reply as it is."""

    def __init__(self, reply):
        self.reply = reply


def slug_of(project_key):
    return re.sub(r"[^a-z0-9]+", "-", str(project_key).lower()).strip("-")


class Backend:
    """Calls go out with the client's own headers, and the last Date that comes back is kept."""

    def __init__(self, real, exchange):
        self.sql = real.sql
        self.execute = real.execute
        self.date = None
        self._exchange = exchange

    def rpc(self, method, params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self._exchange.body = json.dumps(request).encode()
        reply = self._exchange.forward()
        if reply.status != 200:
            raise HttpFailure(reply)
        self.date = reply.headers.get("date")
        message = json.loads(reply.body)
        if "error" in message:
            raise RpcError(message["error"]["message"], message["error"]["code"])
        return message["result"]

    def call(self, tool, /, **arguments):
        result = self.rpc("tools/call", {"name": tool, "arguments": arguments})
        text = "".join(part["text"] for part in result["content"])
        if result.get("isError"):
            message = text.removeprefix(f"Error calling tool '{tool}': ")
            raise ToolFailure(message, "NOT_FOUND" if "not found" in text else "INVALID_ARGUMENT")
        value = result["structuredContent"] if "structuredContent" in result else json.loads(text)
        return value["result"] if isinstance(value, dict) and set(value) == {"result"} else value

    def read(self, path, query):
        uri = f"resource://{path}" + (quote("?" + urlencode(query), safe="") if query else "")
        return json.loads(self.rpc("resources/read", {"uri": uri})["contents"][0]["text"])

    def project(self, key):
        rows = self.sql("SELECT * FROM projects WHERE slug = ?", slug_of(key))
        if not rows:
            raise ToolFailure(f"Project '{key}' not found.", "NOT_FOUND")
        return rows[0]

    def find_agent(self, project_key, name):
        query = (
            "SELECT agents.*, last_active_ts < datetime('now', '-24 hours') AS idle_for_a_day "
            "FROM agents JOIN projects ON projects.id = project_id "
            "WHERE slug = ? AND lower(name) = lower(?)"
        )
        return next(iter(self.sql(query, slug_of(project_key), str(name))), None)

    def agent(self, project_key, name):
        self.project(project_key)
        if agent := self.find_agent(project_key, name):
            return agent
        raise ToolFailure(f"Agent '{name}' not found in project '{project_key}'.", "NOT_FOUND")
