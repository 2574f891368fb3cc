"""Changing JSON settings in place, so that all else stays byte for byte, comments too."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from agent_mail_adapter.coding_clients.settings_files import (
    Keys,
    Unusable,
    plain_json,
    without_comments,
)

_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()
_WHOLE_FILE = "file"
_plain = lru_cache(1)(plain_json)


class _Span(NamedTuple):
    key: str | int
    start: int
    """Of its key, if it has one."""
    value: int
    end: int


class JsonText:
    """An editor of JSON text. `blanks` remembers what `remove` must put back."""

    def __init__(self, text: str, blanks: dict[str, str | None]) -> None:
        self.text, self.blanks = text, blanks
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._step = indented[1] if indented else "  "

    def put(self, keys: Keys, value: Any) -> None:
        if not (span := self._find(keys)):
            self._add(self._made(keys[:-1], {}), keys[:-1], value, str(keys[-1]))
            return
        current = json.loads(_plain(self.text)[span.value : span.end])
        if isinstance(current, dict) and isinstance(value, dict) and current.keys() <= value.keys():
            for key, item in value.items():
                self.put([*keys, key], item)
        elif current != value:
            self._splice(span.value, span.end, self._written(value, self._indent_of(span.start)))

    def append(self, keys: Keys, value: Any) -> None:
        self._add(self._made(keys, []), keys, value)

    def remove(self, keys: Keys) -> None:
        parent, span = self._find(keys[:-1]), self._find(keys)
        assert parent and span
        earlier = [each for each in self._children(parent) if each.start < span.start]
        bare = without_comments(self.text)
        if comma := re.compile(r"\s*,").match(bare, span.end):
            self._splice(comma.end() - 1, comma.end(), "")
        start = len(self.text[: span.start].rstrip())
        # A line comment before it must keep its line end, unless another follows.
        is_commented = not without_comments(self.text[:start] + "x").endswith("x")
        if is_commented and not re.match(r"[^\S\n]*\n", self.text[span.end :]):
            start = span.start
        self._splice(start, span.end, "")
        if earlier and not comma:
            place = bare.index(",", earlier[-1].end)
            self._splice(place, place + 1, "")
        self._restore(keys[:-1])

    def _restore(self, keys: Keys) -> None:
        """Take back a container that was made or filled here, once it is empty again."""
        span, name = self._find(keys), json.dumps(list(keys))
        assert span
        if name not in self.blanks or self.text[span.value + 1 : span.end - 1].strip():
            return
        if (blank := self.blanks.pop(name)) is None:
            self.remove(keys)
            return
        self._splice(span.value + 1, span.end - 1, blank)
        if not keys and (ending := self.blanks.pop(_WHOLE_FILE, None)):
            self.text = self.text.removesuffix(ending)

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]

    def _children(self, parent: _Span) -> Iterator[_Span]:
        plain, place, count = _plain(self.text), parent.value + 1, 0

        def after_gap(place: int) -> int:
            gap = _GAP.match(plain, place)
            assert gap
            return gap.end()

        while (start := after_gap(place)) < parent.end - 1:
            key, value = count, start
            if plain[parent.value] == "{":
                key, place = _DECODER.raw_decode(plain, start)
                value = after_gap(place)
            place, count = _DECODER.raw_decode(plain, value)[1], count + 1
            yield _Span(key, start, value, place)

    def _find(self, keys: Keys) -> _Span | None:
        plain = _plain(self.text)
        if (start := plain.find("{")) < 0:
            return None
        span = _Span("", start, start, len(plain.rstrip()))
        for key in keys:
            children = self._children(span) if plain[span.value] in "[{" else ()
            # Of two equal keys, the clients take the last.
            if not (found := [child for child in children if child.key == key]):
                return None
            span = found[-1]
        return span

    def _made(self, keys: Keys, empty: dict[str, Any] | list[Any]) -> _Span:
        """Find the object or list at `keys`, making it if it is not there."""
        if not self._find(keys):
            if keys:
                self._add(self._made(keys[:-1], {}), keys[:-1], empty, str(keys[-1]))
                self.blanks[json.dumps(list(keys))] = None
            else:
                lead = self._newline if self.text.rpartition("\n")[2].strip() else ""
                self.blanks[_WHOLE_FILE] = ending = lead + "{}" + self._newline
                self.text += ending
        span = self._find(keys)
        assert span
        if self.text[span.value] != json.dumps(empty)[0]:
            kind = "an object" if isinstance(empty, dict) else "a list"
            raise Unusable(f"has a `{'.'.join(map(str, keys))}` that is not {kind}")
        return span

    def _indent_of(self, place: int) -> str:
        line = self.text[self.text.rfind("\n", 0, place) + 1 : place]
        return line[: len(line) - len(line.lstrip())]

    def _written(self, value: Any, indent: str | None) -> str:
        if indent is None:
            return json.dumps(value, ensure_ascii=False)
        text = json.dumps(value, ensure_ascii=False, indent=self._step)
        return text.replace("\n", self._newline + indent)

    def _add(self, parent: _Span, keys: Keys, value: Any, key: str | None = None) -> None:
        label = "" if key is None else f"{json.dumps(key)}: "
        children, close = list(self._children(parent)), parent.end - 1
        end, outer = len(self.text[:close].rstrip()), self._indent_of(parent.start)
        is_one_line = "\n" not in self.text[parent.value : close]
        if not children:
            indent = outer + self._step
            if is_blank := end == parent.value + 1:
                self.blanks.setdefault(json.dumps(list(keys)), self.text[end:close])
            entry = self._newline + indent + label + self._written(value, indent)
            if is_blank and is_one_line:
                self._splice(end, close, entry + self._newline + outer)
            else:
                self._splice(end, end, entry)
            return
        last = children[-1]
        indent = self._indent_of(last.start)
        if is_one_line:
            entry = " " + label + self._written(value, None)
        else:
            entry = self._newline + indent + label + self._written(value, indent)
        if "," in without_comments(self.text)[last.end : close]:
            self._splice(end, end, entry + ",")
        else:
            self._splice(end, end, entry)
            self._splice(last.end, last.end, ",")
