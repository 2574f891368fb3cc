"""What a server advertises and where it failed, for a bug report.

Only names, codes and switches go in. The server's own words could hold a path, a token or mail.
"""

import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from typing import Any

from agent_mail_adapter.backends.capabilities import Need
from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.receipt import Check, Receipt
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.tables import HOST

SCHEMA = "ama.conformance.v1"


def _server(call: Call, binding: Binding) -> dict[str, Any]:
    found: dict[str, Any] = {"backend": binding.mode}
    try:
        with closing(
            open_backend(binding, call.deadline, call.state(HOST), bindings.load(call.home))
        ) as backend:
            found["sources"] = {need.name.lower(): backend.sources(need) for need in Need}
            found["capabilities"] = backend.capabilities._asdict()
            found |= backend.advertised()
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
