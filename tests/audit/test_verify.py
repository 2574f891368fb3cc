import json
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from agent_mail_adapter import Client, Receipt
from agent_mail_adapter.models.schemas import schema_of
from agent_mail_adapter.state import database, journal, origin
from tests.support.team import ends


@pytest.fixture
def client(tmp_path):
    """Unbound, with eight refusals in its journal."""
    client = Client(project=tmp_path, home=tmp_path / "state")
    for _ in range(8):
        ends(client.reservations(), "refused")
    return client


@pytest.fixture
def stored(client, tmp_path):
    with closing(database.connect(str(tmp_path / "state"))) as connection:
        yield connection


def failures(receipt):
    ends(receipt, "degraded", "journal_damaged")
    return {check.name: check.detail for check in receipt.checks if check.result == "failed"}


def rehash(stored: sqlite3.Connection):
    previous = ""
    for row in list(journal.rows(stored)):
        previous = journal.link(previous, row.seq, row.entry)
        stored.execute("UPDATE entries SET hash = ? WHERE seq = ?", (previous, row.seq))


def test_an_intact_journal_gives_its_head_and_the_limits(client, stored):
    receipt = ends(client.audit_verify())
    assert receipt.head == list(journal.rows(stored))[7].hash
    assert "rewrite" in receipt.not_observed[0]
    ends(client.call("audit verify", head=receipt.head.removeprefix("sha256:").upper()))
    ends(client.call("audit verify", head="abc"), "invalid")


def test_a_mistyped_home_has_no_journal_however_often_it_is_asked(tmp_path):
    client = Client(project=tmp_path, home=tmp_path / "stat")
    ends(client.call("audit verify", head="abc"), "invalid")
    for read in (client.audit_verify, client.audit_list, client.audit_verify):
        assert str(tmp_path / "stat") in ends(read(), "refused", "no_journal").summary
    assert not (tmp_path / "stat").exists()


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_deleted_journal_is_missed_even_after_another_has_begun(client, tmp_path, harm):
    harm(tmp_path / "state" / database.FILE)
    for read in (client.audit_verify, client.audit_list, client.audit_verify):
        assert "deleted" in ends(read(), "degraded", "journal_damaged").summary
    ends(client.reservations(), "refused")
    for _ in range(2):
        assert list(failures(client.audit_verify())) == ["replaced"]
    assert "another" in ends(client.audit_list()).not_observed[0]
    (tmp_path / "state" / origin.FILE).unlink()  # The remedy; an earlier release has none either.
    ends(client.audit_verify())
    assert (tmp_path / "state" / origin.FILE).exists()


def test_bindings_without_a_journal_show_that_it_was_deleted(tmp_path):
    (tmp_path / "bindings.json").write_text('{"format": 1, "bindings": []}')
    ends(Client(project=tmp_path, home=tmp_path).audit_verify(), "degraded", "journal_damaged")


@pytest.mark.parametrize(
    ("damage", "kind", "named"),
    [
        ("UPDATE entries SET entry = replace(entry, 'refused', 'ok') WHERE seq = 3", "edited", "3"),
        ("UPDATE entries SET entry = replace(entry, 'refused', 'ok') WHERE seq = 8", "edited", "8"),
        ("UPDATE entries SET hash = 'x' WHERE seq = 3", "edited", "3"),
        ("DELETE FROM entries WHERE seq = 1", "missing", "1"),
        ("DELETE FROM entries WHERE seq IN (3, 4)", "missing", "3 to 4"),
        ("DELETE FROM entries WHERE seq > 6", "truncated", "7 to 8"),
        ("DELETE FROM entries", "truncated", "1 to 8"),
    ],
)
def test_damage_is_named_and_stays_visible(client, stored, damage, kind, named):
    stored.execute(damage)
    found = failures(client.audit_verify())
    assert list(found) == [kind]
    assert found[kind].startswith((f"Entry {named} is", f"Entry {named} does"))
    assert failures(client.audit_verify())


@pytest.mark.parametrize("other", [4, 6])
@pytest.mark.parametrize("with_hash", [True, False])
def test_swapped_entries_are_reordered(client, stored, other, with_hash):
    rows = {row.seq: row for row in journal.rows(stored)}
    for place, source in ((3, other), (other, 3)):
        values = (rows[source].entry, rows[source if with_hash else place].hash, place)
        stored.execute("UPDATE entries SET entry = ?, hash = ? WHERE seq = ?", values)
    expected = f"Entry 3 (was {other}), {other} (was 3) is out of place."
    assert failures(client.audit_verify()) == {"reordered": expected}


def test_only_an_earlier_head_shows_a_thorough_rewrite(client, stored):
    head = client.audit_verify().head
    stored.execute("UPDATE entries SET entry = replace(entry, 'refused', 'ok') WHERE seq = 3")
    rehash(stored)
    ends(client.audit_verify())
    assert list(failures(client.call("audit verify", head=head))) == ["head"]


@pytest.mark.parametrize(
    "change",
    [
        {"outcome": "fine"},
        {"summary": None},
        {"extra": 1},
        {"made": [1, True]},
        {"made": [1, 1.5]},
        {"steps": [{}]},
    ],
)
def test_a_receipt_outside_the_schema_shows_among_its_likes(client, stored, change):
    receipt = json.loads(next(journal.rows(stored)).entry)["receipt"]
    journal.append(stored, "receipt", receipt=receipt | {"made": [1, 2]})
    journal.append(stored, "receipt", receipt=receipt | change)
    found = failures(client.audit_verify())
    assert (list(found), found["schema"][:9]) == (["schema"], "Entry 10 ")


def test_the_schema_says_nothing_that_a_shape_leaves_out():
    """A keyword such as `minimum` or `pattern` would make one verdict for each shape unsound."""

    def keywords(schema):
        yield from schema
        inner = [*schema.get("$defs", {}).values(), *schema.get("properties", {}).values()]
        inner += [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())]
        for part in inner:
            yield from keywords(part) if isinstance(part, dict) else ()

    assert set(keywords(schema_of(Receipt))) <= {
        *("$schema", "$defs", "$ref", "title", "description", "format", "type", "enum", "const"),
        *("properties", "additionalProperties", "required", "items", "anyOf"),
    }


@pytest.mark.parametrize("text", ["'{'", "'[]'", "x'ff'"])
def test_an_unreadable_entry_is_never_passed_over(client, stored, text):
    stored.execute(f"UPDATE entries SET entry = {text} WHERE seq = 3")
    assert list(failures(client.audit_verify())) == ["edited", "schema"]
    receipt = ends(client.audit_list(outcome="refused"), "degraded", "journal_damaged")
    assert len(receipt.entries) == 7


def test_memory_does_not_grow_with_the_journal(client, stored):
    ends(client.audit_verify())
    receipt = json.loads(next(journal.rows(stored)).entry)["receipt"] | {"summary": "x" * 20_000}
    with database.transaction(stored):
        for _ in range(1000):
            journal.append(stored, "receipt", receipt=receipt)
    tracemalloc.start()
    try:
        assert "1009 entries" in ends(client.audit_verify()).summary
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
    ends(client.call("audit verify", timeout_seconds=0.001), "degraded", "timeout")
