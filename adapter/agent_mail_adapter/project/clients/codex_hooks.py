"""Asking Codex which hooks it has, and which of them a person has approved."""

import json
import subprocess
import threading
from contextlib import suppress
from typing import Any

from agent_mail_adapter.project.clients.settings_files import at

_CLOSING_SECONDS = 2


def listed_by(program: str, folder: str, seconds: float) -> dict[str, Any] | None:
    """Its `hooks`, `warnings` and `errors` for the folder, or None if it does not say."""
    requests = (
        {
            "id": 1,
            "method": "initialize",
            "params": {"clientInfo": {"name": "ama", "version": "1"}},
        },
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [folder]}},
    )
    codex = subprocess.Popen(
        [program, "app-server"],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert codex.stdin
    answers: list[Any] = []

    def listen() -> None:
        assert codex.stdout
        with codex.stdout as lines:
            for line in lines:
                with suppress(ValueError):
                    if at(reply := json.loads(line), ["id"]) == 2:
                        answers.append(at(reply, ("result", "data", 0)))
                        return

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    # It ends when its input does, without answering.
    with suppress(OSError), codex.stdin as pipe:
        pipe.write("".join(json.dumps(request) + "\n" for request in requests).encode())
        pipe.flush()
        listener.join(seconds)
    codex.terminate()
    with suppress(subprocess.TimeoutExpired):
        codex.wait(_CLOSING_SECONDS)
    codex.kill()
    codex.wait()
    return answers[0] if answers and isinstance(at(answers[0], ["hooks"]), list) else None
