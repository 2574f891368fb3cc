from contextlib import closing

import pytest

from agent_mail_adapter import Client
from agent_mail_adapter.hosted_email import service
from tests.hosted_email.mock import KEY, MockService


@pytest.fixture(autouse=True)
def mock(monkeypatch):
    """No test, and no command that it starts, can reach the hosted service or use a real key."""
    with closing(MockService()) as running:
        monkeypatch.setenv(service.URL_VARIABLE, running.url)
        monkeypatch.setenv(service.KEY_VARIABLE, KEY)
        monkeypatch.setattr(service, "DEFAULT_URL", running.url)
        yield running


@pytest.fixture
def client(tmp_path):
    def make(home="state", **options):
        return Client(project=tmp_path, home=tmp_path / home, **options)

    return make


@pytest.fixture
def mail(client):
    return client(agent="BlueLake")
