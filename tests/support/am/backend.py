"""The stand-in's work. Writes, sweeps and searches go to the real server's tools; plain reads come
from its database, which is quicker."""

import _socket  # `socket` alone would take a fifth of a run to import.
import _sqlite3
import os
import sys

import quick_json as json

PINNED = ("STORAGE_ROOT", "DATABASE_URL", "HTTP_PORT")
NO_RESERVATIONS = "No file reservations found."


def fail(message):
    sys.exit(f"error: {message}")


def table(header, rows):
    lines = [header.split(), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def stamp(stored):
    return stored.replace(" ", "T") + "Z"


class Backend:
    def __init__(self, settings):
        if missing := [name for name in PINNED if not os.environ.get(name)]:
            fail(f"{missing} not pinned")
        self.settings = settings
        self.later = settings["dialect"] == "capabilities"

    def sql(self, query, *values):
        database = _sqlite3.connect(self.settings["database"], timeout=30)
        database.row_factory = _sqlite3.Row
        return [dict(row) for row in database.execute(query, values)]

    def rpc(self, method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        link = _socket.socket()
        link.connect((b"127.0.0.1", self.settings["port"]))
        link.sendall(
            f"POST {self.settings['endpoint']} HTTP/1.0\r\nHost: 127.0.0.1\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        response = b"".join(iter(lambda: link.recv(1 << 16), b""))
        reply = json.loads(response.partition(b"\r\n\r\n")[2].decode())
        return fail(reply["error"]["message"]) if "error" in reply else reply["result"]

    def tool(self, tool, /, **arguments):
        given = {name: value for name, value in arguments.items() if value is not None}
        result = self.rpc("tools/call", name=tool, arguments=given)
        if result.get("isError"):
            fail(result["content"][0]["text"])
        value = result["structuredContent"]
        return value["result"] if set(value) == {"result"} else value

    def act(self, tool, project, agent, **arguments):
        key = self.project(project)["human_key"]
        return self.tool(tool, project_key=key, agent_name=agent, **arguments)

    def wrapped(self, name, value):
        return {name: value} if self.later else value

    def project(self, name):
        found = self.sql("SELECT * FROM projects WHERE ? IN (slug, human_key)", name)
        return found[0] if found else fail(f"project not found: {name}")

    def agent(self, project, name):
        query = "SELECT * FROM agents WHERE project_id = ? AND name = ? COLLATE NOCASE"
        found = self.sql(query, self.project(project)["id"], name)
        return found[0] if found else fail(f"agent not found: {name}")

    def projects(self):
        # A new server makes its tables on the first call.
        made = self.settings["database"]
        ready = os.path.exists(made) and self.sql("PRAGMA table_info(projects)")
        rows = self.sql("SELECT id, slug, human_key, created_at FROM projects") if ready else []
        return self.wrapped("projects", rows)

    def agents(self, project):
        rows = self.sql("SELECT * FROM agents WHERE project_id = ?", self.project(project)["id"])
        return self.wrapped("agents", rows)

    def register(self, project, task=None, **profile):
        slug = self.tool("ensure_project", human_key=project)["slug"]
        os.makedirs(os.path.join(os.environ["STORAGE_ROOT"], "projects", slug), exist_ok=True)
        open(os.environ["DATABASE_URL"].partition(":///")[2], "a").close()
        row = self.tool("register_agent", project_key=project, task_description=task, **profile)
        token = {"registration_token": f"secret-of-{row['name']}"}
        return {"agent": row | token} if self.later else row

    def reservations(self, project, all):
        query = "%3Factive_only%3Dtrue"
        uri = f"resource://file_reservations/{self.project(project)['slug']}{query}"
        return {
            "reservations": json.loads(self.rpc("resources/read", uri=uri)["contents"][0]["text"])
        }

    def reservations_without_ids(self, project, all):
        rows = self.reservations(project, all)["reservations"]
        return {
            "all_active": [
                {"agent": row["agent"], "path": row["path_pattern"], "exclusive": row["exclusive"]}
                for row in rows
            ]
        }

    def reservation_table(self, project, all=False):
        rows = self.sql(
            "SELECT r.id, path_pattern, name, expires_ts, reason FROM file_reservations r "
            "JOIN agents a ON a.id = agent_id JOIN projects p ON p.id = r.project_id "
            "WHERE slug = ? AND (? OR released_ts IS NULL)",
            project,
            all,
        )
        cells = [(row | {"expires_ts": stamp(row["expires_ts"])}).values() for row in rows]
        return table("ID PATTERN AGENT EXPIRES REASON", cells) if rows else NO_RESERVATIONS

    def reserve(self, project, agent, paths, ttl=3600, exclusive=False, shared=False, reason=""):
        terms = {"ttl_seconds": int(ttl), "exclusive": not shared, "reason": reason}
        reply = self.act("file_reservation_paths", project, agent, paths=paths, **terms)
        kept = ("id", "exclusive", "expires_ts")
        return {
            "granted": [
                {"path": row["path_pattern"], **{name: row[name] for name in kept}}
                for row in reply["granted"]
            ],
            "conflicts": [
                {"path": row["path"], "holder": by["agent"], "holder_pattern": by["path_pattern"]}
                for row in reply["conflicts"]
                for by in row["holders"]
            ],
        }

    def renew(self, project, agent, extend_seconds, ids=()):
        terms = {"file_reservation_ids": list(map(int, ids)), "extend_seconds": int(extend_seconds)}
        return f"Renewed {self.act('renew_file_reservations', project, agent, **terms)['renewed']}."

    def release(self, project, agent, ids=()):
        selected = list(map(int, ids))
        self.act("release_file_reservations", project, agent, file_reservation_ids=selected)
        return "Released 0 reservation(s)."

    def send(self, project, sender, to, cc="", no_convert_images=False, **letter):
        if os.environ.get("AGENT_MAIL_SENDER_TOKEN") not in (None, f"secret-of-{sender}"):
            fail("wrong sender token")
        if letter.pop("body_stdin", False):
            letter["body"] = sys.stdin.buffer.read().decode()
        if path := letter.pop("body_file", None):
            with open(path, "rb") as file:
                letter["body"] = file.read().decode()
        reply = self.tool(
            "send_message",
            project_key=self.project(project)["human_key"],
            sender_name=sender,
            to=to.split(","),
            cc=cc.split(",") if cc else None,
            body_md=letter.pop("body"),
            convert_images=not no_convert_images,
            **letter,
        )
        if "error" in reply or self.later:
            return reply
        return reply["deliveries"][0]["payload"]

    def received(self, project, agent, limit, where="1"):
        return self.sql(
            'SELECT m.id, thread_id, name AS "from", subject, body_md, importance, ack_required, '
            "created_ts, kind, ack_ts, attachments FROM messages m "
            "JOIN agents a ON a.id = sender_id "
            f"JOIN message_recipients ON message_id = m.id WHERE agent_id = ? AND {where} "
            "ORDER BY created_ts DESC LIMIT ?",
            self.agent(project, agent)["id"],
            int(limit),
        )

    def inbox(self, project, agent, limit=20, urgent_only=False, include_bodies=False):
        where = "importance IN ('high', 'urgent')" if urgent_only else "1"
        hidden = ("ack_ts",) if include_bodies else ("ack_ts", "body_md")
        rows = self.received(project, agent, limit, where)
        shown = [{name: row[name] for name in row if name not in hidden} for row in rows]
        shown = [row | {"attachments": json.loads(row["attachments"] or "[]")} for row in shown]
        return self.wrapped("messages", shown)

    def thread(self, project, thread_id):
        query = "SELECT subject FROM messages WHERE project_id = ? AND ? IN (thread_id, '' || id)"
        return {"messages": self.sql(query, self.project(project)["id"], thread_id)}

    def ack(self, project, agent, message_id):
        self.act("acknowledge_message", project, agent, message_id=int(message_id))
        return f"Message {message_id} acknowledged."

    def ack_rows(self, project, agent, limit=20):
        return [
            {"id": row["id"], "from": row["from"], "subject": row["subject"]}
            | {"status": "acked" if row["ack_ts"] else "pending", "at": stamp(row["created_ts"])}
            for row in self.received(project, agent, limit, "ack_required")
        ]

    def ack_table(self, **query):
        rows = [row.values() for row in self.ack_rows(**query)]
        return table("ID FROM SUBJECT STATUS CREATED", rows) if rows else "No messages."

    def search(self, project, query, limit=20):
        key = self.project(project)["human_key"]
        found = self.tool("search_messages", project_key=key, query=query, limit=int(limit))
        return self.wrapped("results", found)
