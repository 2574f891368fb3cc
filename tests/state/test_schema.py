"""Each table has one owner, a record that fits it, and one rule for how long its rows are kept."""

import hashlib
import pkgutil
import re
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, get_args, get_type_hints

import pytest

import agent_mail_adapter
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.state import cleanup, database
from agent_mail_adapter.state.records import is_record
from agent_mail_adapter.state.tables import Table
from tests.support.team import CHECKOUT

SCHEMA = Path(database.__file__).with_name("schema.sql").read_text("utf-8")
OWN_QUERIES = {"entries", "writes"}
FORMATS = {2: "37e1b4884de0"}


@pytest.fixture
def columns(tmp_path):
    with closing(database.connect(str(tmp_path))) as connection:
        names = re.findall(r"CREATE TABLE (\w+)", SCHEMA)
        query = "SELECT name FROM pragma_table_info(?)"
        return {name: [row[0] for row in connection.execute(query, [name])] for name in names}


def declared():
    package = agent_mail_adapter.__name__
    for found in pkgutil.walk_packages(agent_mail_adapter.__path__, f"{package}."):
        if not found.name.endswith("__main__"):
            file = found.name.removeprefix(f"{package}.").replace(".", "/") + ".py"
            values = vars(import_module(found.name)).values()
            yield from ((file, value) for value in values if isinstance(value, Table))


def test_each_table_is_declared_by_its_owner_alone(columns):
    owners = {
        table: file
        for file, block in re.findall(r"(?m)^-- (\S+\.py)(?:,.*)?\n((?:.+\n)+)", SCHEMA)
        for table in re.findall(r"CREATE TABLE (\w+)", block)
    }
    tables = list(declared())
    assert sorted((table.name, file) for file, table in tables) == sorted(
        (name, owners[name]) for name in columns.keys() - OWN_QUERIES
    )
    for _, table in tables:
        assert ["scope", "written", *table.layout.columns()] == columns[table.name]


def test_each_table_has_one_rule_and_a_place_in_the_manual(columns):
    rules = [*cleanup.WITH_THE_MAILBOX, *cleanup.FOR_GOOD, *cleanup.EXPIRED]
    assert sorted(rules) == sorted(columns)
    manual = (CHECKOUT / "docs/architecture.md").read_text("utf-8")
    assert [name for name in columns if f"`{name}`" not in manual] == []


def shape(hint):
    if is_record(hint):
        return [shape(field) for field in get_type_hints(hint).values()]
    return [shape(part) for part in get_args(hint)] or getattr(hint, "__name__", hint)


def test_the_format_rises_when_a_record_changes(columns):
    """For a change since the last release: raise FORMAT, and add a migration."""
    shapes = sorted((table.name, shape(table.record)) for _, table in declared())
    digest = hashlib.sha256(repr((sorted(columns.items()), shapes)).encode()).hexdigest()[:12]
    assert FORMATS[database.FORMAT] == digest


class Writer(NamedTuple):
    top: str
    agent: str
    stamp: list[int]


@pytest.mark.parametrize("top", ["/srv/Café", "/srv/caf\udce9", "/srv/'; --", "007"])
def test_any_name_of_a_file_comes_back_as_it_was(tmp_path, top):
    call, writer = Call("test", str(tmp_path)), Writer(top, "BlueLake", [1, 2])
    with call.cleanup:
        rows = call.state("mailbox")[Table("worktree_writers", Writer)]
        rows.put(writer)
        assert rows.get(top=top) == rows.get(agent="bluelake") == writer
        assert rows.get(top=f"/{top}".upper()) is None
        assert call.state("another")[Table("worktree_writers", Writer)].all() == []


@pytest.mark.parametrize(
    "table, column", [("sessions", "name"), ("sessions", "process"), ("tracked", "released")]
)
def test_a_frequent_search_does_not_read_all_of_a_mailbox(tmp_path, table, column):
    with closing(database.connect(str(tmp_path))) as connection:
        query = f"EXPLAIN QUERY PLAN SELECT * FROM {table} WHERE scope IS ? AND {column} IS ?"
        assert f"{column}=?" in connection.execute(query, ("m", 0)).fetchone()[-1]
