"""A Python whose OpenSSL knows no authorities, as python.org builds it for macOS."""

import ssl
import subprocess
import sys

import httpx
import pytest
import trustme
from truststore import _openssl

from agent_mail_adapter.backends.protocol import NotSent
from agent_mail_adapter.hosted_email.sdk import Transport
from agent_mail_adapter.models.clock import Deadline
from tests.support.proxy import HOST, FaultProxy
from tests.support.team import Team, ends


@pytest.fixture
def secure(one_team, tmp_path, monkeypatch):
    """A server whose authority only the system's store has."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "absent"))
    monkeypatch.setattr(_openssl, "_CA_FILE_CANDIDATES", [str(tmp_path / "system.pem")])
    with FaultProxy(one_team.server.url, context) as proxy:
        proxy.authority, proxy.context = authority, context
        yield proxy


def bound(team, folder, url, **options):
    folder.mkdir()
    fresh = Team(team.server, folder, url=url, bind=False, **options)
    return fresh.client().bind(**fresh.binding)


def test_the_systems_store_is_trusted_unless_a_file_replaces_it(one_team, secure, tmp_path):
    ends(bound(one_team, tmp_path / "a", secure.url))
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    receipt = bound(one_team, tmp_path / "b", secure.url, ca_file=tmp_path / "other.pem")
    ends(receipt, "unavailable", "tls_failed")


def test_hosted_email_trusts_it_too_and_checks_the_name(secure):
    def ask():
        with httpx.Client(transport=Transport(secure.url, Deadline(30))) as client:
            client.post(secure.url, json={"jsonrpc": "2.0", "id": 1, "method": "ping"})

    ask()
    secure.authority.issue_cert("other.test").configure_cert(secure.context)
    with pytest.raises(NotSent, match="mismatch"):
        ask()
    assert len(secure.headers) == 1


def test_plain_http_does_not_load_truststore(one_team):
    script = (
        "import sys; from agent_mail_adapter import Client; "
        "Client(project=sys.argv[1], home=sys.argv[2]).reservations().raise_for_outcome(); "
        "assert 'truststore' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, one_team.repo, one_team.home], check=True)
