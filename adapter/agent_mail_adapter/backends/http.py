"""HTTP on h11 and a blocking socket, because one deadline must bound the whole exchange.

The usual clients time each read, so a dripping reply outlasts any timeout.
"""

import os
import select
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

import h11

from agent_mail_adapter.backends.access import is_loopback, port_of
from agent_mail_adapter.backends.protocol import NotSent, Unknown
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Code, Outcome

if TYPE_CHECKING:
    import ssl

MAX_REPLY_BYTES = 64 << 20
# A server may close an idle connection just as a write goes out, which would leave it unknown.
_REUSE_SECONDS = 0.5

Headers = Sequence[tuple[str, str]]


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    chunks: Iterator[bytes]


class Connection:
    """A connection to one URL, which is opened when needed and kept for a moment."""

    def __init__(self, url: str, deadline: Deadline, ca_file: str | None = None) -> None:
        self.url = url
        self.deadline = deadline
        self._parts = urlsplit(url)
        self._ca_file = ca_file
        self._socket: socket.socket | None = None
        self._http = h11.Connection(h11.CLIENT)
        self._last_used = 0.0

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def request(self, method: str, headers: Headers, body: bytes = b"", target: str = "") -> Reply:
        """Send one request. Redirects are replies like any other: they are not followed."""
        self.open()
        headers = [("Host", self._parts.netloc), ("Content-Length", str(len(body))), *headers]
        with self._in_flight():
            target = target or self._parts.path or "/"
            head = h11.Request(method=method, target=target, headers=headers)
            response = self._exchange(head, h11.Data(data=body))
        received = {name.decode(): value.decode("latin-1") for name, value in response.headers}
        chunks = self._chunks(int(received.get("content-length", 0)))
        return Reply(response.status_code, received, chunks)

    def _chunks(self, announced: int) -> Iterator[bytes]:
        size = 0
        with self._in_flight():
            while max(size, announced) <= MAX_REPLY_BYTES:
                event = self._next_event()
                if not isinstance(event, h11.Data):
                    self._last_used = time.monotonic()
                    return
                size += len(event.data)
                yield bytes(event.data)
        self.close()
        raise Unknown("reply_too_large", "The server's reply is over 64 MiB; ask for less at once.")

    @contextmanager
    def _in_flight(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            self.close()
            cause = f"{self.url} did not answer within {self.deadline.seconds:g} s"
            raise Unknown("timeout", f"{cause}; try again, or run `ama doctor`.") from None
        except (OSError, h11.RemoteProtocolError):
            self.close()
            cause = f"The reply from {self.url} broke off"
            raise Unknown("reply_lost", f"{cause}; try again, or run `ama doctor`.") from None

    def open(self) -> None:
        """Connect, unless the last connection can serve again."""
        if not self.deadline.remaining():
            summary = "Time ran out before the next request was sent; try again."
            raise NotSent("nothing_sent", summary, Outcome.DEGRADED)
        if (
            self._socket
            and self._http.our_state is self._http.their_state is h11.DONE
            and time.monotonic() - self._last_used < _REUSE_SECONDS
            and not _readable(self._socket)
        ):
            self._http.start_next_cycle()
            return
        self.close()
        try:
            self._connect()
        except (OSError, h11.ProtocolError, UnicodeError) as error:
            self.close()
            code: Code = "tls_failed" if type(error).__module__ == "ssl" else "unreachable"
            cause = getattr(error, "strerror", None) or error
            raise NotSent(
                code, f"Agent Mail was not reached at {self.url} ({cause}); run `ama doctor`."
            ) from None

    def _connect(self) -> None:
        secure = self._parts.scheme == "https"
        host, port = self._parts.hostname or "", port_of(self.url)
        # Only a TLS tunnel keeps the token from the proxy, so plain HTTP is always direct.
        proxy = _https_proxy(host) if secure and not is_loopback(self.url) else None
        context = self._tls_context() if secure else None
        if proxy:
            try:
                self._tunnel(proxy, f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
            except (OSError, h11.ProtocolError) as error:
                raise OSError(f"through the HTTPS proxy: {error}") from None
        else:
            self._dial(host, port)
        if context:
            self._socket = context.wrap_socket(self._timed(), server_hostname=host)
        self._http = h11.Connection(h11.CLIENT)

    def _tls_context(self) -> "ssl.SSLContext":
        import ssl

        if not self._ca_file:
            return _system_trust()
        try:
            return ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            summary = f"The certificates in {self._ca_file} cannot be read ({error})."
            raise NotSent("tls_failed", summary) from None

    def _dial(self, host: str, port: int) -> None:
        *others, last = _resolve(host, port, self.deadline)
        for candidate in (*others, last):
            self._socket = socket.socket(candidate[0], socket.SOCK_STREAM)
            try:
                self._timed().connect(candidate[4])
                break
            except OSError:
                self.close()
                if candidate is last:
                    raise
        self._timed().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _tunnel(self, proxy_url: str, target: str) -> None:
        from base64 import b64encode

        try:
            proxy = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
            port = proxy.port or 80
        except ValueError:  # Its words could quote the password.
            raise OSError("its address is malformed") from None
        if proxy.scheme != "http" or not proxy.hostname:
            raise OSError("its address must be http://HOST:PORT")
        self._dial(proxy.hostname, port)
        headers = [("Host", target)]
        if proxy.username:
            login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
            headers.append(("Proxy-Authorization", "Basic " + b64encode(login).decode()))
        self._http = h11.Connection(h11.CLIENT)
        response = self._exchange(h11.Request(method="CONNECT", target=target, headers=headers))
        if response.status_code != 200:
            raise OSError(f"it answered {response.status_code}")

    def _exchange(self, *events: h11.Request | h11.Data) -> h11.Response:
        wire = b"".join(self._http.send(event) or b"" for event in (*events, h11.EndOfMessage()))
        unsent = memoryview(wire)
        while unsent:  # Over TLS, `sendall` may give each record the whole timeout.
            unsent = unsent[self._timed().send(unsent) :]
        while not isinstance(event := self._next_event(), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                raise ConnectionError("it closed the connection")
        return event

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._timed().recv(1 << 16))
        return event

    def _timed(self) -> socket.socket:
        remaining = self.deadline.remaining()
        if not remaining or not self._socket:
            raise TimeoutError("timed out")
        self._socket.settimeout(remaining)
        return self._socket


def _system_trust() -> "ssl.SSLContext":
    """Load the system's authorities: python.org's builds for macOS have none of their own."""
    import ssl

    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if "SSL_CERT_FILE" in os.environ:  # On macOS and Windows, truststore does not read it.
        context.set_default_verify_paths()
    return context


def _readable(idle: socket.socket) -> bool:
    try:
        return bool(select.select([idle], [], [], 0)[0])
    except ValueError:  # The descriptor is past select's range: a new connection is always safe.
        return True


def _resolve(host: str, port: int, deadline: Deadline) -> list[Any]:
    """Look a name up in a thread that can be left behind, as `getaddrinfo` has no timeout."""
    try:
        return socket.getaddrinfo(
            host.encode(), port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST
        )
    except socket.gaierror:
        found: list[Any] = []

    def look_up() -> None:
        try:
            found.extend(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError):
            return

    lookup = threading.Thread(target=look_up, daemon=True)
    lookup.start()
    lookup.join(deadline.remaining())
    if not found:
        raise OSError(f"no address was found for {host}")
    return found


def _https_proxy(host: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    return None if proxy_bypass(host) else getproxies().get("https")
