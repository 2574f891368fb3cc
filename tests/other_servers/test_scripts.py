"""The scripted servers do what their switches say, as a client without the adapter sees it."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import pytest

from tests.support.proxy import FaultProxy
from tests.support.scripted import DIFFERENCES, PROFILES, Scripted
from tests.support.servers import ToolError
from tests.support.team import Team, ends, hold

pytestmark = pytest.mark.slow

BLUE, RED = "BlueLake", "RedStone"


def post(url, method, path=None, **params):
    target = urlsplit(url)
    body = json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    with closing(HTTPConnection(target.hostname, target.port, 60)) as connection:
        connection.request("POST", path or target.path, body, headers)
        response = connection.getresponse()
        return response, json.loads(response.read())


class Raw:
    """A project with two agents that were registered straight on the real server."""

    def __init__(self, script, folder):
        self.script = script
        self.key = str(folder)
        self.slug = script.call("ensure_project", human_key=self.key)["slug"]
        for name in (BLUE, RED):
            script.call("register_agent", project_key=self.key, name=name, program="p", model="m")

    def play(self, *differences):
        self.script.differences = differences

    def rpc(self, method, **params):
        response, reply = post(self.script.url, method, **params)
        assert response.headers["date"]
        assert reply["id"] == 7
        if "error" in reply:
            raise ToolError(reply["error"]["message"])
        return reply["result"]

    def call(self, tool, **arguments):
        project = {"human_key" if tool == "ensure_project" else "project_key": self.key}
        result = self.rpc("tools/call", name=tool, arguments=project | arguments)
        if result["isError"]:
            raise ToolError(result["content"][0]["text"])
        return json.loads(result["content"][0]["text"])

    def read(self, path, encoded=""):
        uri = f"resource://{path}" + quote(encoded and f"?{encoded}", safe="")
        return json.loads(self.rpc("resources/read", uri=uri)["contents"][0]["text"])

    def templates(self):
        entries = self.rpc("resources/templates/list")["resourceTemplates"]
        return {entry["uriTemplate"].removeprefix("resource://") for entry in entries}

    def send(self, to=RED, **arguments):
        letter = {"subject": "Hello", "body_md": "Text", "thread_id": "t"} | arguments
        return self.call("send_message", sender_name=BLUE, to=[to], **letter)

    def sent_id(self, **arguments):
        return self.send(**arguments)["deliveries"][0]["payload"]["id"]

    def reserve(self, agent, *paths, **arguments):
        return self.call("file_reservation_paths", agent_name=agent, paths=paths, **arguments)

    def listed(self, query=""):
        return [row["path_pattern"] for row in self.read(f"file_reservations/{self.slug}", query)]

    def column(self, name, table):
        mine = "project_id = (SELECT id FROM projects WHERE slug = ?)"
        rows = self.script.sql(f"SELECT {name} FROM {table} WHERE {mine} ORDER BY id", self.slug)
        return [row[name] for row in rows]

    def read_marks(self):
        table = "messages JOIN message_recipients ON id = message_id"
        return [bool(mark) for mark in self.column("read_ts", table)]


@pytest.fixture
def real(shared_servers):
    return shared_servers("upstream")


@pytest.fixture
def raw(real, tmp_path):
    with Scripted(real) as script:
        yield Raw(script, tmp_path)


def fails(message):
    return pytest.raises(ToolError, match=message)


def test_without_switches_only_one_description_differs(raw, real):
    pairs = zip(raw.rpc("tools/list")["tools"], real.rpc("tools/list", {})["tools"], strict=True)
    assert [ours["name"] for ours, theirs in pairs if ours != theirs] == ["send_message"]
    assert raw.read("projects") == real.read("projects")
    raw.send()
    assert raw.read("thread/t", f"project={raw.slug}") == real.read("thread/t", project=raw.slug)
    for uri in ("resource://nothing", "resource://projects?format=json"):
        ours, theirs = (
            post(url, "resources/read", uri=uri)[1] for url in (raw.script.url, real.url)
        )
        assert ours == theirs
    assert raw.script.calls[:3] == ["tools/list", "projects", "send_message"]
    with pytest.raises(ValueError, match="no_such"):
        raw.play("no_such")


def test_february_matches_queries_as_fastmcp_does(raw):
    raw.play(*PROFILES["february"])
    assert raw.rpc("resources/list") == {"resources": []}
    assert raw.templates() >= {
        "projects{?format}",
        "project/{slug}{?format}",
        "agents/{project_key}{?format}",
        "file_reservations/{slug}{?active_only,format}",
        "message/{message_id}{?project,format}",
        "thread/{thread_id}{?project,include_bodies,format}",
        "outbox/{agent}{?project,limit,include_bodies,since_ts,format}",
        "views/ack-required/{agent}{?project,limit,format}",
        "tooling/metrics{?format}",
    }
    assert raw.slug in [project["slug"] for project in raw.read("projects?format=json")]
    for encoded in ("", "format=json"):
        with fails("Unknown resource"):
            raw.read("projects", encoded)
    raw.send()
    query = f"project={raw.slug}&include_bodies=true"
    for thread in (raw.read(f"thread/t?{query}"), raw.read("thread/t", query)):
        assert [message["body_md"] for message in thread["messages"]] == ["Text"]


def test_which_form_of_query_takes_effect(raw):
    raw.reserve(BLUE, "a")
    raw.call("release_file_reservations", agent_name=BLUE)
    plain = f"file_reservations/{raw.slug}?active_only=true"
    assert (len(raw.read(plain)), raw.listed("active_only=true")) == (1, [])
    for advertising in ([], ["query_templates"]):
        raw.play("plain_queries_only", *advertising)
        assert any("{?" in template for template in raw.templates()) == bool(advertising)
        assert raw.read(plain) == []
        with fails("not found"):
            raw.listed("active_only=true")


def test_each_resource_can_be_missing(raw):
    paths = {
        "no_projects": "projects",
        "projects_moved": "projects",
        "no_metrics": "tooling/metrics",
        "no_project": f"project/{raw.slug}",
        "no_agents": f"agents/{raw.slug}",
        "no_message": f"message/{raw.sent_id()}",
        "no_thread": "thread/t",
        "no_outbox": f"outbox/{BLUE}",
        "no_inbox": f"inbox/{BLUE}",
        "no_ack_view": f"views/ack-required/{RED}",
    }
    for switch, path in paths.items():
        raw.play("plain_queries_only")
        assert raw.read(f"{path}?project={raw.slug}")
        raw.play("plain_queries_only", switch)
        with fails("Unknown resource"):
            raw.read(f"{path}?project={raw.slug}")
    assert not any("ack-required" in template for template in raw.templates())
    raw.play("projects_moved")
    assert raw.read("tooling/projects") == raw.script.read("projects")


def test_lists(raw):
    for method, name in (
        ("tools/list", "tools"),
        ("resources/templates/list", "resourceTemplates"),
    ):
        raw.play()
        whole = raw.rpc(method)[name]
        raw.play("empty_cursor")
        first, rest = raw.rpc(method), raw.rpc(method, cursor="")
        assert (first["nextCursor"], "nextCursor" in rest) == ("", False)
        assert first[name] + rest[name] == whole != first[name]
    raw.play("no_template_list")
    with fails("Method not found"):
        raw.templates()


def test_endpoints(real):
    with Scripted(real, {"api_endpoint"}) as script, FaultProxy(script.url) as proxy:
        assert proxy.url.endswith("/api/")
        assert post(proxy.url, "tools/list")[0].status == 200
        assert post(proxy.url, "tools/list", "/mcp/")[0].status == 404
        script.differences = {"both_endpoints"}
        assert post(proxy.url, "tools/list", "/mcp")[0].status == 200


def test_projects_and_ids(raw):
    project, first, second = raw.call("ensure_project"), raw.sent_id(), raw.sent_id(subject="Two")
    raw.play("bare_ensure_project", "projects_renumbered", "message_ids_reused")
    assert raw.call("ensure_project") == {"slug": raw.slug, "human_key": raw.key}
    assert raw.read(f"project/{raw.slug}")["id"] != project["id"]
    message = raw.read(f"message/{second}", f"project={raw.slug}")
    assert (second - first, message["id"], message["subject"]) == (1, second, "Hello")


def test_tools_demand_the_token_of_that_agent_in_that_project(raw):
    letter = {"sender_name": RED, "to": [BLUE], "subject": "s", "body_md": "b"}
    calls = {
        "register": ("register_agent", {"name": RED, "program": "p", "model": "m"}),
        "whois": ("whois", {"agent_name": RED}),
        "fetch": ("fetch_inbox", {"agent_name": RED}),
        "ack": ("acknowledge_message", {"agent_name": RED, "message_id": raw.sent_id()}),
        "reserve": ("file_reservation_paths", {"agent_name": RED, "paths": ["a"]}),
        "send": ("send_message", letter),
    }
    token = raw.script.token_of(raw.key, RED)
    for job, (tool, arguments) in calls.items():
        raw.play(f"{job}_needs_token")
        name = "sender_token" if job == "send" else "registration_token"
        with fails(f"requires {name}"):
            raw.call(tool, **arguments)
        for wrong in (raw.script.token_of(raw.key, BLUE), raw.script.token_of("/other", RED)):
            with fails(f"Invalid {name} for agent '{RED}'.$"):
                raw.call(tool, **arguments, **{name: wrong})
        assert raw.call(tool, **arguments, **{name: token})
    raw.play("tokens_issued")
    assert raw.call("register_agent", **calls["register"][1])["registration_token"] == token
    raw.play("fetch_needs_token", "errors_echo_token")
    with fails("mistaken"):
        raw.call("fetch_inbox", agent_name=RED, registration_token="mistaken")


def test_resources_demand_a_token(raw):
    query = f"project={raw.slug}&agent_token="
    for name in ("inbox", "outbox", "views/ack-required"):
        raw.play("resources_need_token")
        assert raw.read(f"{name}/{RED}", query + raw.script.token_of(raw.key, RED))["count"] == 0
        with fails("agent_token") as refusal:
            raw.read(f"{name}/{RED}", query + "mistaken")
        assert "mistaken" not in str(refusal.value)
        raw.play(*PROFILES["later-python"])
        assert raw.read(f"{name}/{RED}?{query}{raw.script.token_of(raw.key, RED)}")["count"] == 0
        with fails("agent_token=mistaken"):
            raw.read(f"{name}/{RED}?{query}mistaken")


def test_listings_of_reservations(raw):
    raw.reserve(BLUE, "a", "b", "c", "d")
    raw.play("paged_reservations")
    pages = [raw.listed(query) for query in ("limit=9", "offset=2", "offset=1&limit=1")]
    assert pages == [["a", "b"], ["c", "d"], ["b"]]
    raw.play("offset_ignored")
    raw.script.page_cap = 3
    assert raw.listed("offset=2") == ["a", "b", "c"]
    raw.play("released_zero", "ended_rows_deleted", "microsecond_times")
    assert raw.call("release_file_reservations", agent_name=BLUE, paths=["a"])["released"] == 0
    assert raw.listed() == ["b", "c", "d"]
    row = raw.read(f"file_reservations/{raw.slug}")[0]
    assert round((row["expires_ts"] - row["created_ts"]) / 60e6) == 60


def test_conflicts(raw):
    raw.play("conflicts_withheld", "conflict_check")
    raw.script.before_reserve = lambda: raw.script.call(
        "file_reservation_paths", project_key=raw.key, agent_name=BLUE, paths=["src/**"]
    )
    reply = raw.reserve(RED, "src/a.py", "b")
    raw.script.before_reserve = lambda: None
    [conflict] = reply["conflicts"]
    assert (conflict["path"], conflict["holders"][0]["agent"]) == ("src/a.py", BLUE)
    assert [row["path_pattern"] for row in reply["granted"]] == ["b"]
    assert raw.reserve(RED, "src/a.py") == {"granted": [], "conflicts": [conflict]}
    for agent, conflicts in ((RED, [conflict]), (BLUE, [])):
        check = raw.call("check_file_reservation_conflicts", agent_name=agent, paths=["src/a.py"])
        assert check == {"conflicts": conflicts}
    assert raw.column("path_pattern", "file_reservations") == ["src/**", "b"]


def test_acknowledgements(raw):
    owed = raw.sent_id(ack_required=True)
    raw.send()
    view = (f"views/ack-required/{RED}", f"project={raw.slug}&limit=1")
    assert raw.read(*view)["count"] == 1
    raw.play("ack_view_cut_first", "delivery_receipt")
    assert raw.read(*view)["messages"] == []
    assert raw.read(view[0], f"project={raw.slug}&limit=2")["count"] == 1
    for acknowledged in (False, True):
        receipt = raw.call("get_message_delivery_receipt", message_id=owed)
        assert receipt["recipients"] == [
            {"recipient": RED, "kind": "to", "acknowledged": acknowledged}
        ]
        raw.call("acknowledge_message", agent_name=RED, message_id=owed)


def test_fetching(raw):
    older, _ = raw.sent_id(), raw.sent_id()
    raw.call("fetch_inbox", agent_name=RED)
    raw.play("mark_read_parameter")
    raw.call("fetch_inbox", agent_name=RED, mark_read=False)
    assert raw.read_marks() == [False, False]
    raw.call("fetch_inbox", agent_name=RED, limit=1)
    raw.play("unread_only")
    unread = raw.call("fetch_inbox", agent_name=RED, unread_only=True, limit=1)
    assert ([row["id"] for row in unread], raw.read_marks()) == ([older], [False, True])
    raw.play("fetch_marks_read")
    with fails("mark_read"):
        raw.call("fetch_inbox", agent_name=RED, mark_read=False)
    raw.call("fetch_inbox", agent_name=RED)
    assert raw.read_marks() == [True, True]
    assert "without mutating read/ack state" in json.dumps(raw.rpc("tools/list"))


def test_threads_are_capped(raw):
    columns = "project_id, sender_id, thread_id, subject, body_md, importance, ack_required, "
    columns += "created_ts, attachments"
    copies = f"INSERT INTO messages ({columns}) SELECT {columns} FROM messages, json_each(?) "
    raw.script.execute(copies + "WHERE messages.id = ?", json.dumps([0] * 100), raw.sent_id())
    for differences, count in (([], 101), (["threads_capped"], 100)):
        raw.play(*differences)
        assert len(raw.read("thread/t", f"project={raw.slug}")["messages"]) == count


def test_sending(raw):
    raw.play("first_message_dropped")
    assert raw.send()["deliveries"] == []
    [request] = raw.column("subject", "messages")
    assert "Contact request" in request
    raw.play("idempotency_key", "message_id_only", "unknown_recipient_created")
    replies = [raw.send("GoldHawk", idempotency_key="k") for _ in range(2)]
    assert replies == [{"message_id": raw.column("id", "messages")[-1]}] * 2
    assert raw.column("subject", "messages").count("Hello") == 1
    assert raw.column("name", "agents") == [BLUE, RED, "GoldHawk"]


def test_retired_agents_take_no_mail(raw):
    raw.play("retiring", "list_agents")
    raw.call("retire_agent", agent_name=RED)
    with fails("retired"):
        raw.send()
    red = raw.call("register_agent", name=RED, program="p", model="m")
    assert raw.send()["count"] == 1
    idle = "UPDATE agents SET last_active_ts = datetime('now', '-25 hours') WHERE id = ?"
    raw.script.execute(idle, red["id"])
    with fails("retired"):
        raw.send()
    assert {agent["name"] for agent in raw.call("list_agents")} == {BLUE, RED}


def test_errors(raw):
    assert raw.call("fetch_inbox", agent_name=RED, since_ts=None) == []
    with fails("^Error calling tool 'whois': Agent 'Nobody' not found"):
        raw.call("whois", agent_name="Nobody")
    with fails("Unknown tool"):
        raw.call("list_agents")
    raw.play("json_errors", "strict_arguments", "invalid_names_rejected")
    for arguments in ({"name": "alice"}, {"name": None}, {"colour": "red"}):
        with pytest.raises(ToolError) as failure:
            raw.call("register_agent", program="p", model="m", **arguments)
        assert json.loads(str(failure.value))["error"].keys() == {"type", "message"}
    raw.call("register_agent", name="GoldHawk", program="p", model="m")
    assert raw.column("name", "agents") == [BLUE, RED, "GoldHawk"]


def test_all_switches_work_together(raw):
    raw.play(*DIFFERENCES)
    token = raw.script.token_of(raw.key, BLUE)
    raw.reserve(BLUE, "a", registration_token=token)
    [row] = raw.read(f"file_reservations/{raw.slug}?active_only=true")
    assert row["path_pattern"] == "a"
    assert raw.send(sender_token=token)["deliveries"] == []
    raw.send(sender_token=token)
    assert raw.column("subject", "messages").count("Hello") == 1


def test_a_script_stands_in_for_the_real_server(real, tmp_path):
    with Scripted(real) as script:
        team = Team(script, tmp_path)
        ends(hold(team.blue, "src/a.py"))
        assert team.live() == [(BLUE, "src/a.py")]
        assert "file_reservation_paths" in script.calls
