import http.client
import json
import ssl
import threading
import time
import uuid
from contextlib import closing
from email.utils import parsedate_to_datetime
from functools import partial

import pytest
import trustme

from tests.support import proxy as faults
from tests.support.proxy import HOST, FaultProxy, call_name
from tests.support.servers import RealServer


@pytest.fixture(scope="module")
def target():
    with RealServer("fork") as server:
        server.call("ensure_project", human_key="/first")
        yield server


@pytest.fixture
def proxy(target):
    with FaultProxy(target.url) as proxy:
        yield proxy


@pytest.fixture
def client(proxy):
    with closing(http.client.HTTPConnection(HOST, proxy.port, timeout=30)) as connection:
        yield connection


@pytest.fixture
def key():
    return f"/{uuid.uuid4().hex}"


def send(client, key):
    params = {"name": "ensure_project", "arguments": {"human_key": key}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    client.request("POST", "/mcp/", json.dumps(request), headers)


def create(client, key):
    send(client, key)
    response = client.getresponse()
    return response, response.read()


def exists(target, key):
    return bool(target.sql("SELECT id FROM projects WHERE human_key = ?", key))


def test_faults_apply_by_name_and_count_on_one_connection(proxy, client, key):
    proxy.inject("send", faults.status(500))
    proxy.inject("ensure", faults.status(429), skip=1, times=2)
    assert [create(client, key)[0].status for _ in range(4)] == [200, 429, 429, 200]
    proxy.inject("", faults.drop_request, times=None)
    proxy.clear()
    assert create(client, key)[0].status == 200
    assert proxy.calls == ["ensure_project"] * 5
    assert proxy.headers[0]["content-type"] == "application/json"
    assert len(proxy.connections) == 1


@pytest.mark.parametrize(
    ("fault", "error", "lands"),
    [
        (faults.drop_request, ConnectionError, False),
        (faults.drop_reply, ConnectionError, True),
        (faults.cut_reply, http.client.IncompleteRead, True),
    ],
)
def test_broken_connections(target, proxy, client, key, fault, error, lands):
    proxy.inject("", fault)
    with pytest.raises(error):
        create(client, key)
    assert exists(target, key) == lands


@pytest.mark.parametrize(
    ("fault", "lands"), [(faults.hang_before, False), (faults.hang_after, True)]
)
def test_hangs(target, key, fault, lands):
    with FaultProxy(target.url) as proxy:
        proxy.inject("", fault)
        client = http.client.HTTPConnection(HOST, proxy.port, timeout=0.3)
        with closing(client), pytest.raises(TimeoutError):
            create(client, key)
    assert exists(target, key) == lands


@pytest.mark.parametrize(
    ("fault", "code", "start", "lands"),
    [
        (faults.html, 200, b"<html>", False),
        (faults.redirect("/elsewhere"), 307, b"", False),
        (faults.status(503), 503, b'{"detail"', False),
        (faults.status(502, forward=True), 502, b'{"detail"', True),
        (faults.rewrite(lambda reply: [reply["id"]]), 200, b"[1]", True),
        (faults.rewrite(lambda reply: reply.clear()), 200, b"{}", True),
        (partial(faults.drip, seconds_per_byte=0), 200, b'{"jsonrpc"', True),
        (partial(faults.oversized, mebibytes=1), 200, b"    ", True),
    ],
)
def test_wrong_replies(target, proxy, client, key, fault, code, start, lands):
    proxy.inject("", fault)
    response, body = create(client, key)
    assert (response.status, exists(target, key)) == (code, lands)
    assert body.startswith(start)


def test_a_delayed_request_lands_when_released(target, proxy, client, key):
    release = threading.Event()
    proxy.inject("", late := faults.delay_forward(release))
    with pytest.raises(ConnectionError):
        create(client, key)
    assert not exists(target, key)
    release.set()
    assert late.landed.wait(30)
    assert exists(target, key)


@pytest.mark.parametrize(("around", "landed"), [(faults.before, False), (faults.after, True)])
def test_callbacks_run_around_forwarding(target, proxy, client, key, around, landed):
    seen = []
    proxy.inject("", around(lambda: seen.append(exists(target, key))))
    assert create(client, key)[0].status == 200
    assert seen == [landed]


def test_a_failing_callback_fails_the_test(target, key):
    with pytest.raises(ZeroDivisionError), FaultProxy(target.url) as proxy:
        proxy.inject("", faults.before(lambda: 1 / 0))
        with pytest.raises(ConnectionError):
            create(http.client.HTTPConnection(HOST, proxy.port), key)


def test_a_shifted_clock(proxy, client, key):
    proxy.inject("", faults.date(3600))
    shown = parsedate_to_datetime(create(client, key)[0].headers["date"])
    assert shown.timestamp() == pytest.approx(time.time() + 3600, abs=60)


def test_tls_goes_on_after_a_refused_certificate(target, key):
    authority = trustme.CA()
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(serving)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with FaultProxy(target.url, serving) as proxy:
        assert proxy.url.startswith("https://")
        with closing(http.client.HTTPSConnection(HOST, proxy.port, context=context)) as client:
            with pytest.raises(ssl.SSLCertVerificationError):
                create(client, key)
            client.close()
            authority.configure_trust(context)
            create(client, key)
    assert exists(target, key)


@pytest.mark.parametrize(
    ("method", "params", "name"),
    [
        ("tools/call", {"name": "call_extended_tool", "arguments": {"tool_name": "x"}}, "x"),
        ("resources/read", {"uri": "resource://inbox/BlueLake%3Flimit%3D1"}, "inbox/BlueLake"),
        ("tools/list", {}, "tools/list"),
    ],
)
def test_call_names(method, params, name):
    assert call_name(json.dumps({"method": method, "params": params})) == name
