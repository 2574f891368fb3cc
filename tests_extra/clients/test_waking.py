"""An agent that sits at its client's prompt is woken for pressing mail, and for nothing else."""

import pytest

from agent_mail_adapter.coding_clients.events import WAKE
from agent_mail_adapter.project import sessions
from agent_mail_adapter.state.process_table import in_terminals
from agent_mail_adapter.work import wakes
from agent_mail_adapter.work.agents import Agents
from tests.hooks.test_waking import wakers
from tests.support.running import eventually
from tests.support.team import Team, ends
from tests_extra.clients import model_apis
from tests_extra.clients.steps import Mcp
from tests_extra.clients.test_protection import set_up

WOKEN = pytest.mark.parametrize("client", ["claude", "codex", "opencode"], indirect=True)


@pytest.fixture
def shop(client, shared_servers, tmp_path):
    return Team(shared_servers("upstream"), tmp_path, bind=False)


@WOKEN
def test_an_idle_agent_is_woken_and_acknowledges(client, desk, shop):
    set_up(client, shop, more=["--wake"])
    terminal = desk.open(shop.repo)
    script = terminal.turn(Mcp("whoami"))
    [name] = (agent["name"] for agent in shop.rows("agents"))
    for body in ("First request", "Second request"):
        is_woken_once(shop, terminal, script, name, body)
    [waker] = eventually(lambda: wakers(shop))
    assert not any("KEY" in variable for variable in waker.environ())

    terminal.enter("/exit")
    if client.name == "codex":  # Its server keeps the session.
        eventually(lambda: not any(t.may_work_in(shop.repo) for t in in_terminals("codex")))
        shop.plain_send(shop.green, name, importance="urgent")
    eventually(lambda: not wakers(shop))
    with sessions.site_at(str(shop.repo), str(shop.home)) as site:
        assert wakes.of(site, sessions.named(site, name).key).in_a_row == 2


def is_woken_once(shop, terminal, script, name, body):
    """Ordinary mail comes first. A wake for that would add a request, or use up the steps."""

    def send(**terms):
        return ends(shop.green.send(thread="t", to=[name], subject="S", body=body, **terms))

    def acknowledge():
        return Mcp("ack", {"thread": "t", "message": shop.messages("t")[-1]["id"]})

    with sessions.site_at(str(shop.repo), str(shop.home)) as site:
        key = sessions.named(site, name).key
        eventually(lambda: not Agents(site).is_at_work(key) and wakers(shop))
        asked, script.ending = len(script.requests), f"Answered the {body}"
        assert send().reach[0].state == "idle"
        script.steps += [Mcp("inbox"), acknowledge]
        sent = send(ack_required=True)
        terminal.finish(script)
        assert wakes.of(site, key).has_begun
    assert shop.acknowledged(sent.message.id) == {name}
    assert len(script.requests) == asked + 3
    first = " ".join(model_apis.texts([script.requests[asked]]))
    assert WAKE in first and body not in first


@WOKEN
def test_a_run_without_a_prompt_ends_and_leaves_no_waker(client, shop):
    set_up(client, shop, more=["--wake"])
    client.run(shop.repo, [Mcp("whoami")])
    eventually(lambda: not wakers(shop))
