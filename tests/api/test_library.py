"""The public Python API, and the journal behind it."""

import json
import pickle
from contextlib import closing
from datetime import timedelta

import anyio
import pytest

import agent_mail_adapter
from agent_mail_adapter import AsyncClient, Client, Outcome, OutcomeError
from agent_mail_adapter.state import database, journal
from agent_mail_adapter.table import OPERATIONS
from scripts.generate import CHECKOUT, generated
from tests.support import over_am
from tests.support import proxy as faults
from tests.support.team import ends, hold, say

pytestmark = pytest.mark.other_servers
team = over_am.team


def entries(home):
    with closing(database.connect(str(home))) as connection:
        return [json.loads(row.entry) for row in journal.rows(connection)]


def test_every_export_loads_and_every_operation_has_a_method():
    for name in agent_mail_adapter.__all__:
        assert getattr(agent_mail_adapter, name).__name__ == name
    for name in OPERATIONS:
        method = name.replace("-", "_").replace(" ", "_")
        assert getattr(Client, method).__code__ is getattr(AsyncClient, method).__wrapped__.__code__


def test_generated_files_have_not_drifted():
    """Run scripts/generate.py to mend this."""
    expected = generated()
    assert {f"schemas/{file.name}" for file in CHECKOUT.glob("schemas/*")} <= expected.keys()
    for name, content in expected.items():
        assert (CHECKOUT / name).read_text(encoding="utf-8") == content, name


def test_the_async_client_runs_calls_side_by_side(team):
    names, receipts = (team.blue.agent, team.green.agent), []

    async def race(name):
        async with AsyncClient(project=team.repo, agent=name) as mail:
            ttl = timedelta(hours=1)
            receipts.append(await mail.reserve(["src"], ttl=ttl, exclusive=True, reason="r"))

    async def both():
        async with anyio.create_task_group() as group:
            for name in names:
                group.start_soon(race, name)

    anyio.run(both)
    assert sorted(receipt.outcome for receipt in receipts) == [Outcome.CONFLICT, Outcome.OK]
    assert len(team.live()) == 1


def test_exceptions_are_for_those_who_ask(tmp_path):
    receipt = Client(project=tmp_path, agent="BlueLake").reserve(
        "a", ttl=60, exclusive=True, reason="r"
    )
    assert receipt.summary == "paths: must be a list"
    with pytest.raises(OutcomeError, match="invalid: paths") as raised:
        receipt.raise_for_outcome()
    assert pickle.loads(pickle.dumps(raised.value)).receipt == receipt


def test_an_intent_is_journaled_before_it_is_sent_and_bodies_are_digests(proxied, proxy):
    team, seen = proxied, []
    to = team.green.agent
    proxy.inject("send_message", faults.before(lambda: seen.append(entries(team.home)[-1])))
    receipt = ends(say(team.blue, to, body="the launch codes", key="k"))
    ends(team.green.inbox())

    [intent] = seen
    assert (intent["kind"], intent["operation"], intent["call"]) == ("intent", "send", receipt.id)
    journaled = entries(team.home)[-2]["receipt"]
    assert journaled["id"] == receipt.id
    assert journaled["message"]["body"] == journal.digest("the launch codes")
    assert b"launch codes" not in (team.home / database.FILE).read_bytes()


def test_no_server_is_unavailable_and_never_no_conflicts(proxied, proxy):
    ends(hold(proxied.blue, "a.py"))
    proxy.__exit__(None, None, None)
    ends(proxied.blue.check(["a.py"], require="unclaimed"), "unavailable")
    ends(hold(proxied.blue, "b.py"), "unavailable")
