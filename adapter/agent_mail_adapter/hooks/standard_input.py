"""Reading a client's event. Every hook loads this, so it needs only the standard library."""

import json
import os
from typing import Any

from agent_mail_adapter.models.outcome import invalid

MAX_EVENT_BYTES = 64 << 20
read_already = bytearray()
"""What the entry point took from standard input before it knew that no resident would."""


def read_event() -> dict[str, Any]:
    if os.isatty(0):
        raise invalid("event", "is read from standard input; see `ama hook settings --help`")
    with open(0, "rb", closefd=False) as stream:
        content = bytes(read_already) + stream.read(MAX_EVENT_BYTES + 1)
    if len(content) > MAX_EVENT_BYTES:
        raise invalid("event", "is over the 64 MiB that an event may have")
    try:
        event = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise invalid("event", f"is not JSON ({error})") from None
    if not isinstance(event, dict):
        raise invalid("event", "must be one JSON object")
    return event
