"""Changing one entry of TOML settings, so that all else stays byte for byte."""

import re
import tomllib
from contextlib import suppress
from typing import Any

import tomlkit

from agent_mail_adapter.coding_clients.settings_files import Keys, Unusable, at

_LEAD = "lead"


class TomlText:
    """An editor of TOML text. Its keys name a number at the top, or a table within a table.

    `blanks` remembers the line ends put before that table.
    """

    def __init__(self, text: str, blanks: dict[str, str | None]) -> None:
        self.text, self.blanks = text, blanks
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def put(self, keys: Keys, value: Any) -> None:
        if len(keys) == 1:
            # Before any table, and after a `#:schema` line, which editors want first.
            directives = re.match(r"(?:#:.*\n)*", self.text)
            assert directives
            line = f"{keys[0]} = {value}{self._newline}"
            self.text = directives[0] + line + self.text[directives.end() :]
            return
        outer, name = map(str, keys)
        document: Any = tomlkit.parse(self.text)
        if not isinstance(document.get(outer, {}), dict):
            raise Unusable(f"has a `{outer}` that is not a table")
        if (current := at(tomllib.loads(self.text), keys)) is not None:
            for key, item in value.items():
                if current.get(key) != item:
                    document[outer][name][key] = _inline(item)
        else:
            # At the end, since tomlkit would put it between a table and the comment above that.
            ends = self._newline * (0 if not self.text else 1 if self.text.endswith("\n") else 2)
            body = tomlkit.dumps({key: _inline(item) for key, item in value.items()})
            table = f"[{outer}.{name}]\n{body}".replace("\n", self._newline)
            with suppress(tomllib.TOMLDecodeError):  # An inline table takes no table after it.
                tomllib.loads(text := self.text + ends + table)
                self.text, self.blanks[_LEAD] = text, ends
                return
            document[outer][name] = _inline(value)
        self._take(document)

    def remove(self, keys: Keys) -> None:
        if len(keys) == 1:
            document: Any = tomlkit.parse(self.text)
            del document[keys[0]]
            self._take(document)
            return
        outer, name = map(str, keys)
        wanted = tomllib.loads(self.text)
        del wanted[outer][name]
        # Comments after its last value are the next table's, and tomlkit would drop them.
        header = rf"^\[{outer}\.{name}(?:\.[\w-]+)*\].*"
        table = header + r"(?:(?:\n[ \t]*(?:#.*)?\r?)*\n[ \t]*[^\[\s#].*)*\n?"
        lead = self.blanks.pop(_LEAD, None) or ""
        text = self.text
        pattern = rf"(?m)(?:{lead}(?={table}\Z)|^{self._newline})?{table}"
        for found in reversed(list(re.finditer(pattern, text))):
            text = text[: found.start()] + text[found.end() :]
            with suppress(tomllib.TOMLDecodeError):
                if {outer: {}} | tomllib.loads(text) == wanted:
                    self.text = text
                    return
        document = tomlkit.parse(self.text)
        del document[outer][name]
        self._take(document)

    def _take(self, document: tomlkit.TOMLDocument) -> None:
        is_crlf = self._newline != "\n" and not re.search(r"(?<!\r)\n", self.text)
        text = tomlkit.dumps(document)
        self.text = re.sub(r"\r?\n", "\r\n", text) if is_crlf else text


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(item) for key, item in value.items()})
    return table
