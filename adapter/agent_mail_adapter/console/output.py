"""Writes a receipt: one line of JSON for programs, tables for a person."""

import sys
from collections.abc import Sequence
from typing import TextIO

from agent_mail_adapter.models.receipt import Receipt


def wants_json(arguments: Sequence[str], stream: TextIO) -> bool:
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--json" in options or not stream.isatty()


def show(receipt: Receipt, arguments: Sequence[str], stream: TextIO | None = None) -> int:
    """Print the receipt, and return its exit status."""
    stream = stream or sys.stdout
    if wants_json(arguments, stream):
        stream.flush()
        stream.buffer.write(json_line(receipt).encode())
        stream.buffer.flush()
    else:
        from agent_mail_adapter.console.render import rendered
        from agent_mail_adapter.console.widgets import console

        console(stream).print(rendered(receipt))
    return receipt.outcome.exit_status


def json_line(receipt: Receipt) -> str:
    """Also escapes what JSON allows raw, but terminals obey or line readers split at."""
    return receipt.to_json().translate(_ESCAPES) + "\n"


_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), *range(0x2028, 0x202F))}
