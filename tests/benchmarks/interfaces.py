"""The ways to run a job: through the adapter, and through clients that check nothing."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client as SdkClient
from mcp import StdioServerParameters, stdio_client

from agent_mail_adapter import AsyncClient
from agent_mail_adapter.admin import Admin
from agent_mail_adapter.admin import table as admin_table
from agent_mail_adapter.console.command import option_of
from agent_mail_adapter.serve.offer import optional_tools, tool_name
from agent_mail_adapter.table import OPERATIONS
from tests.benchmarks.installing import program
from tests.support.team import AMA, ends
from tests_extra.programs import NPM_PROGRAMS

SDK_SCRIPT = """
import asyncio, json, sys
from mcp import Client

async def main(url, tool, arguments):
    async with Client(url) as client:
        assert not (await client.call_tool(tool, json.loads(arguments))).is_error

asyncio.run(main(*sys.argv[1:]))
"""


def is_for_operators(job):
    return job.operation not in OPERATIONS


def command_line(job):
    if job.operation == "coordinate":
        return [*AMA, "coordinate", "--file", "-"]
    model = (dict(OPERATIONS) | admin_table.OPERATIONS)[job.operation].request
    line = [program("ama-admin" if is_for_operators(job) else "ama"), *job.operation.split()]
    for name, value in job.fields.items():
        option = option_of(name, model.model_fields[name])
        line += [] if option.positional else [option.flag]
        if value is not True:
            line += map(str, value if isinstance(value, list) else [value])
    return line


class Interfaces:
    """Each method runs one job, and fails unless it succeeded."""

    def __init__(self, team, portal, mcp_client):
        self.team = team
        self._portal = portal
        self._mcp = mcp_client

    def _run(self, line, stdin=None):
        env = os.environ | self.team.environment("BlueLake")
        done = subprocess.run(line, env=env, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _tool_call(self, job):
        listed = ("register_agent", "send_message", "fetch_inbox")
        if self.team.server.kind == "upstream" or job.bare in listed:
            return job.bare, json.dumps(job.arguments)
        return "call_extended_tool", json.dumps({"tool_name": job.bare, "arguments": job.arguments})

    def bare(self, job):
        server = self.team.server
        (server.read if "/" in job.bare else server.call)(job.bare, **job.arguments)

    def sdk_script(self, job):
        self._run([sys.executable, "-c", SDK_SCRIPT, self.team.server.url, *self._tool_call(job)])

    def mcporter(self, job):
        tool, arguments = self._tool_call(job)
        target = ["--http-url", self.team.server.url, "--allow-http", "--tool", tool]
        self._run(
            [NPM_PROGRAMS / "node", NPM_PROGRAMS / "mcporter", "call", *target, "--args", arguments]
        )

    def library(self, job):
        team = self.team
        caller = Admin(project=team.repo, home=team.home) if is_for_operators(job) else team.blue
        ends(caller.call(job.operation, **job.fields))

    def async_library(self, job):
        client = AsyncClient(project=self.team.repo, agent="BlueLake", home=self.team.home)
        ends(self._portal.call(partial(client.call, job.operation, **job.fields)))

    def mcp_server(self, job):
        result = self._portal.call(self._mcp.call_tool, tool_name(job.operation), job.fields)
        assert '"outcome":"ok"' in result.content[0].text.replace(" ", ""), result

    def cli(self, job):
        self._run(command_line(job), json.dumps(job.fields))

    def hook(self, job):
        target = {"file_path": str(self.team.repo / job.fields["paths"][0])}
        event = {"hook_event_name": "PreToolUse", "tool_name": "Write", "tool_input": target}
        line = [*AMA, "hook", "--client", "claude", "--require", job.fields.get("require", "held")]
        assert self._run(line, json.dumps(event | {"cwd": self.team.key})) == ""

    def contenders(self, job_of, *names):
        """What `scenes.medians` takes."""

        @contextmanager
        def contender(name):
            with job_of(self.team) as job:
                yield partial(getattr(self, name), job)

        return {name: partial(contender, name) for name in names}


@contextmanager
def interfaces(team):
    tools = ["--tools", *optional_tools()]
    serve = StdioServerParameters(
        command=AMA[0],
        args=["serve", "--project", team.key, "--agent", "BlueLake", *tools],
        env={"AMA_HOME": str(team.home)},
    )
    with (
        open(os.devnull, "w") as errlog,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(SdkClient(stdio_client(serve, errlog))) as client,
    ):
        yield Interfaces(team, portal, client)
