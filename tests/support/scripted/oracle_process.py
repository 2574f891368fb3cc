"""Runs in upstream's environment, and answers with its libraries: one JSON line for each line."""

import asyncio
import importlib.util
import json
import re
import runpy
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from fastmcp import Client, FastMCP
from mcp import McpError
from pathspec import PathSpec
from pydantic import ValidationError

# Importing the package would load the whole server.
NAMES = runpy.run_path(Path(importlib.util.find_spec("mcp_agent_mail").origin).parent / "utils.py")


def echo(template):
    """A function with the template's parameters, which returns what FastMCP gave it."""
    names = re.findall(r"\w+", " ".join(re.findall(r"{(.*?)}", template)))
    signature = ", ".join(f"{name}=None" for name in names)
    return eval(f"lambda {signature}: json.dumps([{template!r}, locals()])")


class Answers:
    def __init__(self, stack):
        self.stack = stack
        self.clients = {}

    async def client(self, templates):
        key = tuple(templates)
        if key not in self.clients:
            server = FastMCP("scripted")
            for template in templates:
                name = re.sub(r"\W+", "_", template.removeprefix("resource://").partition("{")[0])
                server.resource(template, name=name, mime_type="application/json")(echo(template))
            self.clients[key] = await self.stack.enter_async_context(Client(server))
        return self.clients[key]

    async def advertised(self, templates):
        client = await self.client(templates)
        lists = {
            "resources": await client.list_resources(),
            "resourceTemplates": await client.list_resource_templates(),
        }
        return {
            name: [entry.model_dump(mode="json", by_alias=True, exclude_none=True) for entry in of]
            for name, of in lists.items()
        }

    async def resolve(self, templates, uri):
        try:
            [content] = await (await self.client(templates)).read_resource(uri)
        except McpError as error:
            return {"error": {"code": error.error.code, "message": error.error.message}}
        except ValidationError:
            return {"error": {"code": -32602, "message": "Invalid request parameters"}}
        template, values = json.loads(content.text)
        given = {name: value for name, value in values.items() if value is not None}
        return {"template": template, "values": given}

    async def covers(self, pattern, path):
        try:
            return PathSpec.from_lines("gitwildmatch", [pattern]).match_file(path.lstrip("/"))
        except (ValueError, re.error):
            return pattern == path

    async def valid_name(self, name):
        return NAMES["validate_agent_name_format"](name)


async def main():
    async with AsyncExitStack() as stack:
        answers = Answers(stack)
        while line := await asyncio.to_thread(sys.stdin.readline):
            question, *arguments = json.loads(line)
            print(json.dumps(await getattr(answers, question)(*arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
