"""What a scripted server does when a tool is called."""

import json
import re

from jsonschema import Draft202012Validator

from tests.support.scripted.backend import ToolFailure, slug_of
from tests.support.scripted.catalog import TOKENS, listed_tools
from tests.support.scripted.values import moment, real_message_id, shown

FETCH_CAP = 1000


class Tools:
    """The method `play_NAME` plays the tool NAME. Other tools go to the real server as they are."""

    def __init__(self, script, backend, on):
        self.script = script
        self.backend = backend
        self.on = on

    def call(self, tool, arguments):
        try:
            value = shown(self._value(tool, dict(arguments)), tool, self.on)
        except ToolFailure as failure:
            text = self._error_text(tool, arguments, failure)
            return {"content": [{"type": "text", "text": text}], "isError": True}
        return {
            "content": [{"type": "text", "text": json.dumps(value)}],
            "structuredContent": value if isinstance(value, dict) else {"result": value},
            "isError": False,
        }

    def _error_text(self, tool, arguments, failure):
        message = failure.message
        if "errors_echo_token" in self.on:
            given = [f"{name}={arguments[name]}" for name in arguments if name.endswith("_token")]
            message = " ".join([message, *given])
        if "json_errors" in self.on:
            return json.dumps({"error": {"type": failure.kind, "message": message}})
        return (
            message if failure.kind == "UNKNOWN_TOOL" else f"Error calling tool '{tool}': {message}"
        )

    def _value(self, tool, arguments):
        listed = listed_tools(self.script.real_tools, self.on)
        if tool not in listed:
            raise ToolFailure(f"Unknown tool: {tool}", "UNKNOWN_TOOL")
        self._check_arguments(listed[tool]["inputSchema"], arguments)
        self._check_token(tool, arguments)
        if "message_id" in arguments:
            arguments["message_id"] = real_message_id(arguments["message_id"], self.on)
        if play := getattr(self, f"play_{tool}", None):
            return play(**arguments)
        return self.backend.call(tool, **arguments)

    def _check_arguments(self, schema, arguments):
        for name, value in arguments.items():
            if name not in schema["properties"]:
                raise ToolFailure(f"Unexpected keyword argument: {name}")
            if value is None and "strict_arguments" in self.on:
                raise ToolFailure(f"{name} must not be null.")
        for error in Draft202012Validator(schema).iter_errors(arguments):
            raise ToolFailure(f"Invalid arguments at {error.json_path}: {error.message}")

    def _check_token(self, tool, arguments):
        if tool not in TOKENS or TOKENS[tool][0] not in self.on:
            return
        _, token_argument, agent_argument = TOKENS[tool]
        token, project = arguments.pop(token_argument, None), arguments["project_key"]
        agent = self.backend.find_agent(project, _letters(arguments.get(agent_argument) or ""))
        if agent and token != self.script.token_of(project, agent["name"]):
            problem = "Invalid" if token else f"{tool} requires"
            raise ToolFailure(
                f"{problem} {token_argument} for agent '{agent['name']}'.",
                "AUTHENTICATION_REQUIRED",
            )

    def play_ensure_project(self, **arguments):
        project = self.backend.call("ensure_project", **arguments)
        if "bare_ensure_project" in self.on:
            return {name: project[name] for name in ("slug", "human_key")}
        return project

    def play_register_agent(self, **arguments):
        return self._register("register_agent", arguments.get("name"), arguments)

    def play_create_agent_identity(self, **arguments):
        return self._register("create_agent_identity", arguments.get("name_hint"), arguments)

    def _register(self, tool, name, arguments):
        checked = name is not None and "invalid_names_rejected" in self.on
        if checked and not self.script.oracle.ask("valid_name", name):
            raise ToolFailure(f"Invalid agent name '{name}'.")
        agent = self.backend.call(tool, **arguments)
        self.script.retired.discard(agent["id"])
        if "tokens_issued" in self.on:
            token = self.script.token_of(arguments["project_key"], agent["name"])
            return agent | {"registration_token": token}
        return agent

    def play_list_agents(self, project_key):
        slug = self.backend.project(project_key)["slug"]
        return self.backend.read(f"agents/{slug}", {})["agents"]

    def play_retire_agent(self, project_key, agent_name):
        agent = self.backend.agent(project_key, agent_name)
        self.script.retired.add(agent["id"])
        return {"status": "retired", "agent_name": agent["name"]}

    def play_check_file_reservation_conflicts(self, project_key, agent_name, paths):
        return {"conflicts": self._conflicts(project_key, agent_name, paths, exclusive=True)}

    def play_file_reservation_paths(self, **arguments):
        self.script.before_reserve()
        if "conflicts_withheld" not in self.on:
            return self.backend.call("file_reservation_paths", **arguments)
        project, paths = arguments["project_key"], arguments["paths"]
        with self.script.writing:
            # A reservation begins with the idle sweep, which a listing runs too.
            slug = self.backend.project(project)["slug"]
            self.backend.read(f"file_reservations/{slug}", {"active_only": "true"})
            exclusive = arguments.get("exclusive", True)
            conflicts = self._conflicts(project, arguments["agent_name"], paths, exclusive)
            taken = {conflict["path"] for conflict in conflicts}
            free = [path for path in paths if path not in taken]
            if taken and not free:
                return {"granted": [], "conflicts": conflicts}
            reply = self.backend.call("file_reservation_paths", **arguments | {"paths": free})
        return reply | {"conflicts": conflicts + reply["conflicts"]}

    def _conflicts(self, project_key, agent_name, paths, exclusive):
        agent = self.backend.agent(project_key, agent_name)
        rows = self.backend.sql(
            "SELECT name AS agent, path_pattern, exclusive, expires_ts "
            "FROM file_reservations AS held JOIN agents ON agents.id = agent_id "
            "WHERE held.project_id = ? AND agent_id != ? AND (exclusive OR ?) "
            "AND released_ts IS NULL AND julianday(expires_ts) > julianday('now') ORDER BY held.id",
            agent["project_id"],
            agent["id"],
            exclusive,
        )
        for row in rows:
            row["exclusive"] = bool(row["exclusive"])
            row["expires_ts"] = moment(row["expires_ts"]).isoformat()
        ask = self.script.oracle.ask
        return [
            {"path": path, "holders": holders}
            for path in paths
            if (holders := [row for row in rows if ask("covers", row["path_pattern"], path)])
        ]

    def play_release_file_reservations(self, **arguments):
        reply = self.backend.call("release_file_reservations", **arguments)
        return reply | {"released": 0} if "released_zero" in self.on else reply

    def play_fetch_inbox(self, mark_read=True, unread_only=False, **arguments):
        wider = {"limit": FETCH_CAP} if unread_only else {}
        messages = self.backend.call("fetch_inbox", **arguments | wider)
        reader = self.backend.agent(arguments["project_key"], arguments["agent_name"])["id"]
        unread = "agent_id = ? AND read_ts IS NULL"
        if unread_only:
            rows = self.backend.sql(f"SELECT * FROM message_recipients WHERE {unread}", reader)
            ids = {row["message_id"] for row in rows}
            messages = [row for row in messages if row["id"] in ids][: arguments.get("limit", 20)]
        if mark_read and "fetch_marks_read" in self.on:
            self.backend.execute(
                f"UPDATE message_recipients SET read_ts = datetime('now') WHERE {unread} "
                "AND message_id IN (SELECT value FROM json_each(?))",
                reader,
                json.dumps([row["id"] for row in messages]),
            )
        return messages

    def play_get_message_delivery_receipt(self, project_key, message_id):
        rows = self.backend.sql(
            "SELECT name, kind, ack_ts FROM message_recipients "
            "JOIN agents ON agents.id = agent_id JOIN messages ON messages.id = message_id "
            "WHERE messages.project_id = ? AND message_id = ? ORDER BY agents.id",
            self.backend.project(project_key)["id"],
            message_id,
        )
        if not rows:
            raise ToolFailure("Message not found.", "NOT_FOUND")
        recipients = [
            {"recipient": row["name"], "kind": row["kind"], "acknowledged": bool(row["ack_ts"])}
            for row in rows
        ]
        return {"message_id": message_id, "recipients": recipients}

    def play_send_message(self, idempotency_key=None, **arguments):
        if idempotency_key is None:
            return self._send(arguments)
        key = (slug_of(arguments["project_key"]), arguments["sender_name"].lower(), idempotency_key)
        self.script.idempotency_keys.append(idempotency_key)
        with self.script.writing:
            if key not in self.script.sent:
                self.script.sent[key] = self._send(arguments)
            return self.script.sent[key]

    def _send(self, arguments):
        project = arguments["project_key"]
        sender = self.backend.agent(project, arguments["sender_name"])
        addresses = [name for kind in ("to", "cc", "bcc") for name in arguments.get(kind) or []]
        found = [self._recipient(project, address) for address in addresses]
        if "first_message_dropped" in self.on:
            strangers = [agent for agent in found if agent and self._is_stranger(sender, agent)]
            for agent in strangers:
                self.backend.call(
                    "request_contact",
                    project_key=project,
                    from_agent=sender["name"],
                    to_agent=agent["name"],
                )
            if strangers:
                return {"deliveries": [], "count": 0}
        reply = self.backend.call("send_message", **arguments)
        if "message_id_only" in self.on and reply.get("deliveries"):
            first = reply["deliveries"][0]
            return {"message_id": first["payload"]["id"]} if "payload" in first else reply
        return reply

    def _recipient(self, project, address):
        name, _, other_project = address.partition("@")
        agent = self.backend.find_agent(other_project or project, name)
        if not agent and not other_project and "unknown_recipient_created" in self.on:
            self.backend.execute(
                "INSERT OR IGNORE INTO agents (project_id, name, program, model, task_description, "
                "inception_ts, last_active_ts, attachments_policy, contact_policy) VALUES (?, ?, "
                "'unknown', 'unknown', '', datetime('now'), datetime('now'), 'auto', 'auto')",
                self.backend.project(project)["id"],
                name,
            )
            agent = self.backend.agent(project, name)
        retired = agent and (agent["idle_for_a_day"] or agent["id"] in self.script.retired)
        if retired and "retiring" in self.on:
            raise ToolFailure(f"Agent '{name}' is retired and takes no mail.", "AGENT_RETIRED")
        return agent

    def _is_stranger(self, sender, recipient):
        if sender["id"] == recipient["id"] or sender["project_id"] != recipient["project_id"]:
            return False
        query = "SELECT 1 FROM agent_links WHERE a_agent_id = ? AND b_agent_id = ?"
        return not self.backend.sql(query, sender["id"], recipient["id"])


def _letters(name):
    """Upstream takes `Gold-Hawk` for `GoldHawk`."""
    return re.sub(r"[^A-Za-z0-9]", "", name)
