import base64
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress

import pytest
import trustme

from agent_mail_adapter.backends.http import Connection
from agent_mail_adapter.backends.protocol import Unknown
from agent_mail_adapter.models.clock import Deadline
from tests.support import proxy as faults
from tests.support.proxy import HOST, FaultProxy
from tests.support.servers import RealServer
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.slow

TOKEN = "s3cret-value"
NAME = "mail.test"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """`NAME` stands for a remote host, but leads to this one. No other name is looked up."""
    look_up = socket.getaddrinfo

    def local(host, *arguments, **options):
        if host not in (NAME, HOST, HOST.encode()):
            raise socket.gaierror
        return look_up(HOST, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local)
    for scheme in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{scheme}_proxy", raising=False)
        monkeypatch.delenv(f"{scheme.upper()}_PROXY", raising=False)
    monkeypatch.setenv("MAIL_TOKEN", TOKEN)


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST, NAME).configure_cert(context)
    context.ca_file = tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(context.ca_file)
    return context


@pytest.fixture
def secure(server, tls):
    with FaultProxy(server.url, tls) as proxy:
        yield proxy


@pytest.fixture
def listen():
    """Starts a loopback server that gives each connection to a function, and returns its port."""
    servers = []

    def start(handle):
        def quietly(connection, *_):
            with suppress(OSError):
                handle(connection)

        servers.append(socketserver.ThreadingTCPServer((HOST, 0), quietly))
        servers[-1].daemon_threads = True
        threading.Thread(target=servers[-1].serve_forever, args=(0.02,), daemon=True).start()
        return servers[-1].server_address[1]

    yield start
    for running in servers:
        running.shutdown()
        running.server_close()


@pytest.fixture
def tunnel(listen, secure, monkeypatch):
    """A CONNECT proxy that leads only to `secure`. Gives all that clients sent it."""
    heard = bytearray()

    def handle(client):
        heard.extend(client.recv(4096))
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection((HOST, secure.port)) as target:
            while data := (ready := select.select([client, target], [], [])[0][0]).recv(1 << 16):
                heard.extend(data if ready is client else b"")
                (target if ready is client else client).sendall(data)

    address = f"http://user:p%40ss@{HOST}:{listen(handle)}"
    for variable in ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(variable, address)
    return heard


def bound(server, folder, url, timeout=30, **options):
    team = Team(server, folder, url=url, bind=False, token_env="MAIL_TOKEN", **options)
    return team.client(timeout=timeout).bind(**team.binding)


def stall(connection):
    while connection.recv(4096):
        pass


def test_https_with_a_private_authority(server, secure, tls, tmp_path):
    team = Team(server, tmp_path, url=secure.url, ca_file=tls.ca_file, token_env="MAIL_TOKEN")
    ends(say(team.blue, "BlueLake", body="é" * 100_000))
    assert [row["body_md"] for row in team.messages()] == ["é" * 100_000]
    assert {headers["Authorization"] for headers in secure.headers} == {f"Bearer {TOKEN}"}
    tls.ca_file.unlink()
    assert str(tls.ca_file) in ends(team.blue.inbox(), "unavailable", "tls_failed").summary


