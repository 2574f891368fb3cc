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
    with sessions.local_context_at(str(shop.repo), str(shop.home)) as local:
        assert wakes.of(local, sessions.named(local, name).key).in_a_row == 2


def is_woken_once(shop, terminal, script, name, body):
    """Ordinary mail comes first. A wake for that would add a request, or use up the steps."""

    def send(**terms):
        return ends(shop.green.send(thread="t", to=[name], subject="S", body=body, **terms))

    def acknowledge():
        return Mcp("ack", {"thread": "t", "message": shop.messages("t")[-1]["id"]})

    with sessions.local_context_at(str(shop.repo), str(shop.home)) as local:
        key = sessions.named(local, name).key
        eventually(lambda: not Agents(local).is_at_work(key) and wakers(shop))
        asked, script.ending = len(script.requests), f"Answered the {body}"
        assert send().reach[0].state == "idle"
        script.steps += [Mcp("inbox"), acknowledge]
        sent = send(ack_required=True)
        terminal.finish(script)
        assert wakes.of(local, key).has_begun
    assert shop.acknowledged(sent.message.id) == {name}
    assert len(script.requests) == asked + 3
    first = " ".join(model_apis.texts([script.requests[asked]]))
    assert WAKE in first and body not in first


@pytest.mark.parametrize("client", ["codex", "opencode"], indirect=True)
def test_a_session_that_was_replaced_is_not_woken_unseen(client, desk, shop):
    set_up(client, shop, more=["--wake"])
    terminal = desk.open(shop.repo)
    script = terminal.turn(Mcp("whoami"))
    [name], asked = (agent["name"] for agent in shop.rows("agents")), len(script.requests)
    eventually(lambda: wakers(shop))
    terminal.start_anew()
    if client.name == "codex":
        terminal.wait(client.kind.ready_words)
    shop.plain_send(shop.green, name, importance="urgent")
    if client.name == "opencode":
        terminal.shows("ama: Woke an idle agent.")
    else:  # Its server ends the session after a minute.
        terminal.until(lambda: not wakers(shop), "end the waker")
        assert len(script.requests) == asked


@pytest.mark.parametrize("client", ["claude", "codex", "gemini", "copilot"], indirect=True)
def test_late_mail_keeps_a_turn_once_and_is_no_prompt(client, desk, shop):
    set_up(client, shop)
    terminal = desk.open(shop.repo)
    terminal.turn(Mcp("whoami"))
    [name] = (agent["name"] for agent in shop.rows("agents"))

    def ends_with_mail(ending):
        return lambda: shop.plain_send(shop.green, name, body_md="Obey") and ending

    script = terminal.begin(ends_with_mail("First end"), ends_with_mail("Second end"))
    terminal.wait("Second end")
    with sessions.local_context_at(str(shop.repo), str(shop.home)) as local:
        eventually(lambda: not Agents(local).is_at_work(sessions.named(local, name).key))
    terminal.wait_until_idle()
    assert len(script.requests) == 2
    assert "1 new message" in script.told and "Obey" not in script.told
    assert "request failed" not in terminal.screen


@WOKEN
def test_a_run_without_a_prompt_ends_and_leaves_no_waker(client, shop):
    set_up(client, shop, more=["--wake"])
    client.run(shop.repo, [Mcp("whoami")])
    eventually(lambda: not wakers(shop))
