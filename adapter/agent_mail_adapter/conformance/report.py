"""What a server advertises and where it failed, for a bug report.

Only names, codes and switches go in. The server's own words could hold a path, a token or mail.
"""

import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from typing import Any

from agent_mail_adapter.backends.capabilities import PRODUCTS, SLOTS, Need, ToolNeed
from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.backends.mcp.backend import McpBackend
from agent_mail_adapter.backends.mcp.resources import PROBE
from agent_mail_adapter.backends.shapes import understood
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.receipt import Check, Receipt
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.tables import HOST

SCHEMA = "ama.conformance.v1"


@understood
def _advertised(backend: McpBackend) -> dict[str, Any]:
    tools, resources = backend.tools.offer.parameters, backend.resources
    # A fixed address can be that of a project or an agent, so only its first word is kept.
    named = {
        name if name in resources.catalog.templates else name.partition("/")[0]: parameters
        for name, parameters in (resources.catalog.advertised or {}).items()
    }
    return {
        "release": backend.tools.offer.release,
        "mcp_revision": backend.tools.rpc.revision,
        "tools": tools,
        "resources": named,
        "query_form": resources.form(PROBE),
    }


def _server(call: Call, binding: Binding) -> dict[str, Any]:
    found: dict[str, Any] = {"backend": binding.mode}
    needs: list[Need | ToolNeed] = [*Need, PRODUCTS, SLOTS]
    try:
        with closing(
            open_backend(binding, call.deadline, call.state(HOST), bindings.load(call.home))
        ) as backend:
            found["sources"] = {need.name.lower(): backend.sources(need) for need in needs}
            found["capabilities"] = backend.capabilities._asdict()
            if isinstance(backend, McpBackend):
                found |= _advertised(backend)
    except Verdict as failure:
        found["failure"] = {"outcome": failure.outcome, "code": failure.code}
    return found


def report(
    call: Call, binding: Binding, checks: Sequence[Check], culprits: Mapping[str, Receipt | None]
) -> str:
    def line(check: Check) -> dict[str, Any]:
        last = culprits.get(check.name)
        ended = last.model_dump(include={"operation", "outcome", "code"}) if last else {}
        return {"name": check.name, "result": check.result, **ended}

    content = {
        "schema": SCHEMA,
        "adapter": version("agent-mail-adapter"),
        "python": platform.python_version(),
        "system": platform.system(),
        "server": _server(call, binding),
        "checks": [line(check) for check in checks],
    }
    return json.dumps(content, indent=2) + "\n"
