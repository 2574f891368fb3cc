"""Builds and runs a command line, in the spelling that this `am` offers."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agent_mail_adapter.backends.am.process import (
    TOKEN_VARIABLE,
    Output,
    Runner,
    is_usage_error,
    temporary_folder_is_linked,
)
from agent_mail_adapter.backends.am.syntax import Command, Syntax
from agent_mail_adapter.backends.protocol import Rejected, Unknown, Unsupported

Value = str | int | bool | Sequence[str | int] | None
"""`True` is a switch. `None` and `False` are left out."""


def _on_reservations(verb: str) -> tuple[str, ...]:
    groups = ("file_reservations", "file-reservations", "reservations")
    return tuple(f"{group} {verb}" for group in groups)


# The only commands that are ever run. Of each job's spellings, the first that is offered is used.
JOBS = {
    "projects": ("list-projects", "projects list"),
    "agents": ("agents list",),
    "register": ("agents register",),
    "reservations": ("robot reservations",),
    "reservation_table": _on_reservations("list"),
    "reserve": _on_reservations("reserve"),
    "renew": _on_reservations("renew"),
    "release": _on_reservations("release"),
    "force_release": _on_reservations("force-release"),
    "send": ("mail send",),
    "inbox": ("mail inbox", "robot inbox"),
    "thread": ("robot thread",),
    "acknowledge": ("mail ack",),
    "acknowledgements": ("list-acks",),
    "search": ("mail search",),
}

# Other spellings of a value. It is first sought under its own name: as `--name`, then as `<NAME>`.
_SYNONYMS = {
    "project": ("project_key", "slug", "project_slug"),
    "agent": ("agent_name",),
    "task": ("task_description",),
    "paths": ("path", "patterns", "pattern"),
    "ttl": ("ttl_seconds",),
    "ids": ("id",),
    "id": ("reservation_id",),
    "from": ("sender",),
    "thread_id": ("thread", "id"),
    "message_id": ("message", "id"),
    "include_bodies": ("bodies",),
    "urgent_only": ("urgent",),
}
_QUEUED = re.compile(r"(?<!not )\b(en)?queued\b", re.IGNORECASE)


def _missing(what: str) -> Unsupported:
    return Unsupported(f"This `am` has no {what}, so nothing was sent; update it, or use a server.")


class Job(NamedTuple):
    words: str
    command: Command

    def spelling(self, name: str) -> str | None:
        """Find the flag or the positional argument that takes this value."""
        names = (name, *_SYNONYMS.get(name, ()))
        flags = ("--" + name.replace("_", "-") for name in names)
        spellings = (*flags, *(name.upper() for name in names))
        offered = self.command.flags | self.command.arguments
        return next((spelling for spelling in spellings if spelling in offered), None)

    def offered(self, **values: Value) -> dict[str, Value]:
        """Keep those of these optional values that the command takes."""
        return {name: value for name, value in values.items() if self.spelling(name)}

    def as_json(self) -> dict[str, Value]:
        return {"format": "json"} if self.offered(format="") else {"json": True}

    def line(self, values: Mapping[str, Value]) -> list[str]:
        """Build the line. Values join their flags or follow `--`, so a leading dash stays text."""
        line, placed = self.words.split(), {}
        for name, value in values.items():
            if value is None or value is False:
                continue
            spelling = self.spelling(name)
            items = [value] if isinstance(value, str | int) else value
            if spelling in self.command.arguments and value is not True:
                placed[spelling] = list(map(str, items))
            elif spelling and self.command.flags.get(spelling) is (value is not True):
                line += [spelling] if value is True else [f"{spelling}={item}" for item in items]
            else:
                raise _missing(f"--{name.replace('_', '-')} for `{self.words}`")
        positional: list[str] = []
        for name, required in self.command.arguments.items():
            if name in placed:
                positional += placed.pop(name)
            elif required or placed:
                raise _missing(f"`{self.words}` without the argument <{name}>")
        return [*line, "--", *positional] if positional else line


class Am:
    def __init__(self, runner: Runner, syntax: Syntax) -> None:
        self.runner = runner
        self._syntax = syntax

    def find(self, job: str) -> Job | None:
        for words in JOBS[job]:
            if command := self._syntax.find(words.split()):
                return Job(words, command)
        return None

    def job(self, job: str) -> Job:
        if found := self.find(job):
            return found
        raise _missing(f"command `{JOBS[job][0]}`")

    def _environment(self, token: str | None) -> dict[str, str]:
        self.runner.secrets.add(token or "")
        return {TOKEN_VARIABLE: token} if token else {}

    def _require_begun(self, output: Output) -> None:
        if is_usage_error(output):
            self._syntax.forget()
        if failure := output.status and self.runner.turned_away(output):
            raise failure

    def read(self, job: Job, values: Mapping[str, Value], token: str | None = None) -> str:
        line, env = job.line(values), self._environment(token)
        output = self.runner.run(line, env)
        self._require_begun(output)
        if output.status and temporary_folder_is_linked():
            output = self.runner.run(line, env | {"TMPDIR": self.runner.scratch})
            self._require_begun(output)
        if not output.status:
            return output.text
        said = f"`am {job.words}` failed: {self.runner.quote(output)}"
        if re.search(r"(agent|project)\b.{0,200}\bnot found", output.errors, re.IGNORECASE):
            raise Rejected("server_error", said)
        raise Unknown("am_failed", said)

    def write(
        self, job: Job, values: Mapping[str, Value], token: str | None = None, stdin: str = ""
    ) -> Output:
        """Run a command that writes, and never a second time."""
        output = self.runner.run(job.line(values), self._environment(token), stdin)
        if output.status:
            self.require_unqueued(output)
            self._require_begun(output)
            raise self.runner.write_failure(output)
        return output

    def require_unqueued(self, output: Output) -> None:
        if _QUEUED.search(output.errors) or _QUEUED.search(output.text):
            raise Unknown("queued", "`am` only queued this; `ama status` shows when it is done.")

    def private_file(self, text: str) -> str:
        path = os.path.join(self.runner.scratch, os.urandom(8).hex())
        with open(path, "xb") as file:
            file.write(text.encode())
        return path
