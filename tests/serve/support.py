"""`ama serve` as a real process, driven by the SDK's client."""

import json
import os
import time
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from jsonschema import validate
from mcp import Client, StdioServerParameters
from mcp.types import Implementation

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.project import sessions, tool_calls
from agent_mail_adapter.serve.listing import OUTPUT_SCHEMA
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.repository import Repository
from tests.support.team import AMA, parsed_receipt


class Session:
    def __init__(self, portal, client):
        self._portal, self.client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self.client.list_tools).tools}

    def start(self, tool, /, _meta=None, **arguments):
        call = partial(self.client.call_tool, tool, arguments, meta=_meta)
        return self._portal.start_task_soon(call)

    def call(self, tool, /, **arguments):
        return receipt_in(self.start(tool, **arguments).result(60))


def receipt_in(result):
    [content] = result.content
    receipt = parsed_receipt(content.text)
    assert result.structured_content == json.loads(content.text)
    validate(result.structured_content, OUTPUT_SCHEMA)
    assert result.is_error == (receipt.outcome not in ("ok", "skipped"))
    assert receipt.code != "internal_error", receipt.summary
    return receipt


@contextmanager
def connected(server, mode="auto", name="a-program"):
    client = Client(server, mode=mode, client_info=Implementation(name=name, version="1"))
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(client),
    ):
        yield Session(portal, client)


def served(team, *options, mode="auto"):
    command, *arguments = *AMA, "serve", *options
    process = StdioServerParameters(
        command=command, args=arguments, env=os.environ | team.environment()
    )
    return connected(process, mode)


def set_up(team):
    home = str(team.home)
    setups.store(home, [setups.Setup(Repository(team.key).identity, list(CLIENTS))])
    return home


def seen(team, key, parent=None, tool_use=None, **known):
    """As a hook of a client that is no ancestor of the server leaves it."""
    with sessions.local_context_at(team.key, set_up(team)) as local:
        session = sessions.Session(key, parent, "1 1.0 elsewhere", "none", time.time(), **known)
        sessions.store(local, session)
        if tool_use:
            tool_calls.note(local, session, tool_use)
