"""Which resources a scripted server has, how it reads a URI, and what it answers."""

import json
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote

from tests.support.scripted.backend import RpcError
from tests.support.scripted.values import moment, real_message_id, shown

SCHEME = "resource://"
THREAD_CAP = 100
DEFAULT_LIMIT = 20
PARAMETERS = {
    "file_reservations": ["active_only"],
    "message": ["project"],
    "thread": ["project", "include_bodies"],
    "inbox": ["project", "since_ts", "urgent_only", "include_bodies", "limit"],
    "outbox": ["project", "limit", "include_bodies", "since_ts"],
    "mailbox": ["project", "limit"],
    "mailbox-with-commits": ["project", "limit"],
    "views/urgent-unread": ["project", "limit"],
    "views/ack-required": ["project", "limit"],
    "views/acks-stale": ["project", "ttl_seconds", "limit"],
    "views/ack-overdue": ["project", "ttl_minutes", "limit"],
    "tooling/capabilities": ["project"],
    "tooling/recent": ["agent", "project"],
}
PRIVATE = {name for name in PARAMETERS if "box" in name or name.startswith("views/")}
REMOVED_BY = {
    "projects": "no_projects",
    "project": "no_project",
    "agents": "no_agents",
    "message": "no_message",
    "thread": "no_thread",
    "outbox": "no_outbox",
    "inbox": "no_inbox",
    "mailbox": "no_inbox",
    "mailbox-with-commits": "no_inbox",
    "views/ack-required": "no_ack_view",
    "views/acks-stale": "no_ack_view",
    "views/ack-overdue": "no_ack_view",
    "tooling/metrics": "no_metrics",
}


class Resources:
    def __init__(self, script, backend, on):
        self.script = script
        self.backend = backend
        self.on = on
        self.names = {}  # Each advertised template, and the real resource behind it.
        for uri in script.real_resources:
            name = uri.removeprefix(SCHEME).partition("/{")[0]
            if REMOVED_BY.get(name) not in on:
                self.names[self._template(name, uri)] = name

    def _template(self, name, uri):
        if name == "projects" and "projects_moved" in self.on:
            uri = f"{SCHEME}tooling/projects"
        if "query_templates" not in self.on:
            return uri
        parameters = list(PARAMETERS.get(name, []))
        if name == "file_reservations" and "paged_reservations" in self.on:
            parameters += ["limit", "offset"]
        if name in PRIVATE and "resources_need_token" in self.on:
            parameters += ["agent_token"]
        return uri + "{?" + ",".join([*parameters, "format"]) + "}"

    def advertised(self):
        return self.script.oracle.ask("advertised", list(self.names))

    def read(self, uri):
        name, variable, query = self._resolve(uri)
        try:
            value = self._value(name, variable, query)
        except RpcError as error:
            # The real server's error names the URI that the script made, not the client's.
            cause = error.message
            if cause.startswith("Error reading resource"):
                cause = cause.partition("': ")[2]
            where = uri if "errors_echo_token" in self.on else SCHEME + name
            raise RpcError(f"Error reading resource {where!r}: {cause}", error.code) from None
        text = json.dumps(shown(value, name, self.on))
        return {"contents": [{"uri": uri, "mimeType": "application/json", "text": text}]}

    def _resolve(self, uri):
        """The real resource's name, the variable in its path, and the query that takes effect."""
        matched, query = uri, {}
        if "plain_queries_only" in self.on and "query_templates" not in self.on:
            matched, _, plain = uri.partition("?")
            query = dict(parse_qsl(plain))
        found = self.script.oracle.ask("resolve", list(self.names), matched)
        if "error" in found:
            message = found["error"]["message"]
            if "errors_echo_token" in self.on:
                message = message.replace(matched, uri)
            raise RpcError(message, found["error"]["code"])
        template, query = found["template"], query | found["values"]
        if "/{" not in template:
            return self.names[template], None, {}
        variable = query.pop(template.partition("/{")[2].partition("}")[0])
        if "?" in variable and "plain_queries_only" in self.on:
            what = variable if "errors_echo_token" in self.on else variable.partition("?")[0] + "?"
            raise RpcError(f"Error reading resource: '{what}' not found.")
        variable, _, encoded = variable.partition("?")
        return self.names[template], variable, dict(parse_qsl(encoded)) | query

    def _value(self, name, variable, query):
        if name == "message":
            variable = str(real_message_id(variable, self.on))
        path = name if variable is None else f"{name}/{quote(variable, safe='')}"
        known = {key: query[key] for key in PARAMETERS.get(name, []) if key in query}
        value = self.backend.read(path, known)
        if name in PRIVATE and "resources_need_token" in self.on:
            expected = self.script.token_of(value["project"], variable)
            if query.get("agent_token") != expected:
                raise RpcError(f"This resource requires the agent_token of '{variable}'.")
        if name == "file_reservations":
            return self._reservations(value, query)
        if name == "thread" and "threads_capped" in self.on:
            return value | {"messages": value["messages"][:THREAD_CAP]}
        if name == "views/ack-required" and "ack_view_cut_first" in self.on:
            return self._among_newest(value, _number(query, "limit", DEFAULT_LIMIT))
        return value

    def _reservations(self, rows, query):
        if "ended_rows_deleted" in self.on:
            now = datetime.now(UTC)
            rows = [
                row for row in rows if not row["released_ts"] and moment(row["expires_ts"]) > now
            ]
        if "paged_reservations" not in self.on:
            return rows
        offset = 0 if "offset_ignored" in self.on else _number(query, "offset", 0)
        cap = self.script.page_cap
        return rows[offset:][: min(_number(query, "limit", cap), cap)]

    def _among_newest(self, view, limit):
        newest = self.backend.sql(
            "SELECT id FROM messages JOIN message_recipients ON id = message_id "
            "WHERE agent_id = ? ORDER BY created_ts DESC, id DESC LIMIT ?",
            self.backend.agent(view["project"], view["agent"])["id"],
            limit,
        )
        ids = {row["id"] for row in newest}
        messages = [message for message in view["messages"] if message["id"] in ids]
        return view | {"messages": messages, "count": len(messages)}


def _number(query, name, default):
    text = query.get(name, str(default))
    if not text.isdecimal():
        raise RpcError(f"{name} must be a whole number.", -32602)
    return int(text)
