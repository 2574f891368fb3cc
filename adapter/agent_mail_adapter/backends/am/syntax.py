"""Learns what this `am` offers, from `capabilities --json` or its help, once for each binary."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from agent_mail_adapter.backends.am.process import Runner, cannot_run, not_sent
from agent_mail_adapter.backends.protocol import NotSent, Unknown
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.tables import State

_CAPABILITIES = "am.capabilities.v1"
_STYLE = re.compile(r"\x1b\[[0-9;]*m")
_SUBCOMMAND = re.compile(r"^  ([a-z][\w-]*)", re.MULTILINE)
# Descriptions, which may mention other flags, are indented further.
_FLAG = re.compile(r"^(?:  -\w, | {2,6})(--[\w-]+)([ =]\[?<|\[=)?", re.MULTILINE)
_ARGUMENT = re.compile(r"^  ([<\[])([\w-]+)[>\]]", re.MULTILINE)


class Command(NamedTuple):
    commands: list[str]
    flags: dict[str, bool]
    """Whether each takes a value."""
    arguments: dict[str, bool]
    """In order, with whether each is required."""


class _Known(NamedTuple):
    binary: list[object]
    commands: dict[str, Command]


_KNOWN = Cached("am syntax", _Known)


def parse_help(text: str) -> Command:
    """Read help as clap prints it, short or long."""
    parts = re.split(r"^(\w[\w ]*):[ ]*$", _STYLE.sub("", text).replace("\r", ""), flags=re.M)
    command = Command([], {}, {})
    for heading, body in zip(parts[1::2], parts[2::2], strict=True):
        if heading.lower().endswith("commands"):
            command.commands.extend(_SUBCOMMAND.findall(body))
        elif heading == "Arguments":
            for bracket, name in _ARGUMENT.findall(body):
                command.arguments[_argument(name)] = bracket == "<"
        elif heading.lower().endswith("options"):
            command.flags.update((flag, bool(value)) for flag, value in _FLAG.findall(body))
    return command


def _argument(name: str) -> str:
    return name.upper().replace("-", "_")


def _described(entries: Any, above: str = "") -> Iterator[tuple[str, Command]]:
    """Yield the commands that are described in full. Help is asked about the others."""
    for entry in entries:
        words = f"{above} {entry['name']}".strip()
        below = entry.get("subcommands", [])
        yield from _described(below, words)
        if below or {"options", "arguments"} <= entry.keys():
            flags = {
                "--" + option["long"].lstrip("-"): bool(option["takes_value"])
                for option in entry.get("options", ())
            }
            arguments = {
                _argument(argument["name"]): bool(argument["required"])
                for argument in entry.get("arguments", ())
            }
            yield words, Command([child["name"] for child in below], flags, arguments)


class Syntax:
    def __init__(self, runner: Runner, state: State) -> None:
        self._runner = runner
        self._state = state

    @cached_property
    def _binary(self) -> list[object]:
        try:
            file = os.stat(self._runner.am)
        except OSError as error:
            raise cannot_run(self._runner.am, error) from None
        return [self._runner.am, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns]

    @cached_property
    def _known(self) -> dict[str, Command]:
        kept = self._state.cached(_KNOWN)
        return kept.commands if kept and kept.binary == self._binary else {}

    def forget(self) -> None:
        """Forget the syntax, since a wrapper script stays the same while its binary changes."""
        self._known.clear()
        self._state.cache(_KNOWN, None)

    def find(self, words: Sequence[str]) -> Command | None:
        """Find a command, and run none that the level above does not list, even for help."""
        if words:
            above = self.find(words[:-1])
            if above is None or words[-1] not in above.commands:
                return None
        name = " ".join(words)
        if name not in self._known:
            try:
                self._known[name] = self._help(words)
                if not words:
                    self._known.update(self._capabilities())
            except Unknown as failure:  # Asking for help writes nothing.
                raise not_sent(failure) from None
            self._state.cache(_KNOWN, _Known(self._binary, self._known))
        return self._known[name]

    def _help(self, words: Sequence[str]) -> Command:
        output = self._runner.run([*words, "--help"])
        command = parse_help(output.text)
        if output.status or "Usage:" not in output.text or not (words or command.commands):
            asked = " ".join([self._runner.am, *words, "--help"])
            raise self._runner.turned_away(output) or NotSent(
                "not_am", f"`{asked}` does not answer as `am` does: {self._runner.quote(output)}"
            )
        return command

    def _capabilities(self) -> dict[str, Command]:
        command = self.find(["capabilities"])
        if command and "--json" in command.flags:
            output = self._runner.run(["capabilities", "--json"])
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                document = json.loads(output.text)
                if not output.status and _CAPABILITIES in document.values():
                    return dict(_described(document["commands"]))
        return {}
