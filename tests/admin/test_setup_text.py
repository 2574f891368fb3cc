"""The editors of settings: what they add is there, and taking it out gives the same bytes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_mail_adapter.admin.setup.json_text import JsonText
from agent_mail_adapter.admin.setup.toml_text import TomlText
from agent_mail_adapter.coding_clients.settings_files import at, parsed

ENTRY = {"command": 'C:\\Zoë "B"\\ama', "args": ["serve"], "env": {"A": "//$b"}}
GAPS = st.sampled_from(["", "", " ", "\n", "\r\n\t", "\n\n  ", ' // a, "b}\n', "/* ], */"])


def listing(brackets, items):
    spaced = st.tuples(GAPS, items, GAPS).map("".join)

    def joined(parts):
        texts, has_last_comma, gap = parts
        return (
            brackets[0]
            + ",".join(texts)
            + "," * (has_last_comma and bool(texts))
            + gap
            + brackets[1]
        )

    return st.tuples(st.lists(spaced, max_size=3), st.booleans(), GAPS).map(joined)


PLAIN = st.sampled_from(["1", '"x // y"', "null", '{"a": [1]}'])
INNER = PLAIN.map('"other": {}'.format) | listing("[]", PLAIN).map('"list": {}'.format)
OUTER = PLAIN.map('"other":{}'.format) | listing("{}", INNER).map('"table": {}'.format)


@settings(max_examples=300)
@given(st.tuples(GAPS, listing("{}", OUTER) | st.just(""), GAPS).map("".join))
def test_json_of_any_layout(text):
    content, editor = parsed(text, "jsonc"), JsonText(text, {})
    items = at(content, ["table", "list"]) or []
    editor.append(["table", "list"], ENTRY)
    editor.put(["table", "ama"], ENTRY)
    table = content.get("table", {}) | {"list": [*items, ENTRY], "ama": ENTRY}
    assert parsed(editor.text, "jsonc") == content | {"table": table}
    editor = JsonText(editor.text, json.loads(json.dumps(editor.blanks)))
    editor.remove(["table", "ama"])
    editor.remove(["table", "list", len(items)])
    assert editor.text == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a = 1",
        "a = 1\r\n\r\n\r\n",
        "[servers]\n",
        '[servers.db] # mine\ncommand = "db"\n\n# the screen\n[tui]\nx = 1 # last',
        'servers.db.command = "db"\n',
        'servers = {db = {command = "db"}}\n',
        'note = """\n[servers.ama]\nx = 1\n"""\n',
    ],
)
def test_toml_of_any_layout(text):
    content, editor = parsed(text, "toml"), TomlText(text, {})
    for entry in (ENTRY, ENTRY | {"env": {"B": "c"}, "more": ["x"]}):
        editor.put(["servers", "ama"], entry)
        servers = content.get("servers", {}) | {"ama": entry}
        assert parsed(editor.text, "toml") == content | {"servers": servers}
    editor.remove(["servers", "ama"])
    assert editor.text == text