def test_a_certificate_that_does_not_fit_gets_no_token(server, secure, tls, tmp_path):
    ends(bound(server, tmp_path / "untrusted", secure.url), "unavailable", "tls_failed")
    authority = trustme.CA()
    authority.issue_cert("other.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tls.ca_file)
    receipt = bound(server, tmp_path / "misnamed", secure.url, ca_file=tls.ca_file)
    assert "mismatch" in ends(receipt, "unavailable", "tls_failed").summary
    assert secure.headers == []


def test_a_stalled_or_dripping_handshake_ends_at_the_deadline(server, listen, tmp_path):
    def drip(connection):
        connection.sendall(b"\x16\x03\x03\x3f\xff")
        while not threading.Event().wait(0.1):
            connection.sendall(b"\x02")

    for handle in (stall, drip):
        url = f"https://{HOST}:{listen(handle)}/mcp/"
        ends(bound(server, tmp_path / handle.__name__, url, 2), "unavailable", "unreachable")


def test_a_slow_reader_over_tls_cannot_stretch_the_deadline(listen, tls):
    def sip(connection):
        with tls.wrap_socket(connection, server_side=True) as wrapped:
            while wrapped.recv(1 << 14):
                threading.Event().wait(0.002)

    url = f"https://{HOST}:{listen(sip)}/"
    connection = Connection(url, Deadline(0.5), str(tls.ca_file))
    with pytest.raises(Unknown, match="did not answer"):
        connection.request("POST", [], bytes(32 << 20))


def test_a_name_lookup_that_hangs_ends_at_the_deadline(server, tmp_path, monkeypatch):
    over = threading.Event()

    def hang(*_, flags=0, **__):
        if not flags:
            over.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    ends(bound(server, tmp_path, f"https://{NAME}/mcp/", 2), "unavailable", "unreachable")
    over.set()


def test_https_goes_through_the_proxy_which_sees_no_token(server, secure, tls, tunnel, tmp_path):
    ends(bound(server, tmp_path, secure.url.replace(HOST, NAME), ca_file=tls.ca_file))
    assert tunnel.startswith(f"CONNECT {NAME}:{secure.port} ".encode())
    assert base64.b64encode(b"user:p@ss") in tunnel
    assert TOKEN.encode() not in tunnel
    assert "Proxy-Authorization" not in secure.headers[0]


def test_loopback_plain_http_and_no_proxy_go_direct(
    server, secure, proxy, tls, tunnel, tmp_path, monkeypatch
):
    ends(bound(server, tmp_path / "a", secure.url, ca_file=tls.ca_file))
    ends(bound(server, tmp_path / "b", proxy.url))
    ends(bound(server, tmp_path / "c", proxy.url.replace(HOST, NAME), allow_plain_token=True))
    monkeypatch.setenv("NO_PROXY", NAME)
    ends(bound(server, tmp_path / "d", secure.url.replace(HOST, NAME), ca_file=tls.ca_file))
    assert tunnel == b""


@pytest.mark.parametrize(
    "form",
    ["http://u:hunter2@{denying}", "{stalling}", "socks5://u:hunter2@{denying}", "u:hunter2"],
)
def test_a_proxy_that_does_not_work(server, listen, tmp_path, monkeypatch, form):
    def deny(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 407 No\r\n\r\n")

    address = form.format(denying=f"{HOST}:{listen(deny)}", stalling=f"{HOST}:{listen(stall)}")
    monkeypatch.setenv("HTTPS_PROXY", address)
    receipt = ends(bound(server, tmp_path, f"https://{NAME}/mcp/", 2), "unavailable")
    assert "proxy" in receipt.summary.lower()
    assert "hunter2" not in receipt.to_json()


def test_no_token_travels_in_clear_beyond_loopback(server, proxy, tmp_path):
    ends(bound(server, tmp_path, proxy.url.replace(HOST, NAME)), "refused", "plain_text_token")
    assert proxy.connections == []


def test_a_real_token_is_needed_and_kept_nowhere(tmp_path, monkeypatch):
    def echo(message):
        return {"id": message["id"], "error": {"message": f"Bad header: Bearer {TOKEN}"}}

    with RealServer("fork", token=TOKEN) as server, FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url, token_env="MAIL_TOKEN")
        monkeypatch.setenv("MAIL_TOKEN", f" {TOKEN}\r\n")
        ends(hold(team.blue, "src/a.py"))
        proxy.inject("fetch_inbox", faults.rewrite(echo))
        assert "Bearer [token]" in ends(team.blue.inbox(), "refused").summary
        monkeypatch.setenv("MAIL_TOKEN", f"{TOKEN}-old")
        ends(hold(team.blue, "docs"), "refused", "unauthorized")
        monkeypatch.setenv("MAIL_TOKEN", f"{TOKEN}\nX-Other: 1")
        ends(hold(team.blue, "docs"), "refused", "no_token")
    for mistake in ({"token_env": TOKEN}, {"url": f"http://u:{TOKEN}@{HOST}:{proxy.port}/"}):
        ends(team.client().bind(**team.binding | mistake), "invalid")
    stored = b"".join(path.read_bytes() for path in team.home.rglob("*") if path.is_file())
    assert b"MAIL_TOKEN" in stored
    assert TOKEN.encode() not in stored
