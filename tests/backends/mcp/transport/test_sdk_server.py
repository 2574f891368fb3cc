"""A stateful server on the official MCP SDK, which passes each call on to a real Agent Mail."""

import json
import socket
import threading
import time
from urllib.parse import urlsplit

import pytest
import uvicorn
from anyio import to_thread
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request

from agent_mail_adapter.backends.mcp.rpc import _event_data
from tests.support import proxy as faults
from tests.support.proxy import HOST, FaultProxy, Reply
from tests.support.servers import ToolError
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.slow


def sdk_server(real):
    def passing_on(method, result, *fields):
        async def handle(context, params):
            given = {name: getattr(params, name) for name in fields}
            try:
                return result.model_validate(await to_thread.run_sync(real.rpc, method, given))
            except ToolError as error:
                raise MCPError(types.INTERNAL_ERROR, str(error)) from None

        return handle

    async def list_tools(context, params):
        """Five at a time."""
        start = int(params.cursor) if params and params.cursor else 0
        more = str(start + 5) if start + 5 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 5], next_cursor=more)

    tools = types.ListToolsResult.model_validate(real.rpc("tools/list", {})).tools
    return Server(
        "front",
        on_list_tools=list_tools,
        on_call_tool=passing_on("tools/call", types.CallToolResult, "name", "arguments"),
        on_read_resource=passing_on("resources/read", types.ReadResourceResult, "uri"),
    )


@pytest.fixture(scope="module", params=["event stream", "json"])
def sdk_url(request, shared_servers):
    app = sdk_server(shared_servers("upstream")).streamable_http_app(
        json_response=request.param == "json"
    )
    web = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server((HOST, 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not web.started:
            time.sleep(0.02)
        yield f"http://{HOST}:{listener.getsockname()[1]}/mcp"
        web.should_exit = True
        thread.join()


@pytest.fixture
def proxy(sdk_url):
    with FaultProxy(sdk_url) as running:
        yield running


def test_the_whole_flow(server, sdk_url, tmp_path):
    team = Team(server, tmp_path, url=sdk_url)
    [lease] = ends(hold(team.blue, "src/**")).reservations
    ends(hold(team.green, "src/a.py"), "conflict")
    body = "Één\n\ndata: two\u2028three"
    message = ends(say(team.blue, "GreenCastle", body=body, ack_required=True)).message
    assert [mail.body for mail in ends(team.green.inbox()).messages] == [body]
    ends(team.blue.gate(thread="bd-1"), "ack_pending")
    ends(team.green.ack(thread="bd-1", message=message.id))
    ends(team.blue.gate(thread="bd-1"))
    ends(team.blue.release([lease.id]))
    assert (team.live(), team.acknowledged(message.id)) == ([], {"GreenCastle"})


def test_one_handshake_a_call_and_the_session_is_ended(proxied, proxy):
    start = len(proxy.calls)
    ends(proxied.client().thread("bd-1"))
    calls, headers = proxy.calls[start:], proxy.headers[start:]
    assert calls[1:3] == ["initialize", "notifications/initialized"]
    assert (calls.count("initialize"), calls[-1]) == (1, "DELETE /mcp")
    [(session, version)] = {(h["Mcp-Session-Id"], h["MCP-Protocol-Version"]) for h in headers[2:]}
    assert session and version


def test_a_session_that_ended_is_made_anew_and_the_write_lands_once(proxied, proxy):
    def forgotten(exchange):
        exchange._handler.headers.replace_header("Mcp-Session-Id", "0" * 32)
        faults.relay(exchange)

    proxy.inject("send_message", forgotten)
    ends(say(proxied.blue, "BlueLake"))
    assert len(proxied.messages()) == 1
    proxy.inject("send_message", forgotten, times=None)
    ends(say(proxied.blue, "BlueLake", subject="Again"), "unavailable", "session_lost")
    assert len(proxied.messages()) == 1


def only_current(exchange):
    """Turn away what a server of revision 2026-07-28 alone would, by the SDK's own rules."""
    request = json.loads(exchange.body)
    headers = {name.lower(): value for name, value in exchange._handler.headers.items()}
    verdict = classify_inbound_request(request, headers=headers)
    if not isinstance(verdict, InboundLadderRejection):
        return faults.relay(exchange)
    error = {"code": verdict.code, "message": verdict.message}
    body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "error": error}).encode()
    return exchange.send(Reply(400, {"content-type": "application/json"}, body))


def test_a_server_that_speaks_only_the_current_revision(server, proxy, tmp_path):
    proxy.inject("", only_current, times=None)
    team = Team(server, tmp_path, url=proxy.url)
    proxy.calls.clear()
    ends(hold(team.blue, "src/**"))
    ends(hold(team.green, "src/a.py"), "conflict")
    message = ends(say(team.blue, "GreenCastle", ack_required=True)).message
    ends(team.green.ack(thread="bd-1", message=message.id))
    ends(team.blue.gate(thread="bd-1"))
    ends(team.green.ack(thread="bd-1", message=10**9), "refused", "unknown_message")
    assert "initialize" not in proxy.calls
    assert (len(team.live()), team.acknowledged(message.id)) == (1, {"GreenCastle"})

    def an_earlier_server(exchange):
        exchange._handler.path = server.path
        faults.relay(exchange)

    proxy.target = urlsplit(server.url)
    proxy.clear()
    proxy.inject("", an_earlier_server, times=None)
    ends(team.blue.gate(thread="bd-1"))


def test_a_server_that_ends_its_list_with_an_empty_cursor(faulty):
    ending = faults.rewrite(lambda reply: reply["result"].update(nextCursor=""))
    faulty.proxy.inject("tools/list", ending, times=None)
    ends(say(faulty.blue, "GreenCastle", thread="cursor"))
    assert faulty.proxy.calls.count("tools/list") == 2


def test_other_events_and_a_stream_left_open(faulty):
    def chatty(exchange):
        answer = exchange.forward().body
        exchange.send_head(
            Reply(200, {"content-type": "Text/Event-Stream; charset=utf-8"}), 1 << 20
        )
        exchange.write(b"id: 1\ndata:\n\nevent: ping\ndata: noon\n\n")
        exchange.write(b'data: {"jsonrpc":"2.0","id":1,"method":"ping"}\n\n')
        exchange.write(b"data: " + answer + b"\n\n")
        exchange.closing.wait()

    faulty.proxy.inject("", chatty, times=None)
    ends(say(faulty.blue, "GreenCastle", thread="chatty"))
    assert len(faulty.messages("chatty")) == 1


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_events_are_the_same_however_the_stream_is_cut(end):
    lines = [b"\xef\xbb\xbfdata:[1,", b": note", b"data:2]", b"", b"data:3", b"", b"data:cut"]
    stream = end.join(lines)
    for size in range(1, len(stream)):
        chunks = (stream[at : at + size] for at in range(0, len(stream), size))
        assert list(_event_data(chunks)) == [b"[1,\n2]", b"3"]
