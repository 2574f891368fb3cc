"""Pytest fixtures that give a test a real Agent Mail server.

Pytest loads this module in every run, so the client and the models load only with a fixture.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from agent_mail_adapter.sandbox.project import BoundProject
    from agent_mail_adapter.sandbox.server import Sandbox


@pytest.fixture(scope="session")
def ama_server() -> Iterator[Sandbox]:
    """A real Agent Mail server on a throwaway root, started once for the session."""
    from agent_mail_adapter.sandbox.server import Sandbox

    with Sandbox() as server:
        yield server


@pytest.fixture
def ama_project(
    ama_server: Sandbox, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> BoundProject:
    """A new git repository, bound to `ama_server`. `.agent(NAME)` gives a registered client."""
    from agent_mail_adapter.sandbox.project import BoundProject

    ama_server.start()  # An earlier test may have stopped it.
    project = BoundProject(ama_server, tmp_path_factory.mktemp("ama"))
    monkeypatch.setenv("AMA_HOME", str(project.home))
    monkeypatch.setenv("AMA_PROJECT", str(project.path))
    monkeypatch.delenv("AGENT_NAME", raising=False)
    return project
