"""The one HTML file. The journal's text enters it only as JSON, and leaves that only as text."""

import hashlib
import json
from base64 import b64encode
from importlib.resources import files
from string import Template
from typing import Any

MARK = "<!doctype html><!-- ama audit report -->"
_SCRIPTS = ("model.js", "paths.js", "chart.js", "panel.js", "attention.js", "controls.js")


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def page(content: dict[str, Any]) -> str:
    style, script = _asset("report.css"), "\n".join(map(_asset, _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; "
        "base-uri 'none'; form-action 'none'"
    )
    # Without a `<`, no text can end the element that holds it.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    template = Template(_asset("report.html"))
    return MARK + template.substitute(policy=policy, style=style, script=script, data=data)
